"""Reads a recorded connection to Redis, in either version of its protocol, and knows which commands write."""

from __future__ import annotations

from replaytrace.wire.commands import REDIS, Command, Conversation, Turn, text_of
from replaytrace.wire.traffic import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SUBSCRIPTIONS = ("SUBSCRIBE", "PSUBSCRIBE", "SSUBSCRIBE", "UNSUBSCRIBE", "PUNSUBSCRIBE", "SUNSUBSCRIBE")
SESSION = frozenset(
    [
        "AUTH",
        "HELLO",
        "SELECT",
        "CLIENT",
        "PING",
        "ECHO",
        "QUIT",
        "MULTI",
        "DISCARD",
        "WATCH",
        "UNWATCH",
        *SUBSCRIPTIONS,
    ]
)
"""The commands that concern the connection, and no data."""
READS = frozenset((
    "GET", "MGET", "GETRANGE", "STRLEN", "GETBIT", "BITCOUNT", "EXISTS", "TYPE", "TTL", "PTTL", "EXPIRETIME", "DUMP",
    "HGET", "HMGET", "HGETALL", "HKEYS", "HVALS", "HLEN", "HEXISTS", "HSTRLEN", "HSCAN", "LRANGE", "LLEN", "LINDEX",
    "LPOS", "SMEMBERS", "SISMEMBER", "SMISMEMBER", "SCARD", "SSCAN", "SINTER", "SUNION", "SDIFF", "SRANDMEMBER",
    "ZRANGE", "ZREVRANGE", "ZRANGEBYSCORE", "ZREVRANGEBYSCORE", "ZRANGEBYLEX", "ZSCORE", "ZMSCORE", "ZRANK", "ZREVRANK",
    "ZCARD", "ZCOUNT", "ZSCAN", "XRANGE", "XREVRANGE", "XLEN", "XREAD", "XINFO", "XPENDING", "PFCOUNT", "GEOPOS",
    "GEODIST", "GEOSEARCH", "JSON.GET", "KEYS", "SCAN", "DBSIZE", "RANDOMKEY", "INFO", "TIME", "COMMAND", "CONFIG",
    "SCRIPT", "PUBSUB", "CLUSTER",
))  # fmt: skip
PLAIN_WRITES = frozenset((
    "SET", "SETEX", "PSETEX", "SETNX", "MSET", "APPEND", "HSET", "HMSET", "HSETNX", "LPUSH", "RPUSH", "LSET", "LTRIM",
    "SADD", "SREM", "ZADD", "ZREM", "XADD", "PFADD", "GEOADD", "PUBLISH", "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT",
    "JSON.SET",
))  # fmt: skip
"""The writes whose reply is only an acknowledgement."""
OVER_ALL_KEYS = ("KEYS", "SCAN", "DBSIZE", "RANDOMKEY", "SORT", "FLUSHDB", "FLUSHALL")
VARYING = ("TIME", "RANDOMKEY", "SRANDMEMBER")
_PUBLISHED = ([b"message"], [b"pmessage"], [b"smessage"])


class Failure(str):
    """An error that the server gave as a reply."""


def value_at(stream: bytes | bytearray, start: int) -> tuple[Any, int] | None:
    """Return the value that starts there and its end, or None while it is unfinished. Junk raises ValueError."""
    if (end := stream.find(b"\r\n", start)) < 0:
        return None
    kind, line, at = chr(stream[start]), bytes(stream[start + 1 : end]), end + 2
    if kind == "_" or (kind in "$*" and line == b"-1"):
        return None, at
    if kind in "$=!":
        if (end := at + max(int(line), 0)) + 2 > len(stream):
            return None
        return Failure(text_of(bytes(stream[at:end]))) if kind == "!" else bytes(stream[at:end]), end + 2
    if kind in "*~>%|":
        items = []
        for _ in range(int(line) * (2 if kind in "%|" else 1)):
            if (item := value_at(stream, at)) is None:
                return None
            items.append(item[0])
            at = item[1]
        return value_at(stream, at) if kind == "|" else (items, at)
    if kind not in "+-:(,#":
        raise ValueError("not the protocol of Redis")
    if kind in "+-":
        return (Failure if kind == "-" else str)(text_of(line)), at
    return line == b"t" if kind == "#" else float(line) if kind == "," else int(line), at


def command_at(stream: bytes | bytearray, start: int) -> tuple[Command, int] | None:
    """Return the command that starts there and its end, or None while it is unfinished."""
    if (found := value_at(stream, start)) is None:
        return None
    words, end = found
    if not (isinstance(words, list) and words and all(isinstance(word, bytes) for word in words)):
        raise ValueError("not a command of Redis")
    return Command(text_of(words[0]).upper(), tuple(words[1:])), end


def read(channel: Channel) -> Conversation | None:
    """Return what was said on a channel, or None if the program was not a client of Redis there."""
    if not (channel.segments and channel.segments[0].outgoing and channel.segments[0].data.startswith(b"*")):
        return None
    found = Conversation(REDIS, channel)
    try:
        _pair(found)
    except (ValueError, RecursionError):
        return None
    return found if found.commands and not any(each.text == "MONITOR" for each in found.commands) else None


def _pair(found: Conversation) -> None:
    sent, received = found.sent.data, found.received.data
    start = at = 0
    has_subscribed = False

    def reply() -> tuple[Any, int] | None:
        """Return the next reply, past the messages of subscriptions, which go to the last command answered."""
        nonlocal at
        while (value := value_at(received, at)) and isinstance(value[0], list):
            is_push = received.startswith(b">", at) and not bytes(value[0][0]).endswith(b"subscribe")
            if not (is_push or (has_subscribed and value[0][:1] in _PUBLISHED)):
                break
            last = next((each for each in reversed(found.commands) if each.ending), found.commands[0])
            last.later.append((at, found.received.at(value[1] - 1).holding(received[at : value[1]])))
            at = value[1]
        return value

    while asked := command_at(sent, start):
        command = found.add(asked[0], start, asked[1])
        has_subscribed |= command.text in SUBSCRIPTIONS
        # A subscription is confirmed once for each channel, and the end of all subscriptions until none is left.
        left = len(command.values) if command.text in SUBSCRIPTIONS else 1
        while value := reply():
            command.ending += received[at : value[1]]
            command.failed, at, left = isinstance(value[0], Failure), value[1], left - 1
            command.answered = found.received.at(at - 1)
            if command.failed or left == 0 or (left < 0 and not _confirms(received, at, command)):
                break
        command.passing = not command.ending or command.ending.startswith((b"-LOADING", b"-BUSY", b"-OOM"))
        found.is_closed_by_client = command.text == "QUIT"
        turn = Turn(b"", b"", start := asked[1])
        turn.commands, turn.reply_end, turn.answered = [command], at, bool(command.ending)
        found.turns.append(turn)
    if found.commands:
        reply()


def _confirms(received: bytes, at: int, command: Command) -> bool:
    """Whether the next reply is one more confirmation of an UNSUBSCRIBE that named no channel."""
    value = value_at(received, at)
    items = value[0] if value and isinstance(value[0], list) else []
    return len(items) == 3 and items[0] == command.text.lower().encode() and items[1] is not None
