"""Finds where HTTP/1 messages begin and end in a byte stream.

The traced process cannot import a library for this, and the timeline must split messages exactly as forks do, so both
use this module. It is as lenient as clients are, since it only reads traffic that a program accepted.
"""

from __future__ import annotations

_LONGEST_HEAD = 1 << 20
_LONGEST_METHOD = 20
_LARGEST_BODY = 1 << 28

# These differ between two sends of what is, to the server, the same request.
_VOLATILE_HEADERS = frozenset(
    b"baggage connection content-length date idempotency-key keep-alive request-id sentry-trace traceparent "
    b"tracestate transfer-encoding x-amz-date x-correlation-id x-request-id x-stainless-read-timeout "
    b"x-stainless-retry-count x-stainless-timeout".split()
)


class NotHttp(Exception):
    """The bytes cannot be an HTTP/1 message."""


class Message:
    """One request or response within a stream. `end` is None until all of it is there."""

    __slots__ = ("_cursor", "_spans", "chunked", "end", "headers", "length", "words")

    def __init__(self, head: bytes, body_start: int) -> None:
        first, *rest = head.splitlines()
        self.words = [*first.split(None, 2), b"", b""][:3]
        self.headers = [(name.strip(), value.strip()) for name, _, value in (line.partition(b":") for line in rest)]
        self.end: int | None = None
        self.chunked = b"chunked" in self.header(b"transfer-encoding").lower()
        length = self.header(b"content-length")
        self.length = int(length) if length.isdigit() else None
        self._cursor = body_start
        self._spans: list[tuple[int, int]] = []

    def header(self, name: bytes) -> bytes:
        """Return the values of a header, joined by commas. `name` must be in lower case."""
        return b", ".join(value for key, value in self.headers if key.lower() == name)

    @property
    def status(self) -> int:
        return int(self.words[1])

    @property
    def open_ended(self) -> bool:
        """Whether only the end of the connection ends the body."""
        return not self.chunked and self.length is None

    @property
    def closes(self) -> bool:
        """Whether the sender of this response hangs up after it."""
        connection = self.header(b"connection").lower()
        old = self.words[0] == b"HTTP/1.0" and b"keep-alive" not in connection
        return self.open_ended or old or b"close" in connection

    def advance(self, stream: bytes | bytearray, ended: bool = False) -> bool:
        """Look at what the stream has gained since the last call, and say whether the message is whole."""
        if self.end is not None:
            return True
        if self.chunked:
            self._advance_chunks(stream)
            return self.end is not None
        stop = len(stream) if self.length is None else self._cursor + self.length
        self._spans = [(self._cursor, stop)]
        if ended if self.length is None else stop <= len(stream):
            self.end = stop
        return self.end is not None

    def _advance_chunks(self, stream: bytes | bytearray) -> None:
        while (line_end := stream.find(b"\n", self._cursor)) >= 0:
            digits = bytes(stream[self._cursor : line_end]).partition(b";")[0].strip()
            if not digits:  # the line break after a chunk's data
                self._cursor = line_end + 1
                continue
            if digits.strip(b"0123456789abcdefABCDEF"):
                raise NotHttp
            size = int(digits, 16)
            if not size:
                self.end = _after_blank_line(stream, line_end)
                return
            self._spans.append((line_end + 1, line_end + 1 + size))
            self._cursor = line_end + 1 + size

    def body(self, stream: bytes | bytearray) -> bytes:
        """As much of the body as the stream holds, without chunk marks and still compressed."""
        return b"".join(stream[start:stop] for start, stop in self._spans)


def _after_blank_line(stream: bytes | bytearray, start: int) -> int | None:
    while (line_end := stream.find(b"\n", start)) >= 0:
        if stream.startswith((b"\r\n", b"\n"), line_end + 1):
            return stream.find(b"\n", line_end + 1) + 1
        start = line_end + 1
    return None


def _read_head(stream: bytes | bytearray, start: int) -> Message | None:
    body_start = _after_blank_line(stream, start)
    if body_start is None:
        if len(stream) - start > _LONGEST_HEAD:
            raise NotHttp
        return None
    return Message(bytes(stream[start:body_start]).rstrip(), body_start)


