"""Reads as much of PostgreSQL's SQL as matching needs: where statements end, their values, and what they change."""

from __future__ import annotations

ANY_TABLE = ""
"""Stands for the tables of a statement that may change any, such as `ALTER` or a call of a function."""

BEGIN, COMMIT, ROLLBACK, SAVEPOINT, RELEASE, ROLLBACK_TO = "BEGIN", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "TO"
SET_TRANSACTION, DEALLOCATE, CLOSE_ALL, TWO_PHASE, EMPTY = "SET", "DEALLOCATE", "CLOSE CURSOR ALL", "PREPARE", "EMPTY"

_CONTROLS = {"begin": BEGIN, "start": BEGIN, "commit": COMMIT, "end": COMMIT, "rollback": ROLLBACK, "abort": ROLLBACK}
_CONTROLS |= {"savepoint": SAVEPOINT, "release": RELEASE, "deallocate": DEALLOCATE, "": EMPTY}
_WRITES = ("insert", "update", "delete", "merge")
_QUERIES = ("select", "with", "values", "table", "(", "explain", "declare", "copy", *_WRITES)
_HARMLESS = ("show", "set", "reset", "discard", "fetch", "move", "close", "listen", "unlisten", "lock", "prepare")
# What may stand before a parenthesis in a SELECT that has no FROM, without being a function that changes something.
_PURE = frozenset((
    "select", "version", "current_schema", "current_database", "current_setting", "set_config", "now", "cast",
    "coalesce", "as", "in", "and", "or", "not", "row", "array", "any", "exists", "values", "varchar", "numeric",
    "to_regtype", "to_regclass", "length", "lower", "upper",
))  # fmt: skip
_SIGNALS = frozenset(("pg_notify", "pg_terminate_backend", "pg_cancel_backend"))  # which act on other sessions
# Turns each character of a word into `w` and all others into a space, so that `find` gives the end of a word.
_WORD_MASK = bytes(119 if chr(n).isalnum() or chr(n) in "_$?" else 32 for n in range(256))

_parsed: dict[str, Statement] = {}


def _quoted_end(text: str, start: int, escapes: bool) -> int:
    quote, end = text[start], start
    while (end := text.find(quote, end + 1)) >= 0:
        if escapes and (end - start - len(text[start:end].rstrip("\\"))) % 2:
            continue
        if not text.startswith(quote, end + 1):
            return end + 1
        end += 1
    return len(text)


def _comment_end(text: str, start: int) -> int:
    if text[start] == "-":
        return min(end if (end := text.find(mark, start)) >= 0 else len(text) for mark in "\r\n")
    depth, at = 1, start + 2
    while depth and at < len(text):
        change = {"/*": 1, "*/": -1}.get(text[at : at + 2], 0)
        depth, at = depth + change, at + 1 + abs(change)
    return at


def scan(text: str) -> list[tuple[str, int]]:
    """Return each token with its offset. Comments are left out, and words that are not quoted are in lower case."""
    mask = text.encode("ascii", "replace").translate(_WORD_MASK) + b" "
    found, at, size = [], 0, len(text)
    while at < size:
        first, end, is_word = text[at], at + 1, mask[at] != 32
        if first in " \t\r\n\f\v":
            at = end
            continue
        if first in "-/" and text.startswith(("--", "/*"), at):
            at = _comment_end(text, at)
            continue
        if first in "'\"":
            end = _quoted_end(text, at, False)
        elif is_word:
            end = mask.find(32, at)
            if first == "$" and not text[at + 1 : at + 2].isdigit() and (close := text.find("$", at + 1, end)) > 0:
                tag, is_word = text[at : close + 1], False
                end = close + len(tag) if (close := text.find(tag, close + 1)) >= 0 else size
            elif first in "eE" and text.startswith("'", at + 1):
                end, is_word = _quoted_end(text, at + 1, True), False
            elif first.isdigit() and text.startswith(".", end):
                end = mask.find(32, end + 1)
        found.append((text[at:end].lower() if is_word else text[at:end], at))
        at = end
    return found


def split(text: str) -> list[str]:
    """Return the statements of a text. A text without any counts as one."""
    if ";" not in text:
        return [text]
    found: list[str] = []
    start, depth, previous = None, 0, ""
    for token, at in scan(text):
        if token == ";" and depth <= 0:
            found += [] if start is None else [text[start:at]]
            start, depth = None, 0
        else:
            start = at if start is None else start
            opens = token in ("(", "case") or (previous, token) == ("begin", "atomic")
            depth += opens - (token in (")", "end"))
        previous = token
    return found + ([] if start is None else [text[start:]]) or [text]


def is_value(token: str) -> bool:
    """Whether a token is a string, a number or another constant, or the place of a parameter."""
    return token[0] in "'$0123456789" or token[-1] == "'" or token in ("null", "true", "false")


