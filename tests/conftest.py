"""What every test shares: a scratch folder in which the installed `replaytrace` command runs as a user runs it."""

from __future__ import annotations

import atexit
import functools
import io
import json
import os
import signal
import subprocess
import sys
import textwrap
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest

from tests.services import postgres, postgres_server, redis_port  # noqa: F401 - fixtures
from tests.zygote import COLD_VERBS, Zygote, start_settings

BIN = Path(sys.executable).parent

# Settings of whoever runs the tests, which would change what the commands do or print.
_OUTSIDE = ("REPLAYTRACE_", "PYTEST_", "PYTHONHASHSEED", "PYTHONUNBUFFERED", "PYTHONSAFEPATH", "FORCE_COLOR")

# On a busy machine any run can seem long enough for a replay server. The tests that want one ask for it.
_NO_SERVERS = {"REPLAYTRACE_SERVER_AFTER": "inf"}
os.environ.update(_NO_SERVERS)

# A shell's background job ignores SIGINT, and the programs that the tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _environment() -> dict[str, str]:
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(_OUTSIDE)},
        "PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}",
        "PYTHONDONTWRITEBYTECODE": "1",
        "NO_COLOR": "1",
        "COLUMNS": "160",
        "no_proxy": "127.0.0.1,localhost",
        **_NO_SERVERS,
    }


_ZYGOTE_ENV = _environment()


@functools.cache
def _zygote() -> Zygote:
    zygote = Zygote(_ZYGOTE_ENV)
    atexit.register(zygote.close)
    return zygote


def _text(output: bytes) -> str:
    return io.TextIOWrapper(io.BytesIO(output), "utf-8", "surrogateescape").read()


class Workspace:
    """A folder of programs, `root`. Recordings made by `record` lie beside it, so it may be wiped."""

    def __init__(self, base: Path) -> None:
        self.base = base
        self.root = base / "work"
        self.root.mkdir()
        self.env = {**_environment(), "XDG_CACHE_HOME": str(base / "cache")}
        self._recordings = 0

    def write(self, name: str, content: str | bytes) -> Path:
        """Write a file. Text is dedented and loses its leading newlines, so its first line is line 1."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(content).lstrip("\n").encode() if isinstance(content, str) else content)
        return path

    def line(self, name: str, text: str) -> int:
        """The number of the first line of a file that holds `text`."""
        lines = (self.root / name).read_text(errors="replace").splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def command(
        self,
        *command: object,
        code: int | None = 0,
        stdin: str = "",
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        timeout: float = 300,
        warm: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Run any command, and assert its exit code unless `code` is None. `warm` allows the use of the zygote."""
        argv, folder, environ = [str(part) for part in command], str(cwd or self.root), {**self.env, **(env or {})}
        given = stdin.encode("utf-8", "surrogateescape")
        in_main_thread = threading.current_thread() is threading.main_thread()
        if warm and in_main_thread and start_settings(environ) == start_settings(_ZYGOTE_ENV):
            status, stdout, stderr = _zygote().run(argv, folder, environ, given, timeout)
        else:
            ended = subprocess.run(argv, cwd=folder, env=environ, input=given, capture_output=True, timeout=timeout)
            status, stdout, stderr = ended.returncode, ended.stdout, ended.stderr
        done = subprocess.CompletedProcess(argv, status, _text(stdout), _text(stderr))
        assert code is None or done.returncode == code, (
            f"{' '.join(done.args)} exited {done.returncode}, not {code}\n"
            f"--- stdout\n{done.stdout[-3000:]}\n--- stderr\n{done.stderr[-3000:]}"
        )
        return done

    def python(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run plain Python."""
        return self.command(sys.executable, *arguments, **options)

    def run(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Run `replaytrace ARGUMENTS`, in a fork of the zygote for most verbs. `warm=False` starts a new Python."""
        options.setdefault("warm", bool(arguments) and arguments[0] not in COLD_VERBS)
        return self.command(BIN / "replaytrace", *arguments, **options)

    def json(self, *arguments: object, **options: Any) -> Any:
        """Run `replaytrace ARGUMENTS --json` and parse what it prints."""
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def new_path(self) -> Path:
        """An unused path for a recording."""
        self._recordings += 1
        return self.base / f"recording-{self._recordings}"

    def record(self, *arguments: object, flags: tuple[object, ...] | list[object] = (), **options: Any) -> Path:
        """Run `replaytrace record FLAGS python ARGUMENTS`, and return the recording."""
        path = self.new_path()
        self.run("record", "-q", "-o", path, *flags, sys.executable, *arguments, **options)
        return path

    def record_source(self, source: str, *arguments: object, name: str = "app.py", **options: Any) -> Path:
        """Write one program and record it."""
        self.write(name, source)
        return self.record(name, *arguments, **options)


@pytest.fixture
def ws(tmp_path: Path) -> Workspace:
    return Workspace(tmp_path.resolve())


@pytest.fixture(scope="session")
def make_ws(tmp_path_factory: pytest.TempPathFactory) -> Callable[[], Workspace]:
    """Makes workspaces for fixtures that outlive one test."""
    return lambda: Workspace(tmp_path_factory.mktemp("ws").resolve())


def pytest_sessionstart() -> None:
    # The tests' programs write no bytecode, so this process caches the libraries that it shares with them.
    sys.dont_write_bytecode = False
