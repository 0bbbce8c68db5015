"""`Trace`: random access to one process of a recording, by step, moment, variable or call."""

from __future__ import annotations

from collections.abc import Iterator

from replaytrace.errors import ReplaytraceError
from replaytrace.log import changes, moments
from replaytrace.log.changes import Progress
from replaytrace.log.model import (
    Annotation,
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
    Output,
    Raised,
    State,
    Step,
    Steps,
    TestRun,
    Value,
)
from replaytrace.log.process import ProcessLog, checked
from replaytrace.log.states import line_at, state_at

__all__ = [
    "Annotation",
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
    "Output",
    "Raised",
    "State",
    "Step",
    "Steps",
    "TestRun",
    "Trace",
    "Value",
]


class Trace(ProcessLog):
    """The log of one process, with the look-ups that take a user's name for a moment or a function."""

    # Moments

    def resolve(self, text: str | int | Moment) -> Moment:
        """Return the moment that a step number or text such as `app.py:12@3` names."""
        if isinstance(text, str):
            return next(moments.resolve(self, text))
        moment = text if isinstance(text, Moment) else Moment(int(text))
        checked(self, moment.step)
        return moment

    def resolve_all(self, text: str) -> Iterator[Moment]:
        """Every moment of `app.py:12@all` or `total@all`; the one moment of any other form."""
        return moments.resolve(self, text, every=True)

    def describe(self, moment: Moment) -> str:
        """Text that `resolve` turns back into this moment."""
        return moments.describe(self, moment)

    def location(self, moment: Moment | int) -> Location:
        """Return the file, line and function of a moment."""
        moment = self.resolve(moment)
        block = self.step(moment.step).block
        return Location(block.code.file, line_at(block, moment), block.code.function)

    def state(self, moment: Moment | int) -> State:
        """Return the stacks and variables at a moment, as far as the log knows them."""
        return state_at(self.step_log, self.resolve(moment))

    # Variables and calls

    def history(
        self,
        name: str,
        *,
        function: str | None = None,
        call_id: int | None = None,
        start: int = 0,
        stop: int | None = None,
        backwards: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Change]:
        """The changes of `total`, `self.items` or `prices['tea']`, lazily."""
        functions = None if function is None else {self.codes[code].function for code in self._codes_of(function)}
        return changes.history(self.step_log, name, functions, call_id, start, stop, backwards, progress)

    def _codes_of(self, function: str) -> list[int]:
        codes = moments.find_codes(self, function)
        if not codes:
            raise moments.unknown_function(self, function)
        return codes

    def call(self, call_id: int) -> Call:
        """Return the call with this id, which is the number of its first step."""
        for call in self.calls(call_id, call_id + 1):
            return call
        raise ReplaytraceError(f"No call has the id {call_id}. A call's id is the number of its first step.")

    def calls(
        self,
        start: int = 0,
        stop: int | None = None,
        *,
        function: str | None = None,
        parent_id: int | None = None,
    ) -> Iterator[Call]:
        """The calls that began in the range, lazily and in order. `parent_id=-1` gives the outermost ones."""
        codes = None if function is None else moments.find_codes(self, function)
        return iter(()) if codes == [] else self.call_log.between(start, stop, codes, parent_id)
