"""The names and shapes of the inputs of grpc's clients and of ZeroMQ. docs/format.md specifies every key and result."""

from __future__ import annotations

from replaytrace.wire.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GRPC, ZMQ = "grpc", "zmq"

GRPC_START, GRPC_BATCH, GRPC_EVENT, GRPC_CANCEL = "grpc.start", "grpc.batch", "grpc.event", "grpc.cancel"
GRPC_CLOSE, GRPC_STATE, GRPC_WATCH = "grpc.close", "grpc.state", "grpc.watch"

# The operations of a batch, by the numbers that grpc's core gives them.
SEND_METADATA, SEND_MESSAGE, SEND_END, RECEIVE_METADATA, RECEIVE_MESSAGE, RECEIVE_STATUS = 0, 1, 2, 4, 5, 6

ZMQ_OPEN, ZMQ_CALL, ZMQ_GET, ZMQ_DESCRIPTOR = "zmq.open", "zmq.call", "zmq.get", "zmq.descriptor"
ZMQ_SEND, ZMQ_RECV, ZMQ_POLL = "zmq.send", "zmq.recv", "zmq.poll"
ZMQ_MORE = 2  # the flag of a frame that another follows
ZMQ_COLLECTOR = b"inproc://pyzmq.gc."  # the start of the address of pyzmq's own thread, which frees lent memory


class CallKey(Record):
    """The key of `grpc.start`. No number of a call or a channel is used twice."""

    call: int
    channel: int
    target: str
    method: str
    timeout: float | None


class BatchKey(Record):
    """The key of `grpc.batch`. Its `sent` has what each operation sends."""

    call: int
    method: str
    operations: tuple[int, ...]


class Event(Record):
    """The result of `grpc.event`: a batch of a call has finished, and each of its operations brought this."""

    call: int
    operations: tuple[int, ...]
    received: tuple[Any, ...]


class Status(Record):
    """What the operation RECEIVE_STATUS brings."""

    code: int
    details: str
    metadata: tuple[tuple[str, Any], ...]
    debug_text: str
