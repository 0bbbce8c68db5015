"""Answers a fork's grpc calls from its parent's.

A call is answered by a recorded one with the same target and method that was sent the same metadata and messages. Each
reply comes once the fork has sent what preceded it, and after the recorded delay.
"""

from __future__ import annotations

from replaytrace.wire import messaging
from replaytrace.wire.messaging import RECEIVE_MESSAGE, RECEIVE_METADATA, RECEIVE_STATUS, BatchKey, CallKey, Event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.wire.traffic import Logged

_DEADLINE_EXCEEDED, _READY = 4, 2
_MARGIN = 250_000  # microseconds that a fork may wait longer than its parent did
_SAME_TIMEOUT = 0.025  # seconds. A time-out is worked out from a deadline and a later reading of the clock.
_RECEIVING = (RECEIVE_METADATA, RECEIVE_MESSAGE, RECEIVE_STATUS)


class _Call:
    """What one call has sent and received, in the parent or in the fork."""

    def __init__(self, key: CallKey, micros: int) -> None:
        self.key, self.began = key, micros
        self.sent: list[tuple[int, Any]] = []  # each operation with its data
        self.sent_at: list[int] = []
        # By operation: what it brought each time, how much had been sent by then, and when.
        self.received: dict[int, list[tuple[Any, int, int]]] = {kind: [] for kind in _RECEIVING}
        self.batches: list[tuple[int, ...]] = []  # unfinished
        self.cancelled: tuple[int, str, int] | None = None  # the code, the details and the time
        self.model: _Call | None = None  # the recorded call that answers this one

    def add_batch(self, operations: tuple[int, ...], sent: tuple[Any, ...], micros: int) -> None:
        """Note a batch of operations that the program started, and what it sent."""
        self.batches.append(operations)
        self.sent += [pair for pair in zip(operations, sent, strict=True) if pair[0] not in _RECEIVING]
        self.sent_at += [micros] * (len(self.sent) - len(self.sent_at))

    def finish(self, event: Event, micros: int) -> None:
        """Note that a batch has finished, and what it received."""
        self.batches.remove(event.operations)
        for kind, data in zip(event.operations, event.received, strict=True):
            if kind in _RECEIVING and not self.cancelled:
                self.received[kind].append((data, len(self.sent), micros))

    def messages(self) -> list[bytes]:
        """Return the messages that were received."""
        return [data for data, _, _ in self.received[RECEIVE_MESSAGE] if data is not None]

    def begins_like(self, other: _Call) -> bool:
        """Whether this call has gone as `other` has so far."""
        mine, theirs = self.messages(), other.messages()
        return self.sent[: len(other.sent)] == other.sent and mine[: len(theirs)] == theirs


def _read(inputs: list[Logged]) -> dict[int, _Call]:
    calls: dict[int, _Call] = {}
    for entry in inputs:
        if not entry.ok:
            continue
        if entry.name == messaging.GRPC_START:
            key = CallKey(*entry.key)
            calls[key.call] = _Call(key, entry.micros)
        elif entry.name == messaging.GRPC_BATCH and entry.result:
            batch = BatchKey(*entry.key)
            calls[batch.call].add_batch(batch.operations, entry.sent, entry.micros)
        elif entry.name == messaging.GRPC_EVENT:
            event = Event(*entry.result)
            calls[event.call].finish(event, entry.micros)
        elif entry.name in (messaging.GRPC_CANCEL, messaging.GRPC_CLOSE):
            _cancel(calls, *entry.key, entry.micros)  # type: ignore[call-arg]
    return calls


def _cancel(calls: dict[int, _Call], number: int, code: int, details: str, micros: int) -> None:
    for call in [calls[number]] if number in calls else [c for c in calls.values() if c.key.channel == number]:
        call.cancelled = call.cancelled or (code, details, micros)


