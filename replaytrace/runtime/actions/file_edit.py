"""`--input ID=EXPR` where that input opens or reads a file, or reads standard input: the whole content is replaced."""

from __future__ import annotations

from posixpath import normpath

from replaytrace.runtime.capture.files import handles, replacements, streams
from replaytrace.runtime.core import journal
from replaytrace.runtime.simulate.filesystem.builder import FileTreeBuilder
from replaytrace.runtime.simulate.filesystem.tree import Node
from replaytrace.wire.status import FOLDER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _as_bytes(value: object) -> bytes:
    if isinstance(value, str):
        return value.encode("utf-8", "surrogateescape")
    if isinstance(value, (bytes, bytearray)):
        return bytes(value)
    raise TypeError(f"the content of a file must be bytes or str, not {type(value).__name__}")


def _content(opening: Any, serial: int, entries: list[Any]) -> bytes:
    """What the file held; of a large one, as much from its start as the program read."""
    if not opening.ok:
        return b""
    if opening.result[2] is not None:
        return handles.load(opening.result[2])
    learner = FileTreeBuilder(Node(True, FOLDER))
    learner.opened = serial - 1
    learner.learn(opening)
    for entry in entries:
        if entry.name in ("file.read", "file.pread", "file.seek") and entry.key[1] == serial:
            learner.learn(entry)
    content = learner.cursors[serial].node.content
    return (content and content.read(0, content.size or 0)) or b""


def edit(input_id: int, evaluate: Callable[[bytes], object]) -> bool:
    """Returns False for an input of any other kind."""
    typed = [entry for entry in journal.recorded("stdin.read") if entry.ok]
    if any(entry.id == input_id for entry in typed):
        content = _as_bytes(evaluate(b"".join([entry.result for entry in typed])))
        for entry in typed:
            journal.edits[entry.id], content = content, b""
        streams.ended.add("stdin")
        return True
    entries = journal.recorded("file")
    chosen = next((entry for entry in entries if entry.id == input_id), None)
    if chosen is None or chosen.name not in ("file.open", "file.read", "file.pread"):
        return False
    openings = [entry for entry in entries if entry.name == "file.open" and entry.ok]
    if chosen.name == "file.open":
        opening, serial = chosen, sum([entry.id <= input_id for entry in openings])
    else:
        opening, serial = openings[chosen.key[1] - 1], chosen.key[1]
    content = _as_bytes(evaluate(_content(opening, serial, entries)))
    replacements.edited[normpath(opening.key[0])] = (opening.id, content)
    return True
