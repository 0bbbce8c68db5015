"""Reads the parts that the bodies of every model API have in common: streams, text, tool requests and token counts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from replaytrace.analysis.timeline.events import ToolRequest

type Json = dict[str, Any]


def stream_events(body: bytes) -> Iterator[Json]:
    """Yield the JSON of each server-sent event, line or item of a list. One that was cut off is left out."""
    if body.lstrip().startswith(b"["):
        yield from json.loads(body)
        return
    pieces = body.splitlines()
    if not body.lstrip().startswith(b"{"):
        events = body.replace(b"\r\n", b"\n").split(b"\n\n")
        pieces = [b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:")) for event in events]
    for piece in pieces:
        try:
            parsed = json.loads(piece)
        except ValueError:
            continue
        if isinstance(parsed, dict):
            yield parsed


def text_of(content: Any) -> str:
    """Return the text of a string, a typed part or a list of those. A part without text is named by its type."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, dict):
        named = content.get("text", content.get("refusal") or content.get("url"))
        return f"[{content.get('type', 'content')}]" if named is None else str(named)
    return "\n".join(map(text_of, content))


def tool_request(identifier: Any, name: Any, arguments: Any, result: str | None = None) -> ToolRequest:
    """Make a tool request, whose arguments may be JSON text."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except ValueError:
            arguments = str(arguments)
    return ToolRequest(str(identifier or ""), str(name), arguments, result)


def token_count(usage: Json | None, *names: str) -> int | None:
    """Add up the counts with these names, or return None if there is none."""
    counts = [count for name in names if isinstance(count := (usage or {}).get(name), int)]
    return sum(counts) if counts else None
