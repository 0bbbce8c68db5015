"""A request or a task is the unit of failure, in real servers on loopback."""

import contextlib
import http.client
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.conftest import BIN, Workspace
from tests.services import accepts, free_port, running

LOGIC = """
    def share(number):
        free = 4 - number
        if number == 6:
            return {}["missing"]
        return 100 // free
"""
FIX = ("4 - number", "4 - number or 1")
APPS = {
    "plain.py": """
        import sys, logic
        from wsgiref.simple_server import make_server

        def app(environ, start):
            name = environ["PATH_INFO"][1:]
            if name == "busy":
                start("503 Busy", [])
                return [b""]
            body = str(logic.share(int(name))).encode()
            start("200 OK", [])
            return [body]

        if __name__ == "__main__":
            make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
    """,
    "catching.py": """
        import sys, logic
        from wsgiref.simple_server import make_server

        def trace_id(environ):
            try:
                return environ["HTTP_X_TRACE"]
            except KeyError:
                return "-"

        def answer(environ):
            try:
                return "200 OK", logic.share(4)
            except Exception as error:
                return "500 Error", f"{trace_id(environ)}: {error}"

        def app(environ, start):
            try:
                status, body = {}["cached"]
            except KeyError:
                status, body = answer(environ)
            start(status, [])
            return [body.encode()]

        make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
    """,
    "with_flask.py": """
        import flask, logic
        app = flask.Flask(__name__)
        app.get("/<int:number>")(lambda number: str(logic.share(number)))
    """,
    "with_django.py": """
        import sys, logic
        from django import conf, http, urls
        from django.core import management
        conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="k")
        urlpatterns = [urls.path("<int:number>", lambda request, number: http.HttpResponse(logic.share(number)))]
        management.execute_from_command_line(sys.argv)
    """,
    "with_aiohttp.py": """
        import sys, logic
        from aiohttp import web

        async def handle(request):
            return web.Response(text=str(logic.share(int(request.match_info["number"]))))

        app = web.Application()
        app.router.add_get("/{number}", handle)
        web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
    """,
    "with_fastapi.py": """
        import asyncio, fastapi, logic
        app, waiting = fastapi.FastAPI(), asyncio.Barrier(4)

        @app.get("/together/{number}")
        async def together(number: int):
            await waiting.wait()
            if number == 0:
                raise fastapi.HTTPException(404)
            return logic.share(number)

        @app.get("/unsendable")
        async def unsendable() -> int:
            return "text"
    """,
}


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET", f"/{path}")
        reply = connection.getresponse()
        reply.read()
        return reply.status


@contextlib.contextmanager
def recorded(ws, command, is_ready=None):
    """Record `python COMMAND` into `run` for the length of the block, and give the port that stands for PORT."""
    for name, source in {"logic.py": LOGIC, **APPS}.items():
        ws.write(name, source)
    port = free_port()
    words = [
        str(BIN / "replaytrace"),
        "record",
        "-o",
        "run",
        sys.executable,
        *command.replace("PORT", str(port)).split(),
    ]
    settings = [f"XDG_RUNTIME_DIR={ws.base}", "PYTHONDONTWRITEBYTECODE=1"]
    with running(["env", *settings, *words], ws.root, is_ready or (lambda: accepts(port))):
        yield port


def wait_until_logged(port):
    with socket.create_connection(("127.0.0.1", port)) as last:  # It is closed once all before it is logged.
        last.shutdown(socket.SHUT_WR)
        assert last.recv(1) == b""


def fork(ws, old, new):
    ws.write("logic.py", LOGIC.replace(old, new))
    return ws.json("fork", "run", "--edited")


def changes(forked):
    return [(each["number"], each["before"], each["after"]) for each in forked["requests"]]


@pytest.fixture(scope="module")
def served(make_ws):
    ws = make_ws()
    with recorded(ws, "plain.py PORT") as port:
        assert [get(port, path) for path in ("busy", 3, 4, 5, 6, 7)] == [503, 200, 500, 200, 500, 200]
        wait_until_logged(port)
    return ws


def test_the_failure_is_the_first_request_that_raised(served: Workspace):
    summary = served.json("show", "run")
    assert (summary["outcome"], summary["exception"]["request"]) == ("failed", "GET /4")
    assert summary["failed_requests"] == ["GET /4 → 500: ZeroDivisionError", "GET /6 → 500: KeyError"]
    assert served.json("show", "run", "--at", "failure")["locals"]["number"] == "4"
    assert served.json("show", "run", "--at", "failure@2")["locals"]["number"] == "6"
    assert served.json("show", "run", "--at", summary["exception"]["first_step"])["locals"].keys() == {
        "environ",
        "start",
    }
    assert "2 failures" in served.run("show", "run", "--at", "failure@3", code=2).stderr
    assert "free = 0" in served.run("why", "run").stdout


def test_what_an_error_handler_catches_on_the_way_is_not_the_failure(ws: Workspace):
    with recorded(ws, "catching.py PORT") as port:
        assert get(port, "") == 500
    assert ws.json("show", "run")["failed_requests"] == ["GET / → 500: ZeroDivisionError"]


def test_the_fork_of_a_killed_server_shows_each_line_once(served: Workspace):
    forked = fork(served, FIX[0], "4 - number + 0")
    assert served.json("diff", "run", forked["recording"])["divergences"] == []


def test_timeline_filters_by_status(served: Workspace):
    def statuses(wanted):
        return [event["http"]["status"] for event in served.json("timeline", "run", "--status", wanted)["events"]]

    assert (statuses("5xx"), statuses("503")) == ([503, 500, 500], [503])
    assert "such as 404" in served.run("timeline", "run", "--status", "bad", code=2).stderr


