"""The draws from unseeded generators of the `random` module, in a rerun that watches or replaces them.

A recording holds only each generator's seed. A fork that gives a draw another value logs that value as an input, whose
key is the draw's serial number, so that the fork replays in its turn.
"""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.core import journal
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # Takes the number of bits, or None for a float; the draw's value; and the generator. Returns the value to give.
    type Watcher = Callable[[int | None, Any, Any], Any]

MOST_DRAWS = 100_000  # After this many, the generators run at their own speed again.

unseeded: set[int] = set()  # the addresses of the generators that were seeded by chance
watcher: Watcher | None = None

_hooked: Any = None  # the type
_serial = 0


def _draw(real: Callable[..., Any], generator: Any, *bits: Any) -> Any:
    global _serial
    value = natural = real(generator, *bits)
    _serial += 1
    if _serial == MOST_DRAWS:
        for name in ("random", "getrandbits"):
            _native.swap_native(_hooked, name, "unhooked")
    if (recorded := journal.peek()) and (recorded.name, recorded.key) == (inputs.DRAW, _serial):
        value = natural = journal.intercept(inputs.DRAW, _serial, lambda: natural, lambda: natural)
    if watcher and id(generator) in unseeded:
        value = watcher(bits[0].__index__() if bits else None, value, generator)
        if value != natural:
            journal.insert(inputs.DRAW, _serial, value)
    return value


def _set_state(real: Callable[..., None], generator: Any, state: Any) -> None:
    real(generator, state)
    unseeded.discard(id(generator))


def install(module: Any) -> None:
    """Hook the draws of `_random`, if an action watches them or the recording holds some."""
    global _hooked
    if watcher or journal.may_hold(inputs.DRAW):
        _hooked = module.Random
        _native.swap(_hooked, "random", _draw)
        _native.swap(_hooked, "getrandbits", _draw)
        _native.swap(_hooked, "setstate", _set_state)
