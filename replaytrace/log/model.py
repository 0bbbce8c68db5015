"""What a reader gets from a recording. `docs/format.md` says how each is stored."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace.log.input_text import summarize

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

CONTINUES, BRANCHES, ITERATES, JUMPS_BACK, OPEN = 1, 2, 4, 8, 16
"""The flags of a block."""

GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
RESUMABLE = GENERATOR | inspect.CO_COROUTINE
"""The flags of a `Code` whose calls can be suspended and resumed."""


@dataclass(frozen=True, slots=True)
class Code:
    """A recorded function, module body or class body."""

    id: int
    file: str
    function: str
    """The qualified name, such as `Cart.total` or `<module>`."""
    first_line: int
    flags: int
    argument_count: int
    slots: tuple[str, ...]

    @property
    def filename(self) -> str:
        """The file as the program knows it. `file` ends in `#N` where several sources ran under that name."""
        name, _, edition = self.file.rpartition("#")
        return name if name and edition.isdecimal() else self.file


@dataclass(frozen=True, slots=True)
class Block:
    """A straight run of bytecode. One execution of a block is a step."""

    id: int
    code: Code
    start: int
    end: int
    flags: int
    line: int
    last_line: int
    hits: tuple[tuple[int, int], ...]
    """Offset and line of each place where a line begins to run, in the order they run."""
    stores: tuple[tuple[int, int], ...]
    """Slot and line."""
    mutations: tuple[tuple[str, int], ...]
    """Expression and line."""

    @property
    def line_runs(self) -> tuple[tuple[int | None, int], ...]:
        """`hits`, after the line that is already running as the block begins, if any. That line's offset is None."""
        offset, line = self.hits[0] if self.hits else (-1, -1)
        if offset == self.start or (offset > self.start and line == self.line):
            return self.hits
        return (None, self.line), *self.hits

    def moment(self, step: int, line: int, last: bool = False) -> str:
        """Return the `--at` text for a line's first or last run in a step of this block. Failing that, the step's."""
        runs = sum(run[1] == line for run in self.line_runs)
        return f"{step}:{line}" + f"@{runs}" * (last and runs > 1) if runs else str(step)


@dataclass(frozen=True, slots=True)
class Type:
    """A class whose instances appear in the log."""

    id: int
    module: str
    name: str
    shape: str
    fields: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Moment:
    """A point in a run: as `step` begins, or just before the instruction at `offset` within it.

    `failure` and `end` have `after` set. They mean the point where the step has done its work: its exception has
    been raised, or its frame is about to return. Their `offset` is where the step's last line began.
    """

    step: int
    offset: int | None = None
    after: bool = False


@dataclass(frozen=True, slots=True)
class Location:
    """A line of source, and the function that holds it."""

    file: str
    line: int
    function: str


type Children = tuple[tuple[str, Value], ...]


@dataclass(slots=True)
class Value:
    """A value of the program, as a tree."""

    text: str
    """As `repr` would give it. Whatever is left out is marked with `…`."""
    type: str
    id: int | None = None
    """The identity of a mutable object: equal ids are aliases."""
    cut: bool = False
    length: int | None = None
    """How many items, characters or attributes it really has."""
    mutable: bool = False
    """Whether it is or holds a mutable object."""
    number: int | float | None = None
    changed: int | None = field(default=None, compare=False)
    """The latest step known to have assigned or mutated it. The log tells this only for recent steps."""
    parts: Children | Callable[[], Children] = field(default=(), repr=False, compare=False)
    """The children, or a function that gives them on first use."""
    node: Any = field(default=None, repr=False, compare=False)
    """The decoded form, if the value came from a log. `log.values.rebuild` makes plain data of it."""

    @property
    def children(self) -> Children:
        """Each with what is appended to an expression to reach it (`.name`, `[0]`, `['key']`); empty for set items."""
        if callable(self.parts):
            self.parts = self.parts()
        return self.parts


@dataclass(slots=True)
class Frame:
    """One call on a stack, with its variables."""

    call_id: int
    file: str
    line: int
    function: str
    locals: dict[str, Value]
    """For a module or class body, its namespace."""
    globals: Mapping[str, Value] = field(default_factory=dict)
    code: Code | None = None
    namespace: int | None = None
    """The id of its globals."""


@dataclass(slots=True)
class State:
    """The stacks and variables at a moment."""

    moment: Moment
    thread: int
    stack: list[Frame]
    """Outermost first: the moment is in `stack[-1]`."""
    approximate: str | None = None
    """Why the variables may differ from the true ones, or None if they are exact (though perhaps cut)."""
    threads: dict[int, list[Frame]] = field(default_factory=dict)
    """The stacks of the other threads."""
    exception: Value | None = None
    """What was just raised, at a moment with `after`."""


