"""Runs the program as the interpreter itself would: the same `__main__`, `sys.argv`, tracebacks and exit code."""

from __future__ import annotations

import marshal
import posix
import sys
from _stat import S_ISDIR
from posix import getcwd, stat, write
from posixpath import dirname, join, realpath

from replaytrace.runtime import _native
from replaytrace.runtime.capture import sources
from replaytrace.runtime.core import errors, scope, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from replaytrace.runtime.core.command import Command
    from replaytrace.wire.annotation import Start

_external = sys.modules["_frozen_importlib_external"]
_compiled: list[object] = []  # `scope.claim` needs the code to stay alive


def plan(command: Command) -> Start:
    """Return the program, `sys.argv` and `sys.path` that the command means. A rerun takes this from the recording."""
    kind, target, first = command.kind, command.target, ""
    argv0 = {"module": "-m", "code": "-c"}.get(kind or "", target)
    if kind == "module":
        first = getcwd()
    elif kind == "script" and target != "-":
        target = getcwd() if target in ("", ".") else join(getcwd(), target)
        kind, first = ("package", target) if _is_package(target) else (kind, dirname(realpath(target)))
    path = [first] if kind == "package" or not sys.flags.safe_path else []
    return {"kind": kind or "", "target": target, "argv": [argv0, *command.rest], "path": path + sys.path}


def _is_package(path: str) -> bool:
    try:
        if S_ISDIR(stat(path).st_mode):
            return True
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, 2) - 22))
            return file.read(4) == b"PK\x05\x06"
    except OSError:
        return False


def _fresh_main() -> dict[str, Any]:
    """The boot script's frame keeps its own globals alive, which would change how the program's are torn down."""
    module = type(sys)("__main__")
    module.__loader__ = sys.modules["_frozen_importlib"].BuiltinImporter
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    vars(module)["__builtins__"] = sys.modules["builtins"]
    sys.modules["__main__"] = module
    return vars(module)


def _read_script(path: str) -> bytes:
    try:
        with open(0 if path == "<stdin>" else path, "rb", closefd=path != "<stdin>") as file:
            return file.read()
    except OSError as error:
        message = f"{sys.orig_argv[0]}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}\n"
        write(2, message.encode(errors="backslashreplace"))
        raise SystemExit(2) from None


def _compile(source: bytes | str, file: str) -> Any:
    code = _native.call_program(compile, source, file, "exec", dont_inherit=True)
    scope.claim(code)
    _compiled.append(code)
    return code


def _run_script(target: str, namespace: dict[str, Any]) -> None:
    file = "<stdin>" if target == "-" else target
    source = sources.load(file, lambda: _read_script(file))
    if source is None:
        raise SystemExit(2)
    is_compiled = source.startswith(_external.MAGIC_NUMBER)
    namespace["__file__"] = file
    if sys.version_info < (3, 15):
        namespace["__cached__"] = None
    if target != "-":
        loader = _external.SourcelessFileLoader if is_compiled else _external.SourceFileLoader
        namespace["__loader__"] = loader("__main__", file)
    try:
        _native.call_program(exec, marshal.loads(source[16:]) if is_compiled else _compile(source, file), namespace)
    finally:
        for stream in (getattr(sys, "stderr", None), getattr(sys, "stdout", None)):
            try:  # noqa: SIM105 - contextlib is not ours to import
                _native.call_program(stream.flush)  # type: ignore[union-attr]
            except Exception:
                pass


def _run_code(text: str, namespace: dict[str, Any]) -> None:
    source = sources.load("<string>", lambda: text.encode(errors="surrogateescape")) or b""
    text = source.decode(errors="surrogateescape") + "\n"
    if sys.version_info >= (3, 14):
        text = _native.call_program(__import__, "textwrap").dedent(text) if text[:1] in " \t\n" else text
    code = _compile(text, "<string>")
    if sys.version_info >= (3, 13):
        # Tracebacks show these lines. Early releases of 3.13 keep them by file name, later ones by code.
        linecache = _native.call_program(__import__, "linecache")
        key = code if hasattr(linecache, "_interactive_cache") else "<string>"
        linecache._register_code(key, text, "<string>")
    _native.call_program(exec, code, namespace)


def _exit_status(error: SystemExit) -> int:
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 255
    if getattr(sys, "stderr", None):
        _native.call_program(print, error.code, file=sys.stderr)
    return 1


def run(kind: str, target: str) -> None:
    """Run the program, annotate how it ended, and end the process in the same way."""
    status, interrupted = _run(kind, target)
    _native.annotate("exit", {"code": -2 if interrupted else status})
    _native.exit(status, interrupted)


def _run(kind: str, target: str) -> tuple[int, bool]:
    """Return the exit code, and whether to die of SIGINT."""
    namespace = _fresh_main()
    try:
        if kind == "script":
            _run_script(target, namespace)
        elif kind == "code":
            _run_code(target, namespace)
        else:
            runpy = _native.call_program(__import__, "runpy")
            _native.call_program(runpy._run_module_as_main, *((target,) if kind == "module" else ("__main__", False)))
    except SystemExit as error:
        return _exit_status(error), False
    except BaseException as error:
        failure: BaseException | None = error
    else:
        failure = None
    # Outside the handler, or the exception would be the context of any that an excepthook raises.
    if failure is not None:
        errors.annotate_uncaught(failure)
        _native.call_program(_native.print_error, failure)
    if kind == "script":
        namespace.pop("__file__", None)
        namespace.pop("__cached__", None)
    return int(failure is not None), isinstance(failure, KeyboardInterrupt)


def _exit_now(real: Callable[[int], None], status: int) -> None:
    if isinstance(status, int):
        _native.annotate("exit", {"code": status & 255})
        session.finish()
        if "forked_from" in session.start:
            _native.close_log()  # It is how such a child is meant to end.
    real(status)


def install() -> None:
    """Hook `os._exit`, and have what the program prints annotated with its step."""
    _native.swap(posix, "_exit", _exit_now)
    _native.watch_prints(sys.stdout, sys.stderr)
    _native.swap_native(sys.modules["_io"].TextIOWrapper, "write", "print")
