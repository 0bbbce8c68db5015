"""Replacing what a call returns or raises, without running its body."""

from __future__ import annotations

from replaytrace.runtime import _frames, _native
from replaytrace.runtime.actions import bytecode, expressions, stops
from replaytrace.runtime.actions.bytecode import OP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType
    from typing import Any

    from replaytrace.runtime.actions.progress import Progress
    from replaytrace.wire.actions import Change

_Method: Any = type((lambda: None).__get__(0))


def replace_entry(change: Change, progress: Progress) -> None:
    """The call that begins at the change's step runs a stub in its own frame, so it is recorded as that call.

    It works whoever the caller is: a library, an operator or an event loop. The frame must be caught before it
    begins, which is during the step before.
    """
    step = change["step"] or 0
    stubs: list[CodeType] = []

    def choose(code: CodeType) -> CodeType | None:
        if code.co_filename != change["file"] or _native.step() != step - 1:
            return None
        _frames.substitute("", None)
        stubs.append(_stub(code, change["raises"]))
        return stubs[0]

    def prepare(frame: FrameType) -> None:
        # No frame of ours may run before runtime mode is entered, so the callable is bound, not wrapped.
        _frames.substitute(change["function"], _Method(_native.call_runtime, choose))

    def enter(frame: FrameType) -> None:
        _frames.substitute("", None)
        if not stubs or frame.f_code is not stubs[0]:
            progress.fail("that call had begun before it could be caught; name the line that makes it instead")
        last = len(frame.f_code.co_code) - 2

        def finish(frame: FrameType, offset: int) -> None:
            cancel()
            _frames.exchange(frame, bytecode.read(frame.f_code).top_slot(offset), _outcome(frame, change, progress))
            progress.done()

        cancel = stops.watch(frame.f_code, (last,), finish)

    stops.at(step - 1, None, prepare)
    stops.at(step, None, enter)


def _stub(code: CodeType, raises: bool) -> CodeType:
    resume = next(here for here in bytecode.read(code).at.values() if here.op == OP["RESUME"] and not here.argument)
    ending = (OP["RAISE_VARARGS"], 1) if raises else (OP["RETURN_VALUE"], 0)
    body = code.co_code[: resume.next] + bytes((OP["LOAD_CONST"], 0, *ending))
    # Each entry puts one instruction on the function's first line, without columns.
    lines = bytes((0x80 | 13 << 3, 0)) * (len(body) // 2)
    return code.replace(
        co_code=body, co_consts=(None,), co_linetable=lines, co_exceptiontable=b"", co_stacksize=code.co_stacksize or 1
    )


def replace_on_line(frame: FrameType, change: Change, progress: Progress) -> None:
    """The arguments are evaluated as ever; then a stand-in takes the function's place on the value stack."""
    code = bytecode.read(frame.f_code)
    first, last = change["lines"]
    end = tuple(change["span"][2:])
    calls = [here for here in code.at.values() if here.op in bytecode.CALLS and first <= here.line <= last]
    # The start of a method call's position is moved to the method's name, so only the end identifies it.
    begin = min((call.begin for call in calls if call.end == end), default=None)
    exact = [call for call in calls if (call.begin, call.end) == (begin, end)]
    if begin is not None and begin < tuple(change["span"][:2]):
        exact = []
    owner = id(frame)

    def before(frame: FrameType, offset: int) -> None:
        here = code.at[offset]
        if id(frame) != owner:
            return
        if (here.line and not first <= here.line <= last) or here.op in bytecode.RETURNS:
            progress.fail(f"{change['name']}() was not called on that line this time")
        if here not in (exact or calls):
            return
        assert here.next is not None
        # The result lands in the call's lowest slot. In 3.12 that one is empty unless a method is called.
        slot = code.top_slot(here.next)
        slot += _frames.peek(frame, slot, expressions.UNBOUND) is expressions.UNBOUND
        # pytest rewrites an assert and loses the positions of its calls, which leaves the name to go by.
        if not exact and getattr(_frames.peek(frame, slot, None), "__name__", None) != change["name"]:
            return
        cancel()
        outcome = _outcome(frame, change, progress)
        if code.at[here.next].op == OP["GET_AWAITABLE"] and not change["raises"]:
            outcome = _ready(outcome)
        expressions.release([_frames.exchange(frame, slot, _frames.stand_in(outcome, change["raises"]))])
        progress.done()

    cancel = stops.watch(frame.f_code, code.at, before)


async def _ready(value: object) -> object:
    return value


def _outcome(frame: FrameType, change: Change, progress: Progress) -> Any:
    progress.begin()
    try:
        value = expressions.evaluate(frame, change["expression"])
        if change["raises"] and isinstance(value, type) and issubclass(value, BaseException):
            value = _native.call_program(value)
    except BaseException as error:
        progress.fail(expressions.describe_error(error), **expressions.choices(frame, error))
    if change["raises"] and not isinstance(value, BaseException):
        progress.fail(f"it gives a {type(value).__name__}, not an exception; try something like ValueError('bad')")
    return value
