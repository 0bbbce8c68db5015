"""Masks secrets in whatever is bound for a model, an MCP client or a report.

A secret is known in three ways: by the name it is kept under, by its shape, or by being the value of a
secret-looking environment variable. A value that was found in any of these ways is remembered, and masked from then
on wherever it appears, also in part: the recorder cuts long strings, and programs print slices of them.
"""

import base64
import binascii
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "<secret>"

# Shorter values, such as "1" or "admin", would mask ordinary text if they were searched for everywhere.
_SHORTEST = 6
# A run of this many characters of a known secret is masked even where the rest of it is missing.
_FRAGMENT = 12
# Beside an ellipsis, a secret's start or end is masked at these lengths too.
_STUMPS = range(_FRAGMENT - 1, 3, -1)
_MOST_NAMED = 5000  # each costs memory and time

SECRET_HINT = re.compile(r"pass|pw|secret|token|key|auth|cookie|credential|session", re.IGNORECASE)
"""Is found in every name that `is_secret_name` accepts, and is much quicker."""

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "credential", "credentials", "authorization", "cookie"),
    *("apikey", "privatekey", "secretkey", "accesskey", "authtoken", "accesstoken", "sessionid"),
)
_KEY_KINDS = frozenset({"api", "private", "access", "signing", "encryption", "master", "license", "auth", "account"})
# These say something about a secret without being one: `password_file`, `token_url`, `secret_length`.
_ABOUT = frozenset(
    {"file", "path", "dir", "url", "uri", "name", "type", "kind", "len", "length", "count", "limit", "size", "index"}
    | {"field", "prompt", "sock", "socket", "enabled", "required", "ttl", "expiry", "expires", "error", "mode"}
)

_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----(?:[A-Za-z0-9+/=\s]|\\+[nr])*(?:-----END [A-Z ]{0,50}-----)?"
    r"|(?<![A-Za-z0-9])(?:"
    r"sk-(?=[\w-]{0,60}\d)[\w-]{16,}"
    r"|[sr]k_(?:live|test)_\w{12,}|whsec_\w{16,}"
    r"|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|xox[abeprs]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}"
    r"|AIza[\w-]{30,}|ya29\.[\w-]{20,}"
    r"|(?:hf|npm|gsk)_[A-Za-z0-9]{30,}|pypi-[\w-]{40,}|SG\.[\w-]{16,}\.[\w-]{16,}"
    r"|eyJ[\w-]{8,}\.eyJ[\w-]{8,}(?:\.[\w-]*)?"
    r")"
)
_AFTER_A_PREFIX = re.compile(
    r"://[^\s/:@'\"]{0,100}:([^\s/@'\"{}]{1,200})@"
    r"|\b(?:Bearer|Basic) ((?=[\w.~+/=-]{0,200}[\d=])[\w.~+/=-]{8,})"
    r"|(?i:(?:authorization|cookie|x-api-key|x-auth-token): )(?![{'\"]|str\b|None\b)([^\r\n'\"\\]{8,})"
)
# Quotes may carry backslashes, because reprs and JSON nest.
_QUOTED = re.compile(
    r"(?<![\w-])(?P<name>[\w-]{2,80})(?:\\*['\"])?\]?(?:: ?[\w.\[\] |]{1,40}?)?[ \t]*"
    r"(?:==|!=|[:=]|(?P<pair>(?<=['\"]),))[ \t]*[brf]{0,2}(?P<quote>\\{0,7}['\"])"
)
_BARE = re.compile(r"(?<![\w-])(?P<name>[\w-]{2,80})(?:=|: |(?P<flag> ))(?=(?P<value>[^\s'\"\\&;,(){}\[\]<>]{4,500}))")
_CODE = re.compile(r"[A-Za-z_][A-Za-z_.]*:?|-.*")
_WORDY = re.compile(r"[A-Za-z_ ]+")
_CREDENTIAL = re.compile(r"auth|access|api|refresh|bearer|secret|private|sign|encrypt|master|session", re.IGNORECASE)


