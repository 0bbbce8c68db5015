"""The compiled decoder. Its source, in csrc/decoder*, documents each name."""

from collections.abc import Callable, Container
from enum import IntEnum
from typing import Any

from replaytrace.log.definitions import Definitions
from replaytrace.log.model import Code, Type

UNBOUND: Node

class Malformed(ValueError): ...

class Form(IntEnum):
    MUTABLE = 0
    MISSING = 1
    CUT_TEXT = 2
    HUGE_INTEGER = 3
    FROZEN = 4

class Layout(IntEnum):
    OTHER = 0
    ITEMS = 1
    PAIRS = 2
    ATTRIBUTES = 3

def checksum(data: bytes) -> int: ...
def count_steps(data: bytes) -> tuple[int, int]: ...
def split_records(data: bytes) -> bytes: ...
def unpack_at(data: bytes, offset: int) -> Any: ...
def unpack_all(data: bytes) -> list[Any]: ...
def unpack_integers(data: bytes) -> bytes: ...
def scan_events(data: bytes) -> tuple[bytes, list[str], dict[str, bytes]]: ...
def render(value: object, limit: int) -> tuple[str, bool]: ...
def type_name(value: object) -> str: ...
def survey(value: object, limit: int) -> tuple[bool, int]: ...
def make_encodable(texts: list[str | None], escape: Callable[[str], str]) -> int: ...
def digest_texts(texts: list[str | None], steady: Callable[[str], str]) -> bytes: ...

class Scan:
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
    shallowest: int
    raises: bool
    def __init__(self, scan: Scan) -> None: ...
    def counts(self) -> bytes: ...
    def tally(self, wanted: bytes | None, call: int | None) -> int: ...

class Style:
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
    form: Form
    id: int
    length: int
    changed: int
    style: Style | None
    items: list[Any]
    extra: Any
    def shown(self) -> int: ...

class Writer:
    cut: bool
    def put(self, text: str) -> int: ...
    def omit(self, mark: str = "…") -> int: ...
    def write(self, value: object) -> int: ...
    def write_items(self, node: Node, items: list[Any] | None = None) -> int: ...

class Variable:
    value: Any
    changed: int

class Scope:
    variables: dict[Any, Variable]
    code: Code
    call: int
    block: int
    line: int
    globals: int
    namespace: int

class Heap:
    objects: dict[int, Node]
    def __init__(self, definitions: Definitions) -> None: ...
    def record_at(self, data: bytes, offset: int) -> tuple[int, list[int], list[Any]]: ...

class Machine(Heap):
    stacks: dict[int, list[Scope]]
    namespaces: dict[int, Scope]
    step: int
    thread: int
    exception: Any
    def load(self, data: bytes, first: int) -> None: ...
    def run_to(self, step: int) -> None: ...
    def finish_step(self, lines: Container[int] | None = None) -> None: ...

class Tracker(Machine):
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
    ) -> None: ...
    def skip_to(self, step: int) -> None: ...
    def advance(self, stop: int) -> tuple[bytes, list[str | None], dict[int, str]] | None: ...

class CallReader(Machine):
    arguments: dict[int, Any]
    results: dict[int, Any]
    raises: list[tuple[int, int, Code, int, Any]]
    def __init__(self, definitions: Definitions, wanted: Container[int] | None = None, text_limit: int = 0) -> None: ...
    def run(self) -> None: ...
