"""sqlite3. Each operation is an input. In a rerun the program's connection is an empty one in memory.

The key of an operation is the database, the connection's number, what was asked, the cursor's number, and the two
settings that govern transactions.
"""

from __future__ import annotations

from replaytrace.runtime import _native, _objects, journal, session
from replaytrace.runtime.inputs.files.location import decode, locate, spelled
from replaytrace.runtime.inputs.sqlite.databases import Copy, Watch, Workshop, remembered
from replaytrace.runtime.inputs.sqlite.operations import RAW_TEXT, REGISTRATIONS, STATEMENTS, Library
from replaytrace.runtime.inputs.sqlite.values import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Real = Callable[..., Any]

_METHODS = (
    *("commit", "rollback", "serialize", "deserialize", "setlimit", "getlimit", "setconfig", "getconfig"),
    *("enable_load_extension", "load_extension"),
)
_CONNECT = ("database", "timeout", "detect_types", "isolation_level", "check_same_thread", "factory")
_CONNECT_REST = ("cached_statements", "uri")
_program = _native.call_program

_library: Library
_workshop: Workshop
_links: dict[int, Link] = {}
_cursors: dict[int, tuple[Link, int]] = {}
_watches: dict[str, Watch] = {}
_connected = 0


class Link:
    """What is kept for one of the program's connections, under its id."""

    def __init__(self, label: str, number: int, converts: bool, copy: Copy | None, watch: Watch | None) -> None:
        self.label = label
        self.number = number
        self.converts = converts
        self.copy = copy
        self.watch = watch
        self.cursors = 0
        self.closed = False
        self.callbacks: dict[int, Any] = {}
        self.callbacks_made = 0
        self.calls: list[tuple[tuple[Any, ...], list[Any]]] = []
        """The operations under way: the key of their callbacks, and the answers so far."""

    def ask(self, name: str, key: tuple[Any, ...], sent: Any, perform: Real, improvise: Real) -> Any:
        def as_recorded() -> Any:
            entry = _workshop.recorded(name, key, sent)
            return entry.value() if entry else improvise()

        return journal.ask(name, key, perform, as_recorded, None, sent)

    def keep(self, callback: Any) -> int:
        self.callbacks_made += 1
        self.callbacks[self.callbacks_made] = callback
        return self.callbacks_made

    def called(self, *call: Any) -> Any:
        """The library calls back. That is an input, so that a replay can make the same call."""
        if not self.calls:
            return 0  # the connection is being freed
        journal.ask("sqlite.callback", self.calls[-1][0], lambda: call, lambda: call)
        ok, value = self.answer(*call)
        if not ok:
            raise value
        return value

    def answer(self, number: int, method: str, args: tuple[Any, ...]) -> tuple[bool, Any]:
        target = self.callbacks.pop(number) if method == "finalize" else self.callbacks[number]
        try:
            value = _program(target if method in ("call", "create") else _program(getattr, target, method), *args)
            ok, value = True, self.keep(value) if method == "create" else plain(value)
        except Exception as problem:
            ok, value = False, problem
        self.calls[-1][1].append((ok, value if ok else None))
        self.ask("sqlite.answer", (self.label, self.number), (ok, value if ok else None), type(None), type(None))
        return ok, value

    def invoke(self, *call: Any) -> Any:
        # By way of the program, which takes the thread's turn back if the statement gave it up.
        return _program(_native.call_runtime, self.called, *call)

    def run(self, connection: Any, cursor: Any, operation: str, what: Any, sent: Any = None, real: Any = None) -> Any:
        members = vars(_library.Connection)
        try:
            settings = (members["isolation_level"].__get__(connection), members["autocommit"].__get__(connection))
        except _library.module.ProgrammingError:
            # It is closed, or belongs to another thread.
            if operation != "close" or not self.closed:
                raise
            settings = (False, False)
        key = (self.label, self.number, what, 0 if cursor is None else self.number_of(cursor), *settings)
        answers: list[Any] = []
        improvised = False

        def perform() -> Any:
            if real:
                return real()
            return _library.perform(connection, cursor, operation, what, sent, self.invoke, _native.blocking)

        def improvise() -> Any:
            nonlocal improvised
            assert self.copy
            improvised = True
            return _workshop.improvise(self.copy, operation, key, sent, remembered(answers.copy(), self.invoke))

        result: Any = Exception
        try:
            if self.callbacks:
                perform = improvise = self._with_callbacks(operation, key, sent, answers, perform, improvise)
            result = self.ask("sqlite." + operation, key, sent, perform, improvise)
            return result
        finally:
            if self.copy:
                _workshop.history.append((self.copy, operation, key, sent, answers, result))
                _workshop.done += improvised

    def _with_callbacks(
        self, operation: str, key: tuple[Any, ...], sent: Any, answers: list[Any], perform: Real, improvise: Real
    ) -> Real:
        """Go through the callbacks of an operation, up to one that is None. Returns what gives its outcome."""
        outcome: list[tuple[bool, Any]] = []

        def attempt(work: Real) -> None:
            try:
                outcome.append((True, work()))
            except Exception as problem:
                outcome.append((False, problem))

        def finish() -> Any:
            ok, value = outcome.pop() if outcome else (True, improvise())
            if not ok:
                raise value
            return value

        asked = (self.label, self.number, operation, hash(_native.pack((key, sent))))
        self.calls.append((asked, answers))
        try:
            while call := self.ask(
                "sqlite.callback", asked, None, lambda: attempt(perform), lambda: attempt(improvise)
            ):
                self.answer(*call)
        finally:
            self.calls.pop()
        return finish

    def number_of(self, cursor: Any) -> int:
        if id(cursor) not in _cursors:
            self.cursors += 1
            _cursors[id(cursor)] = (self, self.cursors)
        return _cursors[id(cursor)][1]

    def forget(self, operation: str, what: Any, cursor: int) -> None:
        """Freeing a cursor or a connection gives up its locks, so the copy must do the same."""
        if self.copy and not self.closed:
            key = (self.label, self.number, what, cursor, False, False)
            _workshop.history.append((self.copy, operation, key, None, [], None))

    def leave(self) -> None:
        if self.watch and not self.closed:
            self.watch.leave()
        self.closed = True


