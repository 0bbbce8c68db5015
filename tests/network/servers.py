"""Loopback servers whose replies differ every time, so that only a recording can repeat them."""

from __future__ import annotations

import gzip
import json
import secrets
import socketserver
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


class Quiet(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Any

    def log_message(self, *args: object) -> None:
        pass

    def send_whole(self, body: bytes, status: int = 200, kind: str = "application/json", packed: bool = False) -> None:
        body = gzip.compress(body) if packed else body
        self.begin(status, kind, packed, "Content-Length", str(len(body)))
        self.wfile.write(body)

    def send_chunked(self, body: bytes, kind: str = "application/json", packed: bool = False) -> None:
        """In pieces that pay no heed to the body's own structure, and arrive in separate reads."""
        body = gzip.compress(body) if packed else body
        self.begin(200, kind, packed, "Transfer-Encoding", "chunked")
        size = len(body) // 3 + 1
        for start in range(0, len(body), size):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(body[start : start + size]), body[start : start + size]))
            time.sleep(0.01)
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status: int, kind: str, packed: bool, *framing: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header(*framing)
        if packed:
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()


class Web(Quiet):
    """Echoes the path with a token. `/chunked`, `/gzip` and `/hang` in a path say how."""

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self.path)
        body = json.dumps({"path": self.path, "token": secrets.token_hex(8)}).encode()
        if "/hang" in self.path:
            with suppress(OSError):
                self.rfile.read(1)
            self.close_connection = True
        elif "/chunked" in self.path:
            self.send_chunked(body, packed="/gzip" in self.path)
        else:
            self.send_whole(body, packed="/gzip" in self.path)

    do_POST = do_GET


class Lines(socketserver.StreamRequestHandler):
    """Not HTTP: greets, then answers each line with the line and a token."""

    server: Any

    def handle(self) -> None:
        self.wfile.write(b"hello %b\n" % secrets.token_hex(4).encode())
        for line in self.rfile:
            self.server.requests.append(line.strip().decode())
            self.wfile.write(b"%b %b\n" % (line.strip(), secrets.token_hex(4).encode()))


class Datagrams(socketserver.DatagramRequestHandler):
    server: Any

    def handle(self) -> None:
        self.server.requests.append(self.packet.decode())
        self.wfile.write(b"%b %b" % (self.packet, secrets.token_hex(4).encode()))


@contextmanager
def serve(handler: type, tls: ssl.SSLContext | None = None) -> Iterator[Any]:
    """The server has `.port`, `.url`, and `.requests`, which lists all that reached it."""
    kind = socketserver.ThreadingUDPServer if handler is Datagrams else ThreadingHTTPServer
    server: Any = kind(("127.0.0.1", 0), handler)
    server.handle_error = lambda *args: None
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.requests, server.port = [], server.server_address[1]
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.port}"
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_certificate(folder: Path) -> ssl.SSLContext:
    """Write cert.pem and key.pem there, and return a server's context that uses them."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=127.0.0.1"
    options = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run([*command.split(), *options.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return context
