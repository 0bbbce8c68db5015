"""Breakpoints on lines. One replay evaluates a condition at every hit of its line, and the results are cached."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

from replaytrace.engine.results import Evaluated
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Moment
from replaytrace.query import moves
from replaytrace.query.session import Session

type Place = tuple[str, int]

_MOST_HITS = 100_000


@dataclass
class Breakpoints:
    """A set of breakpoints, each at a file and line, which can be used with any recording."""

    conditions: dict[Place, str] = field(default_factory=dict)
    """Empty for a breakpoint that always stops."""
    _answers: dict[tuple[str, str, Place, str], list[Evaluated]] = field(default_factory=dict)

    def toggle(self, place: Place) -> bool:
        """Set or clear the breakpoint at a place, and return whether it is now set."""
        if self.conditions.pop(place, None) is None:
            self.conditions[place] = ""
        return place in self.conditions

    def adjacent(self, session: Session, moment: Moment, backwards: bool) -> tuple[Moment, str] | None:
        """Return the next or previous breakpoint hit and a message. As in pdb, a condition that raises is a hit."""
        trace, conditions = session.trace, dict(self.conditions)
        stops = []
        always = {place for place, condition in conditions.items() if not condition}
        if always and (found := moves.find_hit(trace, moment, always, backwards)):
            stops.append((found, "Breakpoint."))
        for place, condition in conditions.items():
            if condition and (answer := self._nearest_true(session, moment, backwards, place, condition)):
                why = f"`{condition}` raised {answer.error}" if answer.error else f"Breakpoint: {condition}"
                stops.append((Moment(answer.step, answer.offset), why))
        return (max if backwards else min)(stops, key=lambda stop: moves.rank(trace, stop[0]), default=None)

    def _nearest_true(
        self, session: Session, moment: Moment, backwards: bool, place: Place, condition: str
    ) -> Evaluated | None:
        trace = session.trace
        if not trace.blocks_at(*place):
            return None
        key = (trace.folder, trace.process, place, condition)
        if key not in self._answers:
            at = f"{place[0]}:{place[1]}@all"
            self._answers[key] = session.eval("None", at, condition=condition, limit=_MOST_HITS)
        answers = self._answers[key]
        if len(answers) >= _MOST_HITS and moment.step >= answers[-1].step:
            raise ReplaytraceError(f"`{condition}` held over {_MOST_HITS:,} times before here. Narrow the condition.")
        now = moves.rank(trace, moment)
        start = bisect_left(answers, moment.step, key=lambda answer: answer.step)
        stop = bisect_right(answers, moment.step, key=lambda answer: answer.step)
        for answer in reversed(answers[max(0, start - 1) : stop]) if backwards else answers[start : stop + 1]:
            rank = moves.rank(trace, Moment(answer.step, answer.offset))
            if rank < now if backwards else rank > now:
                return answer
        return None


def check_expression(text: str) -> str | None:
    """Return a message if `text` is not a valid Python expression, or else None."""
    try:
        compile(text.strip(), "<expression>", "eval", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return f"That is not a Python expression: {getattr(error, 'msg', error)}."
    return None
