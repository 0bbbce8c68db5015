"""Which sys.monitoring events reach the compiled callbacks."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

_monitoring = sys.monitoring
_events = _monitoring.events
_BRANCHES = ("BRANCH_LEFT", "BRANCH_RIGHT") if hasattr(_events, "BRANCH_LEFT") else ("BRANCH",)
_CALLBACKS = {
    **dict.fromkeys(_BRANCHES, "branch"),
    **{f"PY_{name.upper()}": name for name in ("start", "resume", "throw", "return", "yield", "unwind")},
    **{name.upper(): name for name in ("jump", "line", "raise", "reraise", "instruction")},
    "EXCEPTION_HANDLED": "handled",
}
_SAFEPOINTS = _events.PY_RESUME | _events.JUMP | sum(getattr(_events, name) for name in _BRANCHES)
_EXCEPTIONS = _events.RAISE | _events.RERAISE | _events.EXCEPTION_HANDLED | _events.PY_UNWIND | _events.PY_THROW

_tool = -1
_global_events = 0
_lent: dict[int, int] = {}  # a tool id that the program uses -> the real one, where the two differ


def take_tool(name: str, choices: tuple[int, ...] = (5, 2, 1, 0, 4, 3)) -> int | None:
    """Take the first free tool id under this name, and return it; or None if all are taken."""
    tool = next((tool for tool in choices if _monitoring.get_tool(tool) is None), None)
    if tool is not None:
        _monitoring.use_tool_id(tool, name)
    return tool


def start(detail: str, count_safepoints: bool) -> None:
    """Take a tool id, and turn on the events that this level of detail needs."""
    global _tool
    # 0, 1, 2 and 5 belong to debuggers, coverage, profilers and optimizers.
    _tool = take_tool("replaytrace", (4, 3)) or -1
    if _tool < 0:
        raise RuntimeError("both free sys.monitoring tool ids, 3 and 4, are taken; turn off the other tracing tools")
    for event, name in _CALLBACKS.items():
        _monitoring.register_callback(_tool, getattr(_events, event), _native.callbacks[name])
    if session.rerun and not session.recorded_since(2):
        _native.write_format_1()
    _native.set_detail(detail != "inputs", detail == "lines")
    if count_safepoints:
        _native.count_safepoints()
    _add_events(_events.PY_START | (_EXCEPTIONS if detail != "inputs" else 0))
    _monitoring.restart_events()


def hide_tool() -> None:
    """Let the program use our tool id as if it were free. Some tools take a fixed id from whoever holds it."""
    events = ("get_events", "set_events", "get_local_events", "set_local_events", "register_callback")
    names = (*events, "get_tool", "use_tool_id", "free_tool_id", "clear_tool_id")
    hooks.swap_all(_monitoring, dict.fromkeys(names, _with_real_tool))


def _with_real_tool(real: Callable[..., Any], *args: Any) -> Any:
    if args == ("replaytrace",) and real.__name__ == "get_tool":
        return "replaytrace"  # how our pytest plugin and `replaytrace.record` learn that they are being recorded
    tool = args[0] if args and type(args[0]) is int else None
    if tool is None or (tool != _tool and tool not in _lent and tool not in _lent.values()):
        return real(*args)
    if tool not in _lent:
        if real.__name__ == "get_tool":
            return None
        taken = {*_lent, *_lent.values()}
        spare = [other for other in (3, 5, 2, 0, 1) if _monitoring.get_tool(other) is None and other not in taken]
        if not spare:
            raise ValueError(f"tool {tool} is already in use")
        _lent[tool] = spare[0]
    return real(_lent[tool], *args[1:])


def stop() -> None:
    """Turn the events off, and free the tool id."""
    global _global_events
    _native.set_detail(False, False)
    _monitoring.set_events(_tool, _global_events := 0)
    _monitoring.free_tool_id(_tool)


def _add_events(events: int) -> None:
    global _global_events
    _global_events |= events
    _monitoring.set_events(_tool, _global_events)


def count_everywhere() -> None:
    """Make the loops of libraries safepoint too. That costs, so it waits for a second thread or a signal handler."""
    if not _global_events & _events.JUMP:
        _native.count_safepoints()
        _add_events(_events.JUMP)
        _monitoring.restart_events()


def instrument(code: CodeType, safepoints: bool, steps: bool, lines: bool, instructions: bool) -> None:
    """Turn on the events that one code object needs."""
    wanted = _SAFEPOINTS * safepoints | (_events.PY_RETURN | _events.PY_YIELD) * steps | _events.LINE * lines
    _monitoring.set_local_events(_tool, code, wanted)
    if instructions:
        # CPython skips an instruction's event when the last tool disables the line's event just before it, as coverage
        # does. So we hold on to line events too. Turning both off first undoes an earlier DISABLE.
        _monitoring.set_local_events(_tool, code, wanted & ~_events.LINE)
        _monitoring.set_local_events(_tool, code, wanted | _events.LINE | _events.INSTRUCTION)
