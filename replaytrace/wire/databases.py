"""Finds the connections to PostgreSQL and Redis among a log's channels, and puts a command into words."""

from __future__ import annotations

from replaytrace.wire import postgres, postgres_log, redis, sql
from replaytrace.wire.commands import REDIS, Command, Conversation
from replaytrace.wire.exchanges import is_served
from replaytrace.wire.postgres_values import parameter
from replaytrace.wire.traffic import STREAM, Channel

HIDDEN = "(hidden)"
_LONGEST_ARGUMENT = 10_000


def conversation(channel: Channel) -> Conversation | None:
    """Return what was said on a channel, if the program was a database's client there."""
    if channel.kind != STREAM or channel.twin or is_served(channel):
        return None
    return postgres_log.read(channel) or redis.read(channel)


def is_write(protocol: str, text: str) -> bool:
    """Whether an SQL statement, or the Redis command of this name, may change data."""
    return text not in redis.READS and text not in redis.SESSION if protocol == REDIS else bool(sql.parse(text).tables)


def statement_text(command: Command) -> str:
    """Return an SQL statement without the password that it may give to a role or a foreign server."""
    text = command.text
    if "password" in text.lower() and sql.parse(text).verb in ("create", "alter"):
        tokens = sql.scan(text)
        for (word, _), (value, at) in reversed(list(zip(tokens, tokens[1:], strict=False))):  # noqa: RUF007
            if word in ("password", "connection") and value[-1] in "'$":
                text = f"{text[:at]}'{HIDDEN}'{text[at + len(value) :]}"
    return text.strip()


def parameters(command: Command, recorded: Conversation | None) -> list[object]:
    """Return a statement's parameters as plain values, with the types that the server inferred on that connection."""
    described = recorded.descriptions.get((command.text, ()), b"") if recorded else b""
    inferred = postgres.numbers(described, 5, 4)[0] or command.types
    types = [given or other for given, other in zip(command.types, inferred, strict=False)]
    return [parameter(*fields) for fields in zip(command.values, types, command.formats, strict=False)]


def one_line(command: Command) -> str:
    """Return a statement with its parameters, or a Redis command with its arguments, on one line."""
    if command.conversation and command.conversation.protocol == REDIS:
        return command_text(command)
    listed = ", ".join([f"{value!r:.200}" for value in parameters(command, command.conversation)])
    return " ".join(statement_text(command).split()) + f" with {listed}" * bool(listed)


def without_password(sent: bytes) -> bytes:
    """Return the bytes of one send, or a note in their place if they give a database a password."""
    is_login = sent[:1] == postgres.PASSWORD and postgres.message_end(sent, 0) == len(sent)
    is_redis = sent[:1] == b"*" and any(word in sent[:200].upper() for word in (b"\nAUTH\r", b"\nREQUIREPASS\r"))
    is_sql = sent[:1] in (postgres.QUERY, postgres.PARSE) and sent[1:2] == b"\0" and b"password '" in sent[:200].lower()
    return HIDDEN.encode() if is_login or is_redis or is_sql else sent


def arguments(command: Command) -> list[str]:
    """Return the arguments of a Redis command as text, without any password."""
    words = [(value or b"").decode("utf-8", "backslashreplace") for value in command.values]
    upper = [word[:20].upper() for word in words]
    if command.text == "AUTH":
        words[-1:] = [HIDDEN]
    elif command.text in ("HELLO", "MIGRATE", "CONFIG"):
        for at, word in enumerate(upper):
            if word in ("AUTH", "AUTH2", "REQUIREPASS", "MASTERAUTH"):
                at += 1 + (word == "AUTH2" or command.text == "HELLO")
                words[at : at + 1] = [HIDDEN][: len(words) - at]
    elif command.text == "ACL":
        words = [word[0] + HIDDEN if word.startswith((">", "<", "#", "!")) else word for word in words]
    return words


def command_text(command: Command) -> str:
    """Return a Redis command as one would type it."""
    words = [word[:_LONGEST_ARGUMENT] + "…" * (len(word) > _LONGEST_ARGUMENT) for word in arguments(command)]
    plain = [word if word.isprintable() and len(word.split()) == 1 else repr(word) for word in words]
    return " ".join([command.text, *plain])
