"""Functions that the user declares to be inputs.

Each must be wrapped as soon as it is defined: a script never finishes loading, and any module may call its own
functions as it loads. So the module's body is watched, line by line, until the name appears.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.capture.declared.functions import Declared
from replaytrace.runtime.core import hooks, session
from replaytrace.runtime.core.monitoring import take_tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType

_monitoring = sys.monitoring
_events = _monitoring.events


class _Watcher:
    def __init__(self, declared: list[Declared], tool: int) -> None:
        self._declared = declared
        self._tool = tool
        self._bodies: list[CodeType] = []
        self._register(_events.PY_START, self._started)
        self._register(_events.LINE, self._look)
        self._register(_events.PY_RETURN, self._look)
        _monitoring.set_events(tool, _events.PY_START)

    def _register(self, event: int, handler: Callable[[CodeType, str], None]) -> None:
        def callback(code: CodeType, *details: object) -> object:
            if code.co_name == "<module>":
                _native.call_runtime(handler, code, sys._getframe(1).f_globals.get("__name__"))
            return _monitoring.DISABLE

        _monitoring.register_callback(self._tool, event, callback)

    def _wanted(self, code: CodeType, name: object) -> list[Declared]:
        is_script = name in ("__main__", "__mp_main__")
        return [
            one
            for one in self._declared
            if one.module == name
            or (is_script and f"/{code.co_filename}".endswith(f"/{one.module.replace('.', '/')}.py"))
        ]

    def _started(self, code: CodeType, name: str) -> None:
        if self._wanted(code, name):
            self._bodies.append(code)
            _monitoring.set_local_events(self._tool, code, _events.LINE | _events.PY_RETURN)

    def _look(self, code: CodeType, name: str) -> None:
        for one in self._wanted(code, name):
            one.wrap_in(sys.modules.get(name))
        if all(one.wrapped for one in self._declared):
            for body in self._bodies:
                _monitoring.set_local_events(self._tool, body, 0)
            _monitoring.set_events(self._tool, 0)
            _monitoring.free_tool_id(self._tool)


def _report_unmatched(declared: list[Declared]) -> None:
    for one in declared:
        if not one.wrapped and session.process == "main":
            one.warn("matched no function that the main process loaded")


def install(texts: list[str]) -> None:
    """Wrap each function, given as MODULE:NAME, as soon as it is defined."""
    declared = [Declared(text) for text in dict.fromkeys(texts)]
    for one in declared:
        hooks.on_import(one.module, one.wrap_in)
    tool = take_tool("replaytrace declared inputs", (5, 2, 1, 0))
    if tool is not None:
        _Watcher(declared, tool)
    session.on_exit.append(lambda: _report_unmatched(declared))
