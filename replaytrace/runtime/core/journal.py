"""The journal, through which every input reaches the program. A process is in one of three modes.

Recording, it gets each input for real and logs it. Replaying, it takes the next input from the parent's log. Once a
fork asks for something else, it is simulating for good: each source then answers from what the recording knows of that
file, connection or clock.

Other modules read the journal's state, and change it only through the functions here.
"""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime._native import match_input, pass_input, write_input
from replaytrace.runtime.core import blobs, errors, session
from replaytrace.wire import events, inputs
from replaytrace.wire.files import OUTPUT_CHILDREN, OUTPUTS, READS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn, TypeVar

    T = TypeVar("T")  # Not a type parameter, which would import `typing` into the program.

RECORDING, REPLAYING, SIMULATING = range(3)
_WHOLE = 1 << 20  # characters of a request that drifted; the report shows the part that differs

_mode = RECORDING
live = False
diverged = False
position = 0  # the id of the parent's first input that has not been replayed
micros = 0  # in a rerun, the time since the start as the program knows it
_edits: dict[int, Any] = {}
_interruption = 0  # the address of an exception that a signal's handler raised, which is no result of the call
on_simulate: list[Callable[[], object]] = []

_simulate_at: set[int] = set()
_native_changes: set[int] = set()  # the inputs before which native code changed a file, in the parent or in this run
_native_writers = 0
_warned: set[str] = set()
_inputs: list[Input] | None = None
_by_name: dict[str, list[Input]] = {}
_by_key: dict[tuple[str, bytes], list[Input]] = {}
_indexed: set[str] = set()


class Input:
    """One input of the parent's log, with this fork's edit of it if there is one."""

    __slots__ = ("_ok", "_result", "id", "key", "micros", "name", "sent")

    def __init__(self, id: int, name: str, key: Any, sent: Any, ok: bool, result: Any, micros: int) -> None:
        self.id, self.name, self.key, self.sent, self.micros = id, name, key, sent, micros
        self._ok, self._result = ok, result

    @property
    def ok(self) -> bool:
        return self._ok or self.id in _edits

    @property
    def stored(self) -> Any:
        """The result, except that the bytes of a long read of a file are a `blobs.Span`."""
        return _edits.get(self.id, self._result)

    @property
    def result(self) -> Any:
        result = _edits.get(self.id, self._result)
        return bytes(result) if type(result) is blobs.Span else result

    def value(self) -> Any:
        """Return the result, or raise the recorded exception."""
        if not self.ok:
            raise errors.decode(self.result)
        return self.result


def start() -> None:
    """Begin to record or replay. The child of `os.fork` calls this again, as it has a log of its own."""
    global _mode, live, position, micros, _inputs
    _mode, live = REPLAYING if session.rerun else RECORDING, session.job.get("live", False)
    position = micros = 0
    _inputs = None
    _by_name.clear()
    _native_changes.clear()
    if session.native_calls:
        from replaytrace.wire.native import changes_files

        _native_changes.update([at for at, name, key, ok, _ in session.native_calls if ok and changes_files(name, key)])


def intercept(  # noqa: UP047
    name: str,
    key: object,
    perform: Callable[[], T],
    simulate: Callable[[], T],
    apply_on_replay: Callable[[Any], object] | None = None,
    sent: object = None,
) -> T:
    """Get one input, log it, and return it. An exception is logged and replayed like a result.

    `name` and `key` say what is asked, and `sent` what the program gives out; a replay drifts if any of them differs.
    Recording calls `perform`. Replaying passes the recorded result to `apply_on_replay`. Simulating calls `simulate`.
    """
    global _interruption
    if _mode:
        found = _replay(name, key, sent) if _mode == REPLAYING else None
        if found is not None:
            if not found[0]:
                raise errors.decode(found[1])
            if apply_on_replay is not None:
                apply_on_replay(found[1])
            return found[1]  # type: ignore[no-any-return]
        perform = simulate
    try:
        result = perform()
    except BaseException as error:
        if _mode and not live and (bug := errors.as_our_bug(error)):
            inconclusive(f"replaytrace failed to simulate {name}, with {bug}. That is its own fault, not the program's")
        if id(error) != _interruption:
            write_input(name, key, sent, False, errors.encode(error), micros if _mode else -1)
        _interruption = 0
        raise
    write_input(name, key, sent, True, result, micros if _mode else -1)
    return result


