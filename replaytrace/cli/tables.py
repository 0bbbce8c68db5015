"""Plain aligned tables. Rich's own take seconds to lay out a few thousand rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rich.console import RenderableType
from rich.text import Text

from replaytrace.cli import common

_GAP = "  "
_NARROWEST = 12
_WIDEST_PADDING = 60


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str | Text]], right: Collection[int] = ()) -> None:
    """On a terminal the widest columns are cut to fit, and marked. In a pipe nothing is cut."""
    console = common.console()
    cells = [[common.plain(heading, "bold") for heading in headings]]
    cells = cells if any(headings) else []
    cells += [[cell if isinstance(cell, Text) else common.plain(cell) for cell in row] for row in rows]
    widths = [max(row[i].cell_len for row in cells) for i in range(len(headings))]
    if console.is_terminal:
        widths = _fit(widths, console.width - len(_GAP) * (len(widths) - 1))
    else:
        widths = [min(width, _WIDEST_PADDING) for width in widths]
    lines = []
    for row in cells:
        line = Text()
        for i, (cell, width) in enumerate(zip(row, widths, strict=True)):
            if console.is_terminal:
                cell.truncate(width, overflow="ellipsis")
            padding = " " * (width - cell.cell_len)
            line.append(padding if i in right else "").append_text(cell).append(_GAP if i in right else padding + _GAP)
        line.rstrip()
        lines.append(line)
    if console.is_terminal:
        console.print(*lines, sep="\n", soft_wrap=True)
    else:
        print("\n".join(line.plain for line in lines))


def print_trimmed(table: RenderableType) -> None:
    """One of Rich's tables, for cells that fold, without the spaces that pad each line to the full width."""
    console = common.console()
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((part.text, part.style or "") for part in line))
        text.rstrip()
        console.print(text)


def _fit(widths: list[int], room: int) -> list[int]:
    most = min(max(widths), max(room, _NARROWEST))
    while most > _NARROWEST and sum(min(width, most) for width in widths) > room:
        most -= 1
    return [min(width, most) for width in widths]
