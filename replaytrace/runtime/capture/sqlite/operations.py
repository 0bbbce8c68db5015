"""Carries out an operation on real objects: the program's own while recording, and a scratch copy's in a fork."""

from __future__ import annotations

from replaytrace.runtime.capture.sqlite.values import Values, bindable, bindable_parameters

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.simulators import Invoke

RAW_TEXT = 2  # in a fetch; 1 asks only for converters' tags
STATEMENTS = ("execute", "executemany", "executescript")
SETTINGS = ("isolation_level", "autocommit")  # setting either may commit
AGGREGATES = ("create_aggregate", "create_window_function")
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
        self.number, self.missing = invoke(factory, "create", ())

    def __getattr__(self, method: str) -> Any:
        if method in self.missing:
            self.invoke(self.number, method, ())  # The library tells a failed look-up from a failed call.
        return lambda *args: self.invoke(self.number, method, args)


def _directly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


class Library:
    """The types of `_sqlite3`. Attributes are read through their descriptors, since a subclass may override them."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.Connection, self.Cursor = module.Connection, module.Cursor
        self.values = Values(module)
        of_connection, of_cursor = vars(self.Connection), vars(self.Cursor)
        self.settings = {name: of_connection[name] for name in SETTINGS}
        text_factory, row_factory = of_connection["text_factory"], of_cursor["row_factory"]
        self.text_factory_of, self.set_text_factory = text_factory.__get__, text_factory.__set__
        self.row_factory_of, self.set_row_factory = row_factory.__get__, row_factory.__set__
        self.fetchall, self.fetchmany = self.Cursor.fetchall, self.Cursor.fetchmany
        self.in_transaction = of_connection["in_transaction"].__get__
        self.connection_of, self.arraysize = of_cursor["connection"].__get__, of_cursor["arraysize"].__get__
        self.description, self.rowcount = of_cursor["description"].__get__, of_cursor["rowcount"].__get__
        self.lastrowid = of_cursor["lastrowid"].__get__

    def perform(
        self, connection: Any, cursor: Any, operation: str, what: Any, sent: Any, invoke: Invoke, call: Any = _directly
    ) -> Any:
        """Carry out one operation, and return its result as plain data. `call` wraps calls that may wait for a lock."""
        if cursor is None:
            return self._on_connection(connection, operation, what, invoke, call)
        if operation == "fetch":
            return self.fetch(connection, cursor, *what)
        if operation == "close_cursor":
            return self.Cursor.close(cursor)
        self.values.before_execute()
        if operation == "execute":
            call(self.Cursor.execute, cursor, what, bindable_parameters(sent))
        elif operation == "executemany":
            call(self.Cursor.executemany, cursor, what, map(bindable_parameters, sent))
        elif operation == "row":
            self._further_row(connection, cursor, what, bindable_parameters(sent[0]), call)
        else:
            call(self.Cursor.executescript, cursor, what)
        return self.description(cursor), self.rowcount(cursor), self.lastrowid(cursor)

    def _further_row(self, connection: Any, cursor: Any, sql: str, row: Any, call: Any) -> None:
        """If the source of the rows has ended the transaction, `executemany` does not begin another."""
        if self.in_transaction(connection):
            call(self.Cursor.executemany, cursor, sql, (row,))
            return
        setting = self.settings["isolation_level"]
        level = setting.__get__(connection)
        setting.__set__(connection, None)
        try:
            call(self.Cursor.executemany, cursor, sql, (row,))
        finally:
            setting.__set__(connection, level)

    def _on_connection(self, connection: Any, operation: str, what: Any, invoke: Invoke, call: Any) -> Any:
        if operation in ("in_transaction", "total_changes"):
            return vars(self.Connection)[operation].__get__(connection)
        if operation in SETTINGS:
            return call(self.settings[operation].__set__, connection, bindable(what))
        if operation == "exit":
            failed = (Exception, Exception(), None) if what else (None, None, None)
            return call(self.Connection.__exit__, connection, *failed)
        args, keywords = list(what[0]), dict(what[1])
        if operation in REGISTRATIONS and (number := args[REGISTRATIONS[operation][0]]) is not None:
            args[REGISTRATIONS[operation][0]] = (
                (lambda: Aggregate(invoke, number))
                if operation in AGGREGATES
                else (lambda *given: bindable(invoke(number, "call", given)))
            )
        return call(getattr(self.Connection, operation), connection, *args, **keywords)

    def fetch(self, connection: Any, cursor: Any, count: int | None, raw: int) -> tuple[int, tuple[Any, ...]]:
        """Return the cursor's `rowcount`, and rows that no converter or factory of the program has touched."""
        if not raw and self.row_factory_of(cursor) is None:
            rows = self.fetchall(cursor) if count is None else self.fetchmany(cursor, count)
            return self.rowcount(cursor), tuple(rows)
        row_factory, text_factory = self.row_factory_of(cursor), self.text_factory_of(connection)
        self.set_row_factory(cursor, None)
        self.set_text_factory(connection, bytearray if raw == RAW_TEXT else str)
        try:
            rows = self.fetchall(cursor) if count is None else self.fetchmany(cursor, count)
        finally:
            self.set_row_factory(cursor, row_factory)
            self.set_text_factory(connection, text_factory)
        return self.rowcount(cursor), tuple(map(Values.tagged, rows) if raw else rows)
