"""Starts a debug session: checks the launch configuration, and opens a recording or makes one."""

from __future__ import annotations

import difflib
import os
import shlex
import sys
import threading
from functools import partial

from replaytrace.dap import breakpoints
from replaytrace.dap.debugger import Debugger, Handlers, Position
from replaytrace.dap.protocol import Json, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.query.launch import record_apart

_OUTPUT_LINES = 200
_FIELDS: dict[str, tuple[type, str]] = {
    "recording": (str, "the path of a recording or bundle, or `last`"),
    "program": (str, "the path of a Python file"),
    "module": (str, "a module's name, such as pytest"),
    "args": (list, "a list of strings"),
    "cwd": (str, "the path of a folder"),
    "env": (dict, "an object whose values are strings"),
    "python": (str, "the path of a Python interpreter"),
    "at": (str, "a moment, such as app.py:12@3 or a test's id"),
}
_CAPABILITIES = """
    CancelRequest ConditionalBreakpoints ConfigurationDoneRequest DataBreakpoints DelayedStackTraceLoading
    EvaluateForHovers ExceptionInfoRequest FunctionBreakpoints GotoTargetsRequest HitConditionalBreakpoints LogPoints
    RestartFrame SetExpression SetVariable StepBack
"""


def _initialize(debugger: Debugger, request: Request) -> Json:
    debugger.first_line = int(request.arguments.get("linesStartAt1", True))
    return {f"supports{name}": True for name in _CAPABILITIES.split()} | {
        "exceptionBreakpointFilters": breakpoints.FILTERS
    }


def _launch(debugger: Debugger, request: Request) -> None:
    config = _checked(request.arguments)
    debugger.folder = os.path.abspath(config.get("cwd", "."))
    os.chdir(debugger.folder)
    path = config["recording"] if "recording" in config else _record(debugger, config, request.cancel)
    session = Session(path, notify=debugger.say, cancel=request.cancel).for_moment(config.get("at", "failure"))
    process = debugger.open(session)
    if "recording" in config:
        for line in process.run.session.transcript().lines[-_OUTPUT_LINES:]:
            debugger.say(line.text, line.stream)
    debugger.say(f"Opened {session.folder}: {process.run.outcome[1]}. Type :help here for replaytrace's own commands.")
    debugger.arrive(Position(process, process.run.session.moment(config["at"]) if "at" in config else process.moment))
    # Breakpoints can be checked only against an open recording, so the editor is asked for them only now.
    request.afterwards.append(lambda: debugger.connection.event("initialized"))


def _configuration_done(debugger: Debugger, request: Request) -> None:
    run = debugger.current.run
    if debugger.here.moment == run.failure:
        debugger.stop_after(request, debugger.here, "exception", run.outcome[1])
    else:
        debugger.stop_after(request, debugger.here, "entry")


def _checked(given: Json) -> Json:
    config = {name: value for name, value in given.items() if name in _FIELDS and value is not None}
    if sum(name in config for name in ("recording", "program", "module")) != 1:
        slips = [
            (name, close[0])
            for name in given.keys() - _FIELDS
            if (close := difflib.get_close_matches(name, _FIELDS, 1, 0.75))
        ]
        advice = "".join(f" Did you mean `{meant}` for `{name}`?" for name, meant in slips)
        raise ReplaytraceError(
            f"The launch configuration needs exactly one of `recording`, `program` and `module`.{advice}"
        )
    for name, value in config.items():
        kind, wanted = _FIELDS[name]
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if (
            not isinstance(value, kind)
            or value == ""
            or not all(isinstance(item, str) and "\0" not in item for item in items)
        ):
            raise ReplaytraceError(f"In the launch configuration, `{name}` must be {wanted}, not {value!r}.")
    if not os.path.isdir(cwd := config.get("cwd", ".")):
        raise ReplaytraceError(f"In the launch configuration, `cwd` is {cwd}, which is not a folder.")
    if "program" in config and not os.path.exists(program := os.path.join(cwd, config["program"])):
        raise ReplaytraceError(f"In the launch configuration, `program` is {program}, which does not exist.")
    return config


def _record(debugger: Debugger, config: Json, cancel: threading.Event) -> str:
    """Run `replaytrace record`, pass the program's output on to the console, and return the recording."""
    target = [config["program"]] if "program" in config else ["-m", config["module"]]
    command = [config.get("python", sys.executable), *target, *config.get("args", ())]
    debugger.say(f"Recording {shlex.join(command)}")
    to_console = partial(debugger.say, category="stdout")
    return record_apart(command, env=config.get("env"), on_line=to_console, cancel=cancel)[0]


HANDLERS: Handlers = {"initialize": _initialize, "launch": _launch, "configurationDone": _configuration_done}
