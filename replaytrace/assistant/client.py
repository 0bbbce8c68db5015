"""Sends requests to a model. Every request is masked, counted against the user's limits, and retried on a fault."""

import os
import re
import threading
import time
import warnings
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from typing import Any, NotRequired, TypedDict

from replaytrace.assistant import messages as chat
from replaytrace.assistant.messages import Message, Reply, ToolCall
from replaytrace.assistant.options import ModelOptions
from replaytrace.assistant.schema import Declaration
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import Masker

_ATTEMPTS = 3
_FIRST_WAIT = 1.0
# Without a Retry-After, the waits between the attempts add up to more than the minute that most limits last.
_RATE_LIMIT_WAITS = (15.0, 50.0)
_LONGEST_WAIT = 900.0
_THINKING_TOKENS = 16_000
_CACHE_MARKS = ({"location": "message", "role": "system"}, {"location": "message", "index": -1})
_OVERFLOW = re.compile(r"context.{0,12}(length|window|size)|prompt is too long|too many tokens", re.IGNORECASE)
_NO_TOOLS = re.compile(r"\btool|function.?call", re.IGNORECASE)


class OfferedTool(TypedDict):
    """A tool within a `Request`."""

    type: str
    function: Declaration


class Request(TypedDict):
    """What is sent to the model, and what `--dry-run` prints."""

    model: str
    messages: Sequence[Message]
    tools: NotRequired[list[OfferedTool]]
    max_tokens: int


class ModelError(ReplaytraceError):
    """The model could not be reached, or would not answer."""


class LimitReached(ModelError):
    """The next request would pass the limit on tokens or cost."""


class Cancelled(ModelError):
    """The user stopped the question."""

    def __init__(self) -> None:
        super().__init__("Cancelled.")


class DryRun(Exception):
    """Raised in place of sending a request. It carries that request."""

    def __init__(self, request: Request) -> None:
        self.request = request


@dataclass
class Usage:
    """What has been spent so far. `cost` is in dollars, or None if the price is unknown."""

    requests: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    cost: float | None = 0.0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens


