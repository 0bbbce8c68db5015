"""The user's sources: kept while recording, and loaded from the recording in a rerun."""

from __future__ import annotations

import _warnings
import marshal
import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import blobs, hooks, journal, scope, session
from replaytrace.wire.files import WRITE, path_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import CodeType
    from typing import Any

_external = sys.modules["_frozen_importlib_external"]

_kept: dict[str, str] = {}
_written: set[str] = set()  # by the parent, once it is needed
_from_cache = False
_compilers_modules: list[object] = []  # kept alive, as the interpreter holds a C pointer into them
_loads: list[tuple[str, str]] = []  # in a rerun: each file that was loaded, and its blob, in order
_rewritten: set[str] = set()  # files that were loaded with more than one content
_texts: dict[int, tuple[CodeType, str | bytes]] = {}  # by id, the latest code from `compile`, with its source
_origins: dict[int, dict[str, Any]] = {}  # by id of code inside recorded code: where its source is
_editions: list[dict[str, Any]] = []  # the `edition` annotations so far
_MOST_TEXTS = 1000


def _store(file: str, source: bytes, loaded: bool) -> None:
    blob = blobs.put(source)
    if _kept.get(file, blob) != blob:
        _rewritten.add(file)
    _kept[file] = blob
    _native.annotate("source", {"file": file, "blob": _kept[file], "loaded": loaded})


def _annotate_again() -> None:
    for file, blob in _kept.items():
        _native.annotate("source", {"file": file, "blob": blob, "loaded": False})
    for edition in _editions:
        _native.annotate("edition", edition)


def _recorded(file: str) -> bytes | None:
    if file in session.replaced_sources:
        return session.replaced_sources[file]
    return blobs.get(session.sources[file]) if file in session.sources else None


def load(file: str, read: Callable[[], bytes]) -> bytes | None:
    """The source to run. A rerun gets what was loaded at this point, as the program may rewrite and reload a file."""
    if not session.rerun:
        source: bytes | None = read()
    else:
        entry = next((entry for entry in _loads if entry[0] == file), None)
        if entry:
            _loads.remove(entry)
        if (not entry or journal.is_simulating()) and _is_generated(file):
            return None  # A fork may have written something else there.
        source = blobs.get(entry[1]) if entry and file not in session.replaced_sources else _recorded(file)
    if source is not None:
        _store(file, source, True)
    return source


def _is_generated(file: str) -> bool:
    if file not in session.sources or file in session.replaced_sources:
        return False
    if not _written:
        _written.update(["", *[path_of(entry.key) for entry in journal.recorded(WRITE)]])
    return file in _written


def keep(file: str) -> None:
    """Keep the source of recorded code that came by another way than ours, as pytest's tests do."""
    if file in _kept:
        return
    source = _recorded(file) if session.rerun else _find(file)
    if source is not None:
        _store(file, source, False)
        _annotate_cell(file)


def _annotate_cell(file: str) -> None:
    """If IPython made this file's name up for a cell, log the cell's number and notebook."""
    shell = hooks.find_loaded("IPython.core.interactiveshell", "InteractiveShell._instance")
    number = getattr(getattr(shell, "compile", None), "_filename_map", {}).get(file)
    if type(number) is int:
        names = [shell.user_ns.get(name) for name in ("__vsc_ipynb_file__", "__session__")]
        notebook = next((name for name in names if type(name) is str and name.endswith(".ipynb")), "")
        _native.annotate("cell", {"file": file, "number": number, "notebook": notebook})


def compiled(code: CodeType, source: object) -> None:
    """Remember the source that the user's code gave to `compile`, in case the result is run."""
    if type(source) is str or type(source) is bytes:
        _texts[id(code)] = code, source
        if len(_texts) > _MOST_TEXTS:
            del _texts[next(iter(_texts))]


def _annotate_edition(code: CodeType, number: int, given: object) -> None:
    """Say which source a code object has, where its file's name does not tell."""
    file = code.co_filename
    if code.co_name == "<module>":
        text = given if type(given) in (str, bytes) else _texts.pop(id(code), (code, None))[1]
        if text is None and file not in _kept:
            return
        own = {"blob": _kept[file]} if text is None else {"file": file, "text": text}
        _mark_inside(code, own if text is None else {"inside": number})
    else:
        own = _origins.get(id(code), {})
    if own and ("blob" not in own or file in _rewritten):
        _editions.append({"code": number, **own})
        _native.annotate("edition", _editions[-1])


