"""Stands in for `cygrpc.Channel`, on which all of grpc's blocking, streaming and future-based calls are built.

A call is driven by *batches* of operations, such as "send this message" or "receive the status". The native channel
reports each finished batch as an *event*. An *integrated* call's events come from its channel, others' from the call.
"""

from __future__ import annotations

import sys
from time import CLOCK_REALTIME, time

from replaytrace.runtime import _native
from replaytrace.runtime.capture import clock
from replaytrace.runtime.capture.network import rpc_simulator
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.wire import messaging
from replaytrace.wire.messaging import RECEIVE_MESSAGE, RECEIVE_METADATA, RECEIVE_STATUS, SEND_MESSAGE, SEND_METADATA

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_METHOD = type((lambda: None).__get__(0))
_cygrpc: Any = sys.modules["grpc._cython.cygrpc"]
_RealChannel = _cygrpc.Channel
_count = 0


class _Front:
    """What grpc's Python holds. It hides the state, which differs in a rerun, and calls its methods in runtime mode."""

    __slots__ = ("_find",)

    def __init__(self, state: object) -> None:
        self._find: Callable[[], object] = lambda: state

    def __getattr__(self, name: str) -> Any:
        return _METHOD(_native.call_runtime, getattr(self._find(), name))


class Operation:
    """One finished operation, with the methods through which grpc's Python reads what it brought."""

    def __init__(self, kind: int, received: Any) -> None:
        self._kind, self._received = kind, received

    def type(self) -> int:
        """Return the kind of operation."""
        return self._kind

    def message(self) -> Any:
        """Return the message that was received."""
        return self._received

    def initial_metadata(self) -> tuple[Any, ...]:
        """Return the metadata that came before the messages."""
        return tuple([_cygrpc._Metadatum(*pair) for pair in self._received])

    def trailing_metadata(self) -> tuple[Any, ...]:
        """Return the metadata that came with the status."""
        return tuple([_cygrpc._Metadatum(*pair) for pair in messaging.Status(*self._received).metadata])

    def code(self) -> int:
        """Return the status code."""
        return messaging.Status(*self._received).code

    def details(self) -> str:
        """Return the status's message."""
        return messaging.Status(*self._received).details

    def error_string(self) -> str:
        """Return grpc's own account of the error."""
        return messaging.Status(*self._received).debug_text


class Event:
    """A finished batch, or the end of a wait for the channel's state to change."""

    completion_type = _cygrpc.CompletionType.operation_complete

    def __init__(self, tag: Any, operations: tuple[Operation, ...] = (), success: bool = True) -> None:
        self.tag, self.batch_operations, self.success = tag, operations, success


def _new_number() -> int:
    global _count
    _count += 1
    return _count


def _pairs(metadata: Any) -> tuple[tuple[str, Any], ...]:
    return tuple([(key, value) for key, value in metadata or ()])


def _sent_by(operation: Any) -> Any:
    if operation.type() == SEND_METADATA:
        return _pairs(operation._initial_metadata)
    return operation._message if operation.type() == SEND_MESSAGE else None


def _received_by(operation: Any) -> Any:
    if operation.type() == RECEIVE_METADATA:
        return _pairs(operation.initial_metadata())
    if operation.type() == RECEIVE_STATUS:
        metadata = _pairs(operation.trailing_metadata())
        return int(operation.code()), operation.details(), metadata, operation.error_string()
    return operation.message() if operation.type() == RECEIVE_MESSAGE else None


def _kinds(operations: Any) -> tuple[int, ...]:
    return tuple([int(operation.type()) for operation in operations])


def _described(event: Any) -> tuple[Any, ...]:
    return event.tag, _kinds(event.batch_operations), tuple(map(_received_by, event.batch_operations))


class _Call:
    """One call. `real` is the native one, if there is one. Its unfinished batches differ in their operations."""

    def __init__(self, key: messaging.CallKey) -> None:
        self.key = key
        self.real: Any = None
        self.tags: dict[tuple[int, ...], Any] = {}
        self._integrated: dict[int, _Call] | None = None

    def join(self, integrated: dict[int, _Call]) -> None:
        """Be listed among a channel's integrated calls whenever a batch is unfinished."""
        self._integrated = integrated

    def add_batch(self, operations: Any, tag: Any, perform: Callable[[], bool]) -> bool:
        """Log a batch that `perform` starts, and return whether the call took it."""
        kinds, sent = _kinds(operations), tuple(map(_sent_by, operations))
        taken = journal.intercept(
            messaging.GRPC_BATCH,
            (self.key.call, self.key.method, kinds),
            perform,
            perform if self.real else lambda: rpc_simulator.get().add_batch(self.key.call, kinds, sent),
            None,
            sent,
        )
        if taken:
            self.tags[kinds] = tag
            if self._integrated is not None:
                self._integrated[self.key.call] = self
        return taken

    def finish(self, event: messaging.Event) -> Event:
        """Return the object for a logged event of this call."""
        tag = self.tags.pop(event.operations)
        if not self.tags and self._integrated:
            del self._integrated[self.key.call]
        return Event(tag, tuple(map(Operation, event.operations, event.received)))

    def operate(self, operations: Any, tag: Any) -> bool:
        """Start a batch of operations, and return whether the call took it."""
        return self.add_batch(operations, tag, lambda: bool(self.real.operate(operations, self.key.call)))

    def cancel(self, code: int, details: str) -> None:
        """Cancel the call with this status."""

        def perform() -> None:
            self.real.cancel(code, details)

        simulate = perform if self.real else lambda: rpc_simulator.get().cancel(self.key.call, int(code), details)
        journal.intercept(messaging.GRPC_CANCEL, (self.key.call, int(code), details), perform, simulate)

    def next_event(self) -> Event:
        def perform() -> tuple[Any, ...]:
            return _described(_native.blocking(self.real.next_event))

        simulate = perform if self.real else lambda: rpc_simulator.get().next_event(lambda: [self.key.call])
        return self.finish(messaging.Event(*journal.intercept(messaging.GRPC_EVENT, self.key.call, perform, simulate)))


