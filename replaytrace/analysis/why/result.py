"""What `why` answers with."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from replaytrace.log.text import shorten

Kind = Literal[
    "failure", "assignment", "mutation", "argument", "return", "yield", "branch", "call", "statement", "input"
]

_VERBS = {"return": "returned", "yield": "yielded", "branch": "was", "mutation": "became"}
_VERBS_ALONE = {"call": "called", "branch": "was testing", "argument": "passed"}


@dataclass(frozen=True)
class Link:
    """One run of one statement that the value depends on."""

    step: int
    file: str
    line: int
    function: str
    kind: Kind
    name: str
    """What the statement set, as it wrote it: `total`, `row[3]`, `parse()`; for a branch, its condition."""
    value: str
    """Empty where the recording does not hold it."""
    source: str
    certain: bool = True
    note: str = ""
    """Why the link is uncertain, or which alias it went through."""
    runs: int = 1
    """How many runs of the statement this link stands for; `step` and `value` are those of the newest."""
    origin: bool = False
    """Nothing that was recorded lies behind it: a literal, an input or a library's own value."""
    input: int | None = None
    """The id that `fork --input` takes."""
    moment: str = ""
    """For `--at`: just before this run of the statement."""

    def effect(self, width: int) -> str:
        """Say what the statement did, such as `total = 5`, with the value's first line cut to a width."""
        value = shorten(self.value.partition("\n")[0], width)
        if self.kind == "input":
            return f"{'input' if self.input is None else f'input {self.input}:'} {value or self.name}"
        if self.kind == "failure":
            return f"{self.name}: {value}" if value else self.name
        if self.kind == "call" or not value:
            return f"{_VERBS_ALONE.get(self.kind, 'set')} {self.name}"
        return f"{'argument ' * (self.kind == 'argument')}{self.name} {_VERBS.get(self.kind, '=')} {value}"


@dataclass(frozen=True)
class Explanation:
    """The chain of statements that led to a value or a failure."""

    subject: str
    """The expression that was asked about, or the failure."""
    value: str
    step: int
    file: str
    line: int
    chain: list[Link]
    """Newest first."""
    omitted: int
    """Links of the slice that the chain leaves out."""
    notices: list[str]
    moment: str = ""
    """The moment that was asked about, as `--at` takes it."""

    def to_json(self) -> dict[str, Any]:
        """Return what `why --json` prints."""
        return asdict(self)
