"""Hooks the ways to start a child: `subprocess`, `posix_spawn`, `system`, `os.fork` and `exec`."""

from __future__ import annotations

import _warnings
import sys
from errno import EACCES
from posix import POSIX_SPAWN_DUP2, X_OK, access, environ, execve, get_inheritable, putenv, stat, unsetenv

from replaytrace.runtime import _native, _objects
from replaytrace.runtime.capture import regional, simulators
from replaytrace.runtime.capture.files import location, pipes
from replaytrace.runtime.capture.files.handles import File
from replaytrace.runtime.capture.files.location import decode, encode, spelled
from replaytrace.runtime.capture.files.streams import Stream
from replaytrace.runtime.capture.processes import output
from replaytrace.runtime.core import hooks, journal, session
from replaytrace.runtime.core.descriptors import adopt, error, occupy, table
from replaytrace.wire import processes
from replaytrace.wire.files import DEVICE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    Real = Callable[..., Any]
    Environment = dict[str, str] | None

_PREEXEC = 21  # the place of `preexec_fn` among the arguments of `fork_exec`

_at_fork: dict[str, list[Callable[[], object]]] = {"before": [], "after_in_parent": [], "after_in_child": []}

_changed_variables: dict[str, str | None] = {}  # since the start; None for one that was removed


def _pipes(numbers: Iterable[int]) -> tuple[Any, ...]:
    ends = [table.get(fd) for fd in numbers]
    return tuple({end.label: None for end in ends if type(end) is pipes.End})


def _files(*numbers: int) -> tuple[int, ...]:
    """Return the serial numbers of the open files among these descriptors."""
    files = [table.get(fd) for fd in numbers]
    return tuple({file.serial: None for file in files if type(file) is File})


def _words(argv: Iterable[Any]) -> list[str]:
    return [decode(spelled(word)) for word in argv]


def _variables(entries: Iterable[bytes]) -> dict[str, str]:
    return dict([decode(entry).partition("=")[::2] for entry in entries])


def _environment(mapping: Any) -> Environment:
    if mapping is None:
        return None
    pairs: list[Any] = _native.call_program(list, _native.call_program(mapping.items))
    return {decode(spelled(name)): decode(spelled(value)) for name, value in pairs}


def _inherited() -> tuple[Any, ...] | None:
    """Return the program's changes to its environment, which a child inherits if it is given no `env`."""
    return tuple(sorted(_changed_variables.items())) or None


def _change_variable(name: Any, value: Any) -> None:
    name, value = decode(name), None if value is None else decode(value)
    if name == "TZ":
        regional.zone_changed(value)
    _changed_variables[name] = value
    if value == session.start["environ"].get(name):
        del _changed_variables[name]


def _putenv(real: Real, name: Any, value: Any, /) -> None:
    name, value = spelled(name), spelled(value)
    real(name, value)
    _change_variable(name, value)


def _unsetenv(real: Real, name: Any, /) -> None:
    name = spelled(name)
    real(name)
    _change_variable(name, None)


def _clearenv(real: Real, /) -> None:
    real()
    for name in {*session.start["environ"], *_changed_variables}:
        _change_variable(encode(name), None)


def _start(name: str, key: tuple[Any, ...], sent: Any, given: tuple[Any, ...], perform: Real, live: Real | None) -> Any:
    """Make an input of starting a child. `live` starts it for real in a fork with --live."""
    for callback in pipes.before_send:
        callback()

    def simulate() -> Any:
        return simulators.children.get().start(name, key, sent, given, live)

    result = journal.intercept(name, key, perform, simulate, None, sent)
    pid, log, _ = processes.started(result)
    if log and pid and not session.leads_to(log):
        for path in session.replaced_sources:
            if path in session.job["child_sources"].get(log, ()):
                journal.inconclusive(
                    f"child process {log} runs {path}, which the fork has changed; fork it with --process {log}"
                )
    pipes.has_children = True
    output.watch()
    return result


def _recorded_command(executables: list[str], argv: list[str], env: Environment, cwd: str) -> tuple[Any, ...] | None:
    """If the command starts this Python, return a log name, and the command and environment that record it."""
    found = next((path for path in executables if access(path if path[:1] == "/" else f"{cwd}/{path}", X_OK)), None)
    if found is None:
        return None
    command = [found if found[:1] == "/" else f"{cwd}/{found}", *argv[1:]]
    if env is None:
        env = _variables(_objects.environment())
    if session.child_command("", command, env) is None:
        return None
    name = session.child_name()
    return (name, *(session.child_command(name, command, env) or ()))


