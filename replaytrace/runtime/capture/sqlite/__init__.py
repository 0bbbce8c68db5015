"""Hooks `sqlite3`. Each operation is an input. In a rerun the program's connection is an empty one in memory."""

from __future__ import annotations

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture import simulators
from replaytrace.runtime.capture.files.fileio import index
from replaytrace.runtime.capture.files.location import decode, locate, spelled
from replaytrace.runtime.capture.sqlite.links import Link, cursors
from replaytrace.runtime.capture.sqlite.operations import RAW_TEXT, REGISTRATIONS, SETTINGS, STATEMENTS, Library
from replaytrace.runtime.capture.sqlite.snapshots import Watch
from replaytrace.runtime.capture.sqlite.values import plain
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.wire import sqlite

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.capture.simulators import Databases

    Real = Callable[..., Any]

_METHODS = (
    *("commit", "rollback", "serialize", "deserialize", "setlimit", "getlimit", "setconfig", "getconfig"),
    *("enable_load_extension", "load_extension"),
)
_CONNECT = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_CONNECT_REST = ("cached_statements", "uri")
_program = _native.call_program

_library: Library
_scratch: Databases | None = None  # in a rerun
_links: dict[int, Link] = {}
_busy: set[int] = set()  # the cursors whose rows the program is making or converting
_watches: dict[str, Watch] = {}
_connected = 0


def _address(name: str, uri: bool) -> tuple[str, str]:
    """Return a database's label, which for a file is its path, and the query of its URI."""
    query = ""
    if uri and name.startswith("file:"):
        name, _, query = name[5:].partition("#")[0].partition("?")
        if name == ":memory:" or "mode=memory" in query:
            return ("file:" + name, query) if "cache=shared" in query else (":memory:", "")
        head, *escaped = ("/" + name[2:].partition("/")[2] if name.startswith("//") else name).encode().split(b"%")
        name = decode(head + b"".join([bytes.fromhex(part[:2].decode()) + part[2:] for part in escaped]))
    return (":memory:", "") if name in ("", ":memory:") else (locate(name), query)


def _connect(real: Real, self: Any, /, *args: Any, **kwargs: Any) -> None:
    global _connected
    options = {**dict(zip(_CONNECT + _CONNECT_REST, args, strict=False)), **kwargs}
    name = spelled(options.pop("database", None))
    if not isinstance(name, (str, bytes)):
        real(self, *args, **kwargs)
    if len(args) > 1:
        _native.call_original(real, self, ":memory:", *args[1:], **kwargs)  # for its warning
    _connection_freed(id(self))  # if it is being initialised again
    label, query = _address(decode(name), bool(options.get("uri")))
    watch = None if session.rerun or label[0] != "/" else _watches.setdefault(label, Watch(label))
    key = (label, _connected + 1, query)

    def perform() -> Any:
        shared = label != ":memory:" and any(link.label == label for link in _links.values())
        found = watch.snapshot() if watch else (False, None if shared else b"", b"")
        real(self, name, **options)
        return found

    found: Any = journal.intercept(sqlite.CONNECT, key, perform, lambda: _scratch and _scratch.simulate_connect(key))
    _connected += 1
    if _scratch:
        real(self, ":memory:", **{**options, "check_same_thread": False})
        kept: dict[str, object] = {
            name: options[name] for name in ("detect_types", "isolation_level", "autocommit") if name in options
        }
        _scratch.connect(key, found, {"timeout": options.get("timeout", 5.0), **kept})
    elif watch:
        watch.connections += 1
    _links[id(self)] = Link(_library, label, _connected, options, _scratch, watch)


