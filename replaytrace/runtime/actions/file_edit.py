"""Applies `--input ID=EXPR` to an input that opens or reads a file, or reads stdin, by replacing the whole content."""

from __future__ import annotations

from posixpath import normpath

from replaytrace.runtime.capture.files import handles, replacements, streams
from replaytrace.runtime.core import journal
from replaytrace.runtime.simulate.filesystem.builder import FileTreeBuilder
from replaytrace.runtime.simulate.filesystem.tree import Node
from replaytrace.wire import files
from replaytrace.wire.status import FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


def _as_bytes(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    raise TypeError(f"the content of a file must be bytes or str, not {type(value).__name__}")


def _content(opening: journal.Input, serial: int, entries: list[journal.Input]) -> bytes:
    """Return what the file held; of a large one, as much from its start as the program read."""
    if not opening.ok:
        return b""
    if (snapshot := files.Opened(*opening.result).snapshot) is not None:
        return handles.load(snapshot)
    builder = FileTreeBuilder(Node(True, FOLDER))
    builder.opened = serial - 1
    builder.apply(opening)
    for entry in entries:
        if entry.name in (*files.READS, files.SEEK) and files.serial_of(entry.key) == serial:
            builder.apply(entry)
    content = builder.open_files[serial].node.content
    return (content and content.read(0, content.size or 0)) or b""


def edit(input_id: int, evaluate: Callable[[bytes], object]) -> bool:
    """Replace the content with `evaluate(old content)`. Return False, and do nothing, for an input of another kind."""
    typed = [entry for entry in journal.recorded(files.STDIN_READ) if entry.ok]
    if any(entry.id == input_id for entry in typed):
        content = _as_bytes(evaluate(b"".join([entry.result for entry in typed])))
        for entry in typed:
            journal.edit(entry.id, content)
            content = b""
        streams.ended.add("stdin")
        return True
    entries = journal.recorded(files.FILE)
    chosen = next((entry for entry in entries if entry.id == input_id), None)
    if chosen is None or chosen.name not in (files.OPEN, *files.READS):
        return False
    openings = [entry for entry in entries if entry.name == files.OPEN and entry.ok]
    if chosen.name == files.OPEN:
        opening, serial = chosen, sum([entry.id <= input_id for entry in openings])
    else:
        serial = files.serial_of(chosen.key)
        opening = openings[serial - 1]
    content = _as_bytes(evaluate(_content(opening, serial, entries)))
    replacements.edited[normpath(files.path_of(opening.key))] = (opening.id, content)
    return True
