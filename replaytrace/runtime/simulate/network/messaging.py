"""Builds this process's simulators of grpc and ZeroMQ from the journal and the scheduler."""

from __future__ import annotations

from replaytrace.runtime.capture import clock
from replaytrace.runtime.capture.network import polling
from replaytrace.runtime.core import journal, scheduler
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.runtime.simulate.network.queues import SimulatedQueues
from replaytrace.runtime.simulate.network.rpc import SimulatedRpc
from replaytrace.wire.messaging import GRPC, ZMQ


def _ended() -> int:
    return max([entry.micros for entry in journal.recorded()[-1:]], default=0)


def rpc() -> SimulatedRpc:
    """Return a simulator of the parent's grpc servers."""
    context = Context(journal, scheduler.wait)
    return SimulatedRpc([*journal.recorded(GRPC)], context, lambda: clock.peek_time_ns() / 1e9, _ended())


def queues() -> SimulatedQueues:
    """Return a simulator of the parent's ZeroMQ peers, whose arrivals wake the scheduler."""
    made = SimulatedQueues([*journal.recorded(ZMQ)], Context(journal, scheduler.wait), polling.wait_until, _ended())
    scheduler.timers.append(made.next_due)
    return made
