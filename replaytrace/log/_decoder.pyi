"""The compiled decoder. Its source is in csrc/decoder."""

from collections.abc import Callable, Container
from enum import IntEnum
from typing import Any

from replaytrace.log.definitions import Definitions
from replaytrace.log.model import Code, Type

UNBOUND: Node

class Malformed(ValueError):
    """The bytes do not follow the format."""

class Form(IntEnum):
    """Why a value is decoded as a Node instead of as plain data."""

    MUTABLE = 0
    MISSING = 1
    CUT_TEXT = 2
    HUGE_INTEGER = 3
    FROZEN = 4

class Layout(IntEnum):
    """How a Node's `items` are arranged."""

    OTHER = 0
    ITEMS = 1
    PAIRS = 2
    ATTRIBUTES = 3

def checksum(data: bytes) -> int:
    """Return the checksum that a chunk's header stores for this payload."""

def to_deltas(data: bytes) -> bytes:
    """Return a chunk of steps with its large numbers as differences, which compress better."""

def from_deltas(data: bytes) -> bytes:
    """Undo `to_deltas`."""

def count_steps(data: bytes) -> tuple[int, int]:
    """Return how many steps the whole records hold, and the offset at which those records end."""

def split_records(data: bytes) -> bytes:
    """Return 64-bit rows of operation and offset, one for each record and a last one for the end."""

def unpack_at(data: bytes, offset: int) -> Any:
    """Decode the plain value that starts at an offset."""

def unpack_all(data: bytes) -> list[Any]:
    """Decode every plain value in the data."""

def unpack_integers(data: bytes) -> bytes:
    """Return every integer in order as 64-bit rows, whether or not arrays group them."""

def scan_events(data: bytes) -> tuple[bytes, list[str], dict[str, bytes]]:
    """Index a chunk of events: the inputs' rows, their names, and the offsets of each annotation."""

def render(value: object, limit: int) -> tuple[str, bool]:
    """Return a value's text and whether it is cut. No further item is begun after `limit` characters."""

def type_name(value: object) -> str:
    """Return the name of a decoded value's type."""

def survey(value: object, limit: int) -> tuple[bool, int]:
    """Return whether a value holds a mutable object, and the latest step that changed one (or -1)."""

def join_writes(data: bytes, index: bytes, row: int) -> tuple[bytes, int]:
    """Return what the writes to one stream wrote, from a row of `scan_events` on, and the first row left out."""

def pack_texts(texts: list[str | None]) -> tuple[bytes, bytes, bytearray]:
    """Return their UTF-8 end to end, 64-bit offsets into it, and a flag for each that is not None."""

def arrow_stream(fields: list[tuple[bytes, bytes]], batches: list[tuple[int, list[tuple[Any, ...]]]]) -> object:
    """Return a capsule from which DuckDB can read the batches once. Each has its count of rows, and Arrow's buffers."""

def digest_texts(texts: list[str | None], steady: Callable[[str], str]) -> bytes:
    """Return a 64-bit digest of each text. `steady` first rewrites those that may hold an address or a set."""

class Scan:
    """The columns of one chunk of steps, each as bytes in the machine's order."""

    block: bytes
    call: bytes
    depth: bytes
    thread: bytes
    spans: bytes
    effects: bytes
    namespaces: set[int]
    raises: bool
    def __init__(self, data: bytes, first: int, count: int, blocks: int, codes: int, effects: bool = False) -> None: ...

class Summary:
    """For each block that ran in a chunk: how often, and the lowest and highest call that ran it."""

    shallowest: int
    raises: bool
    def __init__(self, scan: Scan) -> None: ...
    def dump(self) -> bytes:
        """Return the whole summary as bytes, for `load`."""
    @staticmethod
    def load(data: bytes, blocks: int) -> Summary:
        """Return the summary that `dump` gave. Raise ValueError if it does not fit a log with this many blocks."""
    def counts(self) -> bytes:
        """Return rows of block, count, lowest call and highest call."""
    def tally(self, wanted: bytes | None, call: int | None) -> int:
        """Count the steps that ran a block whose byte in `wanted` is set, in that call. None means any."""

