"""Reports whether a fork really went through the statements at which its parent failed."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.actions import bytecode, stops
from replaytrace.runtime.core import session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any


def install(probe: dict[str, Any]) -> None:
    wanted: dict[tuple[str, str], list[_Witness]] = {}
    for number, description in enumerate(probe["witnesses"]):
        wanted.setdefault((description["file"], description["function"]), []).append(_Witness(number, description))

    def consider(code: CodeType) -> None:
        for witness in wanted.get((code.co_filename, code.co_qualname), ()):
            witness.watch(code)

    def begin(frame: FrameType | None = None) -> None:
        for code in _native.codes():
            consider(code)
        session.on_code.append(consider)

    if probe["step"] is None:
        begin()
    else:
        stops.at(probe["step"], None, begin)


class _Witness:
    def __init__(self, number: int, description: dict[str, Any]) -> None:
        self._number = number
        self._lines = range(description["first"], description["last"] + 1)
        self._beyond = description["beyond"]
        self._remaining = description["times"]

    def watch(self, code: CodeType) -> None:
        def passed(frame: FrameType, offset: int) -> None:
            self._remaining -= 1
            if self._remaining == 0:
                session.report({"witnessed": self._number})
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
