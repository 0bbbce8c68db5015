"""Lines of text in pieces, each with a role that the palette gives a colour.

Nothing here is markup, so a program's brackets stay brackets; `fit` makes its control characters visible.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells, set_cell_size

from replaytrace.query.results import excerpts
from replaytrace.query.text import printable

Piece = tuple[str, str]
Line = list[Piece]


def width_of(line: Line) -> int:
    """Return how many terminal cells a line takes."""
    return sum(cell_len(printable(text)) for text, _ in line)


def clip(text: str, width: int) -> str:
    """Cut text to at most `width` cells, ending it with an ellipsis if it was cut."""
    if width <= 0:
        return ""
    # Combining marks take no cell, so a few characters a cell are enough to look at.
    head = printable(text[: 4 * width + 1])
    return head if cell_len(head) <= width and len(text) <= 4 * width else set_cell_size(head, width - 1) + "…"


def pad(text: str, width: int) -> str:
    """Cut or pad text to exactly `width` cells."""
    return set_cell_size(clip(text, width), max(width, 0))


def fit(line: Line, width: int) -> Line:
    """Escape a line's control characters, and cut the line to `width` cells."""
    fitted: Line = []
    for text, role in line:
        if not text:
            continue
        if width <= 0:
            if fitted:
                last, last_role = fitted[-1]
                fitted[-1] = (set_cell_size(last, cell_len(last) - 1) + "…", last_role)
            break
        text = clip(text, width)
        fitted.append((text, role))
        width -= cell_len(text)
    return fitted


def spread(left: Line, right: Line, width: int) -> Line:
    """Join two lines, with `right` against the right edge. If they do not fit, `left` is cut."""
    right = fit(right, width)
    room = width - width_of(right)
    left = fit(left, room - 1)
    return [*left, (" " * (room - width_of(left)), ""), *right]


def wrap(text: str, width: int) -> Iterator[str]:
    """Break text into drawable lines, at spaces where there are any, keeping its own line ends and indents."""
    width = max(width, 4)
    for paragraph in text.expandtabs(4).replace("\r\n", "\n").split("\n"):
        current, used = "", -1
        for word in printable(paragraph).split(" "):
            size = cell_len(word)
            if used + 1 + size <= width:
                current, used = (word, size) if used < 0 else (f"{current} {word}", used + 1 + size)
                continue
            if current.strip():
                yield current
            *whole, current = chop_cells(word, width) or [""]
            yield from whole
            used = cell_len(current)
        yield current


def paragraph(text: str, width: int, role: str = "", indent: int = 0) -> list[Line]:
    """Wrap text into indented lines of one role."""
    return [[(" " * indent + part, role)] for part in wrap(text, width - indent)]


def apart(a: str, b: str, width: int) -> tuple[str, str]:
    """Cut two texts to `width` cells in all, dropping their common start if it would hide the difference."""
    if len(a) + len(b) > width:
        a, b = excerpts(a, b, max(width // 2, width - min(len(a), len(b))))
    a = clip(a, max(width // 2, width - len(b)))
    return a, clip(b, width - cell_len(a))


def short_count(number: int) -> str:
    """Format a count in at most four cells, such as `12k`."""
    for limit, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if number >= limit and number >= 10_000:
            tenths = number * 10 // limit
            return f"{tenths // 10}.{tenths % 10}{suffix}" if tenths < 100 else f"{number // limit}{suffix}"
    return str(number)


def duration(milliseconds: float) -> str:
    """Format a duration in milliseconds or seconds."""
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def age(created: float) -> str:
    """Format how long ago a Unix time was, or its date if that is over a day."""
    seconds = time.time() - created
    if seconds < 60:
        return "just now"
    if seconds < 86400:
        return f"{seconds // 60:.0f} min ago" if seconds < 3600 else f"{seconds // 3600:.0f} h ago"
    return time.strftime("%Y-%m-%d", time.localtime(created))