def request_at(stream: bytes | bytearray, start: int = 0) -> Message | None:
    """The request that starts there, or None while its head is unfinished."""
    if start >= len(stream):
        return None
    method = stream[start : start + _LONGEST_METHOD + 1].partition(b" ")[0]
    if not (method.isupper() and method.replace(b"-", b"").isalpha() and len(method) <= _LONGEST_METHOD):
        raise NotHttp
    line_end = stream.find(b"\n", start)
    if line_end >= 0 and not stream[start:line_end].rstrip().endswith((b" HTTP/1.1", b" HTTP/1.0")):
        raise NotHttp
    message = _read_head(stream, start)
    if message:
        if message.open_ended:
            message.length = 0
        message.advance(stream)
    return message


def response_at(stream: bytes | bytearray, start: int, request: Message, ended: bool = False) -> Message | None:
    """The final response that starts there or after some interim ones, or None while its head is unfinished."""
    while True:
        if not b"HTTP/1.".startswith(stream[start : start + 7]):
            raise NotHttp
        message = _read_head(stream, start)
        if message is None:
            return None
        if not message.words[1].isdigit():
            raise NotHttp
        status = message.status
        tunnel = request.words[0] == b"CONNECT" and status < 300
        if status < 200 or status in (204, 304) or request.words[0] == b"HEAD" or tunnel:
            message.chunked, message.length = False, 0
        message.advance(stream, ended)
        if status >= 200 or status == 101 or message.end is None:
            return message
        start = message.end


def identity(request: Message, stream: bytes | bytearray) -> tuple[object, ...]:
    """Return the parts of a request that decide its reply, so that equal requests can be matched."""
    headers = sorted((name.lower(), value) for name, value in request.headers if name.lower() not in _VOLATILE_HEADERS)
    body = request.body(stream)
    boundary = request.header(b"content-type").partition(b"boundary=")[2].partition(b";")[0].strip(b'"')
    if boundary:  # a multipart boundary is random
        headers = [(name, value.replace(boundary, b"")) for name, value in headers]
        body = body.replace(boundary, b"")
    return request.words[0], request.words[1], tuple(headers), body


def url(request: Message, secure: bool, peer: str) -> str:
    """Return a request's full URL. `peer` names the host if the request has no Host header."""
    target = request.words[1].decode("latin-1")
    if not target.startswith("/"):
        return target
    return f"{'https' if secure else 'http'}://{request.header(b'host').decode('latin-1') or peer}{target}"


def decoded_body(message: Message, stream: bytes) -> bytes | None:
    """The body without its compression. None if that is unknown, damaged, or hides more than we will unpack."""
    body = message.body(stream)
    for coding in reversed(message.header(b"content-encoding").lower().replace(b",", b" ").split()):
        if body and coding != b"identity":
            try:
                body = _decompress(coding, body)
            except Exception:  # each library has an error of its own
                return None
            if len(body) >= _LARGEST_BODY:
                return None
    return body


def _decompress(coding: bytes, data: bytes) -> bytes:
    plain: bytes
    if coding in (b"gzip", b"x-gzip", b"deflate"):
        import zlib

        has_header = coding != b"deflate" or (data[0] & 15 == 8 and int.from_bytes(data[:2]) % 31 == 0)
        plain = zlib.decompressobj(47 if has_header else -15).decompress(data, _LARGEST_BODY)
    elif coding == b"br":
        plain = __import__("brotli").Decompressor().process(data, output_buffer_limit=_LARGEST_BODY)
    elif coding == b"zstd":
        reader = __import__("zstandard").ZstdDecompressor().stream_reader(data, read_across_frames=True)
        plain = reader.read(_LARGEST_BODY)
    else:
        raise ValueError(coding)
    return plain


def reframed(message: Message, body: bytes) -> bytes:
    """Return the message with another body, which is sent whole and uncompressed."""
    stale = (b"content-length", b"transfer-encoding", b"content-encoding", b"content-md5", b"content-digest")
    lines = [b" ".join(message.words)]
    lines += [name + b": " + value for name, value in message.headers if name.lower() not in stale]
    return b"\r\n".join([*lines, b"Content-Length: %d" % len(body), b"", body])
