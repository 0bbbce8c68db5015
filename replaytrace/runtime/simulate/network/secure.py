"""A TLS session while a fork simulates. Its plain text travels on its socket's line, and nothing is encrypted.

A program that pumps memory BIOs waits on the socket, so the socket is a doorbell: it yields one meaningless byte
whenever the session has something to read.
"""

from __future__ import annotations

import sys
from errno import EAGAIN

from replaytrace.runtime.capture.network import endpoints
from replaytrace.runtime.capture.network.endpoints import HELLO_PREFIX, Endpoint
from replaytrace.runtime.core import descriptors, journal
from replaytrace.runtime.simulate.network.connections import Connection, changed, fail_as
from replaytrace.runtime.simulate.network.peers import Server
from replaytrace.runtime.simulate.network.sockets import followed
from replaytrace.wire.traffic import TLS_HANDSHAKE_RECORD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.network import tls
    from replaytrace.wire import traffic

_UNVERIFIED = 0


def _want_read() -> Exception:
    error: Exception = sys.modules["_ssl"].SSLWantReadError(2, "The operation did not complete (read)")
    return error


class Secure:
    def __init__(self, session: tls.Session) -> None:
        self._session = session
        self._world = endpoints.world()
        self._recorded = self._world.traffic.sessions.get(session.number)
        self._established = bool(self._recorded and followed(self._recorded.handshake))
        self._rung = False
        self.unsent = b""

    def _carrier(self) -> Endpoint:
        if self._session.carrier is None:
            journal.inconclusive("a fork cannot simulate a TLS session whose cipher text no socket carries directly")
        return self._session.carrier

    def _line(self) -> Connection:
        return self._world.line(self._carrier())

    def handshake(self, context: Any) -> None:
        if self._established:
            return
        self._rung = False
        if self._session.pumped and self._session.hello is None:
            self.unsent = (TLS_HANDSHAKE_RECORD + b"session %d" % self._session.number).ljust(HELLO_PREFIX)
            raise _want_read()
        line = self._line()
        server = line if isinstance(line, Server) else None
        self._recorded = self._precedent(line)
        outcome = self._recorded and self._recorded.handshake
        if server:
            server.tls = context, self._session.terms[1]
            if server.upstream or (journal.live and not (outcome and outcome.ok)):
                server.connect()
                outcome = None
            elif outcome is None:
                journal.inconclusive(
                    f"the recording has no TLS handshake with {self._session.label} under these certificates and checks"
                )
            server.secure = True
        if outcome and not outcome.ok:
            fail_as(outcome)
        self._established, line.awaits_handshake = True, False
        changed()

    def _precedent(self, line: Connection) -> traffic.Session | None:
        """The recorded session whose handshake tells how this one goes."""
        terms = self._session.terms
        done = [session for session in self._world.traffic.sessions.values() if session.handshake]
        if isinstance(line, Server):
            done = [s for s in done if s.channel and s.channel.peer == line.peer and s.terms[:2] == terms[:2]]
        done.sort(key=lambda session: line.channel is None or session.channel is not line.channel)
        same = next((session for session in done if session.terms == terms), None)
        if same is None and terms[2] == _UNVERIFIED:
            return next((s for s in done if s.terms[:2] == terms[:2] and s.handshake and s.handshake.ok), None)
        return same

    def write(self, context: Any, data: bytes) -> int:
        self.handshake(context)
        line = self._line()
        if isinstance(line, Server):
            line.tls = context, self._session.terms[1]
        line.write(data, None)
        return len(data)

    def read(self, context: Any, size: int, timeout: float | None) -> bytes:
        self.handshake(context)
        line = self._line()
        self._rung = False
        if not size:
            return b""
        if timeout == 0 and not line.readable():
            raise _want_read()
        if timeout != 0:
            try:
                self._world.await_data(self._carrier(), timeout)
            except TimeoutError:
                raise TimeoutError("The read operation timed out") from None
        return line.take(size)[0]

    def shutdown(self) -> None:
        if self._session.carrier:
            self._line().shut()

    def query(self, question: tuple[Any, ...], fetch: Callable[[Any], Any]) -> Any:
        if question[0] == "pending":
            return 0
        upstream = self._session.carrier and self._line().upstream
        if upstream and upstream.secured:
            return fetch(upstream.secured)
        alike = [s for s in self._world.traffic.sessions.values() if s.terms[:2] == self._session.terms[:2]]
        for session in (self._recorded, *alike):
            if session and (known := session.answers.get(question)):
                return known.result if known.ok else fail_as(known)
        journal.inconclusive(f"the recording never asked a TLS session with {self._session.label} for {question[0]}")

    def drain(self, size: int) -> bytes:
        """What the outgoing BIO holds: only ever the hello, by which the carrier is found."""
        data = self.unsent if size < 0 else self.unsent[:size]
        self.unsent = self.unsent[len(data) :]
        return data

    def ringing(self) -> bool:
        return not self._rung and (not self._established or self._line().readable())

    def ring(self, timeout: float | None) -> bytes:
        """A read of the socket that carries the session."""
        if not self._world.wait_on(lambda: [self._carrier()], self.ringing, timeout):
            raise descriptors.error(EAGAIN) if timeout == 0 else TimeoutError("timed out")
        self._rung = True
        return b"\0"
