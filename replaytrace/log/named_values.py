"""Pairs the values that a process gave a database, or got from it, with the names of their columns and keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from replaytrace.log.databases import conversations, decode
from replaytrace.masking import SECRET_HINT
from replaytrace.wire import sql, sqlite
from replaytrace.wire.commands import POSTGRES, Command, text_of

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

_COMPARISONS = ("=", "<", ">", "!", "like", "ilike", "(", "in")  # what may stand between a column and its value


def named_values(trace: Trace) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each value whose name may be that of a secret."""
    return ((name, value) for name, value in _all(trace) if isinstance(value, str) and SECRET_HINT.search(name))


def _all(trace: Trace) -> Iterator[tuple[str, object]]:
    for recorded in conversations(trace):
        for command in recorded.commands:
            yield from _of_postgres(command) if recorded.protocol == POSTGRES else _of_redis(command)
    for each in trace.inputs(*sqlite.STATEMENTS):
        if SECRET_HINT.search(text := str(sqlite.OperationKey(*each.key).request)):
            given = each.sent if isinstance(each.sent, list | tuple) else ()
            for row in [row for row in given if isinstance(row, list | tuple)] or [given]:
                yield from _of_statement(text, row)


def _of_postgres(command: Command) -> Iterator[tuple[str, object]]:
    if SECRET_HINT.search(command.text + text_of(command.description)):
        decoded = decode(command)
        yield from _of_statement(decoded.statement, decoded.parameters)
        for row in decoded.rows:
            yield from zip(decoded.columns, row, strict=False)


def _of_redis(command: Command) -> Iterator[tuple[str, object]]:
    words = [text_of(value or b"") for value in command.values]
    if command.text in ("SET", "SETNX", "SETEX", "PSETEX"):
        words = words[:1] + words[1 + command.text.endswith("EX") :][:1]
    elif command.text in ("HSET", "HMSET", "HSETNX"):
        words = words[1:]
    elif command.text != "MSET":
        return
    yield from zip(words[::2], words[1::2], strict=False)


def _of_statement(text: str, parameters: Sequence[object]) -> Iterator[tuple[str, object]]:
    """Pair each value with its column: by its place among the VALUES of an INSERT, or else by the name before it."""
    tokens = [token for token, _ in sql.scan(text)]
    columns: list[str] = []
    if "insert" in tokens and "values" in tokens and "(" in (head := tokens[: tokens.index("values")]):
        columns = head[head.index("(") + 1 :: 2]
    name, depth, place, unnumbered, is_in_rows = "", 0, 0, 0, False
    for token in tokens:
        depth += (token == "(") - (token == ")")
        if not depth:
            place, is_in_rows = 0, token == "values" or (is_in_rows and token in (")", ","))
        place += depth == 1 and token == ","
        column = "".join(columns[place : place + 1]) if is_in_rows else name
        if token[0] in "$?" and (token[1:].isdecimal() or token == "?"):
            unnumbered += token == "?"
            number = int(token[1:] or unnumbered)
            yield from ((column.strip('"'), value) for value in parameters[number - 1 : number])
        elif token.endswith("'"):
            yield column.strip('"'), token.removeprefix("e")[1:-1].replace("''", "'")
        elif token not in _COMPARISONS:
            name = token
