"""The requests that look at a moment: threads, stacks, sources and variables."""

from __future__ import annotations

from dataclasses import dataclass, field

from replaytrace.dap.debugger import Debugger, Handlers, Position
from replaytrace.dap.protocol import Json, Later, Request
from replaytrace.errors import ReplaytraceError
from replaytrace.query.results import Children, Value
from replaytrace.query.run import is_definition
from replaytrace.query.text import encodable, printable, shorten

_PAGE, _MOST_UNPAGED = 100, 1000


@dataclass(eq=False)
class Container:
    """Something with variables in it: the scope of a frame, or a value with children."""

    position: Position
    scope: str | None = None
    """`locals`, `globals`, or `definitions` for a module's functions, classes and imports."""
    expression: str | None = None
    """What reaches the value. No expression reaches an item of a set."""
    value: Value | None = None
    shown: dict[str, tuple[str | None, Value]] = field(default_factory=dict)
    """The expression and value of each variable that the editor has been sent, by its name there."""


def find_variable(debugger: Debugger, request: Request) -> tuple[Position, str, tuple[Value | None, Value] | None]:
    """Return the frame and the expression that a request's variable stands for, and its holder and value if known."""
    name, number = request.arguments["name"], request.arguments.get("variablesReference")
    if not number:
        return debugger.position(request), name, None
    container = _container(debugger, number)
    expression, value = container.shown.get(name, (None, None))
    if expression is None or value is None:
        raise ReplaytraceError(f"No expression leads to {name}.")
    return container.position, expression, (container.value, value)


def variable(debugger: Debugger, position: Position, expression: str | None, value: Value) -> Json:
    """Return the fields that describe a value, in a `variables` or an `evaluate` response."""
    fields: Json = {"value": printable(value.text), "type": printable(value.type), "variablesReference": 0}
    length = value.length or 0
    if value.type not in ("str", "bytes") and (
        value.children or (expression and (length or (value.cut and value.mutable)))
    ):
        fields["variablesReference"] = debugger.variables.number(Container(position, None, expression, value))
        if length > _PAGE and expression:
            fields["indexedVariables"] = length
    return fields


def _container(debugger: Debugger, number: object) -> Container:
    container = debugger.variables[number]
    assert isinstance(container, Container)
    return container


def _threads(debugger: Debugger, request: Request) -> Json:
    threads = debugger.live_threads()
    return {
        "threads": [{"id": debugger.threads.number(one), "name": shorten(printable(name), 80)} for one, name in threads]
    }


def _stack_trace(debugger: Debugger, request: Request) -> Json:
    position = debugger.position_of(request)
    stack = position.trace.state(position.moment).stack
    start = request.arguments.get("startFrame", 0)
    frames = [
        {
            "id": debugger.frames.number(Position(position.process, position.moment, -1 - level)),
            "name": printable(stack[-1 - level].function),
            "source": debugger.source(position.process, stack[-1 - level].file),
            "line": stack[-1 - level].line - 1 + debugger.first_line,
            "column": 1,
        }
        for level in range(start, len(stack))[: request.arguments.get("levels") or None]
    ]
    return {"stackFrames": frames, "totalFrames": len(stack)}


def _source(debugger: Debugger, request: Request) -> Json:
    number = request.arguments.get("source", {}).get("sourceReference") or request.arguments.get("sourceReference")
    process, file = debugger.sources[number]
    lines = process.trace.source(file) or [f"# The recording has no source for {file}."]
    return {"content": encodable("\n".join(lines)) + "\n", "mimeType": "text/x-python"}


def _scopes(debugger: Debugger, request: Request) -> Json:
    position = debugger.position(request)
    # Another thread may have changed an object since a waiting thread or task last ran.
    waits = position.process is debugger.current and position.moment != debugger.here.moment
    scopes = [
        {
            "name": scope.capitalize() + f" (when it last ran, at step {position.moment.step:,})" * waits,
            "variablesReference": debugger.variables.number(Container(position, scope)),
            "expensive": scope != "locals",
        }
        for scope in ("locals", "globals", "definitions")
    ]
    return {"scopes": scopes}


