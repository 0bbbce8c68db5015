"""A tool's answer as text and as data, and its division into pages."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from replaytrace.assistant.subject import safe
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import Masker
from replaytrace.query.json_data import json_data

_LINE_CHARACTERS = 600


class Row(NamedTuple):
    """A line of an answer, and the item of the answer's list that it describes."""

    text: str
    data: object


@dataclass(frozen=True)
class Answer:
    """What a tool found. `lines` may be lazy, and is read only as far as it is paged."""

    lines: Iterable[str | Row]
    fields: Mapping[str, object] = field(default_factory=dict)
    """The fields of the command's `--json`, but for the list that the rows make up."""
    rows: str | None = None
    """The name of that list."""


class Pages:
    """An answer in pages of about `size` characters, with its secrets masked."""

    def __init__(self, answer: Answer, masker: Masker, size: int) -> None:
        self._answer, self._masker, self._size = answer, masker, size
        self._lines = iter(answer.lines)
        self._pages: list[list[Row]] = [[]]
        self._used = 0

    def get(self, page: int) -> tuple[str, dict[str, Any]]:
        """Return the text and the data of a page, counted from 1."""
        while len(self._pages) <= page and (line := next(self._lines, None)) is not None:
            text, data = line if isinstance(line, Row) else (line, None)
            row = Row(self._safe(text), json_data(data))
            # A client may show its model the data instead of the text, and the data is the longer.
            size = max(len(row.text) + 1, min(len(json.dumps(row.data)) // 3, _LINE_CHARACTERS))
            if self._used + size > self._size:
                self._pages.append([])
                self._used = 0
            self._pages[-1].append(row)
            self._used += size
        if not 0 < page <= len(self._pages):
            raise ReplaytraceError(f"There is no page {page}: they run from 1 to {len(self._pages)}.")
        rows, fields = self._pages[page - 1], json_data(dict(self._answer.fields))
        lines = [row.text for row in rows]
        if self._answer.rows:
            fields[self._answer.rows] = [row.data for row in rows if row.data is not None]
        if page < len(self._pages):
            lines.append(f"[There is more: call again with page={page + 1}.]")
            fields |= {"truncated": True, "next_page": page + 1}
        return self._masker.text("\n".join(lines) or "Nothing was found."), self._shortened(self._masker.data(fields))

    def _shortened(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self._shortened(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self._shortened(item) for item in data]
        return self._safe(data) if isinstance(data, str) else data

    def _safe(self, text: str) -> str:
        return safe(self._masker, text, _LINE_CHARACTERS)
