"""One variable of one call, to follow through a run."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from replaytrace.log.model import Change, Frame, Moment
from replaytrace.log.trace import Trace
from replaytrace.tui.model import moves


@dataclass(frozen=True)
class Watch:
    name: str
    """A variable, or a path from one such as `self.items[0]`."""
    call_id: int | None
    """None for a global."""

    @classmethod
    def in_frame(cls, frame: Frame, name: str) -> Watch:
        root = re.split(r"[.\[]", name)[0]
        is_global = frame.function == "<module>" or (root not in frame.locals and root in frame.globals)
        return cls(name, None if is_global else frame.call_id)

    def changes(self, trace: Trace, start: int, stop: int | None, backwards: bool) -> Iterator[Change]:
        function = "<module>" if self.call_id is None else None
        start = max(start, self.call_id or 0)
        return trace.history(
            self.name, function=function, call_id=self.call_id, start=start, stop=stop, backwards=backwards
        )

    def adjacent(self, trace: Trace, moment: Moment, backwards: bool) -> tuple[Moment, Change]:
        """The line that makes the next or the previous change."""
        now = moves.rank(trace, moment)
        start, stop = (0, moment.step + 1) if backwards else (moment.step, None)
        for change in self.changes(trace, start, stop, backwards):
            target = moves.of_change(trace, change)
            if moves.rank(trace, target) < now if backwards else moves.rank(trace, target) > now:
                return target, change
        raise moves.Nowhere(
            f"{self.name} {'did not change before' if backwards else 'does not change after'} this moment."
        )
