"""Finds the databases among the recorded peers, and makes the connections to them."""

from __future__ import annotations

from replaytrace.runtime.simulate.network.databases.postgres import Postgres
from replaytrace.runtime.simulate.network.databases.redis import Redis
from replaytrace.runtime.simulate.network.databases.scratch import Link
from replaytrace.runtime.simulate.network.peers import Server
from replaytrace.wire.commands import POSTGRES, REDIS, Conversation
from replaytrace.wire.databases import conversation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.simulate.network.context import Context
    from replaytrace.wire.exchanges import Exchange
    from replaytrace.wire.traffic import Channel


class Databases:
    """The PostgreSQL and Redis servers among the peers whose exchanges are in `scripts`."""

    def __init__(
        self,
        channels: list[Channel],
        scripts: dict[int, list[Exchange]],
        context: Context,
        doubt: Callable[..., None],
        link: Link | None,
    ) -> None:
        self._context = context
        self._conversations = {each.number: found for each in channels if (found := conversation(each))}
        found_by = {
            kind: [each for each in self._conversations.values() if each.protocol == kind] for kind in (POSTGRES, REDIS)
        }
        self._postgres = Postgres(found_by[POSTGRES], context, doubt, link)
        self._redis = Redis(found_by[REDIS], context, doubt)
        self._by_peer = {each.channel.peer: each for each in self._conversations.values() if each.channel.peer}
        self._taken = {each.number for each in channels if context.replayed(each.closed)}
        self._logins: dict[int, list[Exchange]] = {}
        for channel in channels:
            if known := self._conversations.get(channel.number):
                self._logins[channel.number] = _login(known, scripts[channel.number])
            if channel.peer in self._by_peer and self._by_peer[channel.peer].protocol == POSTGRES:
                # A request to cancel a statement is a connection of its own, and all login.
                self._postgres.logins.append((known, self._logins.setdefault(channel.number, scripts[channel.number])))

    def server(self, channel: Channel, *arguments: Any) -> Server | None:
        """Make a connection in the place of a recorded channel, or return None if its peer is no database."""
        own = self._conversations.get(channel.number)
        if not (like := own or self._by_peer.get(channel.peer)):
            return None
        is_first = own is not None and channel.number not in self._taken
        self._taken.add(channel.number)
        login = self._logins.get(channel.number) or self._logins[like.channel.number]
        servers = self._postgres if like.protocol == POSTGRES else self._redis
        return servers.connection(like, is_first, self._context, channel, login, *arguments)


def _login(recorded: Conversation, script: list[Exchange]) -> list[Exchange]:
    found, sent = [], 0
    for exchange in script:
        if sent >= recorded.login_end:
            break
        found.append(exchange)
        sent += len(exchange.request.data)
    return found
