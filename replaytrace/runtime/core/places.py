"""Names the lines of edited sources as the recording knew them. csrc/recorder/places.c builds places from them."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType

    from replaytrace.wire.chance import Edit

edits: dict[str, Edit] = {}


def recorded_line(file: str, line: int) -> int | None:
    """Return the line of the recorded source that this line stands for, or None if an edit added it."""
    return edits[file]["lines"].get(line) if file in edits else line


def line_number(code: CodeType, line: int) -> int:
    """Return a number that names a recorded line in any run. It is negative for a line that an edit added."""
    recorded = recorded_line(code.co_filename, line)
    # Not `hash` of the name, which depends on the hash seed.
    file = int.from_bytes(code.co_filename.encode(errors="replace")) % 1_000_000_007
    return (file << 24 | max(recorded or line, 0) + 1) * (1 if recorded else -1)
