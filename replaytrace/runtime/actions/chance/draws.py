"""Lists a run's random draws, gives each place the draws that it had in another run, or makes them anew."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.actions.chance import askers
from replaytrace.runtime.core import blobs, journal
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.wire.chance import Draw, Place, Variation

MOST_LISTED = 100_000
_UNKNOWN: Place = (0, ())  # for a draw that the user's code has no part in

on_listed: list[Callable[[int, Place, Any], object]] = []  # Each gets the index, place and value of one that matters.


class Draws:
    """The draws of this run. `recorded` is None if it is to get what the journal and the generators give."""

    def __init__(self, recorded: list[Draw] | None, lists: bool) -> None:
        self.listed: list[Draw] = []
        self.variation: Variation = {}
        self.reseeds = True  # A run that is kept must not: its replay would not know of the new seed.
        self._recorded, self._lists = recorded, lists
        self._keeper = askers.Keeper([one[:3] for one in recorded or ()])
        self._counts: dict[object, int] = {}
        self._reseeded: set[int] = set()
        self._invented = self._displaced = False

    def from_system(self, place: Place | None, name: str, size: int, matters: bool, ask: Callable[[], bytes]) -> bytes:
        """Return random bytes from the system. `ask` gets them from the journal."""
        place = place or _UNKNOWN
        if self._recorded is None:
            value = ask()
        else:
            value, recorded_id = self._choose(place, name, size, matters)
            if recorded_id is not None and journal.comes_next(recorded_id):
                ask()
            else:
                journal.insert(name, size, value)
        self._list(place, name, size, journal.position - 1, value, matters)
        return value

    def from_generator(self, place: Place | None, bits: int | None, value: Any, generator: Any, matters: bool) -> Any:
        """Return the value for a draw from a generator of the `random` module, which itself gave `value`."""
        place = place or _UNKNOWN
        if self._recorded is not None:
            value = self._choose(place, inputs.DRAW, bits, matters)[0]
            if matters and self.reseeds and self.variation.get("redraw") == 1 and id(generator) not in self._reseeded:
                # For the draws that come after the last one that is watched.
                self._reseeded.add(id(generator))
                base: Any = next(kind for kind in type(generator).__mro__ if kind.__module__ == "_random")
                base.seed(generator, self.variation["seed"] << 20 | len(self._reseeded))
        self._list(place, inputs.DRAW, bits, -1, value, matters)
        return value

    def is_lost(self) -> bool:
        """Return whether a made-up value may have stood in for a recorded one that mattered."""
        recorded = self._recorded or []
        return self._displaced or (self._invented and any(recorded[index][6] for index in self._keeper.unused()))

    def _list(self, place: Place, name: str, key: Any, input_id: int, value: Any, matters: bool) -> None:
        if self._lists and len(self.listed) < MOST_LISTED:
            self.listed.append((place, name, key, input_id, _native.step(), value, matters))
            for callback in on_listed if matters else ():
                callback(len(self.listed) - 1, place, value)

    def _choose(self, place: Place, name: str, key: Any, matters: bool) -> tuple[Any, int | None]:
        """Return a draw's value, and the id of the recorded input that it is, if any."""
        assert self._recorded is not None
        index = self._keeper.take(place, name, key)
        count = self._counts[place, name, key] = self._counts.get((place, name, key), 0) + 1
        seed = self.variation.get("draw_seeds", {}).get(-1 if index is None else index, self.variation.get("seed"))
        label = repr((seed, place, name, key, count))
        if index is not None and not (matters and seed is not None and self._redraws(label)):
            return self._recorded[index][5], self._recorded[index][3]
        if index is None and matters:
            self._invented = True
            # A draw that was added to a line may have taken the value of the one that stood there.
            self._displaced |= self._keeper.knows(place, name, key) and askers.is_changed(place[1][0])
        if name != inputs.DRAW:
            return _invent(label, key), None
        bits = 53 if key is None else key
        number = int.from_bytes(_invent(label, bits // 8 + 1)) % (1 << bits)
        return number / (1 << bits) if key is None else number, None

    def _redraws(self, label: str) -> bool:
        share = self.variation.get("redraw", 0)
        return share == 1 or _invent(f"whether {label}", 1)[0] < share * 256


def _invent(label: str, size: int) -> bytes:
    blocks = (blobs.sha256(f"{label} {n}".encode(errors="replace")).digest() for n in range(size // 32 + 1))
    return b"".join(blocks)[:size]