def _check_arguments(real: Real, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Have the library refuse the arguments or warn of them, in every mode: it does so before it needs a database."""
    try:
        _native.call_original(real, _library.Connection.__new__(_library.Connection), *args, **kwargs)
    except _library.module.ProgrammingError:
        return


def _on_connection(operation: str, describe: Real) -> Real:
    def handler(real: Real, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        link = _links.get(id(self))
        if link is None:
            return real(self, *args, **kwargs)
        if (args or kwargs) and operation != "exit":
            _check_arguments(real, args, kwargs)
        return link.run(self, None, operation, describe(link, *args, **kwargs))

    return handler


def _arguments(link: Link, /, *args: Any, **kwargs: Any) -> Any:
    return tuple([plain(spelled(value)) for value in args]), tuple([(k, plain(v)) for k, v in kwargs.items()])


def _registration(method: str) -> Real:
    place, names = REGISTRATIONS[method]

    def describe(link: Link, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *[kwargs.pop(name) for name in names[len(args) :] if name in kwargs]]
        if given[place] is not None:
            if method == "create_collation" and not callable(given[place]):
                raise TypeError("parameter must be callable")
            given[place] = link.keep(given[place], method, given[place])
        return _arguments(link, *given, **kwargs)

    return describe


def _setter(name: str) -> Real:
    def handler(self: Any, value: Any) -> None:
        link = _links.get(id(self))
        if link and not link.closed:
            link.run(self, None, name, value if type(value) is bool else plain(value))
        if session.rerun or not link or link.closed:
            _library.settings[name].__set__(self, value)

    return handler


def _close(real: Real, self: Any) -> None:
    link = _links.get(id(self))
    if link and not link.closed:
        link.run(self, None, "close", ((), ()))
        link.leave()
        link.callbacks.clear()
    real(self)


def _backup(real: Real, self: Any, target: Any, *, progress: Any = None, name: str = "main", **options: Any) -> None:
    link, other = _links.get(id(self)), _links.get(id(target))
    if link is None or other is None:
        return real(self, target, progress=progress, name=name, **options)  # type: ignore[no-any-return]
    if progress is not None:
        if not callable(progress):
            raise TypeError("progress argument must be a callable")
        number = link.keep(progress, "backup", progress)
        options["progress"] = lambda *counts: link.invoke(number, "call", counts)
    link.run(self, None, "backup", (other.number, name), None, lambda: real(self, target, name=name, **options))


def _blobopen(real: Real, /, *args: Any, **kwargs: Any) -> Any:
    journal.unsupported("sqlite3.Connection.blobopen")
    return real(*args, **kwargs)


def _link_of(cursor: Any) -> tuple[Any, Link | None]:
    if _busy and id(cursor) in _busy:
        raise _library.module.ProgrammingError("Recursive use of cursors not allowed.")
    connection = _library.connection_of(cursor)
    return connection, _links.get(id(connection))


def _run(link: Link, connection: Any, cursor: Any, operation: str, sql: str, sent: Any) -> None:
    if not session.rerun:
        link.run(connection, cursor, operation, sql, sent)
        return
    result = (None, -1)
    try:
        result = link.run(connection, cursor, operation, sql, sent)
    finally:
        for member, value in zip(("description", "rowcount", "lastrowid"), result, strict=False):
            _objects.set_member(cursor, _library.Cursor, member, value)


def _run_many(link: Link, connection: Any, cursor: Any, sql: str, rows: Any) -> None:
    """Run `executemany`. A list or tuple is one input. An iterator gives a row only once the last is written."""
    parameters, changed = _library.values.parameters, -1
    _busy.add(id(cursor))
    try:
        if type(rows) in (list, tuple):
            sent: list[Any] = []
            try:
                sent.extend(parameters(sql, row) for row in rows)
            finally:  # If an adapter fails, the rows before it are written all the same.
                _run(link, connection, cursor, "executemany", sql, sent)
            changed = _library.rowcount(cursor)
        else:
            rows, end = _program(iter, rows), object()
            _run(link, connection, cursor, "executemany", sql, [])
            total = _library.rowcount(cursor)
            while (row := _program(next, rows, end)) is not end:
                _run(link, connection, cursor, "row", sql, [parameters(sql, row)])
                total += max(_library.rowcount(cursor), 0)
            changed = total
    finally:
        _busy.discard(id(cursor))
        _objects.set_member(cursor, _library.Cursor, "rowcount", changed)


def _statement(operation: str) -> Real:
    arity = {"execute": (0, 1), "executemany": (1,), "executescript": (0,)}[operation]

    def handler(real: Real, self: Any, sql: Any, /, *given: Any) -> Any:
        connection, link = _link_of(self)
        if link is None or not isinstance(sql, str) or len(given) not in arity:
            return real(self, sql, *given)
        sql = str.__str__(sql)
        if operation == "execute":
            _run(link, connection, self, operation, sql, _library.values.parameters(sql, given[0]) if given else ())
        elif operation == "executemany":
            _run_many(link, connection, self, sql, given[0])
        else:
            _run(link, connection, self, operation, sql, None)
        return self

    return handler


def _shortcut(operation: str) -> Real:
    """The connection's own `execute` does not go through the cursor's method."""
    statement = _statement(operation)

    def handler(real: Real, self: Any, /, *args: Any) -> Any:
        if not args:
            return real(self)
        return statement(getattr(_library.Cursor, operation), _library.Connection.cursor(self), *args)

    return handler


def _fetch(real: Real, self: Any, count: int | None) -> Any:
    connection, link = _link_of(self)
    if link is None:
        return real(self)
    text_factory = _library.text_factory_of(connection)
    raw = RAW_TEXT if text_factory is not str else int(link.converts)
    changed, rows = link.run(connection, self, "fetch", (count, raw))
    if session.rerun:
        _objects.set_member(self, _library.Cursor, "rowcount", changed)
    row_factory = _library.row_factory_of(self)
    if raw:
        _busy.add(id(self))
        try:
            rows = [_library.values.converted(row, text_factory) for row in rows]
        finally:
            _busy.discard(id(self))
    return list(rows) if row_factory is None else [_program(row_factory, self, row) for row in rows]


def _next(real: Real, self: Any) -> Any:
    for row in _fetch(real, self, 1):
        return row
    raise StopIteration


def _fetchmany(real: Real, self: Any, size: int | None = None) -> Any:
    return _fetch(real, self, _library.arraysize(self) if size is None else size)


def _start_cursor(real: Real, self: Any, connection: Any, /) -> None:
    _link_of(self)
    _cursor_freed(id(self))  # if it is being initialised again
    if link := _links.get(id(connection)):
        link.check_thread()
    real(self, connection)


def _close_cursor(real: Real, self: Any) -> None:
    connection, link = _link_of(self)
    if link:
        link.run(connection, self, "close_cursor", None)
    real(self)


def _connection_freed(key: int) -> None:
    if link := _links.pop(key, None):
        link.forget("close", ((), ()), 0)
        link.leave()


def _cursor_freed(key: int) -> None:
    if key in cursors:
        link, number, *_ = cursors.pop(key)
        link.forget("forget_cursor", None, number)


def install(module: Any) -> None:
    """Hook the connections and cursors of `_sqlite3`."""
    global _library, _scratch
    _library = Library(module)
    if session.rerun:
        _scratch = simulators.databases.get()(_library)
    connection, cursor = module.Connection, module.Cursor
    on_connections: dict[str, Real] = {
        "__init__": _connect,
        "close": _close,
        "backup": _backup,
        "blobopen": _blobopen,
        **{name: _shortcut(name) for name in STATEMENTS},
        "__exit__": _on_connection("exit", lambda link, *failure: failure != (None, None, None)),
        **{name: _on_connection(name, lambda link: None) for name in ("in_transaction", "total_changes")},
        **{name: _on_connection(name, _arguments) for name in _METHODS},
        **{name: _on_connection(name, _registration(name)) for name in REGISTRATIONS},
    }
    on_cursors: dict[str, Real] = {
        **{name: _statement(name) for name in STATEMENTS},
        "fetchall": lambda real, self: _fetch(real, self, None),
        "fetchmany": _fetchmany,
        "close": _close_cursor,
        "__init__": _start_cursor,
    }
    hooks.swap_all(connection, on_connections)
    hooks.swap_all(cursor, on_cursors)
    members = [vars(cursor)[name] for name in ("connection", "row_factory", "rowcount")]
    extra = (cursors, _busy, journal.log_failure, *members, vars(connection)["text_factory"])
    journal.swap(cursor, "__next__", _next, "row", extra)
    journal.swap(cursor, "fetchone", lambda real, self: next(iter(_fetch(real, self, 1) or ()), None), "row", extra)
    for name in SETTINGS:
        _objects.swap_setter(_library.settings[name], (_native.call_runtime, _setter(name)))
    _native.swap(
        module, "enable_callback_tracebacks", lambda real, flag, /: setattr(Link, "show_tracebacks", bool(index(flag)))
    )
    converters = _library.values.converters
    _native.swap(
        module, "register_converter", lambda real, name, converter: converters.update({name.upper(): converter})
    )
    _objects.on_dealloc(connection, (_native.call_runtime, _connection_freed))
    if session.rerun:
        _objects.on_dealloc(cursor, (_native.call_runtime, _cursor_freed))
    else:
        _objects.forget_on_dealloc(cursor, cursors)
