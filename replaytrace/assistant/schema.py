"""The tools' names and parameters, and the check of the arguments that a model or an MCP client gives."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NotRequired, TypedDict, cast

from replaytrace.errors import ReplaytraceError

MOMENTS = (
    "A moment is a step number, STEP:LINE (as a row gives it after `at`), "
    "FILE:LINE (just before that line first runs), FILE:LINE@3 or FILE:LINE@last, "
    "FUNCTION or FUNCTION@2 (on entry), a test id, `failure` or `end`."
)
AT_A_MOMENT = ("set", "flip", "return", "raise")
"""The changes of a fork that need `at`."""


# The checked arguments of any tool. `replace` belongs to no tool: it is new text for the line that a hypothesis blames.
Arguments = TypedDict(
    "Arguments",
    {
        "recording": str,
        "at": str,
        "file": str,
        "find": str,
        "name": str,
        "function": str,
        "query": str,
        "expression": str,
        "if": str,
        "return": str,
        "raise": str,
        "patch": str,
        "replace": str,
        "other": str,
        "argument": str,
        "since": str,
        "event": str,
        "kind": str,
        "cwd": str,
        "frame": int,
        "last": int,
        "limit": int,
        "budget": int,
        "timeout": int,
        "until_failure": int,
        "all": bool,
        "chaos": bool,
        "edited": bool,
        "data": bool,
        "command": list[str],
        "page": int,
        "line": int,
        "schedule": int,
        "flip": bool,
        "set": list[str],
        "input": list[str],
    },
    total=False,
)


class Property(TypedDict):
    """The JSON Schema of one parameter."""

    type: str
    description: NotRequired[str]
    items: NotRequired[dict[str, str]]


class Schema(TypedDict):
    """The JSON Schema of a tool's arguments."""

    type: str
    properties: dict[str, Property]
    required: list[str]


class Declaration(TypedDict):
    """A tool as it is described to a model."""

    name: str
    description: str
    parameters: Schema


@dataclass(frozen=True)
class Parameter:
    type: str
    description: str = ""
    required: bool = False


@dataclass(frozen=True)
class Tool:
    """A tool's name, description and parameters. `own` leaves out `recording` and `page`, which most tools take."""

    name: str
    description: str
    fields: str
    """The main fields of its structured answer, with spaces between."""
    own: dict[str, Parameter] = field(default_factory=dict)
    runs_code: bool = False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return self.own if self is RECORDINGS or self is RECORD else self.own | _COMMON

    def declaration(self) -> Declaration:
        """Describe the tool for a model."""
        properties: dict[str, Property] = {}
        for name, one in self.parameters.items():
            properties[name] = {"type": one.type}
            if one.description:
                properties[name]["description"] = one.description
            if one.type == "array":
                properties[name]["items"] = {"type": "string"}
        required = [name for name, one in self.parameters.items() if one.required]
        schema: Schema = {"type": "object", "properties": properties, "required": required}
        return {"name": self.name, "description": self.description, "parameters": schema}

    def check(self, arguments: str | Mapping[str, object]) -> Arguments:
        """Check and convert the arguments of a call, or raise an error that says what is wrong."""
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, dict):
            raise ReplaytraceError(f"The arguments of {self.name} must be one JSON object.")
        checked = {}
        for name, value in given.items():
            if name not in self.parameters:
                raise ReplaytraceError(f"{self.name} has no parameter {name!r}. It has {', '.join(self.parameters)}.")
            if value not in (None, ""):
                checked[name] = _coerced(name, value, self.parameters[name].type)
        for name, one in self.parameters.items():
            if one.required and name not in checked:
                raise ReplaytraceError(f"{self.name} needs `{name}`. {one.description or self.description}")
        return cast(Arguments, checked)


def _coerced(name: str, value: object, kind: str) -> object:
    """Models often send "3" for 3, or one string for a list of them."""
    if kind == "string" and isinstance(value, str | int | float):
        return str(value)
    if kind == "integer" and str(value).isdecimal() and len(str(value)) < 10:
        return int(str(value))
    if kind == "boolean" and str(value).lower() in ("true", "false"):
        return str(value).lower() == "true"
    items = [value] if isinstance(value, str) else value
    if kind == "array" and isinstance(items, list) and all(isinstance(item, str) for item in items):
        return items
    wanted = {"integer": "a whole number", "array": "a list of strings"}.get(kind, f"a {kind}")
    raise ReplaytraceError(f"`{name}` must be {wanted}.")


_TEXT, _NUMBER, _SWITCH = Parameter("string"), Parameter("integer"), Parameter("boolean")
_NEEDED = Parameter("string", required=True)
_COMMON = {"recording": _TEXT, "page": _NUMBER}
_SOME = {"last": _NUMBER, "limit": _NUMBER}
_BUDGET = {"budget": Parameter("integer", "Seconds")}

