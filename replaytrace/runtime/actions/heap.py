"""Takes a census of the program's objects at a moment, and compares it with one at an earlier moment."""

from __future__ import annotations

from replaytrace.runtime import _frames
from replaytrace.runtime.actions import census, isolate, stops
from replaytrace.runtime.core import hooks, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from replaytrace.wire.actions import Heap

gc = hooks.load_privately("gc")


def install(action: Heap) -> None:
    """Trace allocations from the earlier moment, or else from the start, and report at the later one."""
    earlier: list[census.Summary] = []

    def trace() -> None:
        _frames.trace_allocations(frozenset(session.sources), globals()["__builtins__"])

    def begin(frame: FrameType) -> None:
        earlier.extend(isolate.run([lambda: census.Census(gc).summary()], action["seconds"]))
        if not earlier:
            finish(None)
        trace()

    def end(frame: FrameType) -> None:
        def describe() -> object:
            return census.Census(gc).describe(earlier[0] if earlier else None, action["limit"])

        finish(next(iter(isolate.run([describe], action["seconds"])), None))

    def finish(answer: object) -> None:
        session.report({"heap": answer})
        session.stop("done", "the census is taken")

    if action["since"] is None:
        trace()
    else:
        stops.at(*action["since"], begin)
    if action["after"]:
        stops.at_end(action["at"][0], end)
    else:
        stops.at(*action["at"], end)
