"""Makes inputs of the operations on one connection, and of the calls that SQLite makes back into the program."""

from __future__ import annotations

from _thread import get_ident

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture.sqlite.operations import AGGREGATES
from replaytrace.runtime.capture.sqlite.values import plain
from replaytrace.runtime.core import journal
from replaytrace.wire import sqlite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.simulators import Databases
    from replaytrace.runtime.capture.sqlite.operations import Library
    from replaytrace.runtime.capture.sqlite.snapshots import Watch

    Real = Callable[..., Any]

_AGGREGATE_METHODS = ("step", "inverse", "value", "finalize")
_FROM_ANY_THREAD = frozenset(("in_transaction", "total_changes", "isolation_level"))
_program = _native.call_program

cursors: dict[int, tuple[Link, int, bytes, int]] = {}
"""By its id, each cursor's connection and number. Then, for csrc/recorder/inputs.c, the packed request for one row,
and the number of the thread for which that file may log it, or -1."""


class Link:
    """The runtime's state for one connection. `scratch` is set in a rerun, and `watch` while a file is recorded."""

    show_tracebacks = False

    def __init__(
        self,
        library: Library,
        label: str,
        number: int,
        options: dict[str, object],
        scratch: Databases | None,
        watch: Watch | None,
    ) -> None:
        self.library = library
        self.label = label
        self.number = number
        self.converts = bool(options.get("detect_types"))
        self.one_thread_only = bool(options.get("check_same_thread", True))
        self.thread = get_ident()
        self.scratch = scratch
        self.watch = watch
        self.cursors_made = 0
        self.closed = False
        self.callbacks: dict[int, tuple[Any, str, Any]] = {}
        """What to call, the method that registered it, and what that method was given."""
        self.callbacks_made = 0
        self.calls: list[tuple[tuple[Any, ...], list[Any]]] = []
        """The operations under way: the key of their callbacks, and the answers so far."""

    def check_thread(self) -> None:
        """Raise SQLite's error for a use from another thread. Its own check sees real ids, which differ in a rerun."""
        if self.one_thread_only and self.thread != get_ident():
            raise self.library.module.ProgrammingError(
                "SQLite objects created in a thread can only be used in that same thread. "
                f"The object was created in thread id {self.thread} and this is thread id {get_ident()}."
            )

    def run(self, connection: Any, cursor: Any, operation: str, what: Any, sent: Any = None, real: Any = None) -> Any:
        """Make an input of one operation, and return its result. `what` is the `request` of its key."""
        if self.thread != get_ident() and operation not in _FROM_ANY_THREAD:
            self.check_thread()
        key = (self.label, self.number, what, 0 if cursor is None else self._number_of(cursor))

        def perform() -> Any:
            if real:
                return real()
            return self.library.perform(connection, cursor, operation, what, sent, self.invoke, _native.blocking)

        if self.scratch:
            return self._rerun(self.scratch, operation, key, sent)
        outcome = self._with_callbacks(operation, key, sent, [], perform) if self.callbacks else perform
        return journal.intercept(sqlite.PREFIX + operation, key, outcome, outcome, None, sent)

    def _rerun(self, scratch: Databases, operation: str, key: tuple[Any, ...], sent: Any) -> Any:
        answers: list[Any] = []
        simulated = False

        def simulate() -> Any:
            nonlocal simulated
            simulated = True
            return scratch.simulate(operation, key, sent, answers, self.invoke)

        result: Any = Exception
        try:
            outcome = self._with_callbacks(operation, key, sent, answers, simulate) if self.callbacks else simulate
            result = self._intercept(sqlite.PREFIX + operation, key, sent, outcome)
            return result
        finally:
            scratch.remember(operation, key, sent, answers, result, simulated)

    def _intercept(self, name: str, key: tuple[Any, ...], sent: Any, work: Real) -> Any:
        def as_recorded() -> Any:
            entry = self.scratch and self.scratch.recorded(name, key, sent)
            return entry.value() if entry else work()

        return journal.intercept(name, key, work, as_recorded, None, sent)

    def _with_callbacks(self, operation: str, key: tuple[Any, ...], sent: Any, answers: list[Any], work: Real) -> Real:
        """Run an operation's callbacks, each an input, until one is None. Return a function that gives the result."""
        outcome: list[tuple[bool, Any]] = []

        def attempt() -> None:
            try:
                outcome.append((True, work()))
            except Exception as problem:
                outcome.append((False, problem))

        def finish() -> Any:
            ok, value = outcome.pop() if outcome else (True, work())
            if not ok:
                raise value
            return value

        asked = (self.label, self.number, operation, hash(_native.pack((key, sent))))
        self.calls.append((asked, answers))
        try:
            while call := self._intercept(sqlite.CALLBACK, asked, None, attempt):
                self._answer(*call)
        finally:
            self.calls.pop()
        return finish

    def keep(self, target: Any, role: str, registered: Any) -> int:
        """Register one of the program's callables, and return the number by which inputs refer to it."""
        self.callbacks_made += 1
        self.callbacks[self.callbacks_made] = target, role, registered
        return self.callbacks_made

    def invoke(self, *call: Any) -> Any:
        """Call a registered callable on SQLite's behalf, given its number, a method and the arguments."""
        # By way of the program, which takes the thread's turn back if the statement gave it up.
        return _program(_native.call_runtime, self._called, *call)

    def _called(self, *call: Any) -> Any:
        """Log a call from SQLite as an input, so that a replay can make the same call, and then make it."""
        if not self.calls:
            return 0  # the connection is being freed
        journal.intercept(sqlite.CALLBACK, self.calls[-1][0], lambda: call, lambda: call)
        ok, value = self._answer(*call)
        if not ok:
            raise value
        return value

    def _answer(self, number: int, method: str, args: tuple[Any, ...]) -> tuple[bool, Any]:
        target, role, registered = self.callbacks.pop(number) if method == "finalize" else self.callbacks[number]
        try:
            value = _program(target if method in ("call", "create") else _program(getattr, target, method), *args)
            ok, value = True, self._as_needed(value, role, method, registered)
        except Exception as problem:
            ok, value = False, problem
            if Link.show_tracebacks and role not in ("create_collation", "backup"):
                _program(_objects.write_unraisable, problem, registered, "Exception ignored on sqlite3 callback")
        answer = (ok, value if ok else None)
        self.calls[-1][1].append(answer)
        self._intercept(sqlite.ANSWER, (self.label, self.number), answer, type(None))
        return ok, value

    def _as_needed(self, value: Any, role: str, method: str, registered: Any) -> Any:
        """Return as much of a callback's result as SQLite uses, as plain data."""
        if method == "create":
            missing = tuple([name for name in _AGGREGATE_METHODS if not _program(hasattr, value, name)])
            return self.keep(value, role, registered), missing
        if role == "create_function" or (role in AGGREGATES and method in ("value", "finalize")):
            return self.library.values.returned(value)
        if role == "set_progress_handler":
            return _program(bool, value)
        return plain(value) if role in ("set_authorizer", "create_collation") else None

    def _number_of(self, cursor: Any) -> int:
        known = cursors.get(id(cursor))
        if known is None:
            self.cursors_made += 1
            request = journal.pack_request(sqlite.FETCH, (self.label, self.number, (1, 0), self.cursors_made))
            thread = -1 if self.converts else _native.thread_number()
            known = cursors[id(cursor)] = (self, self.cursors_made, request, thread)
        return known[1]

    def forget(self, operation: str, what: Any, cursor: int) -> None:
        """Tell the scratch copy that a cursor or the connection was freed, which releases its locks."""
        if self.scratch and not self.closed:
            key = (self.label, self.number, what, cursor)
            self.scratch.remember(operation, key, None, [], None, False)

    def leave(self) -> None:
        """Mark the connection as closed."""
        if self.watch and not self.closed:
            self.watch.leave()
        self.closed = True
