"""Takes a census of the program's objects at a moment, and compares it with one at an earlier moment."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.actions import census, isolate, stops
from replaytrace.runtime.core import hooks, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from replaytrace.wire.actions import Heap

# Enough frames to get from an allocation deep in a library back to the user's line. Each slows every allocation.
_FRAMES = 20

tracemalloc, gc = hooks.load_privately("_tracemalloc"), hooks.load_privately("gc")


def install(action: Heap) -> None:
    """Trace allocations from the earlier moment, or else from the start, and report at the later one."""
    earlier: list[census.Totals] = []

    def begin(frame: FrameType) -> None:
        earlier.extend(isolate.run([lambda: census.Census(gc).totals()], action["seconds"]))
        if not earlier:
            finish(None)
        tracemalloc.start(_FRAMES)

    def end(frame: FrameType) -> None:
        def describe() -> object:
            found = census.Census(gc)
            return found.describe(earlier[0] if earlier else None, action["limit"], tracemalloc._get_object_traceback)

        # tracemalloc traces the census too, and looks up a line in each frame below it, so ours are hidden.
        finish(next(iter(isolate.run([lambda: _native.call_hidden(describe)], action["seconds"])), None))

    def finish(answer: object) -> None:
        session.report({"heap": answer})
        session.stop("done", "the census is taken")

    if action["since"] is None:
        tracemalloc.start(_FRAMES)
    else:
        stops.at(*action["since"], begin)
    if action["after"]:
        stops.at_end(action["at"][0], end)
    else:
        stops.at(*action["at"], end)
