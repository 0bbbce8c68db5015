"""Cutting byte streams into HTTP messages, which forks and the timeline share."""

import gzip
import zlib

import brotli
import pytest
import zstandard

from replaytrace.analysis.timeline import HttpExchange
from replaytrace.analysis.timeline.providers import model_call
from replaytrace.wire import http

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def request(data: bytes = b"GET / HTTP/1.1\r\n\r\n") -> http.Message:
    message = http.request_at(data)
    assert message
    return message


@pytest.mark.parametrize(
    ("method", "stream", "body"),
    [
        (b"GET", b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n\r\n\r\n", b"\r\n\r\n"),
        (b"GET", CHUNKED + b"3;x=y\r\n0\r\n\r\nA\r\n0123456789\r\n0\r\nTrailer: 1\r\n\r\n", b"0\r\n0123456789"),
        (b"GET", b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200\ncontent-length:1\n\nx", b"x"),
        (b"GET", b"HTTP/1.1 304 Not Modified\r\nContent-Length: 9\r\n\r\n", b""),
        (b"HEAD", CHUNKED, b""),
    ],
)
def test_a_response_ends_at_its_last_byte_and_not_before(method: bytes, stream: bytes, body: bytes) -> None:
    asked = request(method + b" / HTTP/1.1\r\n\r\n")
    for length in range(len(stream)):
        partial = http.response_at(stream[:length], 0, asked)
        assert partial is None or partial.end is None, length
        assert partial is None or (partial.advance(stream) and partial.body(stream) == body), length
    whole = http.response_at(stream + b"HTTP/1.1 200 OK\r\n", 0, asked)
    assert whole and (whole.end, whole.body(stream)) == (len(stream), body)


@pytest.mark.parametrize(
    "stream", [b"*1\r\n$4\r\nPING\r\n", b"GET key\r\n", b"PRI * HTTP/2.0\r\n\r\n", b"\x16\x03\x01"]
)
def test_other_protocols_are_not_taken_for_http(stream: bytes) -> None:
    with pytest.raises(http.NotHttp):
        http.request_at(stream)


def test_requests_are_the_same_despite_framing_ids_and_boundaries() -> None:
    def identity(headers: bytes, boundary: bytes, body: bytes) -> object:
        data = b"POST /a HTTP/1.1\r\nContent-Type: multipart/form-data; boundary=%b\r\n%b\r\n\r\n%b"
        stream = data % (boundary, headers, body)
        return http.identity(request(stream), stream)

    first = identity(b"Content-Length: 4\r\nX-Request-Id: 1", b"AAA", b"AAAx")
    assert first == identity(b"Transfer-Encoding: chunked", b"BBB", b"4\r\nBBBx\r\n0\r\n\r\n")
    assert first != identity(b"Content-Length: 4", b"AAA", b"AAAy")
    assert first != identity(b"Content-Length: 4\r\nAuthorization: other", b"AAA", b"AAAx")


@pytest.mark.parametrize(
    ("coding", "packed", "body"),
    [
        (b"gzip", gzip.compress(b"text", mtime=0), b"text"),
        (b"deflate", zlib.compress(b"text"), b"text"),
        (b"deflate", zlib.compress(b"text", wbits=-15), b"text"),
        (b"br", brotli.compress(b"text"), b"text"),
        (b"zstd, gzip", gzip.compress(zstandard.compress(b"text"), mtime=0), b"text"),
        (b"gzip", b"damaged", None),
        (b"unknown", b"text", None),
    ],
)
def test_compression_is_undone(coding: bytes, packed: bytes, body: bytes | None) -> None:
    stream = b"HTTP/1.0 200 OK\r\nContent-Encoding: %b\r\n\r\n%b" % (coding, packed)
    message = http.response_at(stream, 0, request(), ended=True)
    assert message and http.decoded_body(message, stream) == body


@pytest.mark.parametrize("path", ["chat/completions", "responses", "messages"])
@pytest.mark.parametrize("body", [b"", b"<html>", b'{"choices": 3, "output": 3, "content": 3}', b"data: [1]\n\n"])
def test_a_model_reply_of_an_unknown_form_is_an_error_and_not_an_empty_reply(path: str, body: bytes) -> None:
    asked = b'{"model": "m", "messages": []}'
    call = model_call(HttpExchange("POST", f"http://127.0.0.1/v1/{path}", (), asked, 200, (), body))
    assert call and call.error and "unknown form" in call.error
