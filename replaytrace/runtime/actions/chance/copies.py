"""Tries variations of a run's luck, each in a copy of the process made where chance first plays a part."""

from __future__ import annotations

import sys
from posix import waitpid, waitstatus_to_exitcode
from time import monotonic

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.capture.network import simulator
from replaytrace.runtime.core import blobs, journal, session, unordered
from replaytrace.wire.chance import LEDGER_FILE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.chance import Chance, Variation


def split(action: Chance) -> Variation:
    """Return, in each copy, the variation that it is to try. The process itself ends when the copies have.

    `os.fork` copies only one thread. So if there are more, the process tries the first variation itself.
    """
    journal.simulate_now()
    ledger = f"{session.folder}/{LEDGER_FILE}"
    if len(_native.thread_numbers()) > 1 or unordered.has_threads or action.get("alone"):
        blobs.append_file(ledger, b"")
        return action["variations"][0]
    if "asyncio" in sys.modules:
        simulator.get()  # Once, instead of in every copy.
    deadline = monotonic() + action["seconds"]
    for index, variation in enumerate(action["variations"]):
        pid = session.checkpoint(f"trial-{index}")
        if pid == 0:
            _frames.die_after(action["copy_seconds"])
            return variation
        blobs.append_file(ledger, f"trial-{index} {waitstatus_to_exitcode(waitpid(pid, 0)[1])}\n".encode())
        if monotonic() > deadline:
            break
    session.stop("done", "the trials are over")
