"""Recording a small program, and naming its lines by the comments on them."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import Any

import replaytrace
from replaytrace.engine.results import Forked
from replaytrace.log.compare import first_difference
from replaytrace.log.trace import Trace
from tests.conftest import Workspace


class Program:
    def __init__(self, ws: Workspace, source: str, *arguments: object, **options: Any) -> None:
        self.ws = ws
        self.path = ws.record_source(source, *arguments, **options)
        self.source = (ws.root / "app.py").read_text()
        self.recording = replaytrace.open(self.path)
        self.trace = Trace(self.path)

    def line(self, mark: str) -> int:
        return next(n for n, text in enumerate(self.source.splitlines(), 1) if text.endswith(f"# {mark}"))

    def at(self, mark: str, hit: int | str = 1) -> str:
        return f"app.py:{self.line(mark)}@{hit}"

    def fork(self, at: str | int | None = None, **changes: Any) -> Forked:
        return self.recording.fork(at, output=self.ws.new_path(), **changes)

    def patch(self, old: str, new: str) -> Path:
        return write_patch(self.ws, "app.py", self.source, old, new)

    def values(self, expression: str, at: str, **options: Any) -> list[str | None]:
        return [result.value for result in self.recording.eval(expression, at, **options)]


def write_patch(ws: Workspace, name: str, source: str, old: str, new: str) -> Path:
    assert old in source
    lines = difflib.unified_diff(source.splitlines(True), source.replace(old, new).splitlines(True), name, name)
    path = ws.new_path().with_suffix(".patch")
    path.write_text("".join(lines))
    return path


def assert_replays(ws: Workspace, forked: Forked) -> None:
    assert ws.run("replay", forked.recording).stdout == forked.stdout


def assert_identical(one: str | Path, other: str | Path) -> None:
    assert first_difference(Trace(one), Trace(other)) is None
