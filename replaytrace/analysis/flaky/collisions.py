"""Finds the accesses that collide in a failing run, by contrast with runs that passed.

As in Falcon and Unicorn (Park, Vuduc and Harrold), a run is reduced to patterns of conflicting accesses. The culprit
is a pattern that the passing runs lack. An interruption of one thread or task by another ranks above a mere order.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace.analysis.flaky.sites import Site
from replaytrace.wire.flaky import ENTER, WHOLE

if TYPE_CHECKING:
    from replaytrace.wire import flaky

_NEAR = 24  # how many accesses are looked at on each side of a switch, and how many are remembered of each location
_MOST_SWITCHES = 3000
_ANY = object()
# By whether each of three accesses writes. No order of whole turns gives these results; the first is a lost update.
_UNSERIALIZABLE = {(False, True, True): 0, (False, True, False): 0, (True, False, True): 1, (True, True, False): 1}
_TWO_OBJECTS, _NEXT_TURN, _NEW_ORDER, _OTHER_ACTORS = 2, 3, 4, 5


class Access(NamedTuple):
    """One access, and its position in the run."""

    position: int
    site: int
    step: int
    actor: flaky.Actor
    holder: int
    key: Any
    writes: bool
    type: str


@dataclass(frozen=True)
class Collision:
    """Accesses by two threads or tasks, in order."""

    accesses: tuple[Access, ...]
    rank: tuple[int, int]
    """The kind of pattern, and a distance that is less for a likelier one."""
    missing: int | None = None
    """The site of a write that comes before these in the passing runs, and never came in this one."""


type Patterns = dict[Hashable, Collision]


class Run:
    """The accesses of one run, and the patterns among them."""

    def __init__(self, seen: flaky.Seen | None, failure_step: int | None = None) -> None:
        self.all = [Access(position, *one) for position, one in enumerate(seen["accesses"] if seen else ())]
        self._shared = _shared(self.all)
        self._failure = failure_step if failure_step is not None else self.all[-1].step if self.all else 0
        self.patterns: Patterns = {}
        self._find_patterns()

    def _distance(self, access: Access) -> int:
        """From the failure. What came after it counts as far away."""
        return self._failure - access.step if access.step <= self._failure else access.step + self._failure

    def _add(self, key: Hashable, accesses: tuple[Access, ...], kind: int, distance: int) -> None:
        if key not in self.patterns or (kind, distance) < self.patterns[key].rank:
            self.patterns[key] = Collision(tuple(sorted(set(accesses))), (kind, distance))

    def _find_patterns(self) -> None:
        recent = _Recent()
        earlier: dict[flaky.Actor, list[Access]] = {}
        for number, (actor, group) in enumerate(groupby(self._shared, lambda access: access.actor)):
            turn = list(group)
            if actor in earlier and number < _MOST_SWITCHES:
                self._interruptions(earlier[actor], turn[:_NEAR], recent)
            earlier[actor] = [*earlier.get(actor, ()), *turn[-_NEAR:]][-_NEAR:]
            for access in turn:
                latest = max((one for one in recent.near(access) if one.writes or access.writes), default=None)
                if latest is not None and latest.actor != actor:
                    pair, distance = (latest, access), min(map(self._distance, (latest, access)))
                    self._add((latest.site, access.site), pair, _NEW_ORDER, distance)
                    self._add((latest.site, access.site, "by", latest.actor, actor), pair, _OTHER_ACTORS, distance)
                recent.add(access)

    def _interruptions(self, before: list[Access], after: list[Access], recent: _Recent) -> None:
        """Find what others did, between two turns of one actor, to the things that it touched on both sides."""

        def conflicts(accesses: list[Access]) -> list[tuple[int, Access, Access]]:
            nearest = {(one.holder, one.key): (far, one) for far, one in reversed(list(enumerate(accesses)))}
            return [
                (far, own, other)
                for far, own in sorted(nearest.values())
                for other in recent.near(own)
                if other.position > before[-1].position
            ]

        later = conflicts(after)[: 2 * _NEAR]
        # `x += 1` reads first, but what it does is write.
        stores = {read: write for read, write in pairwise(after) if write.writes and _overlap(read, write)}
        for far, first, other in conflicts(before[::-1])[: 2 * _NEAR] if later else ():
            for further, last, another in later:
                middle = another if first.key == WHOLE else other  # Of a loop's accesses, the one to the same item.
                if (other.site, other.actor) == (another.site, another.actor) and _overlap(first, last):
                    if (kind := _UNSERIALIZABLE.get((first.writes, other.writes, last.writes))) is not None:
                        if first.site == last.site and first.writes:  # Two turns of a loop are seldom one change.
                            kind = _NEXT_TURN
                        self._add((first.site, other.site, last.site), (first, middle, last), kind, far + further)
                elif (
                    other.actor == another.actor
                    and first.writes == (end := stores.get(last, last) if first.writes else last).writes
                    and (first.writes or (other.writes and another.writes))
                    and not _overlap(first, last)
                    # If it had been at the second site since, then it had finished one change and not begun the next.
                    and not any(one.site == end.site and one.position > first.position for one in before)
                ):
                    accesses = first, other, another, end
                    apart = far + further + abs(other.position - another.position)
                    self._add(tuple(one.site for one in accesses), accesses, _TWO_OBJECTS, apart)

    def culprit(self, passing: Sequence[Run], sites: Sequence[Site]) -> tuple[Hashable, Collision] | None:
        """Return the likeliest pattern that sets this run apart from the passing ones, with its key."""
        patterns = self.patterns | dict(self._missing(passing))
        counts = {key: sum(key in run.patterns for run in passing) for key in patterns}
        # What begins at a line that no passing run reached is likely an effect, and in an `except` block it is one.
        reached = {one.site for run in passing for one in run.all}
        firsts = {key: pattern.accesses[0].site for key, pattern in patterns.items()}
        effects = {key for key, site in firsts.items() if site not in reached}
        keys = [
            key
            for key in patterns
            if counts[key] < len(passing) and not (key in effects and sites[firsts[key]].handles_error)
        ]
        best = min(keys, key=lambda key: (counts[key], key in effects, patterns[key].rank), default=None)
        return None if best is None else (best, patterns[best])

    def _missing(self, passing: Sequence[Run]) -> Iterator[tuple[Hashable, Collision]]:
        """Yield the reads that came too early: in every passing run, another's write came before them."""
        for key, usual in passing[0].patterns.items() if passing else ():
            write, read = usual.accesses[0], usual.accesses[-1]
            if usual.rank[0] != _NEW_ORDER or not write.writes or key in self.patterns:
                continue
            reads = [one for one in self.all if one.site == read.site]
            if reads and all(key in run.patterns for run in passing):
                early = min(reads, key=self._distance)
                late = [
                    one for one in self.all[early.position :] if one.site == write.site and one.actor != early.actor
                ]
                rank = _NEW_ORDER, self._distance(early)
                yield ("missing", key), Collision((early, *late[:1]), rank, None if late else write.site)

    def deadlock(self, sites: Sequence[Site]) -> Collision | None:
        """Return where two actors took a lock each, and then asked for the other's."""
        taken: dict[flaky.Actor, list[Access]] = {}
        for access in self.all:
            if sites[access.site].does == ENTER:
                taken.setdefault(access.actor, []).append(access)

        def holding(accesses: list[Access], wanted: Access) -> Access | None:
            return next((one for one in reversed(accesses[:-1]) if one.holder == wanted.holder), None)

        for one in taken.values():
            for other in taken.values():
                if one is not other and (held := holding(one, other[-1])) and (also := holding(other, one[-1])):
                    return Collision(tuple(sorted({held, also, one[-1], other[-1]})), (0, 0))
        return None

    def like(self, sites: Sequence[int], same: Callable[[], Collision | None]) -> list[Access | None]:
        """Return accesses at these sites: those of a like collision if there is one, else the nearest the failure."""
        if (found := same()) and [one.site for one in found.accesses] == list(sites):
            return list(found.accesses)
        return [min((one for one in self.all if one.site == site), key=self._distance, default=None) for site in sites]