def _mark_inside(code: CodeType, origin: dict[str, Any]) -> None:
    # The recorder keeps the outer code alive, and so these ids stay theirs.
    for constant in code.co_consts:
        if type(constant) is type(code):
            _origins[id(constant)] = origin
            _mark_inside(constant, origin)


def code_added(code: CodeType, number: int, given: object) -> None:
    """Keep the source of code that has come into scope, and tell those who wait for new code.

    `number` is the code's id in the log, and `given` is the first argument of the `exec` or `eval` that runs it.
    """
    keep(code.co_filename)
    _annotate_edition(code, number, given)
    for callback in list(session.on_code):
        callback(code)


def keep_afresh(files: Iterable[str]) -> None:
    """For a new recording in a process that has made one before."""
    _kept.clear()
    for edition in _editions:
        _native.annotate("edition", edition)
    for file in files:
        keep(file)


def _find(file: str) -> bytes | None:
    try:
        return blobs.read_file(file)
    except (OSError, ValueError):
        # Notebook cells and the like live in linecache alone.
        cached = getattr(sys.modules.get("linecache"), "cache", {}).get(file, ())
        return "".join(cached[2]).encode(errors="replace") if len(cached) == 4 else None


def _get_code(real: Callable[..., CodeType], loader: Any, fullname: str) -> CodeType:
    """Whether a bytecode cache was there is no input, so the plain loader works out of the program's sight."""
    global _from_cache
    if type(loader) is not _external.SourceFileLoader:
        return _native.call_caller(real, loader, fullname)
    file, source = loader.path, None
    if not scope.is_library(file) or scope.is_users(file):
        try:
            source = load(file, lambda: blobs.read_file(file))
        except OSError:
            source = None
        if source is None:
            return _native.call_caller(real, loader, fullname)
    # A set literal that comes from a cache may iterate in another order than one that was just compiled.
    was_compiled = session.rerun and file in session.job["compiled"]
    _from_cache = False
    with _HiddenCompilerImport():
        if session.rerun and (source is not None or was_compiled):
            code = _compile_quietly(loader, blobs.read_file(file) if source is None else source)
        else:
            code = _native.call_hidden(real, loader, fullname)
    if _from_cache or not _has_set_literal(code):
        return code
    if session.rerun and not was_compiled:
        return marshal.loads(marshal.dumps(code))  # type: ignore[no-any-return]
    _native.annotate("compiled", {"file": file})
    return code


class _HiddenCompilerImport:
    """Undoes the import of `unicodedata` that the compiler makes for a character's name or a non-ASCII identifier.

    That import gets path finders of its own, because a finder remembers what it saw on disk. The program's later
    imports then read the same inputs, with or without a bytecode cache.
    """

    def __enter__(self) -> None:
        self.hides = "unicodedata" not in sys.modules and (not session.rerun or "hides_unicodedata" in session.start)
        if self.hides:
            self.finders, sys.path_importer_cache = sys.path_importer_cache, {}

    def __exit__(self, *_: object) -> None:
        if self.hides:
            sys.path_importer_cache = self.finders
            if "unicodedata" in sys.modules:
                _compilers_modules.append(sys.modules.pop("unicodedata"))


def _compile_quietly(loader: Any, source: bytes) -> CodeType:
    filters: Any = getattr(sys.modules.get("warnings"), "filters", _warnings.filters)
    filters.insert(0, ("ignore", None, Warning, None, 0))
    try:
        return _native.call_hidden(loader.source_to_code, source, loader.path)  # type: ignore[no-any-return]
    finally:
        del filters[0]


def _has_set_literal(code: CodeType) -> bool:
    return any(type(one) is frozenset or (type(one) is type(code) and _has_set_literal(one)) for one in code.co_consts)


def _read_cache(real: Callable[..., CodeType], *args: Any, **kwargs: Any) -> CodeType:
    global _from_cache
    _from_cache = True
    return _native.call_caller(real, *args, **kwargs)


def install() -> None:
    """Hook the import system's loader of source files."""
    _loads.extend(session.job.get("loads", ()))
    _native.watch_exec(sys.modules["builtins"])
    session.on_log.append(_annotate_again)
    hooks.wrap(_external.SourceFileLoader, "get_code", _get_code)
    hooks.wrap(_external, "_compile_bytecode", _read_cache)
