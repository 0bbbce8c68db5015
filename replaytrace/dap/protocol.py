"""The protocol's messages and framing, and the request that handlers are given."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from replaytrace.errors import ReplaytraceError

type Json = dict[str, Any]
type Later = Callable[[], Json | None]
"""What a handler returns for slow work, which then runs beside the requests that follow."""


@dataclass
class Request:
    """One request from the editor."""

    seq: int
    command: str
    arguments: Json
    cancel: threading.Event = field(default_factory=threading.Event)
    afterwards: list[Callable[[], object]] = field(default_factory=list)
    """What to do once the response has been sent. Editors expect `stopped` after the response, not before it."""


class Connection:
    """Reads and writes messages. Any thread may send."""

    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader, self._writer = reader, writer
        self._lock, self._seq = threading.Lock(), 0

    def receive(self) -> Request | None:
        """Return the next request, or None once the editor has closed the stream."""
        while True:
            headers = {}
            while line := self._reader.readline(1000).strip():
                name, _, value = line.lower().partition(b":")
                headers[name] = value
            if not headers:
                return None
            try:
                message = json.loads(self._reader.read(int(headers[b"content-length"])))
                if message["type"] == "request":
                    return Request(message["seq"], str(message["command"]), dict(message.get("arguments") or {}))
            except (KeyError, ValueError, TypeError):
                raise ReplaytraceError(
                    "The input is not the Debug Adapter Protocol. `replaytrace dap` is for an editor to start."
                ) from None

    def respond(self, request: Request, body: Json | None = None, error: str | None = None) -> None:
        """Send a request's result, or the message of its failure."""
        message: Json = {"type": "response", "request_seq": request.seq, "command": request.command}
        if error is None:
            self._send(message | {"success": True, "body": body or {}})
        elif request.cancel.is_set():
            self._send(message | {"success": False, "message": "cancelled"})
        else:
            # The format is a template, so the text goes in as a variable: it may hold braces.
            shown = {
                "id": 1,
                "format": "{text}",
                "variables": {"text": error},
                "showUser": request.command != "evaluate",
            }
            self._send(message | {"success": False, "message": error, "body": {"error": shown}})

    def event(self, name: str, **body: object) -> None:
        """Send an event."""
        self._send({"type": "event", "event": name, "body": body})

    def _send(self, message: Json) -> None:
        with self._lock:
            self._seq += 1
            payload = json.dumps(message | {"seq": self._seq}).encode()
            self._writer.write(b"Content-Length: %d\r\n\r\n%b" % (len(payload), payload))
            self._writer.flush()
