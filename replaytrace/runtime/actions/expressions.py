"""Reading and writing a frame's variables, and evaluating the user's text as if it stood in the frame's code."""

from __future__ import annotations

from replaytrace.runtime import _frames, _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, MutableMapping
    from types import CodeType, FrameType
    from typing import Any

UNBOUND = object()
_OPTIMIZED = 1
_Function: Any = type(lambda: None)
_closure: Any = (lambda held: lambda: held)(None).__closure__
_Cell: Any = type(_closure[0])
_compiled: dict[tuple[str, str, tuple[str, ...]], CodeType] = {}


def own_namespace(frame: FrameType) -> MutableMapping[str, Any] | None:
    """The variables of a module or class body; None for a function."""
    return None if frame.f_code.co_flags & _OPTIMIZED else _frames.namespace(frame)


def slot_values(frame: FrameType) -> dict[str, Any]:
    """The bound locals and cells. `f_locals` would do, but before 3.13 it keeps a copy that delays their freeing."""
    found: dict[str, Any] = {}
    for slot, name in enumerate(_frames.slot_names(frame.f_code)):
        value = _frames.peek(frame, slot, UNBOUND)
        if _is_cell(frame.f_code, name, value):
            try:
                value = value.cell_contents
            except ValueError:
                continue
        if value is not UNBOUND and name.isidentifier():
            found.setdefault(name, value)
    return found


def local_values(frame: FrameType) -> dict[str, Any]:
    """What names mean in this frame before the globals are looked at."""
    space = own_namespace(frame)
    if space is None or space is frame.f_globals:
        return slot_values(frame)
    items = dict.items(space) if isinstance(space, dict) else space.items()
    return {name: value for name, value in items if type(name) is str and name.isidentifier()} | slot_values(frame)


def evaluate(frame: FrameType, expression: str) -> Any:
    """Evaluate an expression in a frame. Its inputs are intercepted like the program's own."""
    return run(frame, f"return ({expression}\n)")


def run(frame: FrameType, statement: str, **extra: Any) -> Any:
    """Run a statement with the frame's variables and `extra` in scope, and return what it returns."""
    everything = "locals" in statement or "vars" in statement or not statement.isascii()
    values = local_values(frame) | extra
    names = tuple(name for name in values if everything or name.rpartition("__")[2] in statement)
    function = _Function(_compile(statement, _class_of(frame.f_code), names), frame.f_globals)
    return _native.call_program(function, *(values[name] for name in names))


def bind(frame: FrameType, name: str, value: Any) -> bool:
    """Assign a name where the frame's code would read it from. False if there is no such variable."""
    code = frame.f_code
    owner = _class_of(code).lstrip("_")
    if owner and name.startswith("__") and not name.endswith("__"):
        name = f"_{owner}{name}"
    space = own_namespace(frame)
    slots = _frames.slot_names(code)
    if name in slots:
        slot = slots.index(name)
        held = _frames.peek(frame, slot, UNBOUND)
        if _is_cell(code, name, held):
            old = [slot_values(frame).get(name)]
            held.cell_contents = value
            release(old)
            return True
        # In a module, a slot is the variable of a comprehension, and counts only while that runs.
        if space is None or held is not UNBOUND:
            del held
            release([_frames.exchange(frame, slot, value)])
            return True
    if space is None or (name not in space and name in frame.f_globals):
        space = frame.f_globals
    if name not in space and name not in code.co_names:
        return False
    _native.call_program(space.__setitem__, name, value)
    return True


def release(holder: list[Any]) -> None:
    """Let go of the program's objects in its own mode: a finalizer's output and files are the program's."""
    _native.call_program(holder.clear)


def in_globals(expression: str, values: dict[str, Any], builtins: dict[str, Any]) -> Callable[[], Any]:
    """Return a function that evaluates an expression which belongs to no frame, with `values` as its globals."""
    code = _compile(f"return ({expression}\n)", "", ())
    function: Callable[[], Any] = _Function(code, {"__builtins__": builtins, **values})
    return function


def describe_error(error: BaseException) -> str:
    """Return an exception's type and message, as the last line of a traceback has them."""
    try:
        message = str(error)
    except Exception:
        message = "(its str() failed)"
    return f"{type(error).__name__}: {message[:2000]}" if message else type(error).__name__


def choices(frame: FrameType, error: BaseException | None = None) -> dict[str, Any]:
    """The name that was missing and the names that there are, from which the engine makes suggestions."""
    if isinstance(error, AttributeError) and isinstance(error.name, str):
        return {"missing": error.name, "names": _attribute_names(error.obj)}
    if isinstance(error, NameError | None):
        names = [*local_values(frame), *frame.f_globals]
        return {
            "missing": error and error.name,
            "names": [name for name in names if type(name) is str and name.isidentifier() and name[:2] != "__"],
        }
    return {}


def _attribute_names(owner: object) -> list[str]:
    try:
        return [name for name in object.__dir__(owner) if type(name) is str and name[:2] != "__"]
    except Exception:
        return []


def _is_cell(code: CodeType, name: str, value: object) -> bool:
    return type(value) is _Cell and (name in code.co_cellvars or name in code.co_freevars)


def _class_of(code: CodeType) -> str:
    """The innermost class around this code, which decides what `self.__secret` means."""
    parts = code.co_qualname.split(".")
    if not code.co_flags & _OPTIMIZED and parts[-1].isidentifier():
        return parts[-1]
    classes = [part for part, after in zip(parts, parts[1:], strict=False) if after != "<locals>"]  # noqa: RUF007
    return next((part for part in reversed(classes) if part.isidentifier()), "")


def _compile(statement: str, owner: str, names: tuple[str, ...]) -> CodeType:
    """A function of the locals, so that comprehensions and lambdas in it see them, and the real globals too."""
    key = (statement, owner, names)
    if key not in _compiled:
        source = f"class {owner or '_'}:\n def expression({', '.join(names)}):\n  {statement}"
        code = compile(source, "<replaytrace>", "exec", dont_inherit=True)
        for _ in range(2):
            code = next(constant for constant in code.co_consts if type(constant) is type(code))
        _compiled[key] = code
    return _compiled[key]