class SimulatedRpc:
    """Plays the parent's grpc servers. `clock` gives the time of day, and `ended` is when the parent's log ends."""

    def __init__(self, inputs: list[Logged], context: Context, clock: Callable[[], float], ended: int) -> None:
        self._context, self._time, self._ended = context, clock, ended
        self._states = [entry for entry in inputs if entry.name == messaging.GRPC_STATE and entry.ok]
        self._recorded = _read(inputs)
        self._calls = _read([entry for entry in inputs if context.replayed(entry)])
        self._used = set(self._calls)
        self._by_request: dict[Any, list[_Call]] = {}
        for number, call in self._recorded.items():
            self._by_request.setdefault((call.key.target, call.key.method), []).append(call)
            if number in self._calls:
                self._calls[number].model = call

    def start(self, key: CallKey) -> None:
        """Begin a call."""
        self._calls[key.call] = _Call(key, self._context.now())

    def add_batch(self, number: int, operations: tuple[int, ...], sent: tuple[Any, ...]) -> bool:
        """Take a batch, unless all the call's batches have finished with its status."""
        call = self._calls[number]
        if not call.batches and (call.received[RECEIVE_STATUS] or call.cancelled):
            return False
        call.add_batch(operations, sent, self._context.now())
        self._context.changed()
        return True

    def cancel(self, number: int, code: int, details: str) -> None:
        """Cancel one call, or all those of the channel with this number."""
        _cancel(self._calls, number, code, details, self._context.now())
        self._context.changed()

    def state(self, target: str) -> int:
        """Return the best state that a channel to this target reached."""
        seen = [entry.result for entry in self._states if entry.key[0] == target]
        if not seen:
            self._context.inconclusive(f"the recording never asked for the state of a grpc channel to {target}")
        return int(_READY if _READY in seen else seen[-1])

    def sleep_until(self, deadline: float) -> None:
        """Let virtual time pass until this time of day."""
        self._context.wait(lambda: False, max(deadline - self._time(), 1e-6), self._context.live)

    def next_event(self, numbers: Callable[[], list[int]], gives_up: Callable[[], bool] = bool) -> Any:
        """Wait for a batch of one of these calls to finish, and return its event; or None once `gives_up()`."""
        while True:
            now, changes = self._context.now(), self._context.changes
            waiting = [(self._calls[number], batch) for number in numbers() for batch in self._calls[number].batches]
            dues = [(due, n) for n, (call, batch) in enumerate(waiting) if (due := self._due(call, batch)) is not None]
            if dues and min(dues)[0] <= now:
                call, batch = waiting[min(dues)[1]]
                event = Event(call.key.call, batch, tuple([self._bring(call, kind) for kind in batch]))
                call.finish(event, now)
                self._context.changed()
                return tuple(event)
            if gives_up() and not dues:
                return None
            pause = (min(dues)[0] - now) / 1e6 if dues else None
            self._context.wait(lambda: self._context.changes != changes or (not dues and gives_up()), pause, False)  # noqa: B023

    def _model(self, call: _Call) -> _Call:
        if call.model is None or not call.model.begins_like(call):
            alike = self._by_request.get((call.key.target, call.key.method), [])
            matching = [recorded for recorded in alike if recorded.begins_like(call)]
            if not matching:
                self._refuse(call, "with these messages and this metadata" if alike else "at all")
            if call.model:
                self._used.discard(call.model.key.call)
            call.model = next((recorded for recorded in matching if recorded.key.call not in self._used), matching[-1])
            self._used.add(call.model.key.call)
        return call.model

    def _refuse(self, call: _Call, how: str) -> NoReturn:
        self._context.inconclusive(f"the recording has no reply from {call.key.target} to {call.key.method} {how}")

    def _reply(self, call: _Call, kind: int) -> tuple[Any, int, int] | None:
        recorded, had = self._model(call).received, len(call.received[kind])
        if had < len(recorded[kind]):
            return recorded[kind][had]
        if recorded[RECEIVE_STATUS]:  # a call that has ended brings nothing more
            return () if kind == RECEIVE_METADATA else None, *recorded[RECEIVE_STATUS][0][1:]
        return None

    def _due(self, call: _Call, batch: tuple[int, ...]) -> int | None:
        """When a batch finishes, or None if the fork must do more first."""
        due = 0
        for kind in () if call.cancelled else [kind for kind in batch if kind in _RECEIVING]:
            model = self._model(call)
            is_unread = len(call.messages()) + (RECEIVE_MESSAGE in batch) < len(model.messages())
            given_up = (model.cancelled[2] if model.cancelled else self._ended) + _MARGIN
            _, sent, micros = self._reply(call, kind) or (None, len(model.sent), given_up)
            if sent > len(call.sent) or (kind == RECEIVE_STATUS and is_unread):
                return None
            due = max(due, micros + call.sent_at[sent - 1] - model.sent_at[sent - 1])
        return due

    def _bring(self, call: _Call, kind: int) -> Any:
        if kind not in _RECEIVING:
            return None
        if call.cancelled:
            return {RECEIVE_METADATA: (), RECEIVE_STATUS: (*call.cancelled[:2], (), "")}.get(kind)
        reply, model = self._reply(call, kind), self._model(call)
        if reply is None:
            self._refuse(call, "that the recorded program waited for as long as this fork")
        if kind == RECEIVE_STATUS:
            allowed, was_allowed = (
                float("inf") if each.key.timeout is None else each.key.timeout for each in (call, model)
            )
            if abs(allowed - was_allowed) > _SAME_TIMEOUT:
                timed_out = messaging.Status(*reply[0]).code == _DEADLINE_EXCEEDED
                if allowed > was_allowed if timed_out else allowed < (reply[2] - model.began) / 1e6:
                    self._refuse(call, "under this time-out")
        return reply[0]