def _address(name: str, uri: bool) -> tuple[str, str]:
    """A database's label, which for a file is its path, and the query of its URI."""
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
    label, query = _address(decode(name), bool(options.get("uri")))
    watch = None if session.rerun or label[0] != "/" else _watches.setdefault(label, Watch(label))
    key = (label, _connected + 1, query)

    def perform() -> Any:
        shared = label != ":memory:" and any(link.label == label for link in _links.values())
        found = watch.snapshot() if watch else (False, None if shared else b"", b"")
        real(self, name, **options)
        return found

    found = journal.ask("sqlite.connect", key, perform, lambda: _workshop.improvise_connect(key, query))
    _connected += 1
    copy = None
    if session.rerun:
        real(self, ":memory:", **options)
        kept: dict[str, Any] = {
            name: options[name] for name in ("detect_types", "isolation_level", "autocommit") if name in options
        }
        copy = _workshop.connect(label, found, query, {"timeout": options.get("timeout", 5.0), **kept})
    elif watch:
        watch.connections += 1
    _links[id(self)] = Link(label, _connected, bool(options.get("detect_types")), copy, watch)


def _on_connection(operation: str, describe: Real) -> Real:
    def handler(real: Real, self: Any, /, *args: Any, **kwargs: Any) -> Any:
        link = _links.get(id(self))
        if link is None:
            return real(self, *args, **kwargs)
        return link.run(self, None, operation, describe(link, *args, **kwargs))

    return handler


def _arguments(link: Link, /, *args: Any, **kwargs: Any) -> Any:
    return tuple([plain(spelled(value)) for value in args]), tuple([(k, plain(v)) for k, v in kwargs.items()])