class _Channel:
    """One channel. The native one is made on first use, so only while recording and in a live fork."""

    def __init__(self, target: bytes, options: Any, credentials: Any) -> None:
        self.number, self.address = _new_number(), target.decode(errors="replace")
        self._arguments = target, options, credentials
        self._made: Any = None if session.rerun else _RealChannel(*self._arguments)
        self._integrated: dict[int, _Call] = {}

    def _real(self) -> Any:
        self._made = self._made or _RealChannel(*self._arguments)
        return self._made

    def _start(self, integrated: bool, flags: int, method: bytes, host: Any, deadline: Any, *rest: Any) -> _Front:
        metadata, credentials, batches, context = rest[:4]
        timeout = None if deadline is None else round(deadline - clock.read_ns(CLOCK_REALTIME) / 1e9, 3)
        call = _Call(
            messaging.CallKey(_new_number(), self.number, self.address, method.decode(errors="replace"), timeout)
        )
        if integrated:
            call.join(self._integrated)

        def perform() -> None:
            start = self._real().integrated_call if integrated else self._real().segregated_call
            tagged = tuple([(operations, call.key.call) for operations, _ in batches])
            real_deadline = time() + timeout if session.rerun and timeout is not None else deadline
            call.real = start(flags, method, host, real_deadline, metadata, credentials, tagged, context)

        if journal.live and journal.diverged:
            journal.simulate_now()
        simulate = perform if journal.live else lambda: rpc_simulator.get().start(call.key)
        journal.intercept(messaging.GRPC_START, tuple(call.key), perform, simulate)
        for operations, tag in batches:
            call.add_batch(operations, tag, lambda: True)
        return _Front(call)

    def segregated_call(self, *arguments: Any) -> _Front:
        return self._start(False, *arguments)

    def integrated_call(self, *arguments: Any) -> _Front:
        return self._start(True, *arguments)

    def next_call_event(self) -> Event:
        """Wait until a batch of one of the channel's calls has finished."""

        def perform() -> tuple[Any, ...]:
            while (event := _native.blocking(self._real().next_call_event)).completion_type != Event.completion_type:
                pass
            return _described(event)

        def simulate() -> Any:
            def has_real_calls() -> bool:
                return any(call.real for call in self._integrated.values())

            simulated = lambda: [number for number, call in self._integrated.items() if not call.real]  # noqa: E731
            return rpc_simulator.get().next_event(simulated, has_real_calls) or perform()

        event = messaging.Event(*journal.intercept(messaging.GRPC_EVENT, self.number, perform, simulate))
        return self._integrated[event.call].finish(event)

    def check_connectivity_state(self, try_to_connect: bool) -> int:
        """Return the state of the connection."""

        def perform() -> int:
            return int(self._real().check_connectivity_state(try_to_connect))

        simulate = perform if journal.live else lambda: rpc_simulator.get().state(self.address)
        return journal.intercept(messaging.GRPC_STATE, (self.address, bool(try_to_connect)), perform, simulate)

    def watch_connectivity_state(self, state: int, deadline: float) -> Event:
        def perform() -> bool:
            return bool(_native.blocking(self._real().watch_connectivity_state, state, deadline).success)

        def simulate() -> bool:
            rpc_simulator.get().sleep_until(deadline)
            return journal.live  # so that the real state is asked for

        return Event(None, (), journal.intercept(messaging.GRPC_WATCH, (self.address, int(state)), perform, simulate))

    def close(self, code: int, details: str) -> None:
        """Close the channel, and end its calls with this status."""

        def perform() -> None:
            if self._made:
                _native.blocking(self._made.close, code, details)

        def simulate() -> None:
            rpc_simulator.get().cancel(self.number, int(code), details)
            perform()

        journal.intercept(messaging.GRPC_CLOSE, (self.number, int(code), details), perform, simulate)

    def close_on_fork(self, code: int, details: str) -> None:
        if self._made:
            self._made.close_on_fork(code, details)

    def cancel_calls_on_fork(self, code: int, details: str) -> None:
        if self._made:
            self._made.cancel_calls_on_fork(code, details)

    def target(self) -> bytes:
        """Return the address that the channel connects to."""
        return self._arguments[0]

    def get_registered_call_handle(self, method: bytes) -> int:
        """Return no handle: it would be an address, and only saves the native channel a look-up."""
        return 0


def open_channel(target: bytes, options: Any, credentials: Any) -> Any:
    """Return a stand-in for a native channel. The program calls this."""
    return _Front(_native.call_runtime(_Channel, target, options, credentials))


def _serve(real: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    journal.unsupported("grpc.server")
    return _native.call_caller(real, *arguments, **keywords)


def install(cygrpc: Any) -> None:
    """Replace the native channel's class. A server is not replayed, and says so."""
    cygrpc.Channel = type("Channel", (), {"__new__": lambda kind, *arguments: open_channel(*arguments)})
    for module in ("grpc._server", "grpc.aio._server"):
        name = "_Server" if module == "grpc._server" else "Server"
        hooks.on_import(module, lambda loaded, name=name: hooks.wrap(getattr(loaded, name), "__init__", _serve))  # type: ignore[misc]
