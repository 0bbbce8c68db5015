"""What `minimize` answers with."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from replaytrace.analysis.minimize.formats import decodings


@dataclass(frozen=True)
class Minimized:
    """The smallest input that was found, and a recording of the program failing on it."""

    input: str
    """What was shrunk, such as `orders.csv` or `standard input`."""
    input_id: int
    path: str
    """A file that holds the small input."""
    before: int
    after: int
    """The sizes in bytes."""
    recording: str
    failure: str
    forks: int
    complete: bool
    """False if the budget ran out, so that a smaller input may exist."""
    notices: list[str]

    def text(self) -> str:
        """Return the small input for reading: unpacked and decoded, with escapes for bytes that are not text."""
        text = next(decodings(Path(self.path).read_bytes()))[0]
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")

    def to_json(self) -> dict[str, Any]:
        """Return what `minimize --json` prints."""
        return asdict(self)
