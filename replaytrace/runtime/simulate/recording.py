"""The types of what a simulator is given: the recorded inputs, and a way to let time pass."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn, Protocol

    from replaytrace.runtime.core.journal import Input

    Wait = Callable[[Callable[[], object], float | None], bool]  # until a condition holds or that many seconds pass

    class Recording(Protocol):
        """The parent's inputs, and how far the fork replayed them. In a traced process this is the journal."""

        position: int
        live: bool

        def recorded(self, name: str = "") -> list[Input]: ...
        def recorded_answer(self, name: str, key: object) -> Any: ...
        def inconclusive(self, message: str) -> NoReturn: ...
