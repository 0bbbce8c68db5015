"""The types of a timeline and its events."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from replaytrace.log.databases import DatabaseCommand

Kind = Literal["model", "tool", "http", "sql", "redis", "process"]


@dataclass(frozen=True)
class ToolRequest:
    """A model's request to run a tool. `arguments` is parsed JSON, or the raw text if it did not parse."""

    id: str
    name: str
    arguments: Any
    result: str | None = None
    """For a tool that the provider ran itself, such as a web search."""


@dataclass(frozen=True)
class Message:
    """One message of a conversation, in the same form for every provider. A tool's result has the role `tool`."""

    role: str
    text: str
    tool_requests: tuple[ToolRequest, ...] = ()
    tool_request_id: str | None = None


@dataclass(frozen=True)
class ModelCall:
    """A request to a language model and its reply, in the same form for every provider."""

    api: Literal[
        "openai.chat", "openai.responses", "anthropic.messages", "gemini.generate", "ollama.chat", "ollama.generate"
    ]
    model: str
    messages: tuple[Message, ...]
    tools_offered: tuple[str, ...]
    streamed: bool
    reply: str = ""
    reasoning: str = ""
    tools_chosen: tuple[ToolRequest, ...] = ()
    input_tokens: int | None = None
    output_tokens: int | None = None
    stop_reason: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class ToolCall:
    """A tool that a model asked for. `result` is what the model was told, or None if it never was.

    `moment` names the call of the recorded function that served it, such as `search@2`, if one was found.
    """

    name: str
    arguments: Any
    result: str | None
    request_id: str
    moment: str | None = None


@dataclass(frozen=True)
class HttpExchange:
    """A request and its reply, with bodies unchunked and decompressed. `served` means the program was the server."""

    method: str
    url: str
    request_headers: tuple[tuple[str, str], ...]
    request_body: bytes
    status: int | None
    response_headers: tuple[tuple[str, str], ...]
    response_body: bytes
    served: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Event:
    """One row of the timeline. `step` is where it began, and is -1 before the first step.

    `title` and `outcome` are one line each. `input_id` is what `fork --input` takes to replace the reply.
    A model call has both `model` and `http`; for `sql`, `redis` and `process`, `text` is the statement or the command.
    `database` is set for PostgreSQL and Redis.
    """

    kind: Kind
    step: int
    end_step: int
    start_ms: float
    duration_ms: float
    title: str
    outcome: str
    ok: bool = True
    input_id: int | None = None
    text: str = ""
    model: ModelCall | None = None
    tool: ToolCall | None = None
    http: HttpExchange | None = None
    database: DatabaseCommand | None = None

    def to_json(self) -> dict[str, Any]:
        """Plain data, with bodies as text and without the parts that this kind lacks."""
        return asdict(self, dict_factory=_plain_fields)


def _plain_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        name: value.decode("utf-8", "replace") if isinstance(value, bytes) else value
        for name, value in pairs
        if value is not None or name not in ("model", "tool", "http", "database")
    }


@dataclass(frozen=True)
class Row:
    """One row of two timelines set side by side. A side is None where only the other run has the event."""

    left: Event | None
    right: Event | None
    same: bool
    difference: str = ""
    """Where the bodies of two requests first differ."""


@dataclass(frozen=True)
class Timeline:
    """The events in the order they began. `notices` names the traffic that could not be decoded."""

    events: list[Event]
    notices: list[str] = field(default_factory=list)
