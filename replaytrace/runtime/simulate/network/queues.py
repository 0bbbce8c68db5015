"""Answers a fork's ZeroMQ calls from its parent's.

Each socket takes the place of a recorded one of its type. A message arrives once the fork has sent as many as preceded
it, after the recorded delay. A client must have sent the same ones; a REQ socket may send its requests in any order.
"""

from __future__ import annotations

import sys
from errno import EAGAIN

from replaytrace.runtime.core import descriptors
from replaytrace.wire import messaging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.wire.traffic import Logged

    # Waits until a condition holds, or for some seconds, while it watches these descriptors.
    Wait = Callable[[Callable[[], dict[int, int]], Callable[[], Any], float | None], Any]

_REQ, _REP, _ROUTER = 3, 4, 6
_SUBSCRIBE, _UNSUBSCRIBE, _MORE, _EVENTS, _TYPE, _RECEIVE_TIMEOUT = 6, 7, 13, 15, 16, 27
_DONT_WAIT = 1
_IN, _OUT = 1, 2
_MARGIN = 250_000  # microseconds that a fork may wait longer than its parent did
_JOINING = ("bind", "connect", "join")  # calls that decide what a socket receives


class _Socket:
    """What one socket has done, in the parent or in the fork."""

    def __init__(self, kind: int | None, micros: int) -> None:
        self.kind, self.opened, self.last = kind, micros, micros
        self.sent: list[list[bytes]] = []
        self.sent_at: list[int] = []
        self.unfinished: list[bytes] = []
        # Each frame, whether more follow it, how many messages had been sent by then, and when it came.
        self.received: list[tuple[bytes, bool, int, int]] = []
        self.calls: dict[tuple[Any, ...], Logged] = {}
        self.options: dict[int, bytes] = {}
        self.model = self  # the recorded socket whose place this one takes
        self.strayed: str | None = None  # what this socket did that its model did not
        self.has_reported = False  # that there is something to read, so that its descriptor need not say so

    def endpoints(self) -> list[tuple[str, bytes]]:
        """Return each `bind` and `connect` with its address. One of TCP is cut to its port: a host has many names."""
        joined = [(name, rest[0]) for name, *rest in self.calls if name in ("bind", "connect")]
        return [(name, to.rpartition(b":")[2] if to.startswith(b"tcp:") else to) for name, to in joined]

    def send(self, flags: int, data: bytes, micros: int) -> None:
        """Note a part of a message that the program sent."""
        self.unfinished.append(data)
        if not flags & messaging.ZMQ_MORE:
            self.sent.append(self.unfinished)
            self.sent_at.append(micros)
            self.unfinished = []


def _read(inputs: list[Logged], ended: int) -> dict[int, _Socket]:
    sockets: dict[int, _Socket] = {0: _Socket(None, 0)}  # 0 has the calls that belong to no socket
    for entry in inputs:
        if entry.name == messaging.ZMQ_OPEN:
            sockets[entry.key[0]] = _Socket(entry.key[1], entry.micros)
            sockets[entry.key[0]].last = ended
        elif entry.name not in (messaging.ZMQ_POLL, messaging.ZMQ_DESCRIPTOR):
            socket, asked = sockets.get(entry.key[0], sockets[0]), entry.key[1:]
            if entry.name == messaging.ZMQ_CALL:
                socket.calls[asked] = entry
                if asked[0] == "close":
                    socket.last = entry.micros
                elif asked[0] == "setsockopt":
                    socket.options[asked[1]] = asked[2]
            elif entry.ok and entry.name == messaging.ZMQ_GET:
                socket.options[asked[0]] = entry.result
            elif entry.ok and entry.name == messaging.ZMQ_SEND:
                socket.send(asked[0], entry.sent, entry.micros)
            elif entry.ok:
                data, more = entry.result
                socket.received.append((data, more, len(socket.sent), entry.micros))
    return sockets


