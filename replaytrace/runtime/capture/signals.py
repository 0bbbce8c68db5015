"""Signals. The interpreter calls our handler, which puts the program's off to a safepoint."""

from __future__ import annotations

import _thread
import sys

from replaytrace.runtime import _native
from replaytrace.runtime.capture.simulators import children
from replaytrace.runtime.core import descriptors, hooks, journal, monitoring, scheduler, session
from replaytrace.wire import events, inputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


_signal: Any = sys.modules["_signal"]
_TIMER_SIGNALS = (_signal.SIGALRM, _signal.SIGVTALRM, _signal.SIGPROF)
_HARMLESS = (_signal.SIGCHLD, _signal.SIGCONT, _signal.SIGURG, _signal.SIGWINCH)
_AFTER_THE_END = 2_000_000  # microseconds

_handlers: dict[int, Callable[..., Any]] = {}
_timers: dict[int, tuple[int, int]] = {}  # in a rerun: which -> when it is due and its interval, in microseconds
_raised: list[int] = []  # by a simulating fork, and not yet handled
_expected: list[tuple[int, int, int]] = []  # the parent's signals from outside, as `_still_to_come` gives them
_holds: list[Callable[[int], int]] = []  # each says until when a signal must wait that came before some input
_from_children: list[tuple[int, int]] | None = None  # the parent's SIGCHLDs: when each came, and before which input
_delivered = 0
_replayed = 0  # how many had been delivered when the fork began to simulate
_wakeup = -1
_timer_went_off: bool | None = None


def ignored() -> list[int]:
    """Return the numbers of the signals that this process ignores."""
    return [number for number in range(1, 32) if _signal.getsignal(number) == _signal.SIG_IGN]


def deliver(number: int) -> None:
    """Run the program's handler for a signal. The recorder calls this at a safepoint."""
    global _delivered
    _delivered += 1
    if session.rerun and number in _TIMER_SIGNALS:
        which = _TIMER_SIGNALS.index(number)
        due, interval = _timers.pop(which, (0, 0))
        if interval:
            _timers[which] = max(due, journal.micros) + interval, interval
    if number in _handlers:
        try:
            _native.call_program(_handlers[number], number, _native.program_frame())
        except BaseException as error:
            journal.interrupted_by(error)
            raise


def raise_virtually(number: int) -> None:
    """Deliver a signal that a simulating fork has sent to itself."""
    _raised.append(number)
    _run_due()


def _still_to_come() -> list[tuple[int, int, int]]:
    """The parent's signals that it did not raise itself: each one's time, number, and the id of the next input."""
    recorded = journal.recorded()
    found, before = [], 0
    for event in journal.recorded_events():
        before += event[0] == events.INPUT
        if event[0] == events.SIGNAL:
            around, number = recorded[max(before - 1, 0) : before + 1], event[-1]
            is_own = any((one.name, one.key) == (inputs.SIGNAL_RAISE, number) for one in around)
            found.append((around[-1].micros, 0 if is_own else number, before))
    return [one for one in found[_replayed:] if one[1]]


def timer_went_off() -> bool:
    """Return whether one of the parent's timers raised its signal."""
    global _timer_went_off
    if _timer_went_off is None:
        signalled = {event[-1] for event in journal.recorded_events() if event[0] == events.SIGNAL}
        _timer_went_off = not signalled.isdisjoint(_TIMER_SIGNALS)
    return _timer_went_off


def expect_recorded(held_until: Callable[[int], int], has_clients: bool) -> None:
    """Give a simulating fork the signals that were still to reach its parent from outside, at their times.

    Each also waits for `held_until(id of the next input)`. A server that was killed with no handler has no such signal
    in its log, and gets SIGTERM after the log's end.
    """
    _holds[:] = [held_until]
    _expected[:] = [one for one in _still_to_come() if one[1] not in (*_TIMER_SIGNALS, *_HARMLESS)]
    if has_clients and not _expected and not session.job["complete"] and (last := journal.recorded()[-1:]):
        _expected.append((last[0].micros + _AFTER_THE_END, _signal.SIGTERM, last[0].id + 1))


def _expected_due() -> int | None:
    if not _expected:
        return None
    due, _, before = _expected[0]
    return max([due, *[held_until(before) for held_until in _holds]])


def _child_due() -> int | None:
    """When the next SIGCHLD comes. It waits until the fork has done with its children what the parent had."""
    global _from_children
    if _signal.SIGCHLD not in _handlers:
        return None
    if _from_children is None:
        _from_children = [(due, before) for due, number, before in _still_to_come() if number == _signal.SIGCHLD]
    if not _from_children or not children.get().caught_up(_from_children[0][1]):
        return None
    due, before = _from_children[0]
    return journal.micros if children.get().all_reaped(before) else due


def child_killed() -> None:
    """Raise SIGCHLD, as a simulating fork has ended a child that its parent left running."""
    if _signal.SIGCHLD in _handlers:
        _raised.append(_signal.SIGCHLD)


def _run_due() -> int | None:
    if _native.thread_number() == _native.main_thread_number():
        while (due := _expected_due()) is not None and due <= journal.micros:
            _raised.append(_expected.pop(0)[1])
        while (due := _child_due()) is not None and due <= journal.micros and _from_children:
            del _from_children[0]
            _raised.append(_signal.SIGCHLD)
        _raised.extend(_TIMER_SIGNALS[which] for which, (due, _) in _timers.items() if due <= journal.micros)
        while _raised:
            _fire(_raised.pop(0))
    if _raised:
        return journal.micros
    dues = [due for due, _ in _timers.values()]
    return min([due for due in (*dues, _expected_due(), _child_due()) if due is not None], default=None)


