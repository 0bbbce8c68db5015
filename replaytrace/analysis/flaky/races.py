"""Races between threads or asyncio tasks: varies the schedule, shrinks one that fails, and names what collides."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

from replaytrace.analysis.flaky.collisions import Access, Collision, Run
from replaytrace.analysis.flaky.lab import Lab, Sample, by_variation, shrink
from replaytrace.analysis.flaky.result import Flaky, Place, Row
from replaytrace.analysis.flaky.sites import Site, find_sites
from replaytrace.engine.detailed import scratch_recording
from replaytrace.engine.pool import local_workers
from replaytrace.log.text import count
from replaytrace.wire import chance
from replaytrace.wire.flaky import ENTER, WHOLE

if TYPE_CHECKING:
    from replaytrace.wire.chance import Turn, Variation
    from replaytrace.wire.flaky import Actor

_TRIALS, _MOST_HOLDS, _CONTRASTS = 40, 96, 3
_STALLS = (4_000, 32_000)  # microseconds
_VARYING_WAIT = re.compile(r"\b(sleep|call_later|Timer)\(\s*[^\d\s.]")


def waits_by_chance(lab: Lab) -> bool:
    """Return whether random draws may decide how long threads or tasks wait, and so their order."""
    if chance.DRAWS not in lab.sources or not lab.sources & {chance.THREADS, chance.TASKS}:
        return False
    return any(_VARYING_WAIT.search(line) for file in lab.trace.sources for line in lab.trace.source(file))


def probes(lab: Lab, number: int) -> list[Variation]:
    """Return a round of other schedules: by priorities, at random, and, in the first, with no interruption at all."""
    if not lab.sources & {chance.THREADS, chance.TASKS}:
        return []
    redraws: Variation = {"redraw": 1} if waits_by_chance(lab) else {}
    seeds = range(number * _TRIALS + 1, (number + 1) * _TRIALS + 1)
    seeded: list[Variation] = [{"turns": [], "seed": seed, "shuffle": _STALLS[seed % 3 == 0]} for seed in seeds]
    orders = range(3 if chance.THREADS in lab.sources and not number else 0)
    return [*(_serial(order) for order in orders), *(one | redraws for one in seeded)]


def _serial(order: int, turns: Sequence[Turn] = ()) -> Variation:
    return {"turns": list(turns), "serial": order}


def explain(lab: Lab, sample: Sample, found: Flaky) -> Iterator[Flaky]:
    """Yield ever better accounts of a failure that some schedules show and others do not."""
    has_threads = chance.THREADS in lab.sources
    who = "threads" if has_threads else "tasks"
    yield (
        found := replace(found, kind="race" if has_threads else "task-order", summary=f"The order of {who} decides.")
    )
    sites, action = find_sites(lab.whole)
    variation, switches = _shrunk(lab, sample) if has_threads else (None, None)
    if variation is None and not lab.has_failed:
        variation = sample.failing[0][0]
    nearest = (variation or {}).get("serial")
    passing = sorted(
        (one for one, _ in sample.passing), key=lambda one: ("serial" in one, one.get("serial") == nearest)
    )

    def watch(one: Variation) -> Run | None:
        with scratch_recording() as folder:
            tried = lab.vary([one], 0, more=[action], into=folder)[0]
        return Run(tried.seen) if tried.judged and not tried.failure else None

    with ThreadPoolExecutor(local_workers()) as pool:
        change = f"Scheduled {who} so that it fails"
        keeping = pool.submit(lab.keep, variation, change, [action]) if variation else None
        replaying = pool.submit(lab.observe, action) if lab.has_failed else None
        contrasts = list(filter(None, pool.map(watch, [passing[-1], *passing[: _CONTRASTS - 1]] if passing else [])))
    runs = [_Failing(lab, Run(replaying.result(), _failure_step(lab)), sites)] if replaying else []
    if keeping and (kept := keeping.result()):
        made = lab.of(kept[0])
        runs.insert(0, _Failing(made, Run(kept[1].seen, _failure_step(made)), sites))
        found = replace(found, switches=switches)
    if not runs:
        yield replace(found, notices=["The schedule that failed did not fail again when it was recorded."])
        return
    if not lab.has_failed and not sample.passing:
        contrasts = [Run(lab.observe(action))]
    found = replace(found, recording=runs[0].lab.trace.folder, moments_in=runs[-1].lab.trace.folder)
    yield _account(found, runs[0], runs[-1], contrasts)


def _failure_step(lab: Lab) -> int | None:
    return lab.failure.step if lab.failure else None


def _shrunk(lab: Lab, sample: Sample) -> tuple[Variation | None, int | None]:
    """Return the failing schedule with the fewest interruptions that can be found, and their number."""
    if serial := [one for one, _ in sample.failing if "serial" in one]:
        return serial[0], 0
    schedules = [lab.luck["turns"]] if lab.has_failed else []
    schedules += [tried.luck["turns"] for _, tried in sample.failing if tried.luck]
    # Most races need one interruption. Try each place of one, first at its first visit, for the shortest story.
    places: dict[int, list[int]] = {}
    for _, place, visits, preempted in (turn for turns in schedules for turn in turns):
        if preempted:
            places.setdefault(place, []).append(visits)
    common = sorted(places, key=lambda place: -len(places[place]))
    firsts = [(place, 1) for place in common]
    others = dict.fromkeys((place, visits) for place in common for visits in places[place][:4] if visits > 1)
    for holds, order in ((firsts, 0), (list(others), 0), (firsts, 1)):
        variations = [_serial(order) | {"hold": hold} for hold in holds[:_MOST_HOLDS]]
        if variations and (failing := lab.sample(variations, 0.07).failing):
            return failing[0][0], 1
    repeats = [_serial(0, turns) for turns in sorted(schedules, key=len)[:8] if turns]
    if not repeats or not (failing := lab.sample(repeats, 0.05).failing):
        return None, None
    first, *turns = failing[0][0]["turns"]
    holding = by_variation(lab, lambda some: _serial(0, [first, *some]))
    turns = shrink(turns, lambda candidates: holding(candidates) if lab.has_time(0.4) else [])
    return _serial(0, [first, *turns]), sum(turn[3] for turn in [first, *turns])


@dataclass
class _Failing:
    """A run that fails, with its accesses."""

    lab: Lab
    run: Run
    sites: list[Site]

    def name(self, actor: Actor) -> str:
        """Return what the program calls a thread or task."""
        return actor if isinstance(actor, str) else self.lab.whole.threads.get(actor, f"thread {actor}")

    def place(self, number: int, access: Access | None, what: str = "") -> Place:
        """Return the place of a site, at the moment of this access if there is one."""
        site = self.sites[number]
        if access is None:
            return Place(site.file, site.line, None, what or f"writes {site.text} too late, or never")
        verb = "takes or waits for" if site.does == ENTER else "writes" if access.writes else "reads"
        return self.lab.place((site.file, site.line), access.step, f"{self.name(access.actor)} {verb} {site.text}")


def _account(found: Flaky, shown: _Failing, asked: _Failing, contrasts: list[Run]) -> Flaky:
    """Name the collision in the run that is `shown`, and give its places in the one that was `asked` about."""
    sites, lab = shown.sites, shown.lab
    deadlock = shown.run.deadlock(sites) if lab.sought == "hang" else None
    key, collision = ("deadlock", deadlock) if deadlock else shown.run.culprit(contrasts, sites) or (None, None)
    if collision is None:
        summary = f"{found.summary} No accesses in your own code collide, so it may be a time-out or lie in a library."
        return replace(found, summary=summary, places=asked.lab.failure_places())
    accesses, numbers = collision.accesses, [one.site for one in collision.accesses]

    def same() -> Collision | None:
        return collision if asked is shown else asked.run.deadlock(sites) if deadlock else asked.run.patterns.get(key)

    like = asked.run.like(numbers, same)
    places = [
        asked.place(one.site, other, shown.place(one.site, one).what) for one, other in zip(accesses, like, strict=True)
    ]
    if collision.missing is not None:
        places.append(asked.place(collision.missing, None))
    actors = list(dict.fromkeys(one.actor for one in accesses))
    names = [shown.name(actor) for actor in actors]
    things: dict[tuple[int, object], str] = {}
    for one in sorted(accesses, key=lambda one: actors.index(one.actor)):
        is_whole = any(other.holder == one.holder and other.key == WHOLE for other in accesses)
        if one.key == WHOLE or not is_whole:
            things.setdefault((one.holder, one.key), _thing(sites[one.site], one))
    thing = " and ".join(dict.fromkeys(things.values()))
    if deadlock:
        summary = f"{names[0]} and {names[1]} take {thing} in opposite orders, and each waits for the other."
    elif len(accesses) > 2:
        verb = "changes" if any(one.writes for one in accesses if one.actor == actors[1]) else "reads"
        summary = f"{names[1]} {verb} {thing} between two accesses by {names[0]}."
    else:
        first = f"{names[0]} {'writes' if accesses[0].writes else 'reads'} {thing}"
        second = f"{names[1]} {'writes' if accesses[1].writes else 'reads'} it" if names[1:] else "it is written"
        summary = f"It fails if {first} before {second}."
    if all(isinstance(actor, str) for actor in actors):
        found = replace(found, kind="task-order")  # An event loop may have threads that play no part.
    rows = _interleaving(shown, accesses, actors)
    return replace(found, summary=summary, places=places, object=thing, columns=names, interleaving=rows)


def _thing(site: Site, access: Access) -> str:
    if access.type == "file":
        return f"the file {access.key}"
    return site.text if site.does == ENTER or not access.type else f"{site.text} ({access.type})"


def _interleaving(shown: _Failing, marked: Sequence[Access], actors: list[Actor]) -> list[Row]:
    """Return the lines that the two actors ran from the first access to the last: those near one, or near a switch."""
    between = (one for one in shown.run.all[marked[0].position : marked[-1].position + 1] if one.actor in actors)
    lines = []
    for (actor, file, line), group in groupby(between, lambda one: (one.actor, *_line(shown.sites[one.site]))):
        accesses = list(group)
        hits = [one for one in accesses if one in marked]
        lines.append((actors.index(actor), (file, line), (hits or accesses)[0].step, bool(hits)))
    turns = [list(turn) for _, turn in groupby(lines, lambda line: line[0])]
    rows: list[Row] = []
    for turn in (turn for turn in turns if len(turns) < 6 or any(line[3] for line in turn)):
        near = {0, len(turn) - 1} | {at + by for at, line in enumerate(turn) if line[3] for by in (-1, 0, 1)}
        flagged = [(at in near or len(turn) < 7, line) for at, line in enumerate(turn)]
        for is_near, run in groupby(flagged, lambda each: each[0]):
            some = [line for _, line in run]
            if not is_near:
                rows.append(Row(turn[0][0], f"… {count(len(some), 'more line')}"))
            for column, where, step, collides in some if is_near else ():
                moment = shown.lab.place(where, step, "").moment
                rows.append(Row(column, shown.lab.source(where), *where, moment, collides))
    return rows


def _line(site: Site) -> tuple[str, int]:
    return site.file, site.line
