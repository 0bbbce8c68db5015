"""Breakpoints, which stop in both directions. One replay evaluates a condition at every hit, and is cached."""

from __future__ import annotations

import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Moment
from replaytrace.log.moments import find_codes
from replaytrace.log.trace import Trace
from replaytrace.query import moves
from replaytrace.query.session import Session
from replaytrace.query.watch import Watch, describe_change

type Place = tuple[str, int]

_MOST_HITS = 100_000


class Stop(NamedTuple):
    """Where "continue" stops, a sentence on why, and the kind of breakpoint."""

    moment: Moment
    message: str
    kind: Literal["line", "function", "exception", "data"] = "line"


@dataclass(frozen=True)
class Breakpoint:
    """Stops at a line or on entry to a function. `hits` numbers the hits from the run's start, in either direction."""

    place: Place | str
    condition: str = ""
    hits: range | None = None

    @property
    def moments(self) -> str:
        """The text that names all its hits."""
        return f"{self.place}@all" if isinstance(self.place, str) else f"{self.place[0]}:{self.place[1]}@all"

    def ran_in(self, trace: Trace) -> bool:
        """Return whether the line or function ever ran."""
        with suppress(ReplaytraceError):
            return bool(find_codes(trace, self.place) if isinstance(self.place, str) else trace.blocks_at(*self.place))
        return False


@dataclass
class Breakpoints:
    """A set of breakpoints, which can be used with any recording."""

    conditions: dict[Place, str] = field(default_factory=dict)
    """Lines that `toggle` has set. The condition is empty for a breakpoint that always stops."""
    others: list[Breakpoint] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    exceptions: bool = False
    """Whether to stop at every exception, handled or not."""
    _stops: dict[tuple[str, str, Breakpoint], list[Stop]] = field(default_factory=dict)

    def toggle(self, place: Place) -> bool:
        """Set or clear the breakpoint at a place, and return whether it is now set."""
        if self.conditions.pop(place, None) is None:
            self.conditions[place] = ""
        return place in self.conditions

    def adjacent(self, session: Session, moment: Moment, backwards: bool) -> Stop | None:
        """Return the next or previous stop. As in pdb, a condition that raises is a hit."""
        stops = self._candidates(session, moment, backwards)
        return (max if backwards else min)(stops, key=lambda stop: moves.rank(session.trace, stop.moment), default=None)

    def _candidates(self, session: Session, moment: Moment, backwards: bool) -> Iterator[Stop]:
        trace, lines = session.trace, set[Place]()
        for one in [*(Breakpoint(*pair) for pair in list(self.conditions.items())), *self.others]:
            session.controls.check()
            if not one.ran_in(trace):
                continue
            if one.condition or one.hits is not None:
                yield from self._nearest_listed(session, moment, backwards, one)
            elif isinstance(one.place, str):
                yield from _nearest_entry(trace, moment, backwards, one.place)
            else:
                lines.add(one.place)
        if lines and (found := moves.find_hit(trace, moment, lines, backwards)):
            yield Stop(found, "Breakpoint.")
        for watch in self.watches:
            with suppress(moves.NoSuchMomentError):
                found, change = watch.adjacent(trace, moment, backwards, session.controls)
                yield Stop(found, describe_change(change), "data")
        if self.exceptions:
            with suppress(moves.NoSuchMomentError):
                found, raised = moves.exception(trace, moment, backwards)
                yield Stop(found, f"{raised.type}: {raised.message}", "exception")

    def _nearest_listed(self, session: Session, moment: Moment, backwards: bool, one: Breakpoint) -> list[Stop]:
        trace = session.trace
        key = trace.folder, trace.process, one
        if key not in self._stops:
            self._stops[key] = list(islice(_all_stops(session, one), _MOST_HITS))
        stops, now = self._stops[key], moves.rank(trace, moment)
        if len(stops) >= _MOST_HITS and moment.step >= stops[-1].moment.step:
            raise ReplaytraceError(f"A breakpoint was hit over {_MOST_HITS:,} times before here. Narrow its condition.")
        if backwards:
            return stops[: bisect_left(stops, now, key=lambda stop: moves.rank(trace, stop.moment))][-1:]
        return stops[bisect_right(stops, now, key=lambda stop: moves.rank(trace, stop.moment)) :][:1]


def _all_stops(session: Session, one: Breakpoint) -> Iterator[Stop]:
    kind: Literal["line", "function"] = "function" if isinstance(one.place, str) else "line"
    hits = range(1, sys.maxsize) if one.hits is None else one.hits
    if one.condition:
        answers = session.eval("None", one.moments, condition=one.condition, limit=hits[:_MOST_HITS].stop)
        texts = (f"`{one.condition}` raised {a.error}" if a.error else f"Breakpoint: {one.condition}" for a in answers)
        stops = (Stop(Moment(a.step, a.offset), text, kind) for a, text in zip(answers, texts, strict=True))
    else:
        stops = (Stop(moment, "Breakpoint.", kind) for moment in session.trace.resolve_all(one.moments))
    return islice(stops, hits.start - 1, hits.stop - 1, hits.step)


def _nearest_entry(trace: Trace, moment: Moment, backwards: bool, function: str) -> Iterator[Stop]:
    codes = find_codes(trace, function)
    own = [block for block in trace.blocks if block.code.id in codes]
    starts = {block.code.id: block.start for block in sorted(own, key=lambda block: -block.start)}
    blocks = {block.id for block in own if block.start == starts[block.code.id]}
    within_first_step = backwards and moves.rank(trace, moment) > moves.rank(trace, Moment(moment.step))
    step: int | None = moment.step + within_first_step
    while step is not None and (step := trace.find_step(step, backwards, blocks=blocks)) is not None:
        if trace.step(step).call_id == step:  # A function that opens with a loop runs its first block again.
            yield Stop(Moment(step), f"Entry to {function}.", "function")
            return


def parse_hits(text: str) -> range:
    """Return the hits that a hit count such as `5`, `>= 5`, `< 5` or `% 5` selects."""
    found = re.fullmatch(r"\s*(==|>=|<=|>|<|%|)\s*([1-9][0-9]{0,15})\s*", text)
    if not found:
        raise ReplaytraceError(f"`{text}` is not a hit count. Give a number, alone or after ==, >, >=, <, <= or %.")
    n, end = int(found[2]), sys.maxsize
    ranges = {
        ">=": range(n, end),
        ">": range(n + 1, end),
        "<=": range(1, n + 1),
        "<": range(1, n),
        "%": range(n, end, n),
    }
    return ranges.get(found[1], range(n, n + 1))


def check_expression(text: str) -> str | None:
    """Return a message if `text` is not a valid Python expression, or else None."""
    try:
        compile(text.strip(), "<expression>", "eval", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        return f"That is not a Python expression: {getattr(error, 'msg', error)}."
    return None