class _Recent:
    """The latest accesses to each location, one for each site and actor."""

    def __init__(self) -> None:
        self._by_location: dict[tuple[int, Any], dict[tuple[int, flaky.Actor], Access]] = {}

    def add(self, access: Access) -> None:
        """Remember an access."""
        for key in (access.key, _ANY):
            latest = self._by_location.setdefault((access.holder, key), {})
            latest.pop((access.site, access.actor), None)
            latest[access.site, access.actor] = access
            if len(latest) > _NEAR:
                del latest[next(iter(latest))]

    def near(self, access: Access) -> list[Access]:
        """Return those that touch some of what this one touches."""
        keys = (_ANY,) if access.key == WHOLE else (access.key, WHOLE)
        return [one for key in keys for one in self._by_location.get((access.holder, key), {}).values()]


def _overlap(one: Access, other: Access) -> bool:
    return one.holder == other.holder and (one.key == other.key or WHOLE in (one.key, other.key))


def _shared(accesses: list[Access]) -> list[Access]:
    """Leave out what happens before there is a second actor, what only one touches, and what is only read."""
    start = next((one.position for one in accesses if one.actor != accesses[0].actor), len(accesses))
    actors: dict[int, set[flaky.Actor]] = {}
    written: dict[int, set[Any]] = {}
    for one in accesses[start:]:
        actors.setdefault(one.holder, set()).add(one.actor)
        if one.writes:
            written.setdefault(one.holder, set()).add(one.key)
    return [
        one
        for one in accesses[start:]
        if len(actors[one.holder]) > 1
        and (keys := written.get(one.holder))
        and (one.key == WHOLE or one.key in keys or WHOLE in keys)
    ]
