"""The messages of PostgreSQL's protocol, version 3. A message is a letter for its kind, its length, and a body."""

from __future__ import annotations

from replaytrace.wire.commands import Command, bytes_of, text_of

# From the client.
QUERY, PARSE, BIND, DESCRIBE, EXECUTE, CLOSE, SYNC, FLUSH = b"Q", b"P", b"B", b"D", b"E", b"C", b"S", b"H"
PASSWORD, TERMINATE, COPY_FAIL, FUNCTION_CALL = b"p", b"X", b"f", b"F"
# From the server.
AUTHENTICATION, READY, ERROR, NOTICE, NOTIFICATION, SETTING = b"R", b"Z", b"E", b"N", b"A", b"S"
PARSED, BOUND, CLOSED, PARAMETERS, COLUMNS, NO_COLUMNS = b"1", b"2", b"3", b"t", b"T", b"n"
ROW, COMPLETE, EMPTY, SUSPENDED, COPY_IN, COPY_OUT = b"D", b"C", b"I", b"s", b"G", b"H"
# From either.
COPY_DATA, COPY_DONE = b"d", b"c"

ENCRYPTION_REQUESTS = (b"\0\0\0\x08\x04\xd2\x16\x2f", b"\0\0\0\x08\x04\xd2\x16\x30")  # TLS and GSS
CURSOR = (-1,)  # stands for the types of parameters where a cursor is described, and no statement
PASSING_ERRORS = ("08", "40", "53", "55P03", "57", "58")  # the SQLSTATEs that begin so say nothing of a second try
IN_FAILED_TRANSACTION, SYNTAX_ERROR = "25P02", "42601"


def message(kind: bytes, body: bytes = b"") -> bytes:
    """Frame a message."""
    return kind + (len(body) + 4).to_bytes(4) + body


def message_end(stream: bytes | bytearray, start: int) -> int | None:
    """Return where the message that starts there ends, or None if the stream lacks a part of it."""
    end = start + 1 + max(int.from_bytes(stream[start + 1 : start + 5]), 4)
    return end if end <= len(stream) else None


def numbers(data: bytes, at: int, size: int) -> tuple[tuple[int, ...], int]:
    """Read a count and that many integers of a size. Return them and the offset after them."""
    end = at + 2 + size * int.from_bytes(data[at : at + 2])
    return tuple([int.from_bytes(data[n : n + size]) for n in range(at + 2, end, size)]), end


def values(data: bytes, at: int) -> tuple[tuple[bytes | None, ...], int]:
    """Read a count and that many values, as a row or a Bind has them. Return them and the offset after them."""
    found: list[bytes | None] = []
    count, at = int.from_bytes(data[at : at + 2]), at + 2
    for _ in range(count):
        size, at = int.from_bytes(data[at : at + 4], signed=True), at + 4
        found.append(None if size < 0 else data[at : at + size])
        at += max(size, 0)
    return tuple(found), at


def row(cells: list[bytes | None]) -> bytes:
    """Frame a row of values."""
    parts = [b"\xff" * 4 if cell is None else len(cell).to_bytes(4) + cell for cell in cells]
    return message(ROW, len(cells).to_bytes(2) + b"".join(parts))


def columns(description: bytes) -> list[tuple[str, int]]:
    """Return the name and the type's OID of each column in a description, which may be empty."""
    found, at = [], 7
    while (end := description.find(b"\0", at)) >= 0:
        found.append((text_of(description[at:end]), int.from_bytes(description[end + 7 : end + 11])))
        at = end + 19
    return found


def column_formats(description: bytes) -> tuple[int, ...]:
    """Return 1 for each column of a description that comes in binary, and 0 for the others."""
    found, at = [], 7
    while (end := description.find(b"\0", at)) >= 0:
        found.append(description[end + 18])
        at = end + 19
    return tuple(found)


def in_formats(description: bytes, formats: tuple[int, ...]) -> bytes:
    """Return a description of columns that says they come in these formats."""
    changed, at = bytearray(description), 7
    count = int.from_bytes(description[5:7])
    for code in spread(formats, count)[:count]:
        at = description.index(b"\0", at) + 19
        changed[at - 1] = code
    return bytes(changed)


def spread(formats: tuple[int, ...], count: int) -> tuple[int, ...]:
    """Return a format for each of `count` values. The protocol lets one stand for all, and none for text."""
    return formats if len(formats) > 1 else (formats or (0,)) * count


def error(code: str, text: str) -> bytes:
    """Frame an error with its SQLSTATE."""
    return message(ERROR, bytes_of(f"SERROR\0VERROR\0C{code}\0M{text}\0\0"))


def error_fields(ending: bytes) -> dict[str, str]:
    """Return an error's fields by their letters, such as `C` for the SQLSTATE; or nothing if it is no error."""
    return {field[0]: field[1:] for field in text_of(ending[5:]).split("\0") if field} if ending[:1] == ERROR else {}


def complete(tag: str) -> bytes:
    """Frame the message that ends a statement's reply, such as `INSERT 0 1`."""
    return message(COMPLETE, tag.encode() + b"\0")


def outcome(command: Command) -> str:
    """Return a statement's tag, such as `SELECT 3`, or its error."""
    if error := error_fields(command.ending):
        return f"the error {error.get('M', '')!r}"
    if command.ending[:1] == SUSPENDED:
        return f"first {sum(each[:1] == ROW for each in command.rows)} fetched"
    return text_of(command.ending[5:-1]) or "nothing"


class Portal:
    """A statement with its parameters, whose rows a client may fetch a few at a time."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.reply: Command | None = None  # holds the reply, once the statement has run
        self.rows_sent = 0


class Names:
    """The prepared statements and the portals of one session."""

    def __init__(self) -> None:
        self.statements: dict[bytes, tuple[str, tuple[int, ...]]] = {}
        self.portals: dict[bytes, Portal] = {}

    def take(self, kind: bytes, body: bytes) -> None:
        """Apply a message of the client, if it makes or closes a statement or a portal."""
        if kind == PARSE:
            name, encoded, rest = body.split(b"\0", 2)
            self.statements[name] = text_of(encoded), numbers(rest, 0, 4)[0]
        elif kind == BIND:
            portal, name, rest = body.split(b"\0", 2)
            text, types = self.statements.get(name, (f"EXECUTE {text_of(name)}", ()))
            formats, at = numbers(rest, 0, 2)
            given, at = values(rest, at)
            command, wanted = Command(text, given), numbers(rest, at, 2)[0]
            command.types, command.formats = (*types, *[0] * len(given))[: len(given)], spread(formats, len(given))
            command.result_formats = () if not any(wanted) else (1,) if all(wanted) else wanted
            self.portals[portal] = Portal(command)
        elif kind == CLOSE:
            (self.statements if body[:1] == b"S" else self.portals).pop(body[1:-1], None)
