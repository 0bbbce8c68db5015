"""PostgreSQL's drivers against a real server, with TLS and SCRAM. The sandbox keeps every rerun from reaching it."""

import shutil
import subprocess

import pytest

from replaytrace.log.trace import Trace
from replaytrace.wire.traffic import Traffic
from tests.conftest import Workspace
from tests.network.helpers import record
from tests.services import Postgres, program


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["require", pytest.param("disable", marks=pytest.mark.slow)])
def test_psycopg_replays_and_forks_with_copy_cursors_tasks_and_threads(
    ws: Workspace, postgres: Postgres, mode: str
) -> None:
    run = record(ws, "pg_psycopg.py", env={**postgres.env, "PGSSLMODE": mode})
    assert f"{mode == 'require'} (" in run.stdout
    assert run.stdout.endswith("12497500\ndivision by zero\nTrue\n[0, 2, 4]\n[(5000,), (5000,)]\n")
    run.check_replay()
    run.check_detour()
    early = next(channel for channel in Traffic(Trace(run.path).inputs()).channels.values() if channel.dialed)
    assert b"select 1 / 0" in early.stream(outgoing=True)
    assert b"division by zero" in early.stream(outgoing=False)


def test_psycopg2_checks_the_certificate_and_meets_errors_as_it_did(ws: Workspace, postgres: Postgres) -> None:
    shutil.copy(postgres.certificate, ws.root / "root.crt")
    make = (
        "req -x509 -subj /CN=other -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out other.crt"
    )
    subprocess.run([program("openssl"), *make.split()], cwd=ws.root, check=True, capture_output=True)
    dsn = f"{postgres.dsn}?sslmode=verify-full&sslrootcert={ws.root}/root.crt&channel_binding=require"
    run = record(ws, "pg_psycopg2.py", dsn, ws.root / "other.crt")
    assert "['TLSv1.3', 'TLS_AES_256_GCM_SHA384', '256']" in run.stdout
    assert "certificate verify failed" in run.stdout
    run.check_replay()
    run.check_detour()


RECONNECTING = """
    import psycopg2
    times, password, query = 1, "secret", "select 1"
    for _ in range(times):  # fork here
        with psycopg2.connect(password=password).cursor() as cursor:
            cursor.execute(query)
            print(cursor.fetchone())
"""


@pytest.mark.slow
def test_a_fork_logs_in_again_but_only_with_the_recorded_password(ws: Workspace, postgres: Postgres) -> None:
    run = record(ws, "app.py", source=RECONNECTING, env=postgres.env)
    assert run.fork("times = 3")["stdout"] == "(1,)\n" * 3
    assert run.fork("password = 'other'")["verdict"] == "inconclusive"
    assert run.fork("query = 'select 2'", live=True)["stdout"] == "(2,)\n"


@pytest.mark.slow
def test_django(ws: Workspace, postgres: Postgres) -> None:
    run = record(ws, "pg_django.py", env=postgres.env)
    run.check_replay()
    run.check_detour()


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_sqlalchemy_on_each_driver(ws: Workspace, postgres: Postgres, loop: str) -> None:
    run = record(ws, "pg_sqlalchemy.py", loop, env=postgres.env)
    assert run.stdout.count("True") == 5
    run.check_replay()
    run.check_detour()


@pytest.mark.slow
def test_an_interrupted_query_is_cancelled_in_the_replay_too(ws: Workspace, postgres: Postgres) -> None:
    source = """
        import signal, psycopg

        def interrupt(*_):
            raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        connection = psycopg.connect(autocommit=True)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            connection.execute("select pg_sleep(200)")
        except KeyboardInterrupt:
            print("interrupted")
    """
    run = record(ws, "app.py", source=source, env=postgres.env)
    assert run.stdout == "interrupted\n"
    run.check_replay()


def test_a_connection_that_closes_as_python_exits_is_no_change(ws: Workspace, postgres: Postgres) -> None:
    source = """
        import psycopg2
        connection, detour = psycopg2.connect(""), False
        if detour:  # fork here
            open(__file__).close()
    """
    record(ws, "app.py", source=source, env=postgres.env).check_detour()