def swap(owner: object, name: str, handler: Callable[..., Any], shortcut: str, extra: object) -> None:
    """Hook a C function as `_native.swap` does. In a recording, the usual calls go to a `shortcut` in C."""
    if _takes_shortcuts():
        _native.swap_native(owner, name, shortcut, handler, extra)
    else:
        _native.swap(owner, name, handler)


def with_shortcut(target: tuple[str, Callable[..., int | None]], shortcut: str, extra: object) -> Any:
    """Return a target for `linkage.redirect`. In a recording, the usual calls go to a `shortcut` of traffic.c."""
    return (*target, shortcut, extra) if _takes_shortcuts() else target


def _takes_shortcuts() -> bool:
    return not (session.rerun or session.job.get("debug"))


def pack_request(name: str, key: object) -> bytes:
    """Return a name and a key as the log holds them, for a shortcut."""
    return _native.pack((name, key))[1:]


def log_failure(request: bytes, error: BaseException, sent: bytes | None = None) -> None:
    """Log the exception that a shortcut met."""
    name, key = _native.unpack(b"\x92" + request)
    write_input(name, key, sent, False, errors.encode(error))


def _replay(name: str, key: object, sent: object) -> tuple[bool, Any] | None:
    """Return whether the recorded call succeeded, and its result; or None if the call must be simulated."""
    global position, micros
    while True:
        found = match_input(name, key, sent)
        if position in _simulate_at or (diverged and (_native_writers or position in _native_changes)):
            simulate_now()
        if _mode != REPLAYING:
            return None
        if found is not None:
            break
        expected = peek()
        if not diverged:
            _drift(describe_request(name, key, sent, _WHOLE), expected)
        is_output, expects_output = name in OUTPUTS, expected and expected.name in OUTPUTS
        if expects_output:
            micros = pass_input(False)
            position += 1
        if is_output and not (expected and expected.name == OUTPUT_CHILDREN):
            return None
        if not expects_output:
            simulate_now()
            return None
    if position in _edits:
        found = True, _edits[position]
        write_input(name, key, sent, True, found[1], micros := pass_input(False))
    else:
        micros = pass_input(True)
    position += 1
    return found


def watch(watcher: Callable[[Callable[[], Any], str, Any], Any]) -> None:
    """Send each later input through `watcher(ask, name, key)`. The watcher calls `ask`, or else `insert`."""
    real = intercept

    def watched(name: str, key: object, *functions: Any, **named: Any) -> Any:
        return watcher(lambda: real(name, key, *functions, **named), name, key)

    globals()["intercept"] = watched


def insert(name: str, key: object, result: object) -> None:
    """Log an input whose result a fork has chosen itself. The parent's next input stays the next."""
    write_input(name, key, None, True, result, micros)


def comes_next(input_id: int) -> bool:
    """Return whether a replay would come to this recorded input next, perhaps past some output that a fork omits."""
    if _mode != REPLAYING or input_id < position:
        return False
    return input_id == position or all(recorded()[n].name in OUTPUTS for n in range(position, input_id))


def may_hold(name: str) -> bool:
    """Return False if the parent has no input of this name. It is much quicker than `recorded`."""
    return name in session.input_names


def describe_request(name: str, key: object, sent: object, width: int = 300) -> str:
    """Return a request for an input as text, with its key and what it sent each cut to `width`."""
    key, sent = _native.unpack(_native.pack((key, sent)))
    return (
        name + ("" if key is None else f" {key!r:.{width}}") + ("" if sent is None else f" sending {sent!r:.{width}}")
    )


def _drift(wanted: str, expected: Input | None) -> NoReturn:
    if not _native.events_left() and not session.job["complete"]:
        session.stop("exhausted", "the recording ends here")
    recorded = describe_request(expected.name, expected.key, expected.sent, _WHOLE) if expected else "no input"
    if not expected and _native.events_left():
        recorded = "a turn of another thread, which has ended or was never started"
    message = f"the program asked for {wanted:.600}, where the recording has {recorded:.600}"
    if handled := sys.exception():
        _native.annotate("handling", errors.describe(handled))
    session.stop("drift", message, recorded=recorded, replayed=wanted)


def lost() -> None:
    """Drift, or in a fork begin to simulate, because the recorded order of threads or signals cannot be kept."""
    if not diverged:
        _drift("no input", None)
    simulate_now()


def out_of_steps() -> NoReturn:
    """End a rerun that has reached its limit on steps."""
    if not diverged and not session.job["complete"] and _native.step() >= session.job["recorded_steps"]:
        session.stop("exhausted", "the recording ends here")
    session.stop("budget", f"the run was stopped after {_native.step():,} steps")


