"""Each program is recorded, and then loses its inputs. It must still replay and fork, and not touch the world."""

import contextlib
import secrets
import shutil
import sqlite3
import ssl
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.conftest import Workspace

PROGRAMS = sorted(Path(__file__).parent.glob("programs/*.py"))


class RandomReply(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    connections = 0

    def handle(self) -> None:
        RandomReply.connections += 1
        super().handle()

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", "16")
        self.end_headers()
        self.wfile.write(secrets.token_hex(8).encode())

    do_POST = do_GET

    def log_message(self, *arguments: object) -> None:
        pass


@contextlib.contextmanager
def serve(tls: ssl.SSLContext | None = None) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), RandomReply) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.fixture
def world(ws: Workspace) -> Iterator[Workspace]:
    ws.write("input.txt", secrets.token_hex(40) + "\n")
    for _ in range(3):
        ws.write(f"data/{secrets.token_hex(3)}.csv", f"n\n{secrets.randbits(20)}\n")
    with contextlib.closing(sqlite3.connect(ws.root / "shop.db")) as db, db:
        db.execute("create table stock as select 'nail' item, abs(random() % 999999) count")
    ws.command(
        *("openssl", "req", "-x509", "-nodes", "-days", 1, "-subj", "/CN=127.0.0.1"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "../key.pem", "-out", "cert.pem"),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ws.root / "cert.pem", ws.base / "key.pem")
    with serve() as http, serve(tls) as https:
        ws.env.update(HTTP_URL=http, HTTPS_URL=https, APP_MODE=secrets.token_hex(4))
        yield ws


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_replay_and_fork_without_the_inputs(world: Workspace, program: Path) -> None:
    world.write(program.name, program.read_bytes())
    moment = f"{program.name}:{world.line(program.name, '# fork here')}"
    recording = world.new_path()
    stdin = f"{secrets.token_hex(4)}\nrest\n"
    recorded = world.run("record", "-q", "-o", recording, "python", program.name, stdin=stdin).stdout
    assert "tag=A" in recorded

    shutil.rmtree(world.root)
    world.write(program.name, "raise SystemExit('edited since')\n")
    world.write("input.txt", "changed since\n")
    world.env["APP_MODE"] = "changed since"
    connections = RandomReply.connections

    assert world.run("replay", recording).stdout == recorded
    fork = world.json("fork", recording, "--at", moment, "--set", "tag='B'", "-o", world.new_path())
    assert fork["stdout"] == recorded.replace("tag=A", "tag=B")
    assert RandomReply.connections == connections
    assert {path.name for path in world.root.iterdir()} == {program.name, "input.txt"}
    assert (world.root / "input.txt").read_text() == "changed since\n"
