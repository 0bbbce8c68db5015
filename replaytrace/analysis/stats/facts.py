"""Boils a recording down to the few facts that `stats` needs, and keeps them in a small file for the next time.

The file's name is a hash of the inodes and change times of what it was made from. So it is never stale, and one that
came with a copied recording is never read.
"""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

from replaytrace.analysis.timeline import timeline
from replaytrace.engine import unified_diff
from replaytrace.errors import ReplaytraceError
from replaytrace.log.places import ASSISTANT, DECISIONS, PROPOSAL
from replaytrace.log.text import encodable
from replaytrace.log.trace import Trace
from replaytrace.masking import Masker
from replaytrace.store import catalog

COLUMNS = {
    "name": "VARCHAR",
    "created": "DOUBLE",
    "tags": "VARCHAR[]",
    "is_fork": "BOOLEAN",
    "edit_verdict": "VARCHAR",
    "signature": "VARCHAR",
    "sources": "STRUCT(file VARCHAR, blob VARCHAR)[]",
    "passed": "VARCHAR[]",
    "failed": "VARCHAR[]",
    "patches": "STRUCT(decision VARCHAR, time DOUBLE, lines INTEGER, files INTEGER)[]",
    "models": "STRUCT(model VARCHAR, ok BOOLEAN, input_tokens BIGINT, output_tokens BIGINT, ms DOUBLE)[]",
    "tools": "STRUCT(tool VARCHAR, ok BOOLEAN, ms DOUBLE)[]",
}
"""The fields of the file, with DuckDB's type for each."""


def facts_file(folder: Path, spare: Path) -> Path:
    """Return a file with a recording's facts, written in `spare` if the recording's own folder cannot take it.

    Raise ReplaytraceError if the recording is damaged or still running.
    """
    inputs = [folder / "meta.json", *folder.glob("*.log"), *folder.glob("*.tail"), *folder.glob(f"{ASSISTANT}/*")]
    stamps = sorted((str(path), (status := path.stat()).st_ino, status.st_ctime_ns, status.st_size) for path in inputs)
    path = folder / f"stats-{hashlib.sha256(ascii((COLUMNS, stamps)).encode()).hexdigest()[:24]}.json"
    if path.exists():
        return path
    content = json.dumps(_read(folder))
    with suppress(OSError):
        for old in folder.glob("stats-*.json"):
            old.unlink()
        draft = path.with_suffix(f".{os.getpid()}.tmp")
        draft.write_text(content)
        return draft.replace(path)
    (spare / path.name).write_text(content)
    return spare / path.name


def _read(folder: Path) -> dict[str, object]:
    entry = catalog.entry(str(folder))
    if entry.outcome in ("unreadable", "running"):
        raise ReplaytraceError(entry.summary)
    main = Trace(folder)
    masker = Masker(main.start.get("environ") or {}, os.environ)

    def safe(text: object) -> str:
        return encodable(masker.text(str(text)))

    facts: dict[str, object] = {
        "name": encodable(entry.name),
        "created": entry.created,
        "tags": [safe(tag) for tag in entry.tags],
        "is_fork": entry.parent is not None,
    }
    if entry.parent is not None:
        fork = main.meta.get("fork", {})
        verdict = "doubted" if entry.verdict == "fixed" and fork.get("doubts") else entry.verdict
        return facts | {"edit_verdict": verdict and safe(verdict) if fork.get("sources") else None}
    traces = [main, *(Trace(folder, name) for name in main.processes[1:])]
    tests = {(test.id, test.outcome) for trace in traces for test in trace.tests}
    events = [event for trace in traces for event in timeline(trace).events]
    if problems := [problem for trace in traces for problem in trace.problems]:
        raise ReplaytraceError(problems[0])
    sources = {encodable(main.short(file)): blob for trace in traces for file, blob in trace.sources.items()}
    return facts | {
        "signature": None if entry.outcome == "passed" else safe(catalog.signature(entry)),
        "sources": [{"file": file, "blob": encodable(blob)} for file, blob in sources.items()],
        **{wanted: [safe(id) for id, outcome in tests if outcome == wanted] for wanted in ("passed", "failed")},
        "patches": _patches(folder / ASSISTANT),
        "models": [
            {
                "model": safe(event.model.model),
                "ok": event.ok,
                "input_tokens": event.model.input_tokens,
                "output_tokens": event.model.output_tokens,
                "ms": event.duration_ms,
            }
            for event in events
            if event.model
        ],
        "tools": [{"tool": safe(e.tool.name), "ok": e.ok, "ms": e.duration_ms} for e in events if e.tool],
    }


def _patches(folder: Path) -> list[dict[str, object]]:
    """The patches that were decided on, and the one that still waits."""
    found = []
    try:
        with suppress(FileNotFoundError):
            decisions = [json.loads(line) for line in (folder / DECISIONS).read_bytes().splitlines() if line.strip()]
            found += [_patch(one["decision"], float(one["time"]), one["diff"]) for one in decisions]
        with suppress(FileNotFoundError):
            found.append(_patch("waiting", time.time(), (folder / PROPOSAL).read_bytes()))
    except (ValueError, TypeError, KeyError):
        raise ReplaytraceError(f"its {ASSISTANT}/{DECISIONS} is damaged") from None
    return found


def _patch(decision: str, when: float, diff: str | bytes) -> dict[str, object]:
    files = unified_diff.parse(diff)
    lines = sum(sign != " " for file in files for hunk in file.hunks for sign, _ in hunk.lines)
    return {"decision": decision, "time": when, "lines": lines, "files": len(files)}
