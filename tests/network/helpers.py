"""Ways to run a recording again that the network tests share."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.conftest import Workspace

PROGRAMS = Path(__file__).parent / "programs"


@dataclass
class Run:
    """A recorded program. Each has a line `# fork here`, before which it sets `detour = False`."""

    ws: Workspace
    name: str
    path: Path
    stdout: str

    def check_replay(self) -> None:
        assert self.ws.run("replay", self.path).stdout == self.stdout

    def check_detour(self) -> None:
        """A fork that leaves the recording at `# fork here` must print the same from the simulated network."""
        forked = self.fork("detour = True")
        assert (forked["verdict"], forked["stdout"]) == ("same", self.stdout), forked

    def fork(self, *assignments: str, live: bool = False) -> dict[str, Any]:
        at = f"{self.name}:{self.ws.line(self.name, '# fork here')}"
        changes = [word for assignment in assignments for word in ("--set", assignment)]
        return self.fork_with("--at", at, *changes, *["--live"] * live)

    def fork_with(self, *options: object) -> dict[str, Any]:
        forked: dict[str, Any] = self.ws.json("fork", self.path, *options, "-o", self.ws.new_path())
        return forked


def record(ws: Workspace, name: str, *arguments: object, source: str | None = None, **options: Any) -> Run:
    """Record `source`, or else the file of that name in programs/."""
    ws.write(name, source or (PROGRAMS / name).read_bytes())
    path = ws.new_path()
    flags = options.pop("flags", ())
    done = ws.run("record", "-q", "-o", path, *flags, sys.executable, name, *arguments, **options)
    return Run(ws, name, path, done.stdout)