def _spawn(
    executables: list[str], argv: list[str], env: Environment, cwd: str, labels: tuple[Any, ...], start: Real
) -> int:
    """Start a child. `start(argv, env)` does it for real; with None for both, just as the program asked."""

    def perform() -> tuple[Any, ...]:
        recorded = _recorded_command(executables, argv, env, cwd)
        if recorded is None:
            return output.relayed(lambda: start(None, None)), None, labels
        output.prepare()
        return start(*recorded[1:]), recorded[0], labels

    variables = _inherited() if env is None else env
    pid: int = _start(processes.SPAWN, (tuple(argv), cwd), variables, labels, perform, lambda: start(None, None))[0]
    return pid


def _after_setting(variables: dict[str, str], function: Real) -> Real:
    def run() -> None:
        for name in _variables(_objects.environment()).keys() - variables.keys():
            unsetenv(name)
        for name, value in variables.items():
            putenv(name, value)
        function()

    return run


def _fork_exec(real: Real, /, *args: Any) -> int:
    words, executables, closing, kept, folder, pairs = args[:6]
    argv = _words(words or ())
    folder = spelled(folder)
    cwd = location.cwd if folder is None else location.locate(folder)
    env = None if pairs is None else _variables(pairs)
    if any("\0" in word for word in (*argv, cwd)):
        raise ValueError("embedded null byte")

    def start(new_argv: list[str] | None, new_env: dict[str, str]) -> Any:
        if new_argv is None:
            return real(argv, executables, closing, kept, cwd if session.rerun else folder, *args[5:])
        if pairs is None and args[_PREEXEC] is not None:
            # That function may change the environment, so ours must not be a copy from before it.
            rest = (*args[6:_PREEXEC], _after_setting(new_env, args[_PREEXEC]), *args[_PREEXEC + 1 :])
            return real(new_argv, [encode(new_argv[0])], closing, kept, folder, None, *rest)
        new_pairs = [encode(f"{name}={value}") for name, value in new_env.items()]
        return real(new_argv, [encode(new_argv[0])], closing, kept, folder, new_pairs, *args[6:])

    # Standard input, output and error, the pipe that reports a failed exec, and the rest.
    given = _pipes((args[6], args[9], args[11], args[13], *kept))
    given += _files(1 if args[9] < 0 else args[9], 2 if args[11] < 0 else args[11])
    return _spawn([decode(path) for path in executables], argv, env, cwd, given, start)


def _posix_spawn(searching: bool) -> Real:
    def handler(real: Real, path: Any, argv: Any, env: Any, /, **options: Any) -> int:
        name, words, variables = decode(spelled(path)), _words(argv), _environment(env)
        actions = options["file_actions"] = list(options.get("file_actions") or ())
        executables = [name]
        if searching and "/" not in name:
            executables = [f"{folder}/{name}" for folder in decode(environ.get(b"PATH", b"/bin:/usr/bin")).split(":")]

        def start(new_argv: list[str] | None, new_env: dict[str, str]) -> Any:
            if new_argv is None:
                return real(name, words, variables, **options)
            return real(new_argv[0], new_argv, new_env, **options)

        triples = [action for action in actions if isinstance(action, tuple) and len(action) == 3]
        moved = {target: source for kind, source, target in triples if kind == POSIX_SPAWN_DUP2}
        given = _pipes([*moved.values(), *_inheritable()]) + _files(moved.get(1, 1), moved.get(2, 2))
        return _spawn(executables, words, variables, location.cwd, given, start)

    return handler


def _inheritable() -> list[int]:
    return [fd for fd, end in table.items() if type(end) is pipes.End and get_inheritable(fd)]


def _system(real: Real, command: Any) -> int:
    text, given = decode(spelled(command)), _files(1, 2)

    def perform() -> tuple[Any, ...]:
        return output.relayed(lambda: _native.blocking(real, text)), None, given

    def live() -> Any:
        return real("cd '" + location.cwd.replace("'", "'\\''") + "' && " + text)

    status: int = _start(processes.SYSTEM, (text, location.cwd), _inherited(), given, perform, live)[0]
    output.collect()
    return status


def _register_at_fork(real: Real, /, **callbacks: Any) -> None:
    """Keep the callbacks and run them ourselves, so that they are recorded, and run in a rerun too."""
    if not callbacks or not all(when in _at_fork and callable(callback) for when, callback in callbacks.items()):
        real(**callbacks)
    for when, callback in callbacks.items():
        _at_fork[when].append(callback)


