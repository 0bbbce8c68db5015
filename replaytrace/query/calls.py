"""The call tree, read a page at a time, and the asyncio tasks among the calls."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from replaytrace.errors import check_cancel
from replaytrace.log.model import Call, Frame, State
from replaytrace.log.trace import Trace

PAGE = 100
ROOT = -1


@dataclass(frozen=True)
class Window:
    """Consecutive calls made by one parent, and whether the parent made earlier or later ones."""

    calls: list[Call]
    earlier: bool
    later: bool


@dataclass(frozen=True, slots=True)
class CallRow:
    """One row of the call tree."""

    depth: int
    parent: int
    call: Call | None
    """None for a row that stands for the calls outside the window."""
    later: bool = False


@dataclass
class CallTree:
    """The part of a run's call tree that has been read, and which calls are expanded.

    The paging methods change nothing, so a worker thread may call them. The caller stores their result in `windows`,
    under the parent's call id.
    """

    trace: Trace
    windows: dict[int, Window] = field(default_factory=dict)
    opened: set[int] = field(default_factory=set)

    def rows(self) -> list[CallRow]:
        """Return the visible rows, in order."""
        rows: list[CallRow] = []
        # Not recursive, because the recorded stack may be deeper than ours can be.
        pending = self._children(ROOT, 0)[::-1]
        while pending:
            rows.append(row := pending.pop())
            if row.call is not None and row.call.call_id in self.opened:
                pending += self._children(row.call.call_id, row.depth + 1)[::-1]
        return rows

    def _children(self, parent: int, depth: int) -> list[CallRow]:
        window = self.windows.get(parent)
        if window is None:
            return []
        rows = [CallRow(depth, parent, call) for call in window.calls]
        return (
            [CallRow(depth, parent, None)] * window.earlier + rows + [CallRow(depth, parent, None, True)] * window.later
        )

    def first_page(self, parent: int) -> Window:
        """Read the first calls that `parent` made."""
        return self._from(parent, max(parent, 0), [], False)

    def next_page(self, parent: int) -> Window:
        """Return the parent's window, extended by a page of later calls."""
        window = self.windows[parent]
        return self._from(parent, window.calls[-1].call_id + 1, window.calls, window.earlier)

    def previous_page(self, parent: int) -> Window:
        """Return the parent's window, extended by a page of earlier calls."""
        window = self.windows[parent]
        calls, earlier = self._before(parent, window.calls[0].call_id, PAGE)
        return Window(calls + window.calls, earlier, window.later)

    def reach(self, stack: list[int], cancel: threading.Event) -> dict[int, Window]:
        """Read the windows needed to show each call of a stack, and the calls that the innermost one makes."""
        found: dict[int, Window] = {}
        for parent, child in zip([ROOT, *stack], [*stack, None], strict=True):
            window = self.windows.get(parent)
            if cancel.is_set() or (window and (child is None or any(c.call_id == child for c in window.calls))):
                continue
            if child is None:
                found[parent] = self.first_page(parent)
            else:
                found[parent] = self._from(parent, child, *self._before(parent, child, PAGE // 5))
        return found

    def find(self, text: str, after: int, cancel: threading.Event) -> list[int] | None:
        """Find the next call whose function, arguments or result hold a text, going round at the end.

        Return the ids of its callers and its own, outermost first, or None if there is none.
        """
        for call in chain(self.trace.calls(after + 1), self.trace.calls(0, after + 1)):
            check_cancel(cancel)
            result = call.result.text if call.result else ""
            if text.lower() in f"{call.code.function}({signature(call)}) {result}".lower():
                path = [call]
                while (parent := path[-1].parent_id) is not None:
                    path.append(self.trace.call(parent))
                return [each.call_id for each in reversed(path)]
        return None

    def _from(self, parent: int, start: int, known: list[Call], earlier: bool) -> Window:
        calls = list(islice(self.trace.calls(start, parent_id=parent), PAGE + 1))
        return Window(known + calls[:PAGE], earlier, len(calls) > PAGE)

    def _before(self, parent: int, stop: int, count: int) -> tuple[list[Call], bool]:
        """The log reads forwards, so look back over ever longer stretches."""
        calls: list[Call] = []
        span = 4 * count
        while stop > max(parent, 0) and len(calls) <= count:
            start = max(parent, 0, stop - span)
            calls = list(self.trace.calls(start, stop, parent_id=parent)) + calls
            stop, span = start, span * 2
        return calls[-count:], len(calls) > count


def signature(call: Call) -> str:
    """Return a call's arguments as `name=value` text, without `self` or `cls`."""
    return ", ".join(f"{name}={value.text}" for name, value in call.arguments.items() if name not in ("self", "cls"))


def task_of(state: State) -> Frame | None:
    """Return the first recorded call of the asyncio task that runs at a moment, or None outside any task."""
    return next((frame for frame in state.stack if frame.code and frame.code.flags & inspect.CO_COROUTINE), None)


def tasks(trace: Trace, cancel: threading.Event) -> Iterator[Call]:
    """Yield each task's first recorded call: a coroutine that no recorded coroutine awaits directly."""
    functions = {code.function for code in trace.codes if code.flags & inspect.CO_COROUTINE}
    for function in sorted(functions):
        for call in trace.calls(function=function):
            if cancel.is_set():
                return
            awaited = call.parent_id is not None and trace.step(call.parent_id).block.code.flags & inspect.CO_COROUTINE
            if call.code.flags & inspect.CO_COROUTINE and not awaited:
                yield call
