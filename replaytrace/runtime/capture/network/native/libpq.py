"""Serves libpq, the PostgreSQL client library under psycopg 2 and 3, and its calls to OpenSSL.

TLS is logged as plain text, as for Python's own sessions. A rerun's OpenSSL session never shakes hands, so whatever
libpq asks about it is an input too. Certificates and keys are loaded only while recording, and no key enters the log.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files.location import locate
from replaytrace.runtime.capture.network import simulator, tls
from replaytrace.runtime.capture.network.endpoints import Endpoint, TlsSession, shortcut_extra
from replaytrace.runtime.capture.network.native import sockets, waiting
from replaytrace.runtime.capture.network.native.addresses import pack
from replaytrace.runtime.core import descriptors, journal, linkage
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

# What SSL_get_error returns.
_NONE, _SSL, _WANT_READ, _WANT_WRITE, _SYSCALL, _ZERO_RETURN = 0, 1, 2, 3, 5, 6
_MOST_WRITTEN = 1 << 18  # at once. libpq offers all that it has left each time, and what it offers is logged.
_READY = b"Z\0\0\0\5I"  # the message that ends a login

_TRUSTED, _CERTIFICATE, _KEY = (
    "SSL_CTX_load_verify_locations",
    "SSL_CTX_use_certificate_chain_file",
    "SSL_use_PrivateKey_file",
)
_SYSTEM_TRUSTED = "SSL_CTX_set_default_verify_paths"
_LOADS = {_TRUSTED: "pss", _CERTIFICATE: "ps", _KEY: "psi", _SYSTEM_TRUSTED: "p"}
_LOADS |= {"X509_STORE_load_locations": "pss", "SSL_check_private_key": "p"}


class _Session:
    """The state of one of OpenSSL's sessions. `outcome` is what SSL_get_error says of the last call."""

    def __init__(self, state: TlsSession) -> None:
        self.tls = state
        self.key = (state.number, state.label)
        self.outcome = _NONE
        self.is_logged_in = False
        self.texts: dict[bytes, bytes] = {}  # what libpq has been given pointers to
        self._context: Any = None

    def context(self) -> Any:
        """Return the SSL context with which a live fork reaches the real server, under the checks that libpq set."""
        if journal.live and self._context is None:
            self._context = sys.modules["_ssl"]._SSLContext(sys.modules["_ssl"].PROTOCOL_TLS_CLIENT)
            self._context.check_hostname, self._context.verify_mode = False, self.tls.terms.verify_mode
            files = {name: paths and locate(paths[0]) for name, *paths in self.tls.terms.loaded}
            if _SYSTEM_TRUSTED in files:
                self._context.set_default_verify_paths()
            if _TRUSTED in files:
                self._context.load_verify_locations(files[_TRUSTED])
            if _KEY in files:
                self._context.load_cert_chain(files[_CERTIFICATE], files[_KEY])
        return self._context

    def pointer_to(self, text: str) -> int:
        """Return the address of a C string that lasts as long as the session."""
        return _objects.buffer_address(self.texts.setdefault(text.encode(), text.encode()))


