"""Records how a TLS context loads certificates and keys. OpenSSL opens those files itself, and a rerun may lack them.

Only the success of each load is logged, so these hooks never put a private key in a recording.
"""

from __future__ import annotations

from posix import urandom

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.files.location import locate, spelled
from replaytrace.runtime.capture.network.endpoints import plain
from replaytrace.runtime.core import journal, scope, session
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_LOADS = ("load_verify_locations", "load_dh_params", "set_default_verify_paths")
_PATHS = {"load_verify_locations": ("cafile", "capath"), "load_cert_chain": ("certfile", "keyfile")}

# By the context's address: what it has loaded, and in a live fork what it could not load again.
_loaded: dict[int, tuple[Any, ...]] = {}
_missing: dict[int, str] = {}
_key_logs: dict[int, Any] = {}
_context_type: Any = None


class Certificate:
    """Stands in for `_ssl.Certificate`, which only OpenSSL can make."""

    def __init__(self, pem: str, der: bytes, info: Any) -> None:
        self._encodings = {1: pem, 2: der}
        self._info = info

    def public_bytes(self, format: int = 1) -> Any:
        return self._encodings[format]

    def get_info(self) -> Any:
        return self._info


def describe_chain(chain: Any) -> Any:
    """Turn a chain of certificates into plain data, from which a rerun makes `Certificate` objects."""
    return chain and [(entry.public_bytes(1), entry.public_bytes(2), entry.get_info()) for entry in chain]


def terms(context: Any, server_side: bool) -> tuple[Any, ...]:
    """Return the context's part of a session's `Terms`: how strictly it verifies, and which files it has loaded."""
    mode, check, sni, messages = (
        vars(_context_type)[name].__get__(context)
        for name in ("verify_mode", "check_hostname", "sni_callback", "_msg_callback")
    )
    if messages or (sni and server_side):
        journal.unsupported("a callback from within a TLS handshake")
    return mode, check, _loaded.get(id(context), ())


def missing_file(context: Any) -> str | None:
    """Return the name of a file that a live fork could not load into this context again, if there is one."""
    return _missing.get(id(context))


def _portable(path: Any) -> Any:
    """A library's own bundle is the same input wherever that library is installed."""
    return path.rpartition("/")[2] if isinstance(path, str) and scope.is_library(path) else plain(path)


def _load(operation: str) -> Real:
    names = _PATHS.get(operation, ("path",))

    def handle(real: Real, context: Any, *arguments: Any, **keywords: Any) -> Any:
        arguments = (*map(spelled, arguments[: len(names)]), *arguments[len(names) :])
        keywords = {name: spelled(value) if name in names else value for name, value in keywords.items()}
        given = dict(zip((*names, "other"), arguments, strict=False)) | keywords
        key = (operation, *(_portable(given.get(name)) for name in names))
        other = given.get("other", given.get("cadata"))
        if other is not None and operation == "load_verify_locations":
            key += (plain(other)[-200:],)

        def perform() -> Any:
            return real(context, *arguments, **keywords)

        def load_again() -> Any:
            """Load by absolute paths, because a rerun's real working directory is not the program's."""
            located = {name: locate(path) for name in names if isinstance(path := given.get(name), (str, bytes))}
            leading = [located.get(name, value) for name, value in zip(names, arguments, strict=False)]
            named = {name: located.get(name, value) for name, value in keywords.items()}
            return real(context, *leading, *arguments[len(names) :], **named)

        def apply_on_replay(result: object) -> None:
            if journal.live:
                try:
                    load_again()
                except OSError:
                    _missing[id(context)] = str(key[1] or key[-1])

        def simulate() -> Any:
            if all(entry.key != key for entry in journal.recorded(network.TLS_LOAD)):
                return load_again()
            apply_on_replay(answer := journal.recorded_answer(network.TLS_LOAD, key))
            return answer if keywords.get("password") is _refuse_password else None

        needs_password = journal.intercept(network.TLS_LOAD, key, perform, simulate, apply_on_replay)
        if not needs_password:
            _loaded[id(context)] = (*_loaded.get(id(context), ()), key)
        return needs_password

    return handle


class _PasswordNeeded(Exception):
    """OpenSSL has found the key to be encrypted."""


def _refuse_password() -> None:
    raise _PasswordNeeded


def _load_cert_chain(real: Real, context: Any, *arguments: Any, **keywords: Any) -> Any:
    """Run a callback for the key's password between two loads, since a rerun has no OpenSSL call to run it from."""
    load = _load("load_cert_chain")
    ask = arguments[2] if len(arguments) == 3 and "password" not in keywords else keywords.get("password")
    if not callable(ask) or len(arguments) > 3:
        return load(real, context, *arguments, **keywords)
    if not session.recorded_since(2):
        journal.unsupported("a callback for a TLS key's password")

    def try_without(context: Any, *arguments: Any, **keywords: Any) -> bool | None:
        try:
            real(context, *arguments, **keywords)
        except _PasswordNeeded:
            return True
        return None

    if load(try_without, context, *arguments[:2], **keywords | {"password": _refuse_password}):
        password = _native.call_program(ask)
        load(real, context, *arguments[:2], **keywords | {"password": lambda: password})
    return None


def _fact(what: str, skip: int) -> Real:
    """Make a handler for a call whose plain result depends on files or on OpenSSL's state."""

    def handle(real: Real, *arguments: Any, **keywords: Any) -> Any:
        key = (what, *plain((*arguments[skip:], *keywords.values())))
        return journal.intercept(
            network.TLS_FACT,
            key,
            lambda: real(*arguments, **keywords),
            lambda: journal.recorded_answer(network.TLS_FACT, key),
        )

    return handle


def _key_log(set_real: Real) -> Real:
    """OpenSSL opens this file itself, so a rerun only remembers its name. `SSLKEYLOGFILE` leads here."""

    def handle(context: Any, path: Any) -> None:
        name = spelled(path)
        journal.intercept(network.TLS_KEY_LOG, (plain(name),), lambda: set_real(context, name), lambda: None)
        _key_logs[id(context)] = path

    return handle


def _random_bytes(real: Real, count: Any, /) -> Any:
    if type(count) is not int or count < 0:
        return real(count)
    return _native.call_program(urandom, count)


def _refuse_callback(real: Real, *arguments: Any, **keywords: Any) -> Any:
    journal.unsupported("a callback from within a TLS handshake")
    return real(*arguments, **keywords)


def _forget(address: int) -> None:
    _loaded.pop(address, None)
    _missing.pop(address, None)
    _key_logs.pop(address, None)


def install(module: Any) -> None:
    """Hook the context's calls in the `_ssl` module."""
    global _context_type
    context = _context_type = module._SSLContext
    for operation in _LOADS:
        _native.swap(context, operation, _load(operation))
    _native.swap(context, "load_cert_chain", _load_cert_chain)
    for what in ("cert_store_stats", "get_ca_certs", "session_stats"):
        _native.swap(context, what, _fact(what, 1))
    for what in ("_test_decode_cert", "get_default_verify_paths"):
        _native.swap(module, what, _fact(what, 0))
    for name in ("set_psk_client_callback", "set_psk_server_callback"):
        if hasattr(context, name):
            _native.swap(context, name, _refuse_callback)
    key_log = vars(context)["keylog_filename"]
    _native.swap(context, "keylog_filename", lambda real, self: _key_logs.get(id(self)))
    _objects.swap_setter(key_log, (_native.call_runtime, _key_log(key_log.__set__)))
    _native.swap(module, "RAND_bytes", _random_bytes)
    _objects.on_dealloc(context, (_native.call_runtime, _forget))
