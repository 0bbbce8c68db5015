"""Describes pandas tables for the recorder, which cannot read their layout from C."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

COLUMNS_SHOWN = 32


def describe(table: Any) -> str:
    """Describe a DataFrame or Series. This runs pandas's own code, but never that of a subclass or a label."""
    if type(table).__name__ == "Series":
        return f"Series(shape={table.shape}, name={_label(table.name)})"
    labels = [_label(label) for label in table.columns[:COLUMNS_SHOWN]] + ["…"] * (table.shape[1] > COLUMNS_SHOWN)
    return f"DataFrame(shape={table.shape}, columns=[{', '.join(labels)}])"


def _label(label: Any) -> str:
    if type(label) is tuple:
        return f"({', '.join(map(_label, label))})"
    is_safe = type(label).__module__.partition(".")[0] in ("builtins", "numpy", "pandas", "datetime")
    return repr(label) if is_safe else f"<{type(label).__name__}>"
