"""Tells apart the sources that ran under one file name: a module that was edited and reloaded, or `exec`'s strings.

The file's last content keeps the plain name. Every other one is an edition, named `plugin.py#1` or `<string>#2`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from replaytrace.log.events import field
from replaytrace.log.model import Annotation

type Edition = str | bytes
"""The name of a blob, or else the source itself."""


class Editions:
    """Gives each code object the name of its source, from the `source` and `edition` annotations."""

    def __init__(self, annotations: Iterable[Annotation], read_blob: Callable[[str], bytes | None]) -> None:
        self.contents: dict[str, Edition] = {}
        """By name, each source that is not the recorded file of that name."""
        self._read_blob = read_blob
        self._last: dict[str, str] = {}
        self._loads: dict[str, list[str]] = {}
        self._of_code: dict[int, Edition] = {}
        self._texts: dict[str, set[bytes]] = {}
        self._names: dict[str, dict[Edition, str]] = {}
        self._modules: Counter[str] = Counter()
        for annotation in annotations:
            payload = annotation.payload
            file, blob, code = field(payload, "file", ""), field(payload, "blob", ""), field(payload, "code", -1)
            if annotation.name == "source":
                self._last[file] = blob
                if field(payload, "loaded", False):
                    self._loads.setdefault(file, []).append(blob)
            elif edition := blob or self._of_code.get(field(payload, "inside", -1)):
                self._of_code[code] = edition
            else:
                text = field(payload, "text", b"") or field(payload, "text", "").encode(errors="replace")
                self._of_code[code] = text
                self._texts.setdefault(file, set()).add(text)

    def name(self, code: int, file: str, function: str) -> str:
        """Return the name of a code object's source. Call this for each code object, in the order of their ids."""
        edition = self._of_code.get(code)
        if edition is None and file in self._loads:
            # Until a file is loaded with new content, and in format 1, code belongs to the module that began last.
            self._modules[file] += function == "<module>"
            edition = self._loads[file][min(max(self._modules[file], 1), len(self._loads[file])) - 1]
        if edition is None:
            return f"{file}#0" if file in self._texts and file not in self._last else file
        names = self._names.setdefault(file, {})
        if edition not in names:
            last = self._last.get(file)
            if edition == last or (last and isinstance(edition, bytes) and edition == self._read_blob(last)):
                names[edition] = file
            else:
                alone = last is None and len(self._texts.get(file, ())) == 1
                names[edition] = file if alone else f"{file}#{len(names) + 1}"
                self.contents[names[edition]] = edition
        return names[edition]
