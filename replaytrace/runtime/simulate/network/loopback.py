"""Finds the recorded connections that had both ends in this process, and restores their state in a fork.

A fork passes real data between such ends. The log does not say which sockets were connected to each other, so they are
paired by their addresses and by the bytes that they sent and received.
"""

from __future__ import annotations

from replaytrace.runtime.simulate.network.connections import Arrival, Loopback, loopback_pair
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.wire.traffic import STREAM, Channel, reaches


def find_loopbacks(channels: list[Channel]) -> list[tuple[Channel, Channel | None, Channel | None]]:
    """Return each connection within the process as (first end, second end, listening socket).

    The second end is None if the connection was never accepted, and the listener is None for a socket pair.
    """
    found: list[tuple[Channel, Channel | None, Channel | None]] = []
    listeners = [(channel, list(channel.accepted)) for channel in channels if channel.listening]
    for channel in channels:
        if channel.twin:
            if channel.number < channel.twin.number and _stayed_in_process(channel, channel.twin):
                found.append((channel, channel.twin, None))
        elif channel.dialed and not channel.refusal:
            for listener, unmatched in listeners:
                if not reaches(channel.peer, listener.local) or _closed_before(listener, channel.opened.id):
                    continue
                other = next((candidate for candidate in unmatched if _is_same_connection(channel, candidate)), None)
                if other:
                    unmatched.remove(other)
                # A client that was answered though nobody accepted it here was served by a child process.
                if other or not channel.stream(False):
                    found.append((channel, other, listener))
                    break
    return found


def _closed_before(channel: Channel, input_id: int) -> bool:
    return channel.closed is not None and channel.closed.id < input_id


def _is_same_connection(client: Channel, accepted: Channel) -> bool:
    """Whether an accepted socket is the server's end of the client's connection."""
    if isinstance(client.local, tuple) and isinstance(accepted.peer, tuple):
        return bool(client.local[1] == accepted.peer[1])
    return _received_only_from(client, accepted) and _received_only_from(accepted, client)


def _received_only_from(receiver: Channel, sender: Channel) -> bool:
    """Whether all that `receiver` read is the start of what `sender` wrote."""
    return sender.stream(True).startswith(receiver.stream(False))


def _stayed_in_process(one: Channel, other: Channel) -> bool:
    """Whether neither end of a socket pair was handed to a child process."""
    return all(
        _received_only_from(near, far)
        and not any(_closed_before(far, segment.id) for segment in near.segments if segment.outgoing)
        for near, far in ((one, other), (other, one))
    ) or _is_wakeup_pair(one, other)


def _is_wakeup_pair(one: Channel, other: Channel) -> bool:
    """Whether an event loop uses this pair to wake itself. It carries zeros, and signal numbers that no input wrote."""
    return not one.stream(True) and not other.stream(True).strip(b"\0") and max(one.stream(False), default=0) <= 64


def resume_loopback(context: Context, first: Channel, second: Channel | None) -> tuple[Loopback, Loopback]:
    """Make both ends of a recorded connection, holding the data that was sent but unread when simulating began."""
    connections = loopback_pair(context, first, second, first.kind != STREAM)
    for connection in connections:
        if connection.channel is None:
            continue
        sent = [
            segment.data for segment in connection.channel.segments if segment.outgoing and context.replayed(segment)
        ]
        far = connection.other.channel
        taken = [p.data for p in far.segments if not p.outgoing and context.replayed(p)] if far else []
        if far and not _received_only_from(far, connection.channel):
            taken = [bytes(data.count(0)) for data in taken]  # the rest were signal numbers
        connection.delivered = max(0, sum(map(len, taken)) - sum(map(len, sent)))
        if connection.whole_messages:
            connection.other.arrivals += [Arrival(0, data) for data in sent[len(taken) :]]
        elif unread := b"".join(sent)[sum(map(len, taken)) :]:
            connection.other.arrivals.append(Arrival(0, unread))
        if context.replayed(connection.channel.shut):
            connection.shut()
    return connections
