"""Random access to one process of a recording. It needs no index, and runs none of the program's code."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from replaytrace.log.model import (
    Block,
    Call,
    Change,
    Code,
    Difference,
    Failure,
    Frame,
    Input,
    Location,
    Moment,
    Note,
    Output,
    Raised,
    State,
    Step,
    Steps,
    TestRun,
    Value,
)

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

__all__ = [
    "Block",
    "Call",
    "Change",
    "Code",
    "Difference",
    "Failure",
    "Frame",
    "Input",
    "Location",
    "Moment",
    "Note",
    "Output",
    "Raised",
    "State",
    "Step",
    "Steps",
    "TestRun",
    "Trace",
    "Value",
    "first_difference",
]


class Trace:
    """Opening is cheap; everything is read on first use. Several threads may share one."""

    folder: str
    process: str
    meta: dict[str, Any]
    processes: list[str]
    steps: int
    complete: bool
    exit_code: int | None
    problems: list[str]
    start: dict[str, Any]
    codes: list[Code]
    blocks: list[Block]
    sources: dict[str, str]  # file -> blob
    threads: dict[int, str]
    tests: list[TestRun]
    failure: Failure | None
    output: list[Output]  # by step
    input_count: int

    def __init__(self, folder: str | os.PathLike[str], process: str = "main") -> None:
        raise NotImplementedError

    def blob(self, name: str) -> bytes:
        raise NotImplementedError

    def source(self, file: str) -> list[str]:
        """The decoded lines of a recorded file, without line ends; empty if the recording lacks it."""
        raise NotImplementedError

    def short(self, file: str) -> str:
        """A file's name relative to the folder that the program ran in."""
        raise NotImplementedError

    def find_file(self, name: str) -> str:
        """The recorded file that the user means by a name or the end of a path."""
        raise NotImplementedError

    def notes(self, *names: str) -> Iterator[Note]:
        raise NotImplementedError

    def inputs(self, *names: str, start: int = 0, stop: int | None = None) -> Iterator[Input]:
        """The inputs with these names or kinds (all by default) whose ids are in the range."""
        raise NotImplementedError

    def input_steps(self) -> NDArray[np.int64]:
        """The step of each input, by id."""
        raise NotImplementedError

    def events(self) -> Iterator[tuple[Any, ...]]:
        """Every event as it is stored."""
        raise NotImplementedError

    def resolve(self, text: str | int | Moment) -> Moment:
        raise NotImplementedError

    def resolve_all(self, text: str) -> Iterator[Moment]:
        """Every moment of `app.py:12@all` or `total@all`; the one moment of any other form."""
        raise NotImplementedError

    def describe(self, moment: Moment) -> str:
        """Text that `resolve` turns back into this moment."""
        raise NotImplementedError

    def location(self, moment: Moment | int) -> Location:
        raise NotImplementedError

    def state(self, moment: Moment | int) -> State:
        raise NotImplementedError

    def step(self, step: int) -> Step:
        raise NotImplementedError

    def columns(self, start: int = 0, stop: int | None = None) -> Steps:
        """20 bytes a step. To go through a long run, use `scan`."""
        raise NotImplementedError

    def scan(self, start: int = 0, stop: int | None = None, backwards: bool = False) -> Iterator[Steps]:
        """The same columns, a chunk at a time."""
        raise NotImplementedError

    def find_step(
        self,
        start: int,
        backwards: bool = False,
        *,
        blocks: Collection[int] | None = None,
        call_id: int | None = None,
        thread: int | None = None,
        max_depth: int | None = None,
    ) -> int | None:
        """The nearest step after (or before) `start` that meets every condition given."""
        raise NotImplementedError

    def blocks_at(self, file: str, line: int) -> list[int]:
        """The blocks in which that line begins to run."""
        raise NotImplementedError

    def block_counts(self, stop: int | None = None) -> NDArray[np.int64]:
        """How often each block ran before that step. The first call reads every step."""
        raise NotImplementedError

    def line_counts(self, file: str, stop: int | None = None) -> dict[int, int]:
        raise NotImplementedError

    def changes(self, start: int = 0, stop: int | None = None) -> Iterator[Change]:
        """The changes of every variable made by the steps in the range."""
        raise NotImplementedError

    def history(
        self,
        name: str,
        *,
        function: str | None = None,
        call_id: int | None = None,
        start: int = 0,
        stop: int | None = None,
        backwards: bool = False,
        progress: Callable[[float, float], None] | None = None,
    ) -> Iterator[Change]:
        """The changes of `total`, `self.items` or `prices['tea']`, lazily."""
        raise NotImplementedError

    def call(self, call_id: int) -> Call:
        raise NotImplementedError

    def calls(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        function: str | None = None,
        parent_id: int | None = None,
    ) -> Iterator[Call]:
        """The calls that began in the range, lazily and in order. `parent_id=-1` gives the outermost ones."""
        raise NotImplementedError

    def exceptions(self, start: int = 0, stop: int | None = None, backwards: bool = False) -> Iterator[Raised]:
        raise NotImplementedError

    def millis(self, step: int) -> int:
        """The time since the start at which that step began, to a few milliseconds."""
        raise NotImplementedError


def first_difference(recorded: Trace, replayed: Trace) -> Difference | None:
    """Compare strictly, as a replay must. Past the end of an incomplete `recorded`, nothing is a difference."""
    raise NotImplementedError