def _variables(debugger: Debugger, request: Request) -> Later:
    container = _container(debugger, request.arguments.get("variablesReference"))
    return lambda: {"variables": (_in_scope if container.scope else _in_value)(debugger, request, container)}


def _in_scope(debugger: Debugger, request: Request, container: Container) -> list[Json]:
    position = container.position
    # The log vouches at most for the innermost frame's locals.
    exact = None if position.frame == -1 and container.scope == "locals" else True
    view = debugger.session(position, request).view(position.moment, replay=exact)
    frame, warning = view.state.stack[position.frame], view.state.approximate
    if exact and not view.replayed:
        warning = warning or "the replay failed, so objects are as the recorder last saw them"
    rows = [_remark("approximate", warning)] if warning else []
    if container.scope == "locals" and position.frame == -1 and view.state.exception:
        rows.append({"name": "(raised)", **variable(debugger, position, None, view.state.exception)})
    in_function = container.scope == "locals" and frame.function != "<module>"
    for name, value in (frame.locals if container.scope == "locals" else frame.globals).items():
        if name.isidentifier() and (in_function or is_definition(name, value) == (container.scope == "definitions")):
            hidden = container.scope != "locals" and frame.function != "<module>" and name in frame.locals
            rows.append(_row(debugger, container, name, f"globals()[{name!r}]" if hidden else name, value))
    return rows


def _in_value(debugger: Debugger, request: Request, container: Container) -> list[Json]:
    position, expression, value = container.position, container.expression, container.value
    assert value is not None
    total = value.length or 0
    if request.arguments.get("filter") == ("named" if total > _PAGE and expression else "indexed"):
        return []
    start, count = request.arguments.get("start", 0), request.arguments.get("count") or _MOST_UNPAGED
    children: Children = value.children[start : start + count]
    if expression and (not children or len(children) < min(count, total - start) or any(c.cut for _, c in children)):
        page = debugger.session(position, request).expand(
            expression, position.moment, start, count, frame=position.frame
        )
        children, total = page.children, page.total
    rows = [
        _row(
            debugger,
            container,
            label.removeprefix(".") or f"({index})",
            expression and label and expression + label,
            child,
        )
        for index, (label, child) in enumerate(children, start)
    ]
    more = 0 if request.arguments.get("count") else total - start - len(children)
    return [*rows, _remark("more", f"{more:,} more are not shown")] if more > 0 else rows


def _row(debugger: Debugger, container: Container, name: str, expression: str | None, value: Value) -> Json:
    name, expression = printable(name), expression or None
    if expression:
        try:
            compile(expression, "<variable>", "eval")
        except (SyntaxError, ValueError):  # A dict's key may have a repr that is not an expression.
            expression = None
    container.shown[name] = expression, value
    row = {"name": name, **variable(debugger, container.position, expression, value)}
    return row | {"evaluateName": expression} if expression else row


def _remark(name: str, text: str) -> Json:
    return {"name": f"({name})", "value": text, "variablesReference": 0, "presentationHint": {"kind": "virtual"}}


def _exception_info(debugger: Debugger, request: Request) -> Json:
    position = debugger.position_of(request)
    step = position.moment.step
    for raised in position.trace.exceptions(step, step + 1) if position.moment.after else ():
        mode = "always" if raised.handled else "unhandled"
        return {
            "exceptionId": printable(raised.type),
            "description": printable(raised.message, "\n"),
            "breakMode": mode,
        }
    raise ReplaytraceError("No exception is raised at this moment.")


HANDLERS: Handlers = {
    "threads": _threads,
    "stackTrace": _stack_trace,
    "source": _source,
    "scopes": _scopes,
    "variables": _variables,
    "exceptionInfo": _exception_info,
}