class Model:
    """A connection to one model. With `dry_run`, a request raises `DryRun` and is not sent."""

    def __init__(self, options: ModelOptions, masker: Masker, *, dry_run: bool = False) -> None:
        self.options = options
        self.usage = Usage()
        self.cancel = threading.Event()
        self._masker = masker
        self._dry_run = dry_run
        self._native_tools = options.tool_calls == "auto"
        self._room: int | None = None
        self._thinks = False

    def complete(self, messages: Sequence[Message], tools: Sequence[Declaration] = ()) -> Reply:
        """Send the messages, and wait for the whole reply."""
        exchange = self._exchange(messages, tools, stream=False)
        while True:
            try:
                next(exchange)
            except StopIteration as end:
                reply: Reply = end.value
                return reply

    def stream(self, messages: Sequence[Message], tools: Sequence[Declaration] = ()) -> Generator[str, None, Reply]:
        """Yield the reply's text as it arrives, and return the whole reply."""
        return self._exchange(messages, tools, stream=True)

    def _exchange(
        self, messages: Sequence[Message], tools: Sequence[Declaration], *, stream: bool
    ) -> Generator[str, None, Reply]:
        attempt = 0
        while True:
            request = self._request(messages, tools)
            if self._dry_run:
                raise DryRun(request)
            self._check_limits(request)
            pieces: list[str] = []
            try:
                response = transport().completion(**request, **self._connection_options(stream))
                if stream:
                    response = yield from self._follow(response, pieces, request)
                reply = _read(response, chat.digest(request["messages"], tools))
            except ReplaytraceError:
                raise
            except Exception as error:  # litellm has no base class for its errors, and lets its parsers' through.
                if pieces:
                    raise ModelError(f"The reply of {self.options.model} broke off: {self._quote(error)}") from None
                attempt += 1
                self._recover(error, request, attempt)
                continue
            self._count(request, reply, response.usage)
            if reply.reasoning and not self._thinks:
                self._thinks = True
                if reply.cut and not pieces:
                    continue  # Its thinking used up a limit that had left no room for it.
            if tools and not reply.calls and (written := chat.written_calls(reply.text, self.usage.requests)):
                return replace(reply, text="", calls=written, cut=False)
            return reply

    def _request(self, messages: Sequence[Message], tools: Sequence[Declaration]) -> Request:
        # Masking comes before cutting, which could leave a secret without the name that gives it away.
        messages = [
            {**masked, "thinking_blocks": one["thinking_blocks"]} if "thinking_blocks" in one else masked
            for one, masked in zip(messages, self._masker.data(messages), strict=True)
        ]
        if not (self._native_tools and tools):
            messages = chat.with_json_tools(messages, tools)
        if self._room is not None:
            messages = chat.shrink(messages, self._room)
        messages = chat.with_valid_thinking(messages, tools)
        request: Request = {"model": self.options.model, "messages": messages, "max_tokens": self.options.reply_tokens}
        if self._native_tools and tools:
            request["tools"] = [{"type": "function", "function": tool} for tool in tools]
        return request

    def _connection_options(self, stream: bool) -> dict[str, object]:
        options = self.options
        connection: dict[str, object] = {"timeout": options.timeout, "max_retries": 0}
        if stream:
            connection |= {"stream": True, "stream_options": {"include_usage": True}}
        if options.model.startswith("anthropic/") or "claude" in options.model:  # The others cache unasked.
            connection["cache_control_injection_points"] = [dict(mark) for mark in _CACHE_MARKS]
        if options.api_base:
            connection["api_base"] = options.api_base
            # The OpenAI client wants a key even where the server does not.
            if options.model.startswith("openai/") and not os.environ.get("OPENAI_API_KEY"):
                connection["api_key"] = "unused"
        return connection

    def _follow(self, response: Any, pieces: list[str], request: Request) -> Generator[str, None, Any]:
        """Yield the text of a stream, and return the response that it adds up to."""
        chunks, ids, numbers = [], list[str | None](), dict[int, int]()
        for chunk in response:
            if self.cancel.is_set():
                raise Cancelled
            chunks.append(chunk)
            for choice in chunk.choices[:1]:
                for part in choice.delta.tool_calls or ():
                    # Gemini's OpenAI endpoint gives parallel calls one index, and the builder would merge them.
                    if part.index not in numbers or (part.id and part.id != ids[numbers[part.index]]):
                        numbers[part.index] = len(ids)
                        ids.append(part.id)
                    part.index = numbers[part.index]
                if choice.delta.content:
                    pieces.append(choice.delta.content)
                    yield choice.delta.content
        whole = transport().stream_chunk_builder(chunks, messages=request["messages"])
        parts = (part for chunk in chunks for choice in chunk.choices[:1] for part in choice.delta.tool_calls or ())
        extras = {part.id: extra for part in parts if (extra := getattr(part, "extra_content", None))}
        for call in whole.choices[0].message.tool_calls or ():  # The builder leaves these out.
            call.extra_content = extras.get(call.id)
        return whole

    def _check_limits(self, request: Request) -> None:
        if self.cancel.is_set():
            raise Cancelled
        options, prompt = self.options, _estimate(request)
        if self.usage.tokens + prompt > options.max_tokens:
            raise LimitReached(f"Stopped at the limit of {options.max_tokens:,} tokens. Raise it with --max-tokens.")
        known = self._known()
        self._thinks = self._thinks or bool(known.get("supports_reasoning"))
        wanted = options.reply_tokens + _THINKING_TOKENS * self._thinks
        wanted = max(min(wanted, known.get("max_output_tokens") or wanted), options.reply_tokens)
        request["max_tokens"] = max(1, min(wanted, options.max_tokens - self.usage.tokens - prompt))
        if options.max_cost is not None and self.usage.cost is not None:
            price = self._price(prompt, 0)
            if price is not None and self.usage.cost + price > options.max_cost:
                raise LimitReached(f"Stopped at the cost limit of ${options.max_cost:g}. Raise it with --max-cost.")

    def _count(self, request: Request, reply: Reply, usage: Any) -> None:
        prompt = getattr(usage, "prompt_tokens", 0) or _estimate(request)
        written = getattr(usage, "completion_tokens", 0) or chat.size([reply.message()]) // chat.CHARACTERS_PER_TOKEN
        cached = {
            name: getattr(usage, name, 0) or 0 for name in ("cache_read_input_tokens", "cache_creation_input_tokens")
        }
        price = self._price(prompt, written, **cached)
        self.usage.requests += 1
        self.usage.prompt_tokens += prompt
        self.usage.reply_tokens += written
        self.usage.cost = None if price is None or self.usage.cost is None else self.usage.cost + price

    def _known(self) -> dict[str, Any]:
        """The model's entry in litellm's own table. Asked about one that has none, litellm may call the provider."""
        table, name = transport().model_cost, self.options.model
        return table.get(name) or table.get(name.partition("/")[2]) or {}

    def _price(self, prompt: int, written: int, **cached: int) -> float | None:
        if not self._known():
            return None
        try:
            costs = transport().cost_per_token(self.options.model, prompt, written, **cached)
            return float(sum(costs)) or None
        except Exception:
            return None

    def _recover(self, error: Exception, request: Request, attempt: int) -> None:
        """Prepare the next attempt, or raise what the user can do about the error."""
        litellm, options = transport(), self.options
        name, said, status = options.model, self._quote(error), getattr(error, "status_code", None)
        last = attempt >= _ATTEMPTS
        if isinstance(error, litellm.ContextWindowExceededError) or (status in (400, 413) and _OVERFLOW.search(said)):
            if last:
                raise ModelError(
                    f"The request does not fit the context of {name}, even when cut down. "
                    f"Lower --context-tokens and --reply-tokens, or choose a larger model. It said: {said}"
                ) from None
            self._room = chat.size(request["messages"]) // 2
            return
        if status in (401, 403) or (re.search(r"api.?key", said, re.IGNORECASE) and status != 429):
            raise ModelError(
                f"The key for {name} is missing or was refused. Set the provider's variable, such as "
                f"OPENAI_API_KEY or ANTHROPIC_API_KEY. It said: {said}"
            ) from None
        # A server that has no tool calls may say so with a 500, but so may one that stumbled over a single reply.
        if "tools" in request and _NO_TOOLS.search(said) and (status in (400, 404, 422) or (status == 500 and last)):
            self._native_tools = False
            return
        if "provider not provided" in said.lower():
            raise ModelError(
                f"The provider of the model {name!r} is unknown. Write it as PROVIDER/NAME; "
                "for a local server, use openai/NAME with --api-base URL."
            ) from None
        if status in (400, 402, 404, 422):
            raise ModelError(f"{name} refused the request. Check --model and --api-base. It said: {said}") from None
        if not last:
            usual = _RATE_LIMIT_WAITS[attempt - 1] if status == 429 else _FIRST_WAIT * 2 ** (attempt - 1)
            wait = usual if (asked := _retry_after(error)) is None else asked
            if wait > _LONGEST_WAIT:
                raise ModelError(f"{name} asks for a wait of {wait / 60:.0f} minutes. Try again then. It said: {said}")
            if self.cancel.wait(wait):
                raise Cancelled from None
            return
        if isinstance(error, litellm.Timeout):
            problem = f"did not answer within {options.timeout:g} s in {attempt} attempts. Raise --model-timeout"
        elif status == 429:
            problem = f"is still over its rate limit or quota after {attempt} attempts. Try again later"
        else:
            place = f" at {options.api_base}" if options.api_base else ""
            problem = f"gave no usable reply in {attempt} attempts. Check that its server{place} is running"
        raise ModelError(self._masker.text(f"{name} {problem}. It said: {said}")) from None

    def _quote(self, error: Exception) -> str:
        text = re.sub(r"^(litellm\.\w+: |\w+Error: |\w+Exception - )+", "", str(error).split("\nTraceback")[0])
        return " ".join(self._masker.text(text).split())[:400]


