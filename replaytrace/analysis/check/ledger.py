"""Logs the result of each `check` beside the recordings, so that `stats` can tell how golden runs have fared."""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from replaytrace.analysis.check.result import Checked
from replaytrace.errors import ReplaytraceError
from replaytrace.log import places
from replaytrace.log.meta import read_meta
from replaytrace.log.text import encodable, short_path

COLUMNS = {
    "recording": "VARCHAR",
    "created": "DOUBLE",
    "tags": "VARCHAR[]",
    "status": "VARCHAR",
    "contracts": "STRUCT(contract VARCHAR, calls BIGINT, violated BIGINT)[]",
}
"""The fields of a line, with DuckDB's type for each."""

_FILE = "checks.jsonl"


def append(home: str, results: Iterable[Checked]) -> None:
    """Add a line for each result, if the folder exists and can be written to. A check leaves a fresh checkout clean."""
    lines = "".join(f"{json.dumps(_row(home, result))}\n" for result in results)
    with suppress(OSError), open(Path(home, _FILE), "a", encoding="ascii") as file:
        file.write(lines)


def read(home: str, notices: list[str]) -> Iterator[object]:
    """Yield the logged checks, and add a notice for each damaged line."""
    path = Path(home, _FILE)
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            row = json.loads(line)
            yield {name: row[name] for name in COLUMNS}
        except (ValueError, KeyError, TypeError):
            notices.append(f"Line {number} of {short_path(str(path))} is damaged, and is skipped.")


def _row(home: str, result: Checked) -> dict[str, object]:
    tags: list[str] = []
    with suppress(ReplaytraceError):
        tags = read_meta(places.resolve(result.recording)).get("tags") or []
    return {
        "recording": encodable(short_path(result.recording, str(Path(home).parent))),
        "created": time.time(),
        "tags": tags,
        "status": result.status,
        "contracts": [{"contract": t.contract, "calls": t.calls, "violated": t.violated} for t in result.contracts],
    }