class Style:
    """How the values of one type are laid out and written. `log/reprs.py` chooses it."""

    type: Type
    layout: Layout
    name: str
    opening: str
    closing: str
    fields: tuple[str, ...]
    def __init__(
        self,
        type: Type,
        layout: Layout,
        opening: str,
        closing: str,
        empty: str,
        cycle: str,
        special: Callable[[Writer, Node], bool] | None = None,
        has_extra: bool = False,
    ) -> None: ...

class Node:
    """A decoded value that plain data cannot express, such as a mutable object or cut text."""

    form: Form
    id: int
    length: int
    changed: int
    style: Style | None
    items: list[Any]
    extra: Any
    def shown(self) -> int:
        """Return how many of the `length` items or attributes the log holds."""

class Writer:
    """Builds the text of a value, up to a limit."""

    cut: bool
    def put(self, text: str) -> int:
        """Append literal text."""
    def omit(self, mark: str = "…") -> int:
        """Append the mark for something left out, and flag the text as cut."""
    def write(self, value: object) -> int:
        """Append the text of a value."""
    def write_items(self, node: Node, items: list[Any] | None = None) -> int:
        """Append what stands between the brackets. `items` may give another order or a selection."""

class Variable:
    """A variable's decoded value, and the step that last assigned it."""

    value: Any
    changed: int

class Scope:
    """A frame, whose variables go by slot, or a namespace, whose variables go by name."""

    variables: dict[Any, Variable]
    code: Code
    call: int
    block: int
    line: int
    globals: int
    namespace: int

class Heap:
    """The objects that a chunk has described so far."""

    objects: dict[int, Node]
    def __init__(self, definitions: Definitions) -> None: ...
    def record_at(self, data: bytes, offset: int) -> tuple[int, list[int], list[Any]]:
        """Decode one record alone: its operation, integers and values. Objects in it have only their ids."""

class Machine(Heap):
    """Applies a chunk's records in order, to rebuild the stacks and variables at a step."""

    stacks: dict[int, list[Scope]]
    namespaces: dict[int, Scope]
    step: int
    thread: int
    exception: Any
    def load(self, data: bytes, first: int) -> None:
        """Start on the payload of a chunk whose first step is `first`."""
    def run_to(self, step: int) -> None:
        """Apply records until that step begins, or the chunk ends."""
    def finish_step(self, lines: Container[int] | None = None) -> None:
        """Apply what the current step did, or only what it did on `lines`, but leave its frame on top."""

class Tracker(Machine):
    """Reports the changes of every variable and attribute, or of one `root` name and a `path` below it."""

    sites: list[tuple[int, str, int, int, int, str, bool, int, bool]]
    def __init__(
        self,
        definitions: Definitions,
        text_limit: int,
        object_limit: int,
        number_of: Callable[[Any], int | float | None],
        root: str | None = None,
        path: tuple[tuple[bool, Any], ...] = (),
        result_name: str | None = None,
        own_only: bool = False,
    ) -> None: ...
    def narrow(self, names: frozenset[str], with_objects: bool) -> None:
        """Before the first chunk: follow only these variables. Without objects, they must hold plain values."""
    def skip_to(self, step: int) -> None:
        """Run to that step without reporting changes, and take the values there as known."""
    def advance(self, stop: int) -> tuple[bytes, list[str | None], list[str | None]] | None:
        """Return the next changes as rows, texts and notes; None once the chunk ends or `stop` begins."""

class CallReader(Machine):
    """Collects the arguments, results and exceptions of the `wanted` calls, or of all calls."""

    arguments: dict[int, Any]
    results: dict[int, Any]
    argument_column: list[str | None]
    result_column: list[str | None]
    raises: list[tuple[int, int, Code, int, Any]]
    def __init__(self, definitions: Definitions, wanted: Container[int] | None = None, text_limit: int = 0) -> None: ...
    def run(self) -> None:
        """Read the loaded chunk to its end."""

class Digests(Heap):
    """One run's variables and objects as digests, from the step `origin` on. A chunk is a payload and a first step."""

    def __init__(self, definitions: Definitions, chunks: list[tuple[bytes, int]], origin: int) -> None: ...

def compare_in_step(a: Digests, b: Digests, count: int, result_name: str) -> tuple[set[str], set[str], bool] | None:
    """Return the names that may differ, those that hold more than plain values, and whether any object may differ.

    The runs must have run the same `count` steps. None means that the digests cannot tell.
    """