class Steps(NamedTuple):
    """Columns for the steps from `first` on. The arrays are read-only."""

    first: int
    block: NDArray[np.int32]
    call: NDArray[np.int64]
    depth: NDArray[np.int32]
    """1 for the outermost recorded frame of a thread."""
    thread: NDArray[np.int32]


@dataclass(frozen=True, slots=True)
class Step:
    """One execution of a block, and the call and thread that ran it."""

    step: int
    block: Block
    call_id: int
    depth: int
    thread: int


@dataclass(frozen=True, slots=True)
class Change:
    """A new value of a variable. It was made by `step` at `file` and `line`, so it shows from the next step on.

    An argument is the exception: it has its value as its step begins.
    """

    step: int
    call_id: int
    """The call that the variable belongs to; for a global, the call that changed it."""
    function: str
    """The function that the variable belongs to; `<module>` for a global."""
    name: str
    file: str
    line: int
    kind: str
    """`argument`, `assigned`, `mutated` or `deleted`."""
    type: str
    value: str
    number: int | float | None
    object_id: int | None
    cut: bool
    note: str | None = None
    """What changed, if that lies past the part shown: `[5000] = 7`."""
    moment: str = ""
    """For `--at`: just before that run of that line. For an argument, the entry to the call."""
    approximate: str | None = None
    """Why the value or its line may not be exact, or None."""


@dataclass(frozen=True, slots=True)
class Call:
    """One call of a recorded function."""

    call_id: int
    """Also its first step."""
    parent_id: int | None
    code: Code
    thread: int
    depth: int
    last_step: int
    ok: bool | None
    """True if it returned, False if it raised, None if it never ended."""
    duration_ms: int
    arguments: dict[str, Value]
    result: Value | None
    """What it returned or raised."""


@dataclass(frozen=True, slots=True)
class Raised:
    """An exception, where recorded code first met it."""

    step: int
    call_id: int
    file: str
    line: int
    function: str
    type: str
    message: str
    handled: bool


@dataclass(slots=True, unsafe_hash=True)  # A frozen one takes three times as long to make, and a run has millions.
class Input:
    """One answer from outside the program, such as a clock reading or the bytes of a file."""

    id: int
    step: int
    micros: int
    name: str
    key: Any
    sent: Any
    ok: bool
    result: Any

    @property
    def kind(self) -> str:
        return self.name.partition(".")[0]

    @property
    def summary(self) -> str:
        """One short line."""
        return summarize(self.name, self.key, self.sent, self.ok, self.result)


@dataclass(frozen=True, slots=True)
class Annotation:
    """A fact that the recorder wrote beside the inputs, such as a test result. A replay does not feed it back."""

    step: int
    micros: int
    name: str
    payload: Any


@dataclass(frozen=True, slots=True)
class Output:
    """Text that one step printed."""

    step: int
    stream: str
    """`stdout` or `stderr`."""
    text: str
    flushed: bool = True
    """False if the process died with this text still in its buffer."""


@dataclass(frozen=True, slots=True)
class TestRun:
    """One test, with its set-up and tear-down."""

    __test__ = False

    id: str
    outcome: str
    """`failed` if any phase failed, else `skipped` or `passed`."""
    first_step: int
    """Where its body begins; where its set-up begins if the body never ran."""
    end_step: int
    type: str | None = None
    message: str | None = None
    step: int | None = None
    """Where its exception was raised."""


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception that failed the run, or one of its tests, requests or tasks."""

    type: str
    message: str
    step: int | None
    """None if no recorded step met the exception."""
    thread: int = 0
    traceback: tuple[Location, ...] = ()
    test: str | None = None
    request: str | None = None
    """The method and path of the request, or the name of the task, that the exception failed."""
    status: int | None = None
    """The HTTP status of that request's reply. A task has none."""
    first_step: int | None = None
    """The step at which the test, request or task began."""
    micros: int = 0
    """When the request or task came, in microseconds since the start of its process."""

    @property
    def unit(self) -> str | None:
        """What failed, such as `GET /cart → 500`, a task or a test's id. None if it was the whole run or a thread."""
        if self.request is None:
            return self.test
        return f"{self.request} → {self.status}" if self.status else f"task {self.request}"


@dataclass(frozen=True, slots=True)
class Difference:
    """Where two runs that should be identical first differ."""

    step: int
    file: str
    line: int
    what: str
    recorded: str
    replayed: str
