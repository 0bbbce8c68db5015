"""The requests that a server answered and the tasks that a worker ran, as the log of one process shows them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from replaytrace.log.events import field
from replaytrace.log.model import Annotation, Input
from replaytrace.wire import http, network
from replaytrace.wire.exchanges import Exchange, exchanges
from replaytrace.wire.traffic import Traffic, reaches

SENDS = (network.SEND, network.SENDMSG, network.TLS_WRITE)
_TASK_OUTCOMES = ("succeeded", "retried", "failed")


@dataclass(frozen=True, slots=True)
class Served:
    """One HTTP request to the program, or one task that it ran."""

    kind: Literal["request", "task"]
    key: tuple[object, ...]
    """What identifies the same request or task in a fork."""
    title: str
    """The method and path, or the task's name."""
    status: int | str | None
    """The HTTP status, or None if no reply was sent. For a task: `succeeded`, `retried` or `failed`."""
    micros: int
    """When it arrived."""
    first_step: int
    end_step: int
    """The steps from `first_step` to before this one ran while it was open. Some may belong to other requests."""
    reply_id: int = -1
    """The input that sent the start of the reply."""
    body: bytes | None = b""
    """The body of the reply, or None if the process ended before it had logged all of it."""
    outside: bool = True
    """False if the process may have sent the request to itself."""
    headers: tuple[bytes, ...] = ()
    """The values of the reply's headers that belong to its meaning: its type, and where it redirects to."""

    @property
    def failed(self) -> bool:
        """Whether the reply was a 5xx, or the task failed."""
        return severity(self.status) == 2


def severity(status: int | str | None) -> int:
    """Return 0 for a success, 1 for a 4xx or a retry, 2 for a 5xx or a failed task, and 3 for no reply at all."""
    if isinstance(status, int):
        return (status >= 400) + (status >= 500)
    return _TASK_OUTCOMES.index(status) if status in _TASK_OUTCOMES else 3


def read_requests(traffic: Iterable[Input]) -> list[Served]:
    """Return the HTTP requests among a process's socket and TLS inputs, in the order of their arrival."""
    inputs = {each.id: each for each in traffic}
    channels = Traffic(inputs.values()).channels.values()
    found = []
    for listener in (channel for channel in channels if channel.accepted):
        outside = not any(channel.dialed and reaches(channel.peer, listener.local) for channel in channels)
        for connection, channel in enumerate(listener.accepted):
            for turn, exchange in enumerate(exchanges(channel)):
                if exchange.request.message:
                    request = _request(exchange, exchange.request.message, (connection, turn), inputs)
                    found.append(request if outside else replace(request, outside=False))
    return sorted(found, key=lambda each: (each.micros, each.first_step))


def _request(exchange: Exchange, request: http.Message, place: tuple[int, int], inputs: dict[int, Input]) -> Served:
    asked, reply = inputs[exchange.request.segments[0].id], exchange.reply.message
    answered = inputs[exchange.reply.segments[0].id if reply else exchange.channel.last.id]
    title = b" ".join(request.words[:2]).decode("latin-1")
    return Served(
        "request",
        (*place, title),
        title,
        reply.status if reply else None,
        asked.micros,
        asked.step + 1,
        answered.step + 1,
        answered.id,
        http.decoded_body(reply, exchange.reply.data) if reply and reply.end is not None else None,
        headers=(reply.header(b"content-type"), reply.header(b"location")) if reply else (),
    )


def read_tasks(annotations: Iterable[Annotation]) -> list[Served]:
    """Return the tasks that the `task` annotations describe."""
    return [
        Served(
            "task",
            (field(each.payload, "id", ""), field(each.payload, "retries", 0)),
            field(each.payload, "name", ""),
            field(each.payload, "outcome", ""),
            each.micros,
            field(each.payload, "first_step", each.step),
            each.step + 1,
        )
        for each in annotations
        if each.name == "task"
    ]


def sends_server_error(each: Input) -> bool:
    """Whether an input sends the start of a 5xx reply. This is much cheaper than parsing the traffic."""
    return isinstance(each.sent, bytes) and (b"HTTP/1.1 5" in each.sent or b"HTTP/1.0 5" in each.sent)
