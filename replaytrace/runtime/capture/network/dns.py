"""Records and replays look-ups of hosts, services and interfaces."""

from __future__ import annotations

import _socket

from replaytrace.runtime import _native
from replaytrace.runtime.capture.network.endpoints import load_host_codec, plain
from replaytrace.runtime.core import journal
from replaytrace.wire import network

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_inet_pton = _socket.inet_pton


def _is_address(host: object) -> bool:
    if isinstance(host, bytes):
        host = host.decode("latin-1")
    if not isinstance(host, str):
        return True
    try:
        _inet_pton(_socket.AF_INET6 if ":" in host else _socket.AF_INET, host)
    except (OSError, ValueError):
        return False
    return True


def look_up(name: str, key: tuple[Any, ...], fetch: Callable[[], Any]) -> Any:
    """Record, replay or simulate a look-up whose arguments are `key`. `fetch` makes the real call."""
    operation = network.operation(name)

    def perform() -> Any:
        return fetch() if operation == "getaddrinfo" and key and _is_address(key[0]) else _native.blocking(fetch)

    def simulate() -> Any:
        if any(entry.key == key for entry in journal.recorded(name)):
            return journal.recorded_answer(name, key)
        forward = operation in ("getaddrinfo", "gethostbyname") and key
        is_here = forward and (_is_address(key[0]) or key[0] in ("localhost", b"localhost"))
        if name in network.REMOTE_LOOK_UPS and not journal.live and not is_here:
            journal.inconclusive(f"the recording never looked up the address {key[0] if key else ''!r}")
        return fetch()

    return journal.intercept(name, key, perform, simulate)


def _look_up(name: str) -> Real:
    def handle(real: Real, *arguments: Any, **keywords: Any) -> Any:
        key = plain((*arguments, *sorted(keywords.items())))
        if name in network.REMOTE_LOOK_UPS:
            load_host_codec()
        return look_up(name, key, lambda: real(*arguments, **keywords))

    return handle


def _rename_host(real: Real, name: Any) -> None:
    journal.intercept(network.SETHOSTNAME, (plain(name),), lambda: real(name), lambda: None)


def install(module: Any) -> None:
    """Hook the look-ups in the `_socket` module."""
    for name in network.REMOTE_LOOK_UPS + network.LOCAL_LOOK_UPS:
        _native.swap(module, network.operation(name), _look_up(name))
    _native.swap(module, "sethostname", _rename_host)