def is_secret_name(name: str, *, environment: bool = False) -> bool:
    """Whether a variable, key, header or flag of this name probably holds a secret."""
    words = [word.lower() for word in _WORDS.findall(name)]
    if not words or words[-1] in _ABOUT:
        return False
    if any(word.endswith(_SECRET_ENDINGS) for word in words) or words[-1] == "token":
        return True
    if words[-1] == "key":
        return environment or (len(words) > 1 and words[-2] in _KEY_KINDS)
    if environment:
        return (words[-1] in ("pass", "pwd", "pw", "auth", "dsn", "pat") and len(words) > 1) or "token" in words
    return words[-1] in ("pwd", "pw") or words[-2:] == ["session", "id"] or (words[-1] == "pass" and words[0] == "db")


class Masker:
    """Replaces secrets with `MASK`. Give it the recorded environment and the present one."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._short: set[str] = set()
        self._fragments: set[str] = set()
        self._heads: set[str] = set()
        self._tails: set[str] = set()
        for environment in environments:
            self.learn_environment(environment)

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        """Learn the secrets in environment variables, by their names and by the look of their values."""
        for name, value in environment.items():
            if is_secret_name(name, environment=True):
                self.learn(value)
            else:
                self.notice(value)

    def learn_named(self, values: Iterable[tuple[str, str]]) -> None:
        """Learn the secrets among values that are kept under these names, such as those of a database's columns."""
        secrets = (value for name, value in values if _is_named_secret(name, value))
        for secret in set(islice(secrets, _MOST_NAMED)):
            self._remember(secret)

    def learn(self, secret: str) -> None:
        """Mask this value wherever it appears, also in the encodings that programs commonly give it."""
        if len(secret) < _SHORTEST or MASK in secret or secret.lower() in ("default", "enabled", "disabled"):
            return
        self._heads.update(secret[:length] for length in _STUMPS)
        self._tails.update(secret[-length:] for length in _STUMPS)
        raw = secret.encode(errors="replace")
        forms = {secret, repr(secret)[1:-1], repr(raw)[2:-1], json.dumps(secret)[1:-1], quote(raw, ""), quote_plus(raw)}
        forms.add(binascii.hexlify(raw).decode())
        # Inside a longer text, such as "user:password", base64 spells it in one of three ways.
        for shift in range(3):
            encoded = base64.b64encode(b"\0" * shift + raw).decode()
            forms.add(encoded[(0, 2, 3)[shift] : (shift + len(raw)) * 4 // 3])
        for form in forms:
            if len(form) >= _FRAGMENT:
                self._fragments.update(form[i : i + _FRAGMENT] for i in range(len(form) - _FRAGMENT + 1))
            elif len(form) >= _SHORTEST:
                self._short.add(form)

    def notice(self, text: str) -> None:
        """Remember the secrets that this text gives away by name or shape."""
        for start, end in _found(text):
            self._remember(text[start:end])

    def text(self, text: str) -> str:
        """Return the text with every secret replaced by a mask."""
        spans = list(_found(text))
        for start, end in spans:
            self._remember(text[start:end])
        spans += self._known(text)
        pieces: list[str] = []
        done = 0
        for start, end in sorted(spans):
            if start > done or not pieces:
                pieces += [text[done:start], MASK]
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def named(self, name: str, shown: str) -> str:
        """Mask the repr of a variable's or a function's value. A short secret is known only by that name."""
        return self.text(f"{name} = {shown}").removeprefix(f"{name} = ")

    def data(self, value: Any) -> Any:
        """Mask every string in JSON-like data. All of it is read first, so that the order does not matter."""
        self._walk(value, learning=True)
        return self._walk(value, learning=False)

    def _walk(self, value: Any, *, learning: bool) -> Any:
        if isinstance(value, str):
            if learning:
                self.notice(value)
            return value if learning else self.text(value)
        if isinstance(value, list | tuple):
            return [self._walk(item, learning=learning) for item in value]
        if not isinstance(value, dict):
            return value
        if isinstance(value.get("name"), str) and isinstance(value.get("value"), str):
            value = {**value, "value": self.named(value["name"], value["value"])}
        masked = {}
        for key, item in value.items():
            if isinstance(key, str) and isinstance(item, str) and _is_named_secret(key, item):
                self._remember(item)
                masked[key] = MASK
            else:
                masked[self._walk(key, learning=learning)] = self._walk(item, learning=learning)
        return masked

    def _remember(self, secret: str) -> None:
        # `password = "password"` and `key = "API_KEY"` must not take those words out of the sources.
        if secret.lower() not in _SECRET_ENDINGS and not re.fullmatch(r"[A-Z]+(_[A-Z]+)+|api_key", secret):
            self.learn(secret)

    def _known(self, text: str) -> Iterator[tuple[int, int]]:
        for secret in self._short:
            start = text.find(secret)
            while start >= 0:
                yield start, start + len(secret)
                start = text.find(secret, start + 1)
        for cut in re.finditer(r"…|\.\.\.", text):
            start, end = cut.span()
            yield from ((start - n, start) for n in _STUMPS if n <= start and text[start - n : start] in self._heads)
            yield from ((end, end + n) for n in _STUMPS if end + n <= len(text) and text[end : end + n] in self._tails)
        if fragments := self._fragments:
            for start in range(len(text) - _FRAGMENT + 1):
                if text[start : start + _FRAGMENT] in fragments:
                    yield start, start + _FRAGMENT


def _is_named_secret(name: str, value: str) -> bool:
    if not value or value == MASK or not is_secret_name(name, environment=name.isupper() and "_" in name):
        return False
    if name.lower() == "pwd" and value.startswith("/"):  # The working folder.
        return False
    # A lexer's tokens and a `SORT_KEY` are not credentials, and masking them would hide the bug.
    doubtful = re.search(r"(?:token|key)$", name, re.IGNORECASE) and not _CREDENTIAL.search(name)
    return not doubtful or (len(value) >= 8 and not _WORDY.fullmatch(value)) or (len(value) >= 20 and " " not in value)


def _found(text: str) -> Iterator[tuple[int, int]]:
    for match in _SHAPES.finditer(text):
        yield match.span()
    for match in _AFTER_A_PREFIX.finditer(text):
        if MASK not in match[0]:
            yield match.span(match.lastindex or 0)
    for match in _QUOTED.finditer(text):
        if is_secret_name(match["name"], environment=True) or is_secret_name(match["name"]):
            end = _closing_quote(text, match.end(), match["quote"])
            value = text[match.end() : end]
            # A pair such as a header has a value; a list of field names has none.
            if _is_named_secret(match["name"], value) and not (match["pair"] and _CODE.fullmatch(value)):
                yield match.end(), end
    for match in _BARE.finditer(text):
        name, value = match["name"], match["value"]
        if match["flag"] and not name.startswith("--"):
            continue
        # `password=password` and `token=self.token` are code; after a flag or in a URL a bare word is the value.
        literal = name.startswith("--") or text[match.start() - 1 : match.start()] in ("?", "&")
        literal = literal or (name.isupper() and "." not in value)
        if text[match.end("value") : match.end("value") + 1] in ("(", "["):
            continue
        if (literal or not _CODE.fullmatch(value)) and not value.startswith("-") and _is_named_secret(name, value):
            yield match.span("value")


def _closing_quote(text: str, start: int, quote: str) -> int:
    """Where the string that opened before `start` ends. One that was cut short ends with its line."""
    line_end = text.find("\n", start)
    limit = len(text) if line_end < 0 else line_end
    end = text.find(quote, start, limit)
    while end > start and text[end - 1] == "\\":
        end = text.find(quote, end + 1, limit)
    return limit if end < 0 else end
