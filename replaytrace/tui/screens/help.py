"""The help screen."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest

from replaytrace.tui.keys import Key
from replaytrace.tui.screens.dialogs import Reader
from replaytrace.tui.text import Line, pad, paragraph

_COLUMN = 37


class Help(Reader):
    """Lists a screen's keys in columns, then explains its marks."""

    KEYS = "↑↓ scroll · esc closes"

    def __init__(self, tables: Mapping[str, tuple[Key, ...]], sections: list[tuple[str, str]]) -> None:
        super().__init__("Help", sections)
        self._tables = tables

    def lines(self, width: int) -> list[Line]:
        across = max(1, min(3, width // _COLUMN))
        size = width // across
        columns: list[list[Line]] = []
        for title, table in self._tables.items():
            column: list[Line] = [[(pad(title, size), "bold accent")]]
            column += [[(pad(key.shown, 5), "bold"), (pad(key.title, size - 5), "")] for key in table]
            columns.append(column)
        lines: list[Line] = []
        for start in range(0, len(columns), across):
            for row in zip_longest(*columns[start : start + across], fillvalue=[(" " * size, "")]):
                lines.append([piece for cell in row for piece in cell])
            lines.append([])
        for label, text in self._sections:
            lines += [[(label, "bold accent")], *paragraph(text, width), []]
        return lines[:-1]
