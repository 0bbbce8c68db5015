"""Logs and replays the calls of native libraries, which come from several threads and so have no fixed order.

Each is logged with the number of inputs before it. A rerun finds it again by what was asked, and by that number.
"""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.core import errors, journal, session
from replaytrace.wire import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

served = 0
"""How far into the parent's calls this rerun has come: the place of the latest that it used, plus one."""
has_threads = False
"""Whether a library has started a thread of its own, which a copy made by `os.fork` would lack."""
declared_calls: set[int] = set()
"""The threads that are inside a declared input function. The library's workers then work for that function."""

_recorded: list[journal.Input] = []
_waiting: dict[tuple[str, tuple[Any, ...]], list[int]] = {}  # places in `_recorded`, last first
_latest: dict[tuple[str, tuple[Any, ...]], journal.Input] = {}
_source: object = None


def recorded() -> list[journal.Input]:
    """Return the parent's calls, in order. The `id` of each is that of the input which came next."""
    global _source, served
    if _source is not session.native_calls:  # The child of `os.fork` has its own.
        _source, served = session.native_calls, 0
        _recorded[:] = [journal.Input(at, name, key, None, ok, result, 0) for at, name, key, ok, result in _source]
        _waiting.clear()
        _latest.clear()
        for place, call in reversed(list(enumerate(_recorded))):
            _waiting.setdefault((call.name, call.key), []).append(place)
    return _recorded


def log(name: str, key: tuple[Any, ...], result: object, ok: bool = True) -> None:
    """Write a call to this run's log."""
    _native.annotate("native", (_native.input_count(), name, key, ok, result))


def unused(name: str, key: tuple[Any, ...]) -> list[int]:
    """Return the places in `recorded()` of the answers to a request that were not used, last first."""
    recorded()
    return _waiting.get((name, key), [])


def all_unused(name: str) -> list[tuple[tuple[Any, ...], list[int]]]:
    """Return each key with which the parent made this call, and what `unused` gives for it."""
    recorded()
    return [(key, waiting) for (other, key), waiting in _waiting.items() if other == name]


def replayed(name: str, key: tuple[Any, ...]) -> journal.Input | None:
    """Return the parent's answer that fits this point of a replay best, or None if the parent never asked.

    Threads may ask more or less often than they did, and a little earlier or later. So an answer is passed over once a
    later one is due, and repeated while the next one is not.
    """
    global served
    waiting, latest, now = unused(name, key), _latest.get((name, key)), journal.position
    while len(waiting) > 1 and _recorded[waiting[-1]].id < _recorded[waiting[-2]].id <= now:
        waiting.pop()
    if waiting and (_recorded[waiting[-1]].id <= now or latest is None or latest.id < now):
        place = waiting.pop()
        latest = _latest[name, key] = _recorded[place]
        if latest.id <= now:
            served = max(served, place + 1)
    return latest


def intercept(name: str, key: tuple[Any, ...], perform: Callable[[], Any], simulate: Callable[[], Any]) -> Any:
    """Get the result of a call on files, log it, and return it. An OSError is logged and replayed like a result.

    A replay simulates what its parent never asked, such as a file with a random name. A fork simulates everything.
    """
    if session.rerun:
        found = None if journal.diverged else replayed(name, key)
        perform = found.value if found else simulate
        if native.changes_files(name, key):
            journal.files_changed()
    try:
        result = perform()
    except OSError as error:
        log(name, key, errors.encode(error), False)
        raise
    log(name, key, result)
    return result
