"""Reports whether a fork really went through the statements at which its parent failed."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.actions import bytecode, stops
from replaytrace.runtime.core import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

    from replaytrace.wire.actions import FailureSites, Site


def install(action: FailureSites) -> None:
    """Watch each failure site from the action's step on, in code that is loaded now or later."""
    wanted: dict[tuple[str, str], list[_SiteCheck]] = {}
    for number, description in enumerate(action["sites"]):
        if description:
            place = description["file"], description["function"]
            wanted.setdefault(place, []).append(_SiteCheck(number, description))

    def consider(code: CodeType) -> None:
        for check in wanted.get((code.co_filename, code.co_qualname), ()):
            check.watch(code)

    def begin(frame: FrameType | None = None) -> None:
        for code in _native.codes():
            consider(code)
        session.on_code.append(consider)

    if action["step"] is None:
        begin()
    else:
        stops.at(action["step"], None, begin)


class _SiteCheck:
    def __init__(self, number: int, description: Site) -> None:
        self._number = number
        self._lines = range(description["first"], description["last"] + 1)
        self._beyond = description["beyond"]
        self._remaining = description["times"]

    def watch(self, code: CodeType) -> None:
        """Count the passes through this site in a code object, and report when there have been enough."""

        def passed(frame: FrameType, offset: int) -> None:
            self._remaining -= 1
            if self._remaining == 0:
                session.report({"reached": self._number})
            if self._remaining <= 0:
                cancel()

        read = bytecode.read(code)
        cancel = stops.watch(code, {here.offset for here in read.at.values() if self._counts(read, here)}, passed)

    def _counts(self, code: bytecode.Bytecode, here: bytecode.Instruction) -> bool:
        """Whether running this instruction shows that the statement came to its end without an exception."""
        if here.line not in self._lines:
            return bool(self._beyond and here.line >= self._lines.stop)
        if here.op in bytecode.RETURNS:
            return True
        if self._beyond:
            return False
        onward = [code.at[offset] for offset in (here.next, here.target) if offset is not None]
        return any(after.line not in self._lines for after in onward)
