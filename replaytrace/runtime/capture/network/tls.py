"""Records TLS sessions as plain text, and replays them without OpenSSL.

Over a socket, OpenSSL does its own I/O, so the hooks never see cipher text. Over memory BIOs the program sends the
cipher text itself. The socket that sends the session's hello message is then its carrier, and from there on only the
lengths of the cipher text are logged, unless recorded code handles those bytes.
"""

from __future__ import annotations

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.network import call, certificates, simulator
from replaytrace.runtime.capture.network.endpoints import (
    HELLO_PREFIX,
    Endpoint,
    TlsSession,
    as_bytes,
    called_by_library,
    endpoint_of,
    fill,
    hellos,
    intercept_cipher_text,
    new_number,
    plain,
    room_in,
    shortcut_extra,
)
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_QUERIES = (
    "cipher",
    "client_sigalg",
    "compression",
    "get_channel_binding",
    "getpeercert",
    "group",
    "selected_alpn_protocol",
    "server_sigalg",
    "session_reused",
    "shared_ciphers",
    "uses_ktls_for_recv",
    "verify_client_post_handshake",
    "version",
)

# By the address of the SSL object, and of each BIO with whether it is the outgoing one.
_sessions: dict[int, TlsSession] = {}
_bios: dict[int, tuple[TlsSession, bool]] = {}


def open_session(terms: network.Terms, carrier: Endpoint | None) -> TlsSession:
    """Log the start of a TLS session, and return its state."""
    key = (carrier and carrier.number, carrier.label if carrier else "", *terms)
    number = journal.intercept(network.TLS_OPEN, key, new_number, lambda: simulator.get().new_number())
    return TlsSession(number, terms, carrier)


def _open(context: Any, ssl: Any, carrier: Endpoint | None) -> TlsSession:
    terms = network.Terms(ssl.server_side, ssl.server_hostname, *certificates.terms(context, ssl.server_side))
    _sessions[id(ssl)] = open_session(terms, carrier)
    return _sessions[id(ssl)]


def _wrap_socket(real: Real, context: Any, sock: Any, *arguments: Any, **keywords: Any) -> Any:
    ssl = real(context, sock, *arguments, **keywords)
    if carrier := endpoint_of(sock):
        _open(context, ssl, carrier)
    return ssl


def _wrap_bio(real: Real, context: Any, incoming: Any, outgoing: Any, *arguments: Any, **keywords: Any) -> Any:
    ssl = real(context, incoming, outgoing, *arguments, **keywords)
    tls = _open(context, ssl, None)
    _bios[id(incoming)], _bios[id(outgoing)] = (tls, False), (tls, True)
    return ssl


def _handshake(real: Real, ssl: Any) -> None:
    tls = _sessions.get(id(ssl))
    if tls is None:
        real(ssl)
        return
    timeout = tls.timeout(ssl)
    journal.intercept(
        network.TLS_HANDSHAKE,
        (tls.number, tls.label),
        lambda: call(timeout, real, ssl),
        lambda: tls.simulated().handshake(ssl.context),
    )
    hellos.pop(tls.hello or b"", None)


def _write(real: Real, ssl: Any, buffer: Any, /) -> Any:
    tls, data = _sessions.get(id(ssl)), as_bytes(buffer)
    if tls is None or data is None:
        return real(ssl, buffer)
    timeout = tls.timeout(ssl)
    return journal.intercept(
        network.TLS_WRITE,
        (tls.number, tls.label),
        lambda: call(timeout, real, ssl, data),
        lambda: tls.simulated().write(ssl.context, data),
        None,
        data,
    )


def _read(real: Real, ssl: Any, size: Any, *into: Any) -> Any:
    tls, size = _sessions.get(id(ssl)), plain(size)
    room = room_in(into[0]) if into else None
    if tls is None or type(size) is not int or (room is None if into else size < 0):
        return real(ssl, size, *into)
    if room is not None and not 0 < size <= room:
        size = room
    timeout = tls.timeout(ssl)
    data = journal.intercept(
        network.TLS_READ,
        (tls.number, tls.label, size, 0, timeout),
        lambda: call(timeout, real, ssl, size),
        lambda: tls.simulated().read(ssl.context, size, timeout),
    )
    return fill(into[0], data) if into else data


def _shutdown(real: Real, ssl: Any) -> Any:
    tls = _sessions.get(id(ssl))
    if tls is None:
        return real(ssl)
    timeout = tls.timeout(ssl)
    tls.private = False  # what comes after the closing alert is plain text

    def perform() -> None:
        call(timeout, real, ssl)

    journal.intercept(network.TLS_SHUTDOWN, (tls.number, tls.label), perform, lambda: tls.simulated().shutdown())
    return None if tls.pumped else ssl.owner


