"""Compares the values at each line between failing and passing outcomes, as statistical debugging does.

A predicate is a plain fact about a variable, such as "is None" or "is negative". One that holds where things failed,
and not where they passed, points at a missing branch, which coverage cannot show.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from replaytrace.analysis.localize.outcomes import Episode, Survey
from replaytrace.log.changes import KINDS, Site, batches, number_in
from replaytrace.log.text import count

RESULT = "the result"
_MOST_FAILING, _MOST_PASSING = 4, 30
_STEPS_EACH, _PASSING_STEPS = 20_000, 80_000
_EMPTY = ("''", "b''", "[]", "{}", "()", "set()")
_COMMON = (*_EMPTY, "None", "True", "False")


class Variable(NamedTuple):
    """A variable of a function, at the line that gave it a value."""

    file: str
    function: str
    line: int
    name: str


class Anomaly(NamedTuple):
    """A predicate that sets the failing outcomes apart."""

    strength: float
    """From 0 to 1: high if it held in every failing outcome, and in none of many passing ones."""
    wording: str


def find_anomalies(survey: Survey, check: Callable[[], None]) -> dict[Variable, Anomaly]:
    """Return the strongest predicate of each variable that has one."""
    episodes = survey.tests or survey.calls
    failing = sorted((e for e in episodes if e.failed), key=lambda e: e.stop - e.start)[:_MOST_FAILING]
    passing, steps = [], 0
    for episode in survey.alike[:_MOST_PASSING]:
        if (steps := steps + min(episode.stop - episode.start, _STEPS_EACH)) <= _PASSING_STEPS:
            passing.append(episode)
    if not failing or not passing:
        return {}
    codes = {survey.trace.blocks[block].code.id for episode in failing for block in episode.blocks}
    held_failing: Counter[tuple[Variable, str]] = Counter()
    held_passing: Counter[tuple[Variable, str]] = Counter()
    seen_passing: Counter[Variable] = Counter()
    for episode in failing + passing:
        check()
        held = _predicates(survey, episode, codes)
        (held_failing if episode.failed else held_passing).update(held)
        seen_passing.update(() if episode.failed else {variable for variable, _ in held})
    found: dict[Variable, Anomaly] = {}
    for (variable, predicate), failures in sorted(held_failing.items()):
        seen, passes = seen_passing[variable], held_passing[variable, predicate]
        strength = failures / len(failing) * (seen - passes) / (seen + 2) / (1 + passes)
        # Some character or other is new in most strings, so that is weaker evidence.
        strength *= 0.6 if predicate.startswith("contains") else 1
        if strength > found.get(variable, (0.0,))[0]:
            name = variable.name if variable.name == RESULT else f"`{variable.name}`"
            others = count(seen, "passing test" if survey.tests else "passing call")
            found[variable] = Anomaly(strength, f"{name} {predicate} in the failure, and in {passes} of {others}")
    return found


def _predicates(survey: Survey, episode: Episode, codes: set[int]) -> set[tuple[Variable, str]]:
    """The predicates that held at least once during an episode."""
    trace = survey.trace
    held: set[tuple[int, str]] = set()
    frames: dict[int, dict[str, str]] = defaultdict(dict)
    sites: list[Site] = []
    stop = episode.failed_by or episode.stop
    for batch in batches(
        trace.step_log, max(episode.start, stop - _STEPS_EACH), stop, result_name=RESULT, own_only=True
    ):
        sites = batch.sites
        wanted = np.array([site.code in codes and KINDS[site.kind :][:1] not in _SKIPPED for site in sites])
        rows = np.flatnonzero(wanted[batch.site])
        columns = (column[rows].tolist() for column in (batch.call, batch.site, batch.number))
        for row, call, number, bits in zip(rows.tolist(), *columns, strict=True):
            site = sites[number]
            value = number_in(bits, site.numeric)
            text = batch.texts[row] or repr(value)
            held.update((number, trait) for trait in _traits(site.type, text, value))
            if site.name != RESULT and not site.cut and text not in _COMMON:
                frame = frames[call]
                frame[site.name] = text
                held.update((number, f"equals `{name}`") for name in frame if frame[name] == text and name != site.name)
    variables = {number: _variable(survey, sites[number]) for number, _ in held}
    return {(variables[number], predicate) for number, predicate in held}


_SKIPPED = (("mutated",), ("deleted",))


def _variable(survey: Survey, site: Site) -> Variable:
    code = survey.trace.codes[site.code]
    return Variable(code.file, code.function, site.line, site.name)


@lru_cache(maxsize=4096, typed=True)
def _traits(kind: str, text: str, number: float | None) -> tuple[str, ...]:
    return tuple(_describe(kind, text, number))


def _describe(kind: str, text: str, number: float | None) -> Iterator[str]:
    if kind in ("NoneType", "bool"):
        yield f"is {text}"
        return
    yield f"is of type {kind.rpartition('.')[2]}"
    if number is not None:
        yield "is negative" if number < 0 else "is positive" if number else "is zero"
    elif text in _EMPTY:
        yield "is empty"
    elif kind == "str":
        inside = text[1:-1]
        if inside.startswith((" ", "\\n", "\\t")) or inside.endswith((" ", "\\n", "\\t")):
            yield "has space at an end"
        if not inside.isascii():
            yield "is not ASCII"
        yield from (f"contains {sign!r}" for sign in set(inside) if sign.isascii() and not sign.isalnum())
    else:
        yield "is not empty" if kind in ("list", "dict", "tuple", "set", "bytes") else "is not None"
