"""Simulates a TLS session. Its plain text travels on its socket's connection, and nothing is encrypted.

A program that uses memory BIOs waits for cipher text on the socket. So whenever the session has something to read, the
socket yields one dummy byte, which makes the program call the session's `read`.
"""

from __future__ import annotations

import sys
from errno import EAGAIN

from replaytrace.runtime.capture.network.endpoints import HELLO_PREFIX, Endpoint, TlsSession
from replaytrace.runtime.core import descriptors
from replaytrace.runtime.simulate.network.connections import Connection, fail_as
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.runtime.simulate.network.peers import Server
from replaytrace.wire.traffic import TLS_HANDSHAKE_RECORD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from replaytrace.wire.traffic import Session, Traffic

    class Transport(Protocol):
        """The part of the simulated network that a TLS session uses."""

        context: Context
        traffic: Traffic

        def connection(self, end: Endpoint) -> Connection: ...
        def await_data(self, end: Endpoint, timeout: float | None) -> None: ...
        def wait_on(
            self, watched: Callable[[], list[Any]], ready: Callable[[], Any], timeout: float | None
        ) -> bool: ...


_UNVERIFIED = 0


def _want_read() -> Exception:
    error: Exception = sys.modules["_ssl"].SSLWantReadError(2, "The operation did not complete (read)")
    return error


class SimulatedTls:
    """Answers the calls on one SSL object in a fork."""

    def __init__(self, session: TlsSession, network: Transport) -> None:
        self._session = session
        self._network, self.context = network, network.context
        self._recorded = self._network.traffic.sessions.get(session.number)
        self._established = bool(self._recorded and self.context.replayed(self._recorded.handshake))
        self._signalled = False
        self._unsent = b""

    def _carrier(self) -> Endpoint:
        if self._session.carrier is None:
            self.context.inconclusive(
                "a fork cannot simulate a TLS session whose cipher text no socket carries directly"
            )
        return self._session.carrier

    def _connection(self) -> Connection:
        return self._network.connection(self._carrier())

    def handshake(self, ssl_context: Any) -> None:
        """Succeed or fail as the recorded handshake with the same peer and terms did. A live fork may try for real."""
        if self._established:
            return
        self._signalled = False
        if self._session.pumped and self._session.hello is None:
            self._unsent = (TLS_HANDSHAKE_RECORD + b"session %d" % self._session.number).ljust(HELLO_PREFIX)
            raise _want_read()
        connection = self._connection()
        connection.is_mid_handshake = False
        server = connection if isinstance(connection, Server) else None
        self._recorded = self._recorded_like(connection)
        outcome = self._recorded and self._recorded.handshake
        if server:
            server.tls = ssl_context, self._session.terms.hostname
            if server.upstream or (self.context.live and not (outcome and outcome.ok)):
                server.connect()
                outcome = None
            elif outcome is None:
                self.context.inconclusive(
                    f"the recording has no TLS handshake with {self._session.label} under these certificates and checks"
                )
            server.secure = True
        if outcome and not outcome.ok:
            fail_as(outcome)
        self._established, connection.awaits_handshake = True, False
        self.context.changed()

    def _recorded_like(self, connection: Connection) -> Session | None:
        """Return the recorded session whose handshake decides the outcome of this one."""
        terms = self._session.terms
        done = [session for session in self._network.traffic.sessions.values() if session.handshake]
        if isinstance(connection, Server):
            done = [s for s in done if s.channel and s.channel.peer == connection.peer and s.terms.same_peer(terms)]
        done.sort(key=lambda session: connection.channel is None or session.channel is not connection.channel)
        same = next((session for session in done if session.terms == terms), None)
        if same is None and terms.verify_mode == _UNVERIFIED:
            return next((s for s in done if s.terms.same_peer(terms) and s.handshake and s.handshake.ok), None)
        return same

    def write(self, ssl_context: Any, data: bytes) -> int:
        """Send plain text, and return its length."""
        self.handshake(ssl_context)
        connection = self._connection()
        if isinstance(connection, Server):
            connection.tls = ssl_context, self._session.terms.hostname
        connection.write(data, None)
        return len(data)

    def read(self, ssl_context: Any, size: int, timeout: float | None) -> bytes:
        """Receive plain text, waiting as a socket with that time-out would."""
        self.handshake(ssl_context)
        connection = self._connection()
        self._signalled = False
        if not size:
            return b""
        if timeout == 0 and not connection.readable():
            raise _want_read()
        if timeout != 0:
            try:
                self._network.await_data(self._carrier(), timeout)
            except TimeoutError:
                raise TimeoutError("The read operation timed out") from None
        return connection.take(size)[0]

    def shutdown(self) -> None:
        """End the program's side of the session."""
        if self._session.carrier:
            self._connection().shut()

    def query(self, question: tuple[Any, ...], fetch: Callable[[Any], Any]) -> Any:
        """Answer a call such as `cipher()` from the recording, or with `fetch` from a live connection."""
        if question[0] == "pending":
            return 0
        upstream = self._session.carrier and self._connection().upstream
        if upstream and upstream.secured:
            return fetch(upstream.secured)
        alike = [s for s in self._network.traffic.sessions.values() if s.terms.same_peer(self._session.terms)]
        for session in (self._recorded, *alike):
            if session and (known := session.answers.get(question)):
                return known.result if known.ok else fail_as(known)
        self.context.inconclusive(
            f"the recording never asked a TLS session with {self._session.label} for {question[0]}"
        )

    def pending(self, outgoing: bool) -> int:
        """Return how many bytes a BIO holds. The incoming one holds the dummy byte while there is something to read."""
        return len(self._unsent) if outgoing else int(self._established and self._connection().readable())

    def drain(self, size: int) -> bytes:
        """Read the outgoing BIO. It only ever holds a made-up hello message, which identifies the carrier."""
        data = self._unsent if size < 0 else self._unsent[:size]
        self._unsent = self._unsent[len(data) :]
        return data

    def carrier_readable(self) -> bool:
        """Whether the socket has a dummy byte to yield."""
        return not self._signalled and (not self._established or self._connection().readable())

    def read_carrier(self, timeout: float | None) -> bytes:
        """Serve a read of the socket: wait until the session has something to read, and return the dummy byte."""
        if not self._network.wait_on(lambda: [self._carrier()], self.carrier_readable, timeout):
            raise descriptors.error(EAGAIN) if timeout == 0 else TimeoutError("timed out")
        self._signalled = True
        return b"\0"
