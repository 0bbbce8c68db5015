"""Opens real connections for a live fork.

The program keeps its stand-in socket, and the real one is opened behind it. A request can thus go out on a connection
that, in the program's view, was opened and secured before the change.
"""

from __future__ import annotations

import _socket
from errno import EAGAIN

from replaytrace.runtime.capture.network import certificates

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.wire.network import Shape

_TIMEOUT = 60.0
_TLS_RETRIES = ("SSLWantReadError", "SSLWantWriteError")


class _Socket(_socket.socket):
    """OpenSSL's wrapper needs a weak reference, which the base type does not allow."""


class Upstream:
    """A real socket to `peer`. `tunnel` is a CONNECT request that a proxy must accept first."""

    def __init__(self, context: Context, shape: Shape, peer: Any, tunnel: bytes = b"") -> None:
        self._context = context
        self.ended = False
        self.secured: Any = None
        self._stream = shape.kind == _socket.SOCK_STREAM
        self._socket = _Socket(*shape)
        try:
            self._socket.settimeout(_TIMEOUT)
            if peer is not None:
                self._socket.connect(peer)
            if tunnel:
                self._open_tunnel(tunnel)
        except BaseException:
            self.close()
            raise

    def _open_tunnel(self, request: bytes) -> None:
        self._socket.sendall(request)
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := self._socket.recv(1)):
            head += byte
        if not head[9:].startswith(b"2"):
            self._context.inconclusive(f"the proxy would not open the recorded tunnel again: {head[:60]!r}")

    def secure(self, ssl_context: Any, hostname: str | None) -> None:
        """Make a real TLS handshake with the program's SSL context."""
        if path := certificates.missing_file(ssl_context):
            self._context.inconclusive(f"a live connection to {hostname} needs {path}, which can no longer be loaded")
        self._socket.settimeout(_TIMEOUT)
        ssl = ssl_context._wrap_socket(self._socket, False, hostname)
        ssl.do_handshake()
        self.secured = ssl

    def send(self, data: bytes, address: Any = None) -> None:
        """Send all the data, to `address` if it is a datagram."""
        self._socket.settimeout(_TIMEOUT)
        if address is not None:
            self._socket.sendto(data, address)
        elif self.secured:
            while data:
                data = data[self.secured.write(data) :]
        else:
            self._socket.sendall(data)

    def receive(self) -> tuple[bytes, Any] | None:
        """Return new data and its sender, or None, without waiting. At the end of a stream the data is empty."""
        self._socket.settimeout(0)
        try:
            received = (self.secured.read(65536), None) if self.secured else self._socket.recvfrom(65536)
        except OSError as problem:
            if problem.errno == EAGAIN or type(problem).__name__ in _TLS_RETRIES or not self._stream:
                return None
            received = b"", None
        if self._stream and not received[0]:
            self.close()
        return received

    def shut(self) -> None:
        """Tell the server that no more data will come."""
        if not self.ended and not self.secured:
            self._socket.shutdown(_socket.SHUT_WR)

    def close(self) -> None:
        """Close the real socket."""
        self.ended = True
        self._socket.close()
