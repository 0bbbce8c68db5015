"""The tools' names and parameters, and the check of the arguments that a model or an MCP client gives."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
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
    description: str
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
    description: str
    required: bool = False


@dataclass(frozen=True)
class Tool:
    """A tool's name, description and parameters. `own` leaves out `recording` and `page`, which all tools take."""

    name: str
    description: str
    own: dict[str, Parameter] = field(default_factory=dict)
    runs_code: bool = False

    @property
    def parameters(self) -> dict[str, Parameter]:
        return {"page": _COMMON["page"]} if self is RECORDINGS else self.own | _COMMON

    def declaration(self) -> Declaration:
        """Describe the tool for a model."""
        properties: dict[str, Property] = {}
        for name, one in self.parameters.items():
            properties[name] = {"type": one.type, "description": one.description}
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
                raise ReplaytraceError(f"{self.name} needs `{name}`: {one.description}")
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


_COMMON = {
    "recording": Parameter("string", "The path of a recording or fork, if not the default one."),
    "page": Parameter("integer", "From 1."),
}
_AT = Parameter("string", "A moment.", required=True)

RECORDINGS = Tool("recordings", "The project's recordings and forks, newest first.")
"""For MCP clients, which unlike a conversation do not begin with a recording."""
FORK = Tool(
    "fork",
    "Replay with something changed, in a sandbox, and get a verdict: fixed, broke, changed, same or inconclusive.",
    {
        "at": Parameter("string", "The moment for set, flip, return and raise."),
        "set": Parameter("array", "Assignments, each TARGET=EXPR."),
        "flip": Parameter("boolean", "Take the other side of the branch on that line."),
        "return": Parameter("string", "An expression for the call there to return instead."),
        "raise": Parameter("string", "An exception for the call there to raise instead."),
        "input": Parameter("array", "Edits of recorded inputs, each ID=EXPR; `old` is the recorded value."),
        "patch": Parameter("string", "A unified diff of the recorded sources."),
        "schedule": Parameter("integer", "A seed for another interleaving of the threads."),
    },
    runs_code=True,
)
TOOLS = {
    tool.name: tool
    for tool in (
        Tool("summary", "The command, outcome, failed tests, files and last output of the run."),
        Tool(
            "source",
            "A recorded file, with how often each line ran; or, with `find`, the lines that hold some text.",
            {
                "file": Parameter("string", "Its path. With `find`, leave it out to search every file."),
                "line": Parameter("integer", "Where to start."),
                "find": Parameter("string", "Plain text, such as `def total`."),
            },
        ),
        Tool("state", "The stack and variables at a moment.", {"at": _AT}),
        Tool("blocks", "The basic blocks of the call at a moment, with the values before and after each.", {"at": _AT}),
        Tool(
            "history",
            "Every value that a variable took.",
            {
                "name": Parameter("string", "Such as total or self.items.", required=True),
                "function": Parameter("string", "Only in this function."),
            },
        ),
        Tool(
            "why",
            "The assignments, mutations, branches and inputs behind a value; by default behind the failure.",
            {"name": Parameter("string", "A variable, attribute or item."), "at": Parameter("string", "A moment.")},
        ),
        Tool("localize", "Suspect lines, ranked by experiment."),
        Tool(
            "sql",
            "One read-only DuckDB SELECT over steps(step, thread, call_id, file, line, function), changes(step, "
            "call_id, function, name, type, value, number), calls(call_id, parent_id, function, first_step, last_step, "
            "arguments, result, ok, duration_ms), exceptions(step, type, message, handled), inputs(id, step, kind, "
            "summary) and output(step, stream, text).",
            {"query": Parameter("string", "The SELECT.", required=True)},
        ),
        Tool(
            "eval",
            "Evaluate a Python expression at a moment, in a sandbox. FILE:LINE@all does so at every hit.",
            {
                "at": _AT,
                "expression": Parameter("string", "The expression.", required=True),
                "if": Parameter("string", "Only at hits where this is true."),
            },
            runs_code=True,
        ),
        FORK,
        Tool(
            "diff",
            "Where this run and another one, such as its fork, part.",
            {"other": Parameter("string", "The other recording.", required=True)},
        ),
    )
}
