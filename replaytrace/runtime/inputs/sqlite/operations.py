"""Carries out an operation on real objects: the program's own while recording, and a scratch copy's in a fork."""

from __future__ import annotations

from replaytrace.runtime.inputs.sqlite.values import Values, bindable, bindable_parameters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Invoke = Callable[[int, str, tuple[Any, ...]], Any]

RAW_TEXT = 2  # in a fetch; 1 asks only for converters' tags
STATEMENTS = ("execute", "executemany", "executescript")
# The place of the callable among each method's arguments, and their names.
REGISTRATIONS = {
    "create_function": (2, ("name", "narg", "func")),
    "create_aggregate": (2, ("name", "n_arg", "aggregate_class")),
    "create_window_function": (2, ("name", "num_params", "aggregate_class")),
    "create_collation": (1, ("name", "callback")),
    "set_authorizer": (0, ("authorizer_callback",)),
    "set_progress_handler": (0, ("progress_handler", "n")),
    "set_trace_callback": (0, ("trace_callback",)),
}


class Aggregate:
    """Stands in for an instance of the program's aggregate class, which is known by a number."""

    def __init__(self, invoke: Invoke, factory: int) -> None:
        self.invoke = invoke
        self.number = invoke(factory, "create", ())

    def __getattr__(self, method: str) -> Any:
        return lambda *args: bindable(self.invoke(self.number, method, args))


def _directly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Library:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.Connection, self.Cursor = module.Connection, module.Cursor
        self.values = Values(module)

    def perform(
        self, connection: Any, cursor: Any, operation: str, what: Any, sent: Any, invoke: Invoke, call: Any = _directly
    ) -> Any:
        """`call` wraps the calls that may wait for a lock."""
        if operation in STATEMENTS:
            self.values.before_execute()
            parameters: tuple[Any, ...] = ()
            if operation == "execute":
                parameters = (bindable_parameters(sent),)
            elif operation == "executemany":
                parameters = (map(bindable_parameters, sent),)
            call(getattr(self.Cursor, operation), cursor, what, *parameters)
            return self._members(cursor, "description", "rowcount", "lastrowid")
        if operation == "fetch":
            rows = self._fetch(connection, cursor, *what)
            return (*self._members(cursor, "rowcount"), rows)
        if operation == "close_cursor":
            return self.Cursor.close(cursor)
        if operation in ("in_transaction", "total_changes"):
            return vars(self.Connection)[operation].__get__(connection)
        if operation == "exit":
            failed = (Exception, Exception(), None) if what else (None, None, None)
            return call(self.Connection.__exit__, connection, *failed)
        args, keywords = list(what[0]), dict(what[1])
        if operation in REGISTRATIONS and (number := args[REGISTRATIONS[operation][0]]) is not None:
            args[REGISTRATIONS[operation][0]] = (
                (lambda: Aggregate(invoke, number))
                if operation in ("create_aggregate", "create_window_function")
                else (lambda *given: bindable(invoke(number, "call", given)))
            )
        return call(getattr(self.Connection, operation), connection, *args, **keywords)

    def _members(self, cursor: Any, *names: str) -> tuple[Any, ...]:
        """A subclass may have put properties of its own in their place."""
        return tuple([vars(self.Cursor)[name].__get__(cursor) for name in names])

    def _fetch(self, connection: Any, cursor: Any, count: int | None, raw: int) -> tuple[tuple[Any, ...], ...]:
        rows_made, text_made = vars(self.Cursor)["row_factory"], vars(self.Connection)["text_factory"]
        row_factory, text_factory = rows_made.__get__(cursor), text_made.__get__(connection)
        rows_made.__set__(cursor, None)
        text_made.__set__(connection, bytearray if raw == RAW_TEXT else str)
        try:
            rows = self.Cursor.fetchall(cursor) if count is None else self.Cursor.fetchmany(cursor, count)
        finally:
            rows_made.__set__(cursor, row_factory)
            text_made.__set__(connection, text_factory)
        return tuple(map(Values.tagged, rows) if raw else rows)