def _run_callbacks(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            _native.call_program(callback)
        except BaseException as problem:
            _native.call_program(_objects.write_unraisable, problem, callback, "Exception ignored in atfork callback")


def _fork(with_terminal: bool) -> Real:
    def handler(real: Real) -> Any:
        _run_callbacks(_at_fork["before"][::-1])
        labels = tuple(sorted(_pipes(table), key=lambda label: int(label.split()[1]))) + _files(1, 2)
        try:
            if session.rerun:
                result = _start(processes.FORK, (with_terminal,), None, labels, real, None)
                name = result[1] if session.leads_to(result[1]) else None
            else:
                name = session.child_name()
                output.prepare()
                with _HeldWarning() as held:
                    made = _attempt(real)
                pid, master = made if type(made) is tuple else (made, -1)
                if pid:
                    result = _start(
                        processes.FORK,
                        (with_terminal,),
                        None,
                        labels,
                        lambda: _outcome(pid, name, labels, master, held.text),
                        None,
                    )
                    name = None
        except OSError:
            _run_callbacks(_at_fork["after_in_parent"].copy())
            raise
        if name is not None:
            session.become_child(name)
            output.become_child()
            if with_terminal:
                terminal = Stream("its own terminal", DEVICE, tty=True)
                for fd in range(3):
                    adopt(fd, terminal)
            _run_callbacks(_at_fork["after_in_child"].copy())
            return (0, -1) if with_terminal else 0
        _run_callbacks(_at_fork["after_in_parent"].copy())
        _warn(processes.fork_warning(result))
        if not with_terminal:
            return result[0]
        master = occupy(result[3]) if session.rerun else result[3]
        return result[0], adopt(master, Stream(f"terminal of {result[0]}", DEVICE, tty=True))

    return handler


class _HeldWarning:
    """Takes the warning that `os.fork` gives in a process with threads, so that a rerun can give it too."""

    text = ""

    def __enter__(self) -> _HeldWarning:
        self._filters: Any = getattr(sys.modules.get("warnings"), "filters", _warnings.filters)
        self._filters.insert(0, ("ignore", self, DeprecationWarning, None, 0))
        return self

    def match(self, text: str) -> bool:
        """Act as the filter's pattern, which is shown each message."""
        self.text = text
        return True

    def __exit__(self, *_: object) -> None:
        del self._filters[0]


def _warn(text: str) -> None:
    try:
        if text:
            _native.call_program(_warnings.warn, text, DeprecationWarning)
    except Exception:
        if sys.version_info >= (3, 15):  # Before, `os.fork` drops a warning that a filter has made an error.
            raise


def _attempt(fork: Real) -> Any:
    """Call `os.fork`, and return its error instead of raising. It precedes the input, which only the parent logs."""
    try:
        return _native.call_hidden(fork)
    except OSError as problem:
        return problem


def _outcome(pid: Any, name: str | None, labels: tuple[str, ...], master: int, warning: str) -> tuple[Any, ...]:
    if isinstance(pid, OSError):
        raise pid
    return pid, name, labels, master, warning


def _exec(real: Real, path: Any, argv: Any, env: Any = None) -> None:
    name = path if isinstance(path, int) else decode(spelled(path))
    if not isinstance(argv, (list, tuple)) or not argv or argv[0] in ("", b""):
        real(name, argv, *(() if env is None else (env,)))
    words, variables = _words(argv), _environment(env)
    recorded = None

    def check() -> str | None:
        """os.execvp tries each folder of the PATH in turn, and a failure must be logged as one."""
        nonlocal recorded
        if isinstance(name, int):
            return None
        if stat(name).st_mode & 0o170000 != 0o100000 or not access(name, X_OK):
            raise error(EACCES)
        recorded = _recorded_command([name], words, variables, location.cwd)
        return recorded[0] if recorded else None

    key = (tuple(words), name)
    successor = journal.intercept(processes.EXEC, key, check, lambda: journal.recorded_answer(processes.EXEC, key))
    upcoming = journal.peek()
    if session.rerun and not (upcoming and upcoming.name == processes.EXEC_FAILURE):
        where = f"; what followed is process {successor}" if successor else ""
        session.stop(
            "inconclusive" if journal.diverged else "exhausted", f"the program replaces itself with {words[0]}{where}"
        )

    def replace() -> None:
        session.before_exec()
        if recorded:
            execve(recorded[1][0], recorded[1], recorded[2])
        real(name, words, *(() if variables is None else (variables,)))

    # It is logged only if it comes back.
    journal.intercept(
        processes.EXEC_FAILURE, key, replace, lambda: journal.recorded_answer(processes.EXEC_FAILURE, key)
    )


def install(posix: Any) -> None:
    """Hook the functions of `posix` that start a process or change its environment."""
    hooks.swap_all(
        posix,
        {
            "putenv": _putenv,
            "unsetenv": _unsetenv,
            "_clearenv": _clearenv,
            "system": _system,
            "posix_spawn": _posix_spawn(False),
            "posix_spawnp": _posix_spawn(True),
            "register_at_fork": _register_at_fork,
            "fork": _fork(False),
            "forkpty": _fork(True),
            "execv": _exec,
            "execve": _exec,
        },
    )


def install_subprocess(module: Any) -> None:
    """Hook `_posixsubprocess.fork_exec`."""
    _native.swap(module, "fork_exec", _fork_exec)
