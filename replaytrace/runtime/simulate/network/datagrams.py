"""Datagram sockets while a fork simulates."""

from __future__ import annotations

from errno import EDESTADDRREQ

from replaytrace.runtime.core import descriptors, journal
from replaytrace.runtime.simulate.network.connections import Arrival, Connection, changed, now
from replaytrace.runtime.simulate.network.peers import excerpt, unseen
from replaytrace.runtime.simulate.network.replies import Replies
from replaytrace.runtime.simulate.network.upstream import Upstream
from replaytrace.wire.exchanges import exchanges, is_served
from replaytrace.wire.traffic import Channel, Segment, label, reaches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from replaytrace.runtime.capture.network.endpoints import Shape


class Post:
    """All the datagram sockets of the process, and what the recording has for them."""

    def __init__(self, channels: list[Channel], replies: Replies) -> None:
        self.replies = replies
        self.boxes: list[Mailbox] = []
        self._channels = channels
        for channel in channels:
            self._learn_senders(channel)
        for channel in channels:
            if not is_served(channel):
                for exchange in exchanges(channel):
                    replies.add(exchange)

    def _sent_to(self, receiver: Channel) -> list[tuple[Channel, Segment]]:
        sent = [
            (sender, piece)
            for sender in self._channels
            for piece in sender.pieces
            if piece.outgoing and reaches(piece.address or sender.peer, receiver.local)
        ]
        return sorted(sent, key=lambda pair: pair[1].id)

    def _learn_senders(self, receiver: Channel) -> None:
        """The address of a socket that was never bound shows only in what its receiver was told."""
        origins = {piece.data: piece.address for piece in receiver.pieces if not piece.outgoing}
        for sender, piece in self._sent_to(receiver):
            sender.local = sender.local or origins.get(piece.data)

    def fill(self, box: Mailbox, channel: Channel, shift: int) -> None:
        """Queue what was on its way to a recorded socket, and what outsiders will send it unasked."""
        inside = self._sent_to(channel)
        ours = {piece.data for _, piece in inside}
        incoming = [piece for piece in channel.pieces if not piece.outgoing]
        taken = sum(piece.data in ours and piece.id < journal.position for piece in incoming)
        sent = [Arrival(0, piece.data, sender.local) for sender, piece in inside if piece.id < journal.position]
        box.arrivals += sent[taken:]
        box.serves = is_served(channel)
        if not box.serves:
            asked = [e for e in exchanges(channel) if not unseen(e.request.pieces)]
            incoming = [piece for exchange in asked for piece in exchange.reply.pieces]
        box.deliver([piece for piece in unseen(incoming) if piece.data not in ours], shift)


class Mailbox(Connection):
    connected = True
    whole_messages = True

    def __init__(self, channel: Channel | None, post: Post, shape: Shape) -> None:
        super().__init__(channel)
        self.serves = False
        self._post = post
        self._shape = shape
        post.boxes.append(self)

    def write(self, data: bytes, address: Any) -> None:
        to = address or self.peer
        if to is None:
            raise descriptors.error(EDESTADDRREQ)
        changed()
        if receiver := next((box for box in self._post.boxes if reaches(to, box.local)), None):
            receiver.arrivals.append(Arrival(0, data, self._seen_as(to)))
            receiver.arrivals.sort(key=lambda arrival: arrival.due)
        elif exchange := self._post.replies.find((to, False, data)):
            self.doubt = None
            self.deliver(exchange.reply.pieces, now() - exchange.asked)
        elif self.serves:
            return
        elif journal.live:
            self.upstream = self.upstream or Upstream(self._shape, None)
            self.upstream.send(data, to)
        else:
            self.doubt = f"the recording has no reply from {label(to)} to {excerpt(data)}"
            if not self._post.replies.never_answers(to):
                self.gap = now(), self.doubt

    def _seen_as(self, to: Any) -> Any:
        unspecific = isinstance(self.local, tuple) and self.local[0] in ("0.0.0.0", "::")
        return (to[0], *self.local[1:]) if unspecific else self.local

    def refresh(self) -> None:
        while self.upstream and (received := self.upstream.receive()):
            self.arrivals.append(Arrival(0, *received))

    def close(self) -> None:
        super().close()
        self._post.boxes.remove(self)
