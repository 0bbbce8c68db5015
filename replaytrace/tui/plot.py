"""Small bar plots in block characters."""

from __future__ import annotations

import math
from collections.abc import Sequence

BARS = " ▁▂▃▄▅▆▇█"


def column_of(index: int, count: int, width: int) -> int:
    """The first column that shows item `index` when `count` items are spread over `width` columns."""
    return min(width - 1, -(-index * width // count) if count < width else index * width // count)


def item_at(column: int, count: int, width: int) -> int:
    """The first item that a column shows."""
    return min(count - 1, column * count // width if count < width else -(-column * count // width))


def bars(numbers: Sequence[float | None], width: int, height: int) -> list[str]:
    """Rows of text, top first. A column of many numbers shows the one farthest from the mean, so spikes survive."""
    finite = [number for number in numbers if number is not None and math.isfinite(number)]
    if not finite or width <= 0:
        return [" " * width] * height
    # Halved, so that the span between two huge floats does not overflow.
    low, span = min(finite) / 2, max(finite) / 2 - min(finite) / 2
    mean = sum(number / len(finite) for number in finite)
    levels = []
    for column in range(width):
        first = item_at(column, len(numbers), width)
        stop = item_at(column + 1, len(numbers), width) if column + 1 < width else len(numbers)
        group = [n for n in numbers[first : max(stop, first + 1)] if n is not None and math.isfinite(n)]
        if not group:
            levels.append(0)
            continue
        share = (max(group, key=lambda number: abs(number - mean)) / 2 - low) / span if span else 0.5
        levels.append(1 + round(share * (8 * height - 1)))
    return ["".join(BARS[max(0, min(8, level - 8 * row))] for level in levels) for row in reversed(range(height))]
