"""Checks some variables after every step, so that `history` sees what libraries and views did to them."""

from __future__ import annotations

from replaytrace.runtime import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.actions import Follow


def install(action: Follow) -> None:
    """Give the recorder the variables' names."""
    _native.follow_variables(tuple(action["names"]))