def _unquoted(token: str) -> str:
    return token[1:-1].replace('""', '"') if token.startswith('"') else token


class Statement:
    """One statement. Get it from `parse`.

    `control` is set if it acts only on the session, as COMMIT does. `tables` are those that it changes.
    """

    __slots__ = ("control", "tables", "tokens", "verb", "words")

    def __init__(self, text: str) -> None:
        self.tokens = tuple([token for token, _ in scan(text) if token != ";"])
        self.verb = self.tokens[0] if self.tokens else ""
        self.words = frozenset(map(_unquoted, self.tokens))
        self.control = self._control()
        self.tables = () if self.control or self.verb in _HARMLESS else self._tables()

    def _control(self) -> str | None:
        first_two, control = self.tokens[:2], _CONTROLS.get(self.verb)
        if first_two in (("prepare", "transaction"), ("commit", "prepared"), ("rollback", "prepared")):
            return TWO_PHASE
        if control == ROLLBACK and "to" in self.tokens:
            return ROLLBACK_TO
        if first_two == ("set", "transaction"):
            return SET_TRANSACTION
        return CLOSE_ALL if first_two == ("close", "all") else control

    def _tables(self) -> tuple[str, ...]:
        tokens = self.tokens
        if self.verb not in _QUERIES or not _SIGNALS.isdisjoint(self.words):
            return (ANY_TABLE,)
        found = [
            self._name_at(at + 1)
            for at, token in enumerate(tokens)
            if (token in _WRITES and (at == 0 or tokens[at - 1] in ("(", ")", "analyze")))
            or (token == "into" and self.verb == "select")
            or (at == 0 and self.copies_in)
        ]
        if not found and self.verb == "select" and "from" not in tokens:
            before = [tokens[at - 1] for at, token in enumerate(tokens) if token == "("]
            called = [_unquoted(name) for name in before if name[0].isalpha() or name[0] in '_"']
            found = [ANY_TABLE for name in called if name not in _PURE and not name.startswith("pg_")]
        return tuple(dict.fromkeys(found))

    def _name_at(self, at: int) -> str:
        """Return the table that is named at this token, without its schema."""
        tokens = (*self.tokens[at : at + 8], "", "")
        at = next(at for at, token in enumerate(tokens) if token not in ("into", "from", "only"))
        while at + 2 < len(tokens) and tokens[at + 1] == ".":
            at += 2
        return _unquoted(tokens[at])

    @property
    def copies_in(self) -> bool:
        """Whether it is a COPY whose data the client sends."""
        return self.verb == "copy" and "stdin" in self.tokens

    @property
    def is_plain_write(self) -> bool:
        """Whether it changes rows, and its reply is mostly an acknowledgement."""
        return self.verb in _WRITES or self.copies_in

    @property
    def reads_data(self) -> bool:
        """Whether its answer can depend on what was written before."""
        return bool(self.tables) or "from" in self.tokens or self.verb in ("table", "fetch", "move", "copy", "show")

    @property
    def advisory(self) -> list[str]:
        """The functions of advisory locks that it calls."""
        return [token for token in self.tokens if token.startswith(("pg_advisory_", "pg_try_advisory_"))]

    @property
    def takes_locks(self) -> bool:
        """Whether another session's locks may hold it up, and its own may hold up others."""
        pairs = zip(self.tokens, self.tokens[1:], strict=False)
        locks_rows = "for" in self.words and any(a == "for" and b in ("update", "share", "no", "key") for a, b in pairs)
        return bool(self.tables) or locks_rows or self.verb == "lock" or any("_lock" in each for each in self.advisory)

    @property
    def tries_locks(self) -> bool:
        """Whether its answer tells of other sessions' locks, for which it does not wait."""
        return {"skip", "locked"} <= self.words or "nowait" in self.words or any("_try_" in n for n in self.advisory)

    @property
    def name(self) -> str:
        """The savepoint, cursor or prepared statement that a statement such as RELEASE or FETCH names."""
        return _unquoted(self.tokens[min(1, len(self.tokens) - 1) if self.verb == "declare" else -1])

    @property
    def shape(self) -> tuple[str, ...]:
        """The tokens with `?` for each value, together with its sign and its cast."""
        found: list[str] = []
        for token in self.tokens:
            if found[-3:] == ["?", ":", ":"]:
                del found[-2:]
            elif is_value(token):
                if found[-1:] == ["-"] and found[-2:-1] in (["("], [","], ["="]):
                    del found[-1]
                found.append("?")
            else:
                found.append(token)
        return tuple(found)


def parse(text: str) -> Statement:
    """Return the statement that a text holds."""
    if text not in _parsed:
        if len(_parsed) > 10_000:
            _parsed.clear()
        _parsed[text] = Statement(text)
    return _parsed[text]
