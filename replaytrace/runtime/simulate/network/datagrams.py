"""Simulates datagram sockets."""

from __future__ import annotations

from errno import EDESTADDRREQ

from replaytrace.runtime.core import descriptors
from replaytrace.runtime.simulate.network.connections import Arrival, Connection
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.runtime.simulate.network.peers import excerpt
from replaytrace.runtime.simulate.network.replies import Replies
from replaytrace.runtime.simulate.network.upstream import Upstream
from replaytrace.wire.exchanges import exchanges, is_served
from replaytrace.wire.network import label
from replaytrace.wire.traffic import Channel, Segment, reaches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from replaytrace.wire.network import Shape


class DatagramRouter:
    """Holds the process's datagram sockets, and the recorded datagrams that were sent to each."""

    def __init__(self, context: Context, channels: list[Channel], replies: Replies) -> None:
        self.context = context
        self.replies = replies
        self.sockets: list[DatagramSocket] = []
        self._channels = channels
        for channel in channels:
            self._learn_senders(channel)
        for channel in channels:
            if not is_served(channel):
                for exchange in exchanges(channel):
                    replies.add(exchange)

    def _sent_to(self, receiver: Channel) -> list[tuple[Channel, Segment]]:
        sent = [
            (sender, segment)
            for sender in self._channels
            for segment in sender.segments
            if segment.outgoing and reaches(segment.address or sender.peer, receiver.local)
        ]
        return sorted(sent, key=lambda pair: pair[1].id)

    def _learn_senders(self, receiver: Channel) -> None:
        """Find the addresses of senders that were never bound, from what `recvfrom` told their receiver."""
        origins = {segment.data: segment.address for segment in receiver.segments if not segment.outgoing}
        for sender, segment in self._sent_to(receiver):
            sender.local = sender.local or origins.get(segment.data)

    def fill(self, sock: DatagramSocket, channel: Channel, shift: int) -> None:
        """Queue the datagrams that were in flight to a recorded socket, and those that other processes will send it."""
        inside = self._sent_to(channel)
        ours = {segment.data for _, segment in inside}
        incoming = [segment for segment in channel.segments if not segment.outgoing]
        taken = sum(segment.data in ours and self.context.replayed(segment) for segment in incoming)
        sent = [Arrival(0, segment.data, sender.local) for sender, segment in inside if self.context.replayed(segment)]
        sock.arrivals += sent[taken:]
        sock.serves = is_served(channel)
        if not sock.serves:
            asked = [e for e in exchanges(channel) if not self.context.unseen(e.request.segments)]
            incoming = [segment for exchange in asked for segment in exchange.reply.segments]
        sock.deliver([segment for segment in self.context.unseen(incoming) if segment.data not in ours], shift)


class DatagramSocket(Connection):
    """A datagram socket. A datagram that it sends goes to a socket of this process, or gets its recorded reply."""

    connected = True
    whole_messages = True

    def __init__(self, context: Context, channel: Channel | None, router: DatagramRouter, shape: Shape) -> None:
        super().__init__(context, channel)
        self.serves = False
        self._router = router
        self._shape = shape
        router.sockets.append(self)

    def write(self, data: bytes, address: Any) -> None:
        to = address or self.peer
        if to is None:
            raise descriptors.error(EDESTADDRREQ)
        self.context.changed()
        if receiver := next((sock for sock in self._router.sockets if reaches(to, sock.local)), None):
            receiver.arrivals.append(Arrival(0, data, self._seen_as(to)))
            receiver.arrivals.sort(key=lambda arrival: arrival.due)
        elif exchange := self._router.replies.find((to, False, data)):
            self.unanswered = None
            self.deliver(exchange.reply.segments, self.context.now() - exchange.asked)
        elif self.serves:
            return
        elif self.context.live:
            self.upstream = self.upstream or Upstream(self.context, self._shape, None)
            self.upstream.send(data, to)
        else:
            self.unanswered = f"the recording has no reply from {label(to)} to {excerpt(data)}"
            if not self._router.replies.never_answers(to):
                self.gap = self.context.now(), self.unanswered

    def _seen_as(self, to: Any) -> Any:
        unspecific = isinstance(self.local, tuple) and self.local[0] in ("0.0.0.0", "::")
        return (to[0], *self.local[1:]) if unspecific else self.local

    def refresh(self) -> None:
        while self.upstream and (received := self.upstream.receive()):
            self.arrivals.append(Arrival(0, *received))

    def close(self) -> None:
        super().close()
        self._router.sockets.remove(self)