def _read(response: Any, request_digest: str) -> Reply:
    choice = response.choices[0]
    calls = tuple(
        ToolCall(call.id, call.function.name or "", call.function.arguments or "", getattr(call, "extra_content", None))
        for call in choice.message.tool_calls or ()
    )
    names = ("reasoning_content", "thinking_blocks")
    reasoning = {name: value for name in names if (value := getattr(choice.message, name, None))}
    if "thinking_blocks" in reasoning:
        reasoning["bound_to"] = request_digest
    return Reply(choice.message.content or "", calls, choice.finish_reason == "length", reasoning)


def _estimate(request: Request) -> int:
    return (chat.size(request["messages"]) + len(str(request.get("tools", "")))) // chat.CHARACTERS_PER_TOKEN


def _retry_after(error: Exception) -> float | None:
    """Return the seconds that a Retry-After header asks for, as a number or as a date."""
    asked = (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", "")
    if date := parsedate_tz(asked):
        return max(mktime_tz(date) - time.time(), 0.0)
    return float(asked) if re.fullmatch(r"\d+(\.\d*)?", asked) else None


@cache
def transport() -> Any:
    """Import litellm, which carries every request. That takes seconds, so most tests put a stand-in here."""
    # Unless these are set first, litellm fetches lists of prices and headers, and reads the project's .env file.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    try:
        import litellm
    except ImportError:
        raise ModelError(
            "Talking to a model needs litellm. Install it with `pip install '.[ai]'` in the replaytrace checkout."
        ) from None
    warnings.filterwarnings("ignore", ".* is using the `ReadOnly` qualifier")  # about litellm's own types
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    return litellm
