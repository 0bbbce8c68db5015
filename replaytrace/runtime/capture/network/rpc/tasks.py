"""Stands in for the native channel and calls under `grpc.aio`, by driving the stand-in of `channels` from the loop.

This code runs as the program's own. A thread waits for the channel's events, and hands each to the loop.
"""

from __future__ import annotations

import sys
from _thread import allocate_lock, start_new_thread
from time import time

from replaytrace.runtime.capture.network.rpc import channels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_cygrpc: Any = sys.modules["grpc._cython.cygrpc"]
_OK, _CANCELLED, _INTERNAL = 0, 1, 13
_WAIT_FOR_READY, _WAIT_WAS_CHOSEN = 0x20, 0x80
_WATCH_SECONDS = 0.2


class _Channel:
    """What `grpc.aio.Channel` holds in place of `cygrpc.AioChannel`."""

    def __init__(self, target: bytes, options: Any, credentials: Any, loop: Any) -> None:
        self.loop, self.inner = loop, channels.open_channel(target, options, credentials)
        self._closing = self._closed = False
        self._lock = allocate_lock()
        self._unfinished = 0

    def expect(self, start: Callable[[], int]) -> int:
        """Call `start`, which begins batches and returns their count, and have a thread wait for their events."""
        with self._lock:
            if (count := start()) and not self._unfinished:
                start_new_thread(self._deliver, ())
            self._unfinished += count
        return count

    def _deliver(self) -> None:
        while True:
            event = self.inner.next_call_event()
            with self._lock:
                self._unfinished -= 1
                is_last = not self._unfinished
            try:  # noqa: SIM105 - contextlib is not ours to import
                self.loop.call_soon_threadsafe(event.tag, event)
            except RuntimeError:
                pass  # The loop has been closed.
            if is_last:
                return

    def call(self, method: bytes, deadline: float | None, credentials: Any, wait_for_ready: Any, *rest: Any) -> _Call:
        """Make a call of a remote method."""
        if self._closing:
            raise _cygrpc.UsageError("Channel is closed.")
        flags = 0 if wait_for_ready is None else _WAIT_WAS_CHOSEN | (_WAIT_FOR_READY if wait_for_ready else 0)
        return _Call(self, method, deadline, credentials and credentials._credentials, flags)

    def check_connectivity_state(self, try_to_connect: bool) -> Any:
        """Return the state of the connection."""
        return (
            _cygrpc.ConnectivityState.shutdown if self._closed else self.inner.check_connectivity_state(try_to_connect)
        )

    async def watch_connectivity_state(self, state: int, deadline: None) -> bool:
        while self.check_connectivity_state(False) == state:
            await self.loop.run_in_executor(None, self.inner.watch_connectivity_state, state, time() + _WATCH_SECONDS)
        return True

    def get_registered_call_handle(self, method: bytes) -> int:
        return 0

    def target(self) -> Any:
        return self.inner.target()

    def closing(self) -> None:
        """Refuse new calls from now on."""
        self._closing = True

    def close(self) -> None:
        """Close the channel, and cancel its calls."""
        self._closing = self._closed = True
        self.inner.close(_CANCELLED, "Channel closed!")

    def closed(self) -> bool:
        return self._closing


