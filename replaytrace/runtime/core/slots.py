"""Slots let a lower layer of the runtime use a part of a higher one without importing it."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Generic, TypeVar

    T = TypeVar("T")
else:
    T, Generic = None, {None: object}  # The traced process may not import `typing`.


class Slot(Generic[T]):
    """Holds one object, which is made on first use, so that a run that never needs it does not load its modules."""

    def __init__(self) -> None:
        self.made: T | None = None

    def fill(self, make: Callable[[], T]) -> None:
        """Say how the object is made. Only `install.py` calls this."""
        self._make, self.made = make, None

    def get(self) -> T:
        """Return the object, making it if this is the first call."""
        if self.made is None:
            self.made = self._make()
        return self.made
