"""Highlights a source file, and finds the names that each line uses and assigns."""

from __future__ import annotations

import re
from functools import lru_cache

from pygments.lexers.python import PythonLexer
from pygments.token import Token, _TokenType

type Line = list[tuple[str, str]]
"""Pieces of text, each with its role, such as `keyword`, `string` or none."""

_ROLES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Keyword.Constant: "number",
    Token.Operator.Word: "keyword",
    Token.Literal.String: "string",
    Token.Literal.String.Doc: "comment",
    Token.Literal.Number: "number",
    Token.Name.Function: "function",
    Token.Name.Class: "function",
    Token.Name.Decorator: "builtin",
    Token.Name.Builtin: "builtin",
    Token.Name.Exception: "builtin",
}
_LONGEST = 1000
_PAGE = 60
_DEFINITION = re.compile(r"\s*(?:async def|def|class) \w")
_TRIPLE = re.compile(r"""\"\"\"|'''""")
_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*(?:\.[^\W\d]\w*)*")

_BINDING = re.compile(r"^([^(=]*?)(?::[^=]*)?(?<![=!<>])(?:<<|>>)?=(?!=)|\bfor (.*?) in\b|\bas (\w+)|(\w+) *:=")


@lru_cache(maxsize=256)
def _role(token: _TokenType) -> str:
    kind: _TokenType | None = token
    while kind is not None and kind not in _ROLES:
        kind = kind.parent
    return _ROLES[kind] if kind is not None else ""


class Listing:
    """A source file, lexed a page at a time on first use, since lexing a long file would delay a key press."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = [line.expandtabs(4) for line in lines]
        self._lexer = PythonLexer(stripnl=False)
        self._pieces: dict[int, Line] = {}
        self._page_starts = self._find_pages()

    def __len__(self) -> int:
        return len(self.lines)

    def text(self, number: int) -> str:
        """Return a line's text, or an empty string if there is no such line. Lines are numbered from 1."""
        return self.lines[number - 1] if 1 <= number <= len(self.lines) else ""

    def pieces(self, number: int) -> Line:
        """Return a line split into highlighted pieces."""
        if not 1 <= number <= len(self.lines):
            return []
        if number not in self._pieces:
            self._lex(max(start for start in self._page_starts if start < number))
        return self._pieces[number]

    def names(self, number: int) -> list[str]:
        """Return the names and dotted names on a line, outside strings and comments, in order and once each."""
        return list(dict.fromkeys(_NAME.findall(self._code(number))))

    def targets(self, number: int) -> list[str]:
        """Return the names that a line appears to bind, or to store into."""
        code = self._code(number)
        if _DEFINITION.match(code):
            return self.names(number)
        bound = " ".join(part for groups in _BINDING.findall(code) for part in groups)
        return list(dict.fromkeys(_NAME.findall(re.sub(r"\[.*?\]", "", bound))))

    def _code(self, number: int) -> str:
        return "".join(" " if role in ("string", "comment") else text for text, role in self.pieces(number))

    def _find_pages(self) -> list[int]:
        """Indexes at which the lexer can start afresh: outside long strings, and by choice at a definition."""
        starts, quote = [0], ""
        for index, text in enumerate(self.lines):
            length = index - starts[-1]
            if not quote and length >= _PAGE and (length >= 3 * _PAGE or _DEFINITION.match(text)):
                starts.append(index)
            for mark in _TRIPLE.findall(text):
                quote = "" if mark == quote else quote or mark
        return starts

    def _lex(self, start: int) -> None:
        stop = next((later for later in self._page_starts if later > start), len(self.lines))
        page = [text if len(text) <= _LONGEST else text[:_LONGEST] + "…" for text in self.lines[start:stop]]
        lines: list[Line] = [[]]
        for _, token, value in self._lexer.get_tokens_unprocessed("\n".join(page) + "\n"):
            role = _role(token)
            for index, part in enumerate(value.split("\n")):
                if index:
                    lines.append([])
                line = lines[-1]
                if line and line[-1][1] == role:
                    line[-1] = (line[-1][0] + part, role)
                elif part:
                    line.append((part, role))
        self._pieces.update(zip(range(start + 1, stop + 1), lines, strict=False))
