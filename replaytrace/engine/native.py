"""Reads what native libraries did in a recording: the files that they wrote or left on the disk, and their threads."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from replaytrace.log._decoder import checksum
from replaytrace.log.model import Difference, Input
from replaytrace.wire import files, native
from replaytrace.wire.native import Call, Whole

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace


def native_calls(trace: Trace) -> Iterator[tuple[int, Call]]:
    """Yield each call that a native library made to the C library, with its step."""
    return ((each.step, Call(*each.payload)) for each in trace.annotations("native"))


def files_left_on_disk(processes: list[Trace]) -> dict[str, str]:
    """Return the paths of the files that were too large to store and are still the same, by fingerprint."""
    found = {}
    for _, call in (each for process in processes for each in native_calls(process)):
        stored = native.content_read(call)
        if isinstance(stored, str) and stored.startswith(native.ON_DISK) and stored not in found:
            path = files.path_of(call.key)
            if os.path.isfile(path) and os.access(path, os.R_OK):
                status = os.stat(path)
                is_same_size = stored.startswith(f"{native.ON_DISK}{status.st_size}-")
                if is_same_size and _fingerprint(path, status.st_ino, status.st_ctime_ns) == stored:
                    found[stored] = path
    return found


@functools.cache
def _fingerprint(path: str, inode: int, changed: int) -> str:
    with open(path, "rb") as file:
        return native.fingerprint(iter(lambda: file.read(native.PIECE), b""), checksum)


def native_effects(trace: Trace) -> list[Input]:
    """Return the changes that native code made to files, as the inputs by which Python would have made them.

    Threads make them in any order, so those of one step are sorted. Large content is stood for by its hash.
    """
    effects = []
    for step, call in native_calls(trace):
        if call.ok and call.name == native.SAVE:
            stored, size, _ = Whole(*call.result)
            sent = stored if isinstance(stored, bytes) else f"{size:,} bytes with the hash {stored[-16:]}".encode()
            effects.append(Input(call.inputs, step, 0, files.WRITE, call.key, sent, True, size))
        elif call.ok and call.name in files.CHANGES:
            effects.append(Input(call.inputs, step, 0, call.name, call.key, None, True, None))
    return sorted(effects, key=lambda effect: (effect.step, effect.name, files.path_of(effect.key)))


def first_different_write(trace: Trace, again: Trace) -> Difference | None:
    """Return where native code first wrote a file in a replay otherwise than it had in the recording."""
    recorded: dict[str, list[bytes]] = {}
    for effect in reversed(native_effects(trace)):
        if effect.name == files.WRITE:
            recorded.setdefault(files.path_of(effect.key), []).append(effect.sent)
    for effect in native_effects(again):
        # A file that the recording lacks is a temporary one with a random name.
        expected = recorded.get(files.path_of(effect.key)) if effect.name == files.WRITE else None
        if expected and (was := expected.pop()) != effect.sent:
            step = min(max(effect.step, 0), again.steps - 1)
            place = again.location(step) if again.steps else None
            what = f"what native code wrote to {files.path_of(effect.key)}"
            file, line = (place.file, place.line) if place else ("", 0)
            return Difference(max(step, 0), file, line, what, f"{was!r:.300}", f"{effect.sent!r:.300}")
    return None


def first_native_thread(trace: Trace) -> int | None:
    """Return the step at which a library first started a thread of its own, if one did."""
    return next((step for step, call in native_calls(trace) if call.name == native.THREAD), None)


def unreplayable_libraries(trace: Trace) -> list[str]:
    """Return the libraries that `record` saw doing input or output which cannot be replayed."""
    return list(dict.fromkeys(call.key[0] for _, call in native_calls(trace) if call.name == native.OUTSIDE))