FORK = Tool(
    "fork",
    "Replay with a change, in a sandbox. The verdict is fixed, broke, changed, same or inconclusive.",
    "verdict doubts recording",
    {
        "at": Parameter("string", "The moment for set, flip, return and raise"),
        "set": Parameter("array", "Each TARGET=EXPR"),
        "flip": Parameter("boolean", "Take the other branch"),
        "return": Parameter("string", "What the call returns instead"),
        "raise": _TEXT,
        "input": Parameter("array", "Each ID=EXPR; `old` is the recorded value"),
        "patch": Parameter("string", "A unified diff"),
        "schedule": Parameter("integer", "A seed for another order of threads and tasks"),
    },
    runs_code=True,
)
TOOLS = {
    tool.name: tool
    for tool in (
        Tool("summary", "The run's command, outcome, failed tests and last output.", "outcome"),
        Tool(
            "source",
            "A recorded `file` from `line` on, with run counts; or the lines that hold the text `find`.",
            "lines",
            {"file": _TEXT, "line": _NUMBER, "find": _TEXT},
        ),
        Tool(
            "state",
            "The stack, task and variables `at` a moment, or at its first hit where `if` holds. "
            "Narrow by `frame` (0 is innermost) or `name`.",
            "step stack locals",
            {"at": _NEEDED, "if": _TEXT, "frame": _NUMBER, "name": _TEXT},
        ),
        Tool(
            "calls",
            "A function's calls, with arguments and results. `argument` filters by text, such as qty=0.",
            "calls",
            {"function": _NEEDED, "argument": _TEXT, **_SOME},
        ),
        Tool("blocks", "One whole call, by id or moment: its code with the values.", "call lines", {"at": _NEEDED}),
        Tool(
            "history",
            "The values of a variable, such as self.items, oldest first. `last` gives the newest N.",
            "changes",
            {"name": _NEEDED, "function": _TEXT, **_SOME},
        ),
        Tool(
            "why",
            "The assignments, mutations, branches and inputs behind the failure, or behind `name` `at` a moment.",
            "chain",
            {"name": _TEXT, "at": _TEXT, "all": _SWITCH},
        ),
        Tool("localize", "Suspect lines, ranked by experiment.", "suspects", {"limit": _NUMBER, **_BUDGET}),
        Tool(
            "sql",
            "One DuckDB SELECT over steps, changes(step, function, name, value, number), calls, exceptions, "
            "inputs(id, step, kind, summary), output and tests. DESCRIBE lists columns.",
            "columns rows",
            {"query": _NEEDED},
        ),
        Tool(
            "eval",
            "Evaluate Python `at` a moment, in a sandbox; at FILE:LINE@all, at each hit where `if` holds.",
            "results",
            {"at": _NEEDED, "expression": _NEEDED, "if": _TEXT, **_SOME},
            runs_code=True,
        ),
        FORK,
        Tool(
            "diff",
            "Where this run and an `other`, such as its fork, part.",
            "divergences",
            {"other": _NEEDED},
        ),
        Tool(
            "timeline",
            "Events of `kind` http, sql, redis, model, tool or process. An `event` number gives one in full.",
            "events",
            {"kind": _TEXT, "event": _TEXT, "last": _NUMBER},
        ),
    )
}
"""The tools of the built-in assistant, which reach nothing but the recording and its forks."""

RECORD = Tool(
    "record",
    "Really run a command, and record it. A failure comes with its chain of causes and suspect lines.",
    "recording outcome chain suspects",
    {
        "command": Parameter("array", 'Such as ["pytest", "-x"]', required=True),
        "cwd": _TEXT,
        "until_failure": Parameter("integer", "Repeat up to N times"),
        "chaos": Parameter("boolean", "Switch threads at random"),
        "timeout": _NUMBER,
    },
)
RECORDINGS = Tool("recordings", "The recordings and forks, newest first.", "recordings", {"page": _NUMBER})
_EDITS = {
    "edited": Parameter("boolean", "Test your source edits"),
    "data": Parameter("boolean", "Data edits too"),
}
CLIENT_TOOLS = {
    tool.name: tool
    for tool in (
        RECORD,
        RECORDINGS,
        *TOOLS.values(),
        replace(FORK, own=_EDITS | FORK.own),
        Tool(
            "flaky",
            "Find the race, test order, random draw or timing that a failure depends on.",
            "kind places rate",
            _BUDGET,
            runs_code=True,
        ),
        Tool(
            "minimize",
            "Shrink an input `file` to the smallest that fails the same way.",
            "path before after",
            {"file": _TEXT, **_BUDGET},
            runs_code=True,
        ),
        Tool(
            "heap",
            "The objects alive `at` a moment, their growth `since` another, and what keeps them.",
            "types",
            {"at": _TEXT, "since": _TEXT, "limit": _NUMBER},
        ),
    )
}
"""The tools of an MCP client, which also run real commands and read the files that it has edited."""
