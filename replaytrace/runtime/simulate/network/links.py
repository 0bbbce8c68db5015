"""Which recorded connections had both of their ends in this process."""

from __future__ import annotations

from replaytrace.runtime.core import journal
from replaytrace.runtime.simulate.network.connections import Arrival, Linked, link
from replaytrace.wire.traffic import STREAM, Channel, reaches


def find_links(channels: list[Channel]) -> list[tuple[Channel, Channel | None, Channel | None]]:
    """Each as its first end, its second (None if it was never accepted), and the listener between them."""
    found: list[tuple[Channel, Channel | None, Channel | None]] = []
    listeners = [(channel, list(channel.accepted)) for channel in channels if channel.listening]
    for channel in channels:
        if channel.twin:
            if channel.number < channel.twin.number and _stayed_here(channel, channel.twin):
                found.append((channel, channel.twin, None))
        elif channel.dialed and not channel.refusal:
            for listener, unmatched in listeners:
                if not reaches(channel.peer, listener.local) or _before(listener.closed, channel.opened.id):
                    continue
                other = next((candidate for candidate in unmatched if _fits(channel, candidate)), None)
                if other:
                    unmatched.remove(other)
                # A client that was answered though nobody accepted it here was served by a child process.
                if other or not channel.stream(False):
                    found.append((channel, other, listener))
                    break
    return found


def _before(entry: object, position: int) -> bool:
    return entry is not None and getattr(entry, "id", position) < position


def _fits(client: Channel, accepted: Channel) -> bool:
    if isinstance(client.local, tuple) and isinstance(accepted.peer, tuple):
        return bool(client.local[1] == accepted.peer[1])
    return _heard_only(client, accepted) and _heard_only(accepted, client)


def _heard_only(listener: Channel, speaker: Channel) -> bool:
    return speaker.stream(True).startswith(listener.stream(False))


def _stayed_here(one: Channel, other: Channel) -> bool:
    """Whether neither end of a pair went to a child process."""
    return all(
        _heard_only(near, far) and not any(_before(far.closed, piece.id) for piece in near.pieces if piece.outgoing)
        for near, far in ((one, other), (other, one))
    ) or _woken_by_signals(one, other)


def _woken_by_signals(one: Channel, other: Channel) -> bool:
    """Whether this is an event loop's pair: it carries zeros, and signal numbers that no input wrote."""
    return not one.stream(True) and not other.stream(True).strip(b"\0") and max(one.stream(False), default=0) <= 64


def resume_link(first: Channel, second: Channel | None) -> tuple[Linked, Linked]:
    """The two lines, holding what was in flight when the fork began to simulate."""
    lines = link(first, second, first.kind != STREAM)
    for line in lines:
        if line.channel is None:
            continue
        sent = [piece.data for piece in line.channel.pieces if piece.outgoing and piece.id < journal.position]
        far = line.other.channel
        taken = [p.data for p in far.pieces if not p.outgoing and p.id < journal.position] if far else []
        if far and not _heard_only(far, line.channel):
            taken = [bytes(data.count(0)) for data in taken]  # the rest were signal numbers
        line.delivered = max(0, sum(map(len, taken)) - sum(map(len, sent)))
        if line.whole_messages:
            line.other.arrivals += [Arrival(0, data) for data in sent[len(taken) :]]
        elif unread := b"".join(sent)[sum(map(len, taken)) :]:
            line.other.arrivals.append(Arrival(0, unread))
        if _before(line.channel.shut, journal.position):
            line.shut()
    return lines