def _query(what: str, convert: Callable[[Any], Any] = lambda result: result) -> Real:
    def handle(real: Real, ssl: Any, *arguments: Any, **keywords: Any) -> Any:
        tls = _sessions.get(id(ssl))
        if tls is None:
            return real(ssl, *arguments, **keywords)
        question = (what, *plain((*arguments, *keywords.values())))

        def fetch(target: Any) -> Any:
            return convert(real(target, *arguments, **keywords))

        return journal.intercept(
            network.TLS_QUERY,
            (tls.number, tls.label, *question),
            lambda: fetch(ssl),
            lambda: tls.simulated().query(question, fetch),
        )

    return handle


def _sends_in_kernel(real: Real, ssl: Any) -> Any:
    """Answer no, so that `sendfile` goes through `write`, where its bytes are recorded."""
    return id(ssl) not in _sessions and real(ssl)


def _chain(what: str) -> Real:
    query = _query(what, certificates.describe_chain)

    def handle(real: Real, ssl: Any) -> Any:
        if id(ssl) not in _sessions:
            return real(ssl)
        chain = query(real, ssl)
        if not session.rerun:
            return real(ssl)
        return chain and [certificates.Certificate(*entry) for entry in chain]

    return handle


def _resumable_session(real: Real, ssl: Any) -> Any:
    """An SSLSession cannot be made up, so a rerun has None, with which resuming is just a full handshake."""
    if not called_by_library() or _native.in_scope(_caller_of_caller()):
        journal.unsupported("ssl.SSLSession")
    return real(ssl)


def _caller_of_caller() -> Any:
    frame = _native.program_frame()
    assert frame
    return (frame.f_back or frame).f_code


def _bio_read(real: Real, bio: Any, size: Any = -1, /) -> Any:
    if id(bio) not in _bios:
        return real(bio, size)
    tls, outgoing = _bios[id(bio)]
    if outgoing and tls.private and not called_by_library():
        tls.private = False
    data = intercept_cipher_text(
        network.TLS_BIO_READ,
        (tls.number, tls.label, outgoing, plain(size)),
        outgoing and tls.private and tls.carrier is not None,
        lambda: real(bio, size),
        lambda: tls.simulated().drain(size) if outgoing else b"",
    )
    if outgoing and data and tls.hello is None:
        tls.hello = data[:HELLO_PREFIX]
        hellos[tls.hello] = tls
    return data


def _bio_write(real: Real, bio: Any, buffer: Any, /) -> Any:
    count = real(bio, buffer)
    if session.rerun and id(bio) in _bios:
        bio.read()
    if type(buffer) is memoryview and _is_asyncio_buffer(buffer) and session.recorded_since(2):
        fill(buffer, bytes(count))
    return count


def _is_asyncio_buffer(view: memoryview) -> bool:
    """Whether asyncio has done with this cipher text. It shows in a transport's value, where a rerun has zeros."""
    frame = _native.program_frame()
    return not view.readonly and frame is not None and frame.f_code.co_qualname == "SSLProtocol.buffer_updated"


def _bio_state(name: str) -> Real:
    def handle(real: Real, bio: Any) -> Any:
        if id(bio) not in _bios:
            return real(bio)
        tls, outgoing = _bios[id(bio)]

        def simulate() -> Any:
            return tls.simulated().pending(outgoing) if name == network.TLS_BIO_PENDING else real(bio)

        return journal.intercept(name, (tls.number, tls.label, outgoing), lambda: real(bio), simulate)

    return handle


def install(module: Any) -> None:
    """Hook the `_ssl` module."""
    context, ssl, bio = module._SSLContext, module._SSLSocket, module.MemoryBIO
    _native.swap(context, "_wrap_socket", _wrap_socket)
    _native.swap(context, "_wrap_bio", _wrap_bio)
    _native.swap(ssl, "do_handshake", _handshake)
    journal.swap(ssl, "write", _write, "tls_write", shortcut_extra(_sessions, network.TLS_WRITE))
    journal.swap(ssl, "read", _read, "tls_read", shortcut_extra(_sessions, network.TLS_READ))
    journal.swap(
        ssl, "pending", _query("pending"), "tls_query", shortcut_extra(_sessions, network.TLS_QUERY, "pending")
    )
    _native.swap(ssl, "shutdown", _shutdown)
    _native.swap(ssl, "session", _resumable_session)
    hooks.swap_all(ssl, {what: _query(what) for what in _QUERIES} | {"uses_ktls_for_send": _sends_in_kernel})
    for what in ("get_unverified_chain", "get_verified_chain"):
        _native.swap(ssl, what, _chain(what))
    journal.swap(bio, "read", _bio_read, "bio_read", shortcut_extra(_bios, network.TLS_BIO_READ))
    _native.swap(bio, "write", _bio_write)
    for attribute, name in (("pending", network.TLS_BIO_PENDING), ("eof", network.TLS_BIO_EOF)):
        journal.swap(bio, attribute, _bio_state(name), "bio_state", shortcut_extra(_bios, name))
    _objects.forget_on_dealloc(ssl, _sessions)
    _objects.forget_on_dealloc(bio, _bios)
    certificates.install(module)