class _Libpq:
    """One copy of libpq. Wheels bring their own, each with its own OpenSSL."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._functions: dict[str, Real] = {}
        self._sessions: dict[int, _Session] = {}  # by the address of the SSL object
        # By thread: the files loaded for the next session, the code for ERR_get_error, and the socket last read.
        self._loaded: dict[int, tuple[Any, ...]] = {}
        self._errors: dict[int, int] = {}
        self._last_read: dict[int, object] = {}

    def _call(self, name: str, result: str, *arguments: Any) -> Any:
        if name not in self._functions:
            self._functions[name] = linkage.function(name, result, self._path)
        return self._functions[name](*arguments)

    def _session(self, ssl: int) -> _Session:
        if ssl not in self._sessions:
            _native.call_program(__import__, "_ssl")  # for its exceptions, which are how the log spells a failure
            connection = self._call("SSL_get_ex_data", "p", ssl, 0)
            carrier = descriptors.table[self._call("PQsocket", "n", connection)]
            assert isinstance(carrier, Endpoint)
            host = self._call("PQhost", "s", connection).decode(errors="surrogateescape")
            verify_mode = 2 if self._call("SSL_get_verify_mode", "n", ssl) else 0
            terms = network.Terms(False, host, verify_mode, False, self._loaded.pop(_native.thread_number(), ()))
            self._sessions[ssl] = _Session(tls.open_session(terms, carrier))
        return self._sessions[ssl]

    def _checked(self, ssl: int, result: int) -> int:
        """Return the result of a real call, or raise what Python's `ssl` would. The end of the stream is 0."""
        if result > 0:
            return result
        number, module = _native.get_errno(), sys.modules["_ssl"]
        outcome = self._call("SSL_get_error", "n", ssl, result)
        if outcome == _ZERO_RETURN:
            return 0
        if outcome in (_WANT_READ, _WANT_WRITE):
            raise (module.SSLWantReadError if outcome == _WANT_READ else module.SSLWantWriteError)(outcome, "")
        if outcome == _SYSCALL and number:
            raise descriptors.error(number)
        code = self._call("ERR_get_error", "p")
        error = module.SSLError(outcome, (self._call("ERR_reason_error_string", "s", code) or b"").decode())
        error.code = code
        raise error

    def _answer(self, session: _Session, ask: Callable[[], int]) -> int:
        """Turn the result or the exception of an input back into OpenSSL's codes."""
        try:
            result, number = ask(), 0
            session.outcome = _NONE if result else _ZERO_RETURN
        except sys.modules["_ssl"].SSLError as problem:
            result, number, session.outcome = -1, 0, problem.args[0]
            self._errors[_native.thread_number()] = getattr(problem, "code", 0)
        except OSError as problem:
            result, number, session.outcome = -1, problem.errno or 0, _SYSCALL
        _native.set_errno(number)
        return result

    def _connect(self, real: Real, ssl: int) -> int:
        session = self._session(ssl)

        def perform() -> None:
            if not self._checked(ssl, real(ssl)):
                raise sys.modules["_ssl"].SSLError(_ZERO_RETURN, "")

        def ask() -> int:
            journal.intercept(
                network.TLS_HANDSHAKE,
                session.key,
                perform,
                lambda: session.tls.simulated().handshake(session.context()),
            )
            return 1

        return self._answer(session, ask)

    def _read(self, real: Real, ssl: int, place: int, size: int) -> int:
        session = self._sessions[ssl]
        if not session.is_logged_in:
            self._last_read[_native.thread_number()] = session.tls.carrier

        def ask() -> int:
            data = journal.intercept(
                network.TLS_READ,
                (*session.key, size, 0, 0.0),
                lambda: linkage.read(place, self._checked(ssl, real(ssl, place, size))),
                lambda: session.tls.simulated().read(session.context(), size, 0.0),
            )
            session.is_logged_in |= data.endswith(_READY)
            return linkage.write(place, data)

        return self._answer(session, ask)

    def _write(self, real: Real, ssl: int, place: int, size: int) -> int:
        session, data = self._sessions[ssl], linkage.read(place, min(size, _MOST_WRITTEN))

        def ask() -> int:
            return journal.intercept(
                network.TLS_WRITE,
                session.key,
                lambda: self._checked(ssl, real(ssl, place, len(data))),
                lambda: session.tls.simulated().write(session.context(), data),
                None,
                data,
            )

        return self._answer(session, ask)

    def _shutdown(self, real: Real, ssl: int) -> int:
        def perform() -> None:
            real(ssl)

        if session := self._sessions.get(ssl):
            journal.intercept(network.TLS_SHUTDOWN, session.key, perform, lambda: session.tls.simulated().shutdown())
        _native.set_errno(0)  # as OpenSSL does. libpq takes it to mean that a request to cancel went through.
        return 1

    def _free(self, real: Real, ssl: int) -> None:
        self._sessions.pop(ssl, None)

    def _query(self, ssl: int, question: tuple[Any, ...], perform: Callable[[], Any]) -> Any:
        """Make an input of a question that is named after the method of Python's sessions that answers it."""
        session = self._session(ssl)

        def fetch(live: Any) -> Any:
            return getattr(live, question[0], lambda: 0)(*question[1:])

        return journal.intercept(
            network.TLS_QUERY,
            (*session.key, *question),
            perform,
            lambda: session.tls.simulated().query(question, fetch),
        )

    def _certificate(self, real: Real, ssl: int) -> int:
        def perform() -> bytes | None:
            if not (certificate := real(ssl)):
                return None
            encoded = bytearray(self._call("i2d_X509", "n", certificate, None))
            self._call("i2d_X509", "n", certificate, bytearray(pack(8, _objects.buffer_address(encoded))))
            self._call("X509_free", "n", certificate)
            return bytes(encoded)

        if (encoded := self._query(ssl, ("getpeercert", True), perform)) is None:
            return 0
        made: int = self._call(
            "d2i_X509", "p", None, bytearray(pack(8, _objects.buffer_address(encoded))), len(encoded)
        )
        return made

    def _protocol(self, real: Real, ssl: int, place: int, length_place: int) -> int:
        def perform() -> str | None:
            real(ssl, place, length_place)
            return linkage.read(linkage.read_int(place, 8), linkage.read_int(length_place)).decode("latin-1") or None

        name = self._query(ssl, ("selected_alpn_protocol",), perform)
        linkage.write_int(place, self._sessions[ssl].pointer_to(name) if name else 0, 8)
        linkage.write_int(length_place, len(name or ""))
        return 0

    def _version(self, real: Real, ssl: int) -> int:
        return self._session(ssl).pointer_to(self._query(ssl, ("version",), lambda: real(ssl).decode()))

    def _cipher(self, real: Real, ssl: int) -> int:
        def name_of(cipher: int) -> str:
            return str(self._call("SSL_CIPHER_get_name", "s", cipher), "ascii")

        name = self._query(ssl, ("cipher",), lambda: (name_of(real(ssl)),))[0]
        offered = self._call("SSL_get_ciphers", "p", ssl)
        count = self._call("OPENSSL_sk_num", "n", offered)
        ciphers = [self._call("OPENSSL_sk_value", "p", offered, index) for index in range(count)]
        return next((cipher for cipher in ciphers if name_of(cipher) == name), 0)

    def _loader(self, name: str) -> Callable[..., int]:
        def load(real: Real, owner: int, *arguments: Any) -> int:
            key = (name, *[path.decode(errors="surrogateescape") for path in arguments if type(path) is bytes])

            def perform() -> int | None:
                return None if real(owner, *arguments) == 1 else self._call("ERR_get_error", "p")

            code = journal.intercept(
                network.TLS_LOAD, key, perform, lambda: journal.recorded_answer(network.TLS_LOAD, key)
            )
            thread = _native.thread_number()
            if code is None:
                self._loaded[thread] = (*self._loaded.get(thread, ()), key)
                return 1
            self._loaded.pop(thread, None)
            self._errors[thread] = code
            return 0

        return load

    def _recv(self, real: Real, fd: int, *arguments: int) -> int | None:
        self._last_read[_native.thread_number()] = descriptors.table.get(fd)
        return sockets.recv(real, fd, *arguments)

    def _nonce(self, real: Real, place: int, size: int) -> int | None:
        """libpq draws SCRAM's nonce as soon as it has read the server's challenge, so the nonce is that socket's."""
        end = self._last_read.get(_native.thread_number())
        if not isinstance(end, Endpoint):
            return None

        def perform() -> bytes:
            return linkage.read(place, size if real(place, size) == 1 else 0)

        key = (end.number, end.label, size)
        data = journal.intercept(network.NONCE, key, perform, lambda: simulator.get().nonce(end, size))
        return int(linkage.write(place, data) == size)

    def targets(self) -> dict[str, linkage.Target]:
        """Return the handlers of the calls to OpenSSL."""

        def quick(target: tuple[str, Real], shortcut: str, name: str, question: str | None = None) -> Any:
            return journal.with_shortcut(target, shortcut, shortcut_extra(self._sessions, name, question))

        def pending(real: Real, ssl: int) -> Any:
            return self._query(ssl, ("pending",), lambda: real(ssl))

        return {
            **{name: (f"n!:{kinds}", self._loader(name)) for name, kinds in _LOADS.items()},
            **dict.fromkeys(("SSL_get1_peer_certificate", "SSL_get_peer_certificate"), ("p!:p", self._certificate)),
            "SSL_connect": ("n!:p", self._connect),
            "SSL_read": quick(("n!:ppi", self._read), "ssl_read", network.TLS_READ),
            "SSL_write": quick(("n!:ppi", self._write), "ssl_write", network.TLS_WRITE),
            "SSL_shutdown": ("n!:p", self._shutdown),
            "SSL_free": ("n!:p", self._free),
            "SSL_pending": quick(("n!:p", pending), "ssl_query", network.TLS_QUERY, "pending"),
            "SSL_get_verify_result": (
                "p!:p",
                lambda real, ssl: self._query(ssl, ("verify_result",), lambda: real(ssl)),
            ),
            "SSL_get0_alpn_selected": ("n!:ppp", self._protocol),
            "SSL_get_version": ("s!:p", self._version),
            "SSL_get_current_cipher": ("p!:p", self._cipher),
            "SSL_get_error": quick(("n!:p", lambda real, ssl: self._sessions[ssl].outcome), "ssl_error", ""),
            "ERR_get_error": ("p!:", lambda real: self._errors.pop(_native.thread_number(), None)),
            "RAND_bytes": ("n!:pi", self._nonce),
            "recv": ("l!:ipli", self._recv),
        }


def install(path: str) -> None:
    """Redirect the calls of a copy of libpq."""
    linkage.redirect(path, sockets.TARGETS | waiting.TARGETS | _Libpq(path).targets())


def install_driver(path: str) -> None:
    """Redirect the calls of an extension module of psycopg, which waits for libpq's socket itself."""
    linkage.redirect(path, waiting.TARGETS)