def _registration(place: int, names: tuple[str, ...]) -> Real:
    def describe(link: Link, /, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *[kwargs.pop(name) for name in names[len(args) :] if name in kwargs]]
        if place < len(given) and given[place] is not None:
            if names[place] == "callback" and not callable(given[place]):
                raise TypeError("parameter must be callable")
            given[place] = link.keep(given[place])
        return _arguments(link, *given, **kwargs)

    return describe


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
        number = link.keep(progress)
        options["progress"] = lambda *counts: link.invoke(number, "call", counts)
    link.run(self, None, "backup", (other.number, name), None, lambda: real(self, target, name=name, **options))


def _blobopen(real: Real, /, *args: Any, **kwargs: Any) -> Any:
    journal.unsupported("sqlite3.Connection.blobopen")
    return real(*args, **kwargs)


def _link_of(cursor: Any) -> tuple[Any, Link | None]:
    connection = vars(_library.Cursor)["connection"].__get__(cursor)
    return connection, _links.get(id(connection))


def _statement(operation: str) -> Real:
    def handler(real: Real, self: Any, sql: Any, /, *given: Any) -> Any:
        connection, link = _link_of(self)
        arity = {"execute": (0, 1), "executemany": (1,), "executescript": (0,)}[operation]
        if link is None or not isinstance(sql, str) or len(given) not in arity:
            return real(self, sql, *given)
        sql, values = str.__str__(sql), _library.values
        sent: Any = None
        interruption = None
        if operation == "execute":
            sent = values.parameters(sql, given[0]) if given else ()
        elif operation == "executemany":
            sent, items, end = [], _program(iter, given[0]), object()
            try:
                while (item := _program(next, items, end)) is not end:
                    sent.append(values.parameters(sql, item))
            except Exception as problem:
                interruption = problem  # the rows before it are written all the same
        result = (None, -1)
        try:
            result = link.run(connection, self, operation, sql, sent)
        finally:
            if session.rerun:
                for member, value in zip(("description", "rowcount", "lastrowid"), result, strict=False):
                    _objects.set_member(self, _library.Cursor, member, value)
        if interruption:
            raise interruption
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


def _fetch(real: Real, self: Any, count: int | None, *args: Any) -> Any:
    connection, link = _link_of(self)
    if link is None:
        return real(self, *args)
    text_factory = vars(_library.Connection)["text_factory"].__get__(connection)
    raw = RAW_TEXT if text_factory is not str else int(link.converts)
    changed, rows = link.run(connection, self, "fetch", (count, raw))
    if session.rerun:
        _objects.set_member(self, _library.Cursor, "rowcount", changed)
    row_factory = vars(_library.Cursor)["row_factory"].__get__(self)
    if raw:
        rows = [_library.values.converted(row, text_factory) for row in rows]
    return list(rows) if row_factory is None else [_program(row_factory, self, row) for row in rows]


def _next(real: Real, self: Any) -> Any:
    for row in _fetch(real, self, 1):
        return row
    raise StopIteration


def _fetchmany(real: Real, self: Any, size: int | None = None) -> Any:
    return _fetch(real, self, vars(_library.Cursor)["arraysize"].__get__(self) if size is None else size)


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
    if key in _cursors:
        link, number = _cursors.pop(key)
        link.forget("forget_cursor", None, number)


def install(module: Any) -> None:
    global _library, _workshop
    _library = Library(module)
    _workshop = Workshop(_library)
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
        **{name: _on_connection(name, _registration(*row)) for name, row in REGISTRATIONS.items()},
    }
    on_cursors: dict[str, Real] = {
        **{name: _statement(name) for name in STATEMENTS},
        "fetchall": lambda real, self: _fetch(real, self, None),
        "fetchone": lambda real, self: next(iter(_fetch(real, self, 1) or ()), None),
        "fetchmany": _fetchmany,
        "__next__": _next,
        "close": _close_cursor,
    }
    for owner, handlers in ((connection, on_connections), (cursor, on_cursors)):
        for name, handler in handlers.items():
            if name in vars(owner):
                _native.swap(owner, name, handler)
    converters = _library.values.converters
    _native.swap(
        module, "register_converter", lambda real, name, converter: converters.update({name.upper(): converter})
    )
    _objects.on_dealloc(connection, (_native.call_runtime, _connection_freed))
    _objects.on_dealloc(cursor, (_native.call_runtime, _cursor_freed))
