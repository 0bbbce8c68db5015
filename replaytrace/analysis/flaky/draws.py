"""Failures that depend on a random draw or on the hash seed: names the line, and the values that fail."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from replaytrace.analysis.diff.compare import diff
from replaytrace.analysis.flaky.lab import Lab, Result, Sample, by_variation, shrink
from replaytrace.analysis.flaky.result import Flaky, Place
from replaytrace.engine.detailed import scratch_recording
from replaytrace.log.trace import Trace
from replaytrace.wire import chance

if TYPE_CHECKING:
    from replaytrace.wire.chance import Variation
    from replaytrace.wire.flaky import Drawn, Observe

_TRIALS, _VALUE_TRIALS, _HASH_TRIALS, _MOST_PLACES, _MOST_CHECKED = 60, 100, 12, 4, 12
_OBSERVE: Observe = {"module": "observe", "draws": True}
_NUMPY_DRAW = re.compile(r"(random|rng|rs|gen|generator)\.(?!default_rng|RandomState|seed)\w+\(|\.(sample|rvs)\(")


def probes(lab: Lab, number: int) -> list[Variation]:
    """Return a round of runs whose draws are all new."""
    seeds = range(number * _TRIALS + 1, (number + 1) * _TRIALS + 1)
    return [{"seed": seed, "redraw": 1} for seed in seeds if chance.DRAWS in lab.sources]


def explain(lab: Lab, sample: Sample, found: Flaky) -> Iterator[Flaky]:
    """Yield ever better accounts of a failure that other draws take away."""
    if chance.THREADS in lab.sources:
        # Other draws also move the switches. It is a race if nothing fails without them.
        serial: Variation = {"turns": [], "serial": 0}
        if not lab.sample([serial, *(one | serial for one in probes(lab, 0))]).failing:
            return
    yield (found := replace(found, kind="random", summary="A random draw decides."))
    drawn = lab.observe(_OBSERVE)["drawn"]
    by_line = [[one for one in drawn if one[0] == line] for line in dict.fromkeys(one[0] for one in drawn)]
    luckies = [one for one, _ in sample.passing]
    lines = shrink(by_line, by_variation(lab, lambda some: _keeping(luckies[0], list(chain(*some)))))
    culprits = sorted((one for line in lines for one in line), key=lambda one: one[3])
    yield replace(found, places=_places(lab, [line[-1] for line in lines], False))
    # `randint` and its like draw until a number is in range, so the calls of one line may take each other's draws. A
    # run that drew much has room for every recorded draw, and other runs tell a cause from a shift of later draws.
    luckies = _most_draws_first(lab, luckies)[:3] if len(culprits) > len(lines) else luckies[:1]

    def holding(candidates: list[list[Drawn]]) -> list[list[Drawn]]:
        held: list[list[Drawn]] = []
        if lab.has_time(0.3):
            held = by_variation(lab, lambda some: _keeping(luckies[0], some))(candidates)
        if not (checks := [(some, lucky) for some in held[:_MOST_CHECKED] for lucky in luckies[1:]]):
            return held
        return [some for some, _ in by_variation(lab, lambda check: _keeping(check[1], check[0]))(checks)]

    culprits = shrink(culprits, holding)
    if not 0 < len(culprits) <= _MOST_PLACES:
        summary = "Many random draws together decide."
        yield replace(found, summary=summary, places=_places(lab, [line[-1] for line in lines], False))
        return
    summary = "One random draw decides." if len(culprits) == 1 else f"{len(culprits)} random draws together decide."
    last = culprits[-1]
    values = [last[2]] if last[2] else []
    yield (found := replace(found, summary=summary, places=_places(lab, culprits, True), failing_values=values))
    for lucky in luckies if values else ():
        failing, passing = _values(lab, lucky, culprits)
        if passing:  # If no value passes, then these draws fail with that run's others whatever the last one is.
            yield replace(found, failing_values=_sorted([*values, *failing]), passing_values=_sorted(passing))
            return


def _values(lab: Lab, lucky: Variation, kept: Sequence[Drawn]) -> tuple[list[str], list[str]]:
    """Make the last of these draws anew many times, and return the values that fail and those that pass."""
    variations = [_keeping(lucky, kept, seed) for seed in (None, *range(-1, -_VALUE_TRIALS - 1, -1))]
    varied = lab.sample(variations, more=[_OBSERVE])

    def results(tried: list[Result]) -> list[list[str]]:
        return [[one[2] for one in each.seen["drawn"] if one[0] == kept[-1][0]] for _, each in tried if each.seen]

    unvaried = results([one for one in varied.failing if one[0] is variations[0]])
    return varied_values(unvaried[0], results(varied.failing), results(varied.passing)) if unvaried else ([], [])


def _keeping(lucky: Variation, kept: Sequence[Drawn], seed: int | None = None) -> Variation:
    """Take the draws of a run that passed, apart from these, the last of which may be made anew."""
    seeds = {n: seed if one is kept[-1] else None for one in kept for n in range(one[3], one[4] + 1)}
    return lucky | {"draw_seeds": seeds}


def _most_draws_first(lab: Lab, variations: list[Variation]) -> list[Variation]:
    passing = lab.sample(variations[:_MOST_CHECKED], 0.05, details=True).passing
    passing.sort(key=lambda result: -len(result[1].luck["draws"]) if result[1].luck else 0)
    return [one for one, _ in passing] or variations


def varied_values(
    unvaried: list[str], failing: list[list[str]], passing: list[list[str]]
) -> tuple[list[str], list[str]]:
    """Return what the varied call gave in the runs that failed for it, and in those that passed.

    Each run is given as the results of one line's calls. The varied call is the first that ever gives another result.
    """
    changes = (at for run in (*failing, *passing) for at, old in enumerate(unvaried[: len(run)]) if run[at] != old)
    if (at := min(changes, default=None)) is None:
        return [], []
    # If it took more or fewer draws, then later calls got other results, and one of those may have decided the run.
    later = unvaried[at + 1 :]
    return (
        [run[at] for run in failing if run[at:] and run[at + 1 :] == later[: len(run) - at - 1]],
        [run[at] for run in passing if run[at:] and run[at + 1 : len(unvaried)] == later[: len(run) - at - 1]],
    )


def _places(lab: Lab, drawn: Sequence[Drawn], with_values: bool) -> list[Place]:
    places = [
        lab.place(line, step, f"draws {text}" if text and with_values else "draws at random")
        for line, step, text, _, _ in drawn[:_MOST_PLACES]
    ]
    if any(text for _, _, text, _, _ in drawn) or not drawn:
        return places
    # numpy draws only its seed, perhaps as it is imported. The lines that use it are told by their text.
    trace, end = lab.whole, lab.failure.step if lab.failure else None
    lines = [
        (file, n) for file in trace.sources for n, text in enumerate(trace.source(file), 1) if _NUMPY_DRAW.search(text)
    ]
    users = [place for line in lines if (place := lab.place(line, end, "draws from an unseeded generator")).moment]
    users.sort(key=lambda place: -trace.resolve(place.moment or 0).step)
    return [*users[:_MOST_PLACES], *(replace(place, what="seeds a generator by chance") for place in places)]


def _sorted(values: Iterable[str]) -> list[str]:
    distinct = set(filter(None, values))
    try:
        return sorted(distinct, key=float)
    except ValueError:
        return sorted(distinct)


def hash_probes(lab: Lab, number: int) -> list[Variation]:
    """Return a round of other hash seeds. A few are tried even if no line seems to need them, as a library may."""
    trials = 0 if lab.fixes_hashes else _HASH_TRIALS if any(lab.hash_lines(lab.whole)) else 3 * (number == 0)
    return [{"hash_seed": number * _HASH_TRIALS + seed + 1} for seed in range(trials)]


def explain_hashes(lab: Lab, sample: Sample, found: Flaky) -> Iterator[Flaky]:
    """Yield ever better accounts of a failure that another hash seed takes away."""
    summary = "The hash seed decides, which sets the order of sets and is new in every run."
    failing, passing = (
        [f"PYTHONHASHSEED={one['hash_seed']}" for one, _ in results] for results in (sample.failing, sample.passing)
    )
    failing.insert(0, f"PYTHONHASHSEED={lab.trace.start['seed']}")
    yield (found := replace(found, kind="random", summary=summary, failing_values=failing, passing_values=passing))
    with scratch_recording() as folder:
        lab.vary([sample.passing[0][0]], 0, into=folder)
        divergences = diff(lab.whole, Trace(folder), cancel=lab.cancel).divergences
    began = (lab.failure and lab.failure.first_step) or 0
    first = next((one.a for one in divergences if one.a.step >= began), divergences[0].a if divergences else None)
    lines = dict.fromkeys(lab.hash_lines(lab.whole))
    places = [
        lab.place(line, first.step if first else None, "depends on hashes, or on the order of a set") for line in lines
    ]
    places = sorted((one for one in places if one.moment), key=lambda one: -lab.whole.resolve(one.moment or 0).step)[:2]
    if first and all((one.file, one.line) != (first.file, first.line) for one in places):
        places.append(Place(first.file, first.line, first.moment, "is the first to differ under another seed"))
    yield replace(found, places=places)