def peek() -> Input | None:
    """Return the parent's next input, or None if there is none or the run is not replaying."""
    fields = _native.peek_input() if _mode == REPLAYING else None
    return Input(position, *fields) if fields else None


def is_replaying() -> bool:
    """Whether inputs still come from the parent's log, in its order. (`session.rerun` tells a recording apart.)"""
    return _mode == REPLAYING


def is_simulating() -> bool:
    """Whether this fork has left its parent's log, so that the simulators answer."""
    return _mode == SIMULATING


def advance_to(moment: int) -> None:
    """Move a rerun's virtual clock forward to this many microseconds since the start. It never goes back."""
    global micros
    micros = max(micros, moment)


def edit(input_id: int, result: object) -> None:
    """Give a recorded input another result in this fork."""
    _edits[input_id] = result


def interrupted_by(error: BaseException) -> None:
    """Mark an exception that a signal's handler raised, so that it is not logged as the result of the call."""
    global _interruption
    _interruption = id(error)


def forget_changes() -> None:
    """Drop a fork's edits, and make any difference from the recording a drift again."""
    global diverged
    _edits.clear()
    diverged = False


def diverge() -> None:
    """A change has been applied: from here on, a request that differs from the parent's is no drift."""
    global diverged
    diverged = True
    _native.diverge()


def simulate_at(input_id: int) -> None:
    """Begin to simulate when the replay reaches this input."""
    _simulate_at.add(input_id)


def files_changed() -> None:
    """Note that native code is changing a file. A fork must then simulate, as its parent's inputs may not hold."""
    _native_changes.add(position)


def count_native_writer(change: int) -> None:
    """Count a file that native code has opened for writing, or with -1 closed. A fork simulates while there is one."""
    global _native_writers
    _native_writers += change


def simulate_now() -> None:
    """Stop replaying the parent's log, for good, and run the `on_simulate` callbacks."""
    global _mode
    if _mode != SIMULATING:
        diverge()
        _mode = SIMULATING
        _native.set_mode(SIMULATING)
        for callback in on_simulate:
            callback()


def recorded_events() -> list[tuple[Any, ...]]:
    """Read all the parent's events. The bytes of a long read of a file are left there, and given as a slice."""
    return _native.read_events(blobs.encode_path(session.events_file), tuple(READS))


def recorded(name: str = "") -> list[Input]:
    """The parent's inputs with that name, or of that kind; or all of them."""
    global _inputs
    if _inputs is None:
        _inputs, left = [], [event for event in reversed(recorded_events()) if event[0] == events.INPUT]
        while left:
            _, _, _, time, called, key, sent, ok, result = left.pop()
            if type(result) is slice:
                result = blobs.Span(session.events_file, result.start, result.stop - result.start)
            _inputs.append(Input(len(_inputs), called, key, sent, ok, result, time))
    if name not in _by_name:
        prefix = name.rstrip(".") + "."
        _by_name[name] = [one for one in _inputs if not name or one.name == name or one.name.startswith(prefix)]
    return _by_name[name]


def unused(name: str, key: object) -> list[Input]:
    """The parent's answers to this request that the fork has not had, last first. Pop those that you use."""
    if name not in _indexed:
        _indexed.add(name)
        for one in reversed(recorded(name)):
            if one.id >= position:
                _by_key.setdefault((one.name, _native.pack(one.key)), []).append(one)
    return _by_key.get((name, _native.pack(key)), [])


def recorded_answer(name: str, key: object) -> Any:
    """The next recorded answer to this request; once they run out, the last one."""
    waiting = unused(name, key)
    if waiting:
        return (waiting.pop() if len(waiting) > 1 else waiting[0]).value()
    packed = _native.pack(key)
    for one in reversed(recorded(name)):
        if _native.pack(one.key) == packed:
            _by_key[name, packed] = [one]
            return one.value()
    inconclusive(f"the fork asked for {describe_request(name, key, None)}, which the recording cannot answer")


def inconclusive(message: str) -> NoReturn:
    """End a fork that cannot go on without making something up. The message says what."""
    session.stop("inconclusive", message)


def unsupported(name: str) -> None:
    """Call this before doing what cannot be replayed. A recording warns, and a rerun ends unless it is live."""
    if _mode == RECORDING and name not in _warned:
        _warned.add(name)
        session.warn(f"the program called {name}. This run can be browsed, but not replayed past here.")
    if _mode == RECORDING or (live and diverged):
        intercept(inputs.UNSUPPORTED, name, lambda: None, lambda: None)
    else:
        session.stop("inconclusive" if diverged else "drift", f"the program called {name}, which cannot be replayed")