@pytest.mark.parametrize(
    ("new", "verdict", "changed", "doubts"),
    [
        ("4 - number or 1", "fixed", [(3, 500, 200)], []),
        ("4 - number + 0", "same", [], []),
        ("3 - number", "changed", [(2, 200, 500), (3, 500, 200), (4, 200, 200)], None),
        ("4.5 - number", "fixed", [(2, 200, 200), (3, 500, 200), (4, 200, 200)], ["replies"]),
    ],
)
def test_a_fork_is_judged_by_its_replies(served: Workspace, new, verdict, changed, doubts):
    forked = fork(served, FIX[0], new)
    assert (forked["verdict"], [each for each in changes(forked) if each[0] != 6]) == (verdict, changed)
    assert doubts in (None, [doubt["kind"] for doubt in forked["doubts"]])


SHOP = """
    import sys
    from wsgiref.simple_server import make_server

    def app(environ, start):
        opens, home = "09:00:00", "/home"
        name = environ["PATH_INFO"]
        if name == "/share":
            print(1 / 0)
        start("302 Found" if name == "/old" else "200 OK", [("Location", home)] * (name == "/old"))
        return [opens.encode()] * (name == "/hours")

    make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"""


def test_a_reply_with_another_time_or_redirect_is_not_unchanged(ws: Workspace):
    ws.write("shop.py", SHOP)
    with recorded(ws, "shop.py PORT") as port:
        assert [get(port, path) for path in ("hours", "old", "share")] == [200, 302, 500]
        wait_until_logged(port)
    ws.write("shop.py", SHOP.replace("1 / 0", "1 / 2").replace("09:00", "10:00").replace("/home", "/away"))
    assert changes(ws.json("fork", "run", "--edited")) == [(1, 200, 200), (2, 302, 302), (3, 500, 200)]


@pytest.mark.slow
def test_a_slower_fork_gets_every_request_before_it_is_stopped(served: Workspace):
    forked = fork(served, FIX[0], "__import__('time').sleep(20) or 4 - number or 1")
    assert forked["verdict"] == "fixed"
    assert forked["reason"].startswith("request 3: 500 → 200; 5 unchanged. 1 other still fails.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("needs", "command"),
    [
        ("gunicorn", "-m gunicorn -b 127.0.0.1:PORT -w 2 with_flask:app"),
        ("gunicorn", "-m gunicorn -b 127.0.0.1:PORT -k gthread --threads 2 --preload plain:app"),
        ("gevent", "-m gunicorn -b 127.0.0.1:PORT -k gevent plain:app"),
        ("django", "with_django.py runserver 127.0.0.1:PORT --noreload"),
        ("aiohttp", "with_aiohttp.py PORT"),
    ],
)
def test_real_servers(ws: Workspace, needs, command):
    pytest.importorskip(needs)
    with recorded(ws, command) as port:
        assert [get(port, number) for number in (2, 3, 4, 5)] == [200, 200, 500, 200]
    assert ws.json("show", "run", "--at", "failure")["locals"]["number"] == "4"
    replayed = ws.json("replay", "run")
    assert replayed["identical"] and ("main.1" in replayed["processes"]) == ("gunicorn" in command)
    forked = fork(ws, *FIX)
    assert (forked["verdict"], changes(forked)) == ("fixed", [(3, 500, 200)])


@pytest.mark.slow
def test_requests_that_overlap_get_their_own_exceptions(ws: Workspace):
    with recorded(ws, "-m uvicorn with_fastapi:app --port PORT") as port, ThreadPoolExecutor(4) as clients:
        assert list(clients.map(lambda n: get(port, f"together/{n}"), (4, 6, 0, 1))) == [500, 500, 404, 200]
        assert get(port, "unsendable") == 500
    summary = ws.json("show", "run")
    assert summary["complete"]
    assert sorted(summary["failed_requests"]) == [
        "GET /together/4 → 500: ZeroDivisionError",
        "GET /together/6 → 500: KeyError",
        "GET /unsendable → 500: ResponseValidationError",
    ]


@pytest.mark.slow
def test_a_celery_task(ws: Workspace, redis_port):
    celery = pytest.importorskip("celery")
    address = f"redis://127.0.0.1:{redis_port}/7"
    source = f"""
        import celery, logic
        app = celery.Celery(broker="{address}", backend="{address}")

        @app.task
        def share(number):
            return logic.share(number)
    """
    ws.write("tasks.py", source)
    command = "-m celery -A tasks worker -c 1 --without-mingle --without-gossip --without-heartbeat"
    with (
        recorded(ws, command, lambda: True),
        celery.Celery(broker=address, backend=address, set_as_current=False) as app,
    ):
        results = [app.send_task("tasks.share", [number]) for number in (3, 4, 5)]
        assert [type(result.get(120, propagate=False)) for result in results] == [int, ZeroDivisionError, int]
        del results
    assert ws.json("show", "run")["failed_requests"] == ["task tasks.share: ZeroDivisionError"]
    assert ws.json("show", "run", "--at", "failure")["locals"]["number"] == "4"
    forked = fork(ws, *FIX)
    assert (forked["verdict"], changes(forked)) == ("fixed", [(2, "failed", "succeeded")]), forked["reason"]
    forked = fork(ws, "100 //", "200 //")
    assert (forked["verdict"], changes(forked)) == ("changed", []), forked["reason"]
    assert "changed-write" in [doubt["kind"] for doubt in forked["doubts"]]
