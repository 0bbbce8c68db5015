"""Randomness from the system. A simulating fork uses up the recorded bytes, then makes repeatable ones."""

from __future__ import annotations

import posix
import sys
from posix import urandom

from replaytrace.runtime import _native
from replaytrace.runtime.capture import generators
from replaytrace.runtime.core import blobs, journal, session
from replaytrace.wire import inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SEED_BYTES = 32

_made = 0


def invent(size: int) -> bytes:
    """Return bytes that look random, and that are the same in every fork of a recording."""
    global _made
    _made += 1
    blocks = (blobs.sha256(f"{session.start['seed']} {_made} {n}".encode()).digest() for n in range(size // 32 + 1))
    return b"".join(blocks)[:size]


def draw(name: str, size: int, perform: Callable[[], bytes]) -> bytes:
    """Return `size` random bytes as an input. While recording, `perform` gets them."""

    def simulate() -> Any:
        waiting = journal.unused(name, size)
        return waiting.pop().value() if waiting else invent(size)

    return journal.intercept(name, size, perform, simulate)


def _bytes(real: Callable[..., bytes], size: Any, *args: Any, **kwargs: Any) -> bytes:
    size = size.__index__() if hasattr(size, "__index__") else size
    if not isinstance(size, int) or size < 0:
        return real(size, *args, **kwargs)
    return draw(inputs.RANDOM_BYTES, size, lambda: real(size, *args, **kwargs))


def _seed(real: Callable[..., None], generator: Any, *args: Any, **kwargs: Any) -> None:
    generators.unseeded.discard(id(generator))
    if not args or args[0] is None:
        if session.rerun:
            generators.unseeded.add(id(generator))
        args = (int.from_bytes(draw(inputs.RANDOM_SEED, SEED_BYTES, lambda: urandom(SEED_BYTES))), *args[1:])
    real(generator, *args, **kwargs)


def reseed() -> None:
    """Seed `random` from an input. It may have seeded itself unseen, before we started or inside `os.fork`."""
    if "random" in sys.modules and hasattr(sys.modules["random"], "seed"):
        _native.call_program(sys.modules["random"].seed)


def install() -> None:
    """Hook `os.urandom` and `os.getrandom`."""
    _native.swap(posix, "urandom", _bytes)
    if hasattr(posix, "getrandom"):
        _native.swap(posix, "getrandom", _bytes)
    session.on_child.append(reseed)


def install_random(module: Any) -> None:
    """Make the seed of an unseeded `Random` an input."""
    _native.swap(module.Random, "seed", _seed)
    _native.swap(module.Random, "__init__", _seed)
    if session.rerun:
        generators.install(module)


def _safety() -> Any:
    """Whether the machine makes unique UUIDs across processes, or None if the recording does not say."""
    return next((entry.result for entry in journal.recorded(inputs.UUID_SAFETY)), None)


def install_uuid(module: Any) -> None:
    """Make the time-based UUIDs of the system library an input."""

    def generate(real: Callable[[], tuple[bytes, int | None]]) -> tuple[bytes, int | None]:
        safety = None

        def perform() -> bytes:
            nonlocal safety
            made, safety = real()
            return made

        data = bytearray(draw(inputs.UUID, 16, perform))
        data[6], data[8] = data[6] & 15 | 16, data[8] & 63 | 128  # the version and variant, which invented bytes lack
        return bytes(data), journal.intercept(inputs.UUID_SAFETY, (), lambda: safety, _safety)

    _native.swap(module, "generate_time_safe", generate)