class _Call:
    """What a call of `grpc.aio` holds in place of `cygrpc._AioCall`."""

    def __init__(self, channel: _Channel, method: bytes, deadline: float | None, credentials: Any, flags: int) -> None:
        self._channel, self._method, self._deadline = channel, method, deadline
        self._credentials, self._flags = credentials, flags
        self._inner: Any = None
        self._initial_metadata: Any = None
        self._status: Any = None
        self._is_locally_cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._waiters: list[Any] = []

    def __repr__(self) -> str:
        if self._status is None:
            return "<_AioCall object>"
        return f"<_AioCall of RPC that terminated with status {self._status.code()}: {self._status.details()}>"

    def _start(self, metadata: Any, context: Any, *operations: Any) -> Any:
        """Begin the call, and return a future of the message that the first batch receives."""
        first = _cygrpc.SendInitialMetadataOperation(metadata, self._flags), *operations
        batches = [first, (_cygrpc.ReceiveInitialMetadataOperation(0),), (_cygrpc.ReceiveStatusOnClientOperation(0),)]
        futures = [self._channel.loop.create_future() for _ in batches]
        tagged = tuple([(batch, self._tag(future)) for batch, future in zip(batches, futures, strict=True)])

        def start() -> int:
            flags, call = _cygrpc.PropagationConstants.GRPC_PROPAGATE_DEFAULTS, self._channel.inner.integrated_call
            self._inner = call(flags, self._method, None, self._deadline, metadata, self._credentials, tagged, context)
            return len(batches)

        self._channel.expect(start)
        return futures[0]

    def _operate(self, operation: Any) -> Any:
        future = self._channel.loop.create_future()
        if not self._channel.expect(lambda: int(self._inner.operate((operation,), self._tag(future)))):
            future.set_result(None)
        return future

    def _tag(self, future: Any) -> Callable[[channels.Event], None]:
        def finished(event: channels.Event) -> None:
            last = event.batch_operations[-1]
            kinds = _cygrpc.OperationType
            if last.type() == kinds.receive_initial_metadata and self._initial_metadata is None:
                self._initial_metadata = last.initial_metadata()
                self._wake()
            elif last.type() == kinds.receive_status_on_client:
                self._end(last.code(), last.details(), last.trailing_metadata(), last.error_string())
            if not future.done():
                future.set_result(last.message() if last.type() == kinds.receive_message else None)

        return finished

    def _end(self, *status: Any) -> None:
        if self._status is None:
            self._status = _cygrpc.AioRpcStatus(*status)
            self._initial_metadata = self._initial_metadata or ()
            self._wake()
            while self._callbacks:
                self._callbacks.pop(0)()

    def _wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop(0)).done():
                waiter.set_result(None)

    async def _until_set(self, name: str) -> Any:
        while getattr(self, name) is None:
            self._waiters.append(waiter := self._channel.loop.create_future())
            await waiter
        return getattr(self, name)

    async def status(self) -> Any:
        """Wait for the call's status."""
        return await self._until_set("_status")

    async def initial_metadata(self) -> Any:
        """Wait for the metadata that comes before the messages."""
        return await self._until_set("_initial_metadata")

    def done(self) -> bool:
        """Whether the call has a status."""
        return self._status is not None

    def cancelled(self) -> bool:
        return self.done() and self._status.code() == _CANCELLED

    def is_ok(self) -> bool:
        return self.done() and self._status.code() == _OK

    def is_locally_cancelled(self) -> bool:
        return self._is_locally_cancelled

    def time_remaining(self) -> float | None:
        return None if self._deadline is None else max(0, self._deadline - time())

    def add_done_callback(self, callback: Callable[[], object]) -> None:
        if self.done():
            callback()
        else:
            self._callbacks.append(callback)

    def cancel(self, details: str) -> None:
        """Cancel the call, for this reason."""
        self._is_locally_cancelled = True
        if self._inner:
            self._inner.cancel(_CANCELLED, details)
        self._end(_CANCELLED, details, None, None)

    def set_internal_error(self, text: str) -> None:
        self._end(_INTERNAL, "Internal error from Core", (), text)

    async def unary_unary(self, request: bytes, metadata: Any, context: Any = None) -> Any:
        response = await self._start(metadata, context, *_only(request), _cygrpc.ReceiveMessageOperation(0))
        await self.status()
        return response

    async def initiate_unary_stream(self, request: bytes, metadata: Any, context: Any = None) -> None:
        await self._start(metadata, context, *_only(request))

    async def initiate_stream_stream(self, metadata: Any, on_sent: Callable[[], None], context: Any = None) -> None:
        await self._start(metadata, context)
        on_sent()

    async def stream_unary(self, metadata: Any, on_sent: Callable[[], None], context: Any = None) -> Any:
        await self.initiate_stream_stream(metadata, on_sent, context)
        return await self.receive_serialized_message(is_last=True)

    async def receive_serialized_message(self, is_last: bool = False) -> Any:
        message = await self._operate(_cygrpc.ReceiveMessageOperation(0))
        if is_last:
            await self.status()
        return _cygrpc.EOF if message is None else message

    async def send_serialized_message(self, message: bytes) -> None:
        await self._operate(_cygrpc.SendMessageOperation(message, 0))

    async def send_receive_close(self) -> None:
        await self._operate(_cygrpc.SendCloseFromClientOperation(0))


def _only(request: bytes) -> tuple[Any, Any]:
    return _cygrpc.SendMessageOperation(request, 0), _cygrpc.SendCloseFromClientOperation(0)


def install(cygrpc: Any) -> None:
    """Replace the native channels' classes, for blocking and for asyncio's clients."""
    channels.install(cygrpc)
    cygrpc.AioChannel = _Channel