class SimulatedQueues:
    """Plays the peers of the parent's ZeroMQ sockets. `ended` is when the parent's log ends."""

    def __init__(self, inputs: list[Logged], context: Context, wait: Wait, ended: int) -> None:
        self._context, self._wait = context, wait
        recorded = _read(inputs, ended)
        self._sockets = _read([entry for entry in inputs if context.replayed(entry)], ended)
        self._unused = [socket for number, socket in recorded.items() if number not in self._sockets]
        self._all = list(recorded.values())
        self._changed: dict[tuple[str, bytes], list[bytes]] = {}  # by endpoint: a message that the parent did not send
        self._asked: set[tuple[int, int]] = set()  # a model's address and the index of one of its requests
        for number, socket in self._sockets.items():
            socket.model = recorded[number]
            self._asked.update((id(socket.model), index) for index in range(len(socket.sent)))

    def open(self, number: int, kind: int | None) -> int:
        """Make a socket of a type, or with None a context. Return its handle, which is no address."""
        socket = self._sockets[number] = _Socket(kind, self._context.now())
        alike = [model for model in self._all if model.kind == kind]
        if model := next((model for model in self._unused if model.kind == kind), None):
            self._unused.remove(model)
        if not alike:
            self._context.inconclusive(f"the recording has no ZeroMQ socket of type {kind}")
        socket.model = model or alike[-1]
        return number

    def call(self, number: int | None, name: str, *arguments: Any) -> int:
        """Answer a call such as `connect` or `setsockopt`."""
        socket = self._sockets[number or 0]
        if name == "setsockopt":
            socket.options[arguments[0]] = arguments[1]
        elif name == "close":
            del self._sockets[number or 0]
        if known := socket.model.calls.get((name, *arguments)):
            if not known.ok:
                raise descriptors.error(known.result[2][0])
            return int(known.result)
        if (
            name in _JOINING
            or name.endswith("_get")
            or (name == "setsockopt" and arguments[0] in (_SUBSCRIBE, _UNSUBSCRIBE))
        ):
            self._context.inconclusive(f"the recorded ZeroMQ socket never called {name} with {arguments[-1]!r}")
        return 0

    def get(self, number: int, option: int) -> bytes:
        """Return the value of an option."""
        socket = self._sockets[number]
        if option == _EVENTS:
            value = self._events(socket)
            socket.has_reported = bool(value & _IN)
        elif option == _MORE:
            value = bool(socket.received and socket.received[-1][1])
        elif option == _TYPE:
            value = socket.kind or 0
        elif (known := socket.options.get(option, socket.model.options.get(option))) is not None:
            return known
        else:
            self._context.inconclusive(f"the recording never read option {option} of a ZeroMQ socket")
        return value.to_bytes(4, sys.byteorder)

    def send(self, number: int, flags: int, data: bytes) -> int:
        """Take one frame."""
        socket = self._sockets[number]
        socket.send(flags, data, self._context.now())
        count, model = len(socket.sent), socket.model
        if not socket.unfinished and socket.kind == _REQ:
            self._find_request(socket)
        elif not socket.unfinished and model.sent[count - 1 : count] != socket.sent[-1:]:
            self._changed.update(dict.fromkeys(model.endpoints(), socket.sent[-1]))
            if socket.kind not in (_REP, _ROUTER):
                socket.strayed = socket.strayed or f"to {socket.sent[-1]!r:.100}"
        self._context.changed()
        return len(data)

    def _find_request(self, socket: _Socket) -> None:
        """Put a REQ socket in the state in which its model had just sent the same request."""
        model, request = socket.model, socket.sent[-1]
        same = [index for index, sent in enumerate(model.sent) if sent == request]
        socket.strayed = None if same else f"to {request!r:.100}"
        self._changed.update(dict.fromkeys(() if same else model.endpoints(), request))
        if same:
            index = next((index for index in same if (id(model), index) not in self._asked), same[-1])
            self._asked.add((id(model), index))
            socket.sent, socket.sent_at = model.sent[: index + 1], [self._context.now()] * (index + 1)
            socket.received = [frame for frame in model.received if frame[2] <= index]

    def _due(self, socket: _Socket) -> int | None:
        """When the next frame comes, or when the recording stops saying that none does. None until more is sent."""
        model, count = socket.model, len(socket.received)
        if count and socket.received[-1][1]:
            return 0
        if count < len(model.received):
            sent, micros = model.received[count][2:]
        else:
            sent, micros = len(model.sent), model.last + _MARGIN
        if socket.strayed and model.received:
            return 0
        if sent > len(socket.sent):
            return None
        return micros + (socket.sent_at[sent - 1] - model.sent_at[sent - 1] if sent else socket.opened - model.opened)

    def _is_due(self, socket: _Socket) -> bool:
        due = self._due(socket)
        return due is not None and due <= self._context.now()

    def _has_frame(self, socket: _Socket) -> bool:
        return len(socket.received) < len(socket.model.received) and not socket.strayed

    def _events(self, socket: _Socket) -> int:
        """A socket whose next frame the recording lacks counts as readable, so that the fork ends where it reads."""
        may_receive = socket.kind != _REQ or len(socket.sent) > (socket.received[-1][2] if socket.received else 0)
        return _OUT | (_IN if may_receive and self._is_due(socket) else 0)

    def next_due(self) -> int | None:
        """Return the next time at which a socket becomes readable, for the scheduler."""
        dues = [self._due(socket) for socket in self._sockets.values() if socket.kind is not None]
        return min([due for due in dues if due is not None and due > self._context.now()], default=None)

    def signals(self, number: int) -> bool:
        """Whether a socket's descriptor is readable."""
        socket = self._sockets[number]
        return not socket.has_reported and bool(self._events(socket) & _IN)

    def receive(self, number: int, flags: int) -> tuple[bytes, bool]:
        """Wait for a frame. Return it, and whether more of its message follow."""
        socket = self._sockets[number]
        limit = int.from_bytes(socket.options.get(_RECEIVE_TIMEOUT, b"\xff"), sys.byteorder, signed=True)
        if not self._wait(
            dict, lambda: self._is_due(socket), 0 if flags & _DONT_WAIT else None if limit < 0 else limit / 1000
        ):
            raise descriptors.error(EAGAIN)
        if not self._has_frame(socket):
            self._refuse(socket)
        for verb, address in socket.model.endpoints() if self._changed else ():
            if message := self._changed.get(("bind" if verb == "connect" else "connect", address)):
                self._context.inconclusive(f"the fork sends itself a new ZeroMQ message, {message!r:.100}")
        socket.received.append(socket.model.received[len(socket.received)])
        socket.has_reported = False
        return socket.received[-1][:2]

    def _refuse(self, socket: _Socket) -> NoReturn:
        if socket.strayed:
            self._context.inconclusive(f"the recording has no ZeroMQ reply {socket.strayed}")
        self._context.inconclusive(
            "the recorded program stopped waiting for a ZeroMQ message, and this fork waits longer"
        )

    def poll(self, watched: tuple[tuple[int | None, int, int], ...], milliseconds: int) -> tuple[int, ...]:
        """Wait for events. Each item is a socket's number or None, a descriptor, and the events that are wanted."""

        def events(number: int | None, fd: int) -> int:
            if number is not None:
                return self._events(self._sockets[number])
            return _IN * descriptors.lookup(fd).readable() | _OUT * descriptors.lookup(fd).writable()

        def found() -> tuple[int, ...]:
            return tuple([events(number, fd) & wanted for number, fd, wanted in watched])

        masks = {fd: wanted for number, fd, wanted in watched if number is None}
        self._wait(lambda: masks, lambda: any(found()), None if milliseconds < 0 else milliseconds / 1000)
        return found()
