"""Real PostgreSQL and Redis servers on loopback, as session fixtures. They skip where the programs are missing."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

# PostgreSQL refuses to run as root.
_USER = "nobody" if os.geteuid() == 0 else None
_names = (f"test{number}" for number in itertools.count())


def program(name: str) -> str:
    """The path of a server's program. Skips the test if it is not installed."""
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    if found is None:
        pytest.skip(f"{name} is not installed; `.ci/run` shows how to get it")
    return found


def free_port() -> int:
    """A port on loopback that nothing listens on."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def accepts(port: int) -> bool:
    """Whether something listens on this port of loopback."""
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextlib.contextmanager
def running(
    command: list[str], folder: Path, is_ready: Callable[[], bool], stop: int = signal.SIGTERM, **options: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a server in `folder` for the length of the block, which begins once `is_ready()`."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_ready():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    pytest.fail(f"{command[0]} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.05)
            yield server
        finally:
            server.send_signal(stop)


@dataclass(frozen=True)
class Postgres:
    """One database of a server that asks for a SCRAM password and offers TLS with `certificate`."""

    port: int
    certificate: Path
    database: str = "postgres"

    @property
    def dsn(self) -> str:
        return f"postgresql://app:secret@127.0.0.1:{self.port}/{self.database}"

    @property
    def env(self) -> dict[str, str]:
        """The variables with which any driver finds this database."""
        found = {"HOST": "127.0.0.1", "PORT": str(self.port), "USER": "app", "PASSWORD": "secret"}
        return {f"PG{name}": value for name, value in found.items()} | {"PGDATABASE": self.database}

    def execute(self, sql: str) -> list[tuple[object, ...]]:
        """Run statements, commit them, and return the rows of the first."""
        import psycopg

        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(sql.encode())
            return cursor.fetchall() if cursor.description else []

    def new_database(self) -> Postgres:
        """Make an empty database on the same server."""
        made = replace(self, database=next(_names))
        self.execute(f"create database {made.database}")
        return made


@contextlib.contextmanager
def started_postgres() -> Iterator[Postgres]:
    """Run a new PostgreSQL server for the length of the block."""
    initdb, server, is_ready, openssl = map(program, ("initdb", "postgres", "pg_isready", "openssl"))
    port = free_port()
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "password").write_text("secret")
        if _USER:
            shutil.chown(home, _USER)
        cluster = "--no-sync --no-locale -E UTF8 -A scram-sha-256 -U app --pwfile password data"
        key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout data/server.key -out data/server.crt"
        for command in (
            [initdb, *cluster.split()],
            [openssl, "req", "-x509", "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1", *key.split()],
        ):
            subprocess.run(command, cwd=home, user=_USER, check=True, capture_output=True)
        address = ["-h", "127.0.0.1", "-p", str(port)]
        with running(
            [server, "-D", "data", "-F", "-l", "-k", "", *address],
            home,
            lambda: subprocess.run([is_ready, "-q", *address]).returncode == 0,
            signal.SIGQUIT,
            user=_USER,
        ):
            yield Postgres(port, home / "data" / "server.crt")


@pytest.fixture(scope="session")
def postgres_server() -> Iterator[Postgres]:
    """The shared PostgreSQL server. Call `new_database()` before writing."""
    with started_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server: Postgres) -> Postgres:
    """An empty database of the test's own."""
    return postgres_server.new_database()


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory: pytest.TempPathFactory) -> Iterator[int]:
    """The port of the shared Redis server, which keeps nothing on disk."""
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with running(command, tmp_path_factory.mktemp("redis"), lambda: accepts(port)):
        yield port