def _stop_replaying() -> None:
    global _replayed
    _replayed = _delivered


def _fire(number: int) -> None:
    if number not in _handlers and number not in _HARMLESS and _signal.getsignal(number) == _signal.SIG_DFL:
        _signal.raise_signal(number)
    if _wakeup >= 0 and number in _handlers:
        descriptors.lookup(_wakeup).feed(bytes([number]))
    _native.write_event(events.SIGNAL, number)
    deliver(number)


def _set_handler(real: Callable[[int, Any], Any], number: int, handler: Any) -> Any:
    previous = real(number, _native.on_signal if callable(handler) else handler)
    previous = _handlers.pop(int(number), previous)
    if callable(handler):
        _handlers[int(number)] = handler
        if number != _signal.SIGINT:
            monitoring.count_everywhere()
    return previous


def _get_handler(real: Callable[[int], Any], number: int) -> Any:
    handler = real(number)
    return _handlers.get(int(number), handler) if handler is _native.on_signal else handler


def _set_wakeup(real: Callable[..., int], fd: int, **options: Any) -> int:
    global _wakeup
    real(-1 if session.rerun else fd, **options)
    previous, _wakeup = _wakeup, fd
    return previous


def _remaining(which: int) -> tuple[float, float]:
    due, interval = _timers.get(which, (0, 0))
    return max(due - journal.micros, 0) / 1e6, interval / 1e6


def _arm(which: int, seconds: float, interval: float) -> tuple[float, float]:
    previous = _remaining(which)
    _timers.pop(which, None)
    if seconds:
        _timers[which] = journal.micros + int(seconds * 1e6), int(interval * 1e6)
    return previous


def _setitimer(real: Callable[..., Any], which: int, seconds: float, interval: float = 0.0) -> Any:
    key = which, float(seconds), float(interval)
    return journal.intercept(inputs.SET_TIMER, key, lambda: real(*key), lambda: _arm(*key), lambda _: _arm(*key))


def _getitimer(real: Callable[[int], Any], which: int) -> Any:
    return journal.intercept(inputs.GET_TIMER, which, lambda: real(which), lambda: _remaining(which))


def _alarm(real: Callable[[int], int], seconds: int) -> int:
    def arm(_: object = None) -> int:
        return round(_arm(_signal.ITIMER_REAL, seconds, 0)[0])

    return journal.intercept(inputs.ALARM, int(seconds), lambda: real(seconds), arm, arm)


def _sender(place: int, default: int | None = None) -> Callable[..., None]:
    def send(real: Callable[..., None], *args: int) -> None:
        number = args[place] if args[place:] else default
        if not isinstance(number, int):
            return real(*args)
        return journal.intercept(inputs.SIGNAL_RAISE, int(number), lambda: real(*args), lambda: raise_virtually(number))

    return send


def _pause(real: Callable[[], None]) -> None:
    before = _delivered

    def simulate() -> None:
        scheduler.wait(lambda: _delivered != before, None)

    journal.intercept(inputs.SIGNAL_PAUSE, None, lambda: _native.blocking(real), simulate)


def _waiter(name: str) -> Callable[..., Any]:
    def wait(real: Callable[..., Any], *args: Any) -> Any:
        args = (sorted(map(int, args[0])), *args[1:]) if args else args

        def perform() -> Any:
            result = _native.blocking(real, *args)
            return sorted(result) if type(result) is set else hooks.freeze(result)

        result = journal.intercept(name, args, perform, lambda: journal.recorded_answer(name, args))
        return set(result) if type(result) is list else hooks.thaw(result)

    return wait


def install() -> None:
    """Hook the `signal` module. A rerun first ignores the signals that the recorded process did."""
    if session.rerun:
        for number in {*session.start["ignored_signals"], *ignored()}:
            recorded = _signal.SIG_IGN if number in session.start["ignored_signals"] else _signal.SIG_DFL
            is_usual = number == _signal.SIGINT and recorded == _signal.SIG_DFL
            _signal.signal(number, _signal.default_int_handler if is_usual else recorded)
    if callable(_signal.getsignal(_signal.SIGINT)):
        _set_handler(_signal.signal, _signal.SIGINT, _signal.getsignal(_signal.SIGINT))
    handlers: dict[str, Callable[..., Any]] = {
        "signal": _set_handler,
        "getsignal": _get_handler,
        "set_wakeup_fd": _set_wakeup,
        "setitimer": _setitimer,
        "getitimer": _getitimer,
        "alarm": _alarm,
        "pause": _pause,
        "raise_signal": _sender(0),
        "pthread_kill": _sender(1),
        **{
            name: _waiter(f"{inputs.SIGNAL}.{name}")
            for name in ("sigwait", "sigwaitinfo", "sigtimedwait", "sigpending")
        },
    }
    for name, handler in handlers.items():
        _native.swap(_signal, name, handler)
    _native.swap(_thread, "interrupt_main", _sender(0, _signal.SIGINT))
    scheduler.timers.append(_run_due)
    journal.on_simulate.append(_stop_replaying)
    session.on_child.append(_timers.clear)
