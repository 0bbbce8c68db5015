"""A pytest file from one recorded call, or from a whole run."""

from __future__ import annotations

import ast
import inspect
import os
import re
from pathlib import Path

from replaytrace.analysis.export.literals import Literals, is_name
from replaytrace.engine.checkout import find_root
from replaytrace.engine.copies import Copied, copy_calls
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import GENERATOR
from replaytrace.log.trace import Call, Trace

WHOLE_RUN = "Leave out --at to export a test of the whole run, or name another call."


def for_run(trace: Trace, test: Path, bundle: Path) -> str:
    """Return the source of a pytest file that replays the whole run from `bundle`."""
    if trace.start.get("partial"):
        raise ReplaytraceError(
            "This recording covers only a part of a process, so a test cannot replay it. "
            "Record the whole run with `replaytrace record`."
        )
    failed = bool(trace.failure or trace.exit_code or not trace.complete)
    purpose = "A run that failed must now pass" if failed else "A run must behave as it did"
    assertion = "result.confirmed" if failed else "result.held"
    return f'''\
"""{purpose}: its recorded inputs are replayed against today's sources."""

from pathlib import Path

import replaytrace

HERE = Path(__file__).parent


def test_{_identifier(test.stem.removeprefix("test_"))}():
    result = replaytrace.open(HERE / {bundle.name!r}).check(root=HERE / {_from(test, find_root(trace))!r})
    assert {assertion}, result.message'''


def for_call(trace: Trace, call: Call, test: Path, notices: list[str]) -> str:
    """Return the source of a pytest file that repeats one call with its recorded arguments."""
    code = call.code
    if "<" in code.function:
        raise ReplaytraceError(f"A test cannot call {code.function}: it has no name that can be imported. {WHOLE_RUN}")
    if code.flags & GENERATOR:
        raise ReplaytraceError(f"{code.function} is a generator. Name the call that consumes it, or leave out --at.")
    if call.ok is None:
        raise ReplaytraceError(f"That call of {code.function} never ended, so it has no result. {WHOLE_RUN}")
    copied = copy_calls(trace, {call.call_id: list(call.arguments)}, after=True)[call.call_id]
    folder, module = _module(trace, code.file)
    outermost = trace.calls(0, call.call_id + 1, parent_id=-1)
    main = [code.file, *(other.code.file for other in outermost if other.code.function == "<module>")][-1]
    literals = Literals(copied.classes, module if main == code.file else Path(main).stem)
    literals.share(copied.arguments.values())
    expression = _invocation(trace, call, literals.name(module, code.function), copied, literals)
    if code.flags & inspect.CO_COROUTINE:
        expression = f"{literals.name('asyncio', 'run')}({expression})"

    failure = trace.failure
    if call.ok:
        body = [f"result = {expression}", f"assert {literals.comparison('result', copied.result)}"]
        body += [f"assert {literals.comparison(_variable(name), copied.after[name])}" for name in _changed(copied)]
    elif failure and failure.step is not None and call.call_id <= failure.step <= call.last_step:
        body = [f"# In the recording this raised {failure.type!r}, and the run failed. It must not raise.", expression]
    else:
        raises = f"{literals.name('pytest', 'raises')}({literals.name(*copied.classes[id(copied.result)])})"
        body = [f"with {raises}:", f"    {expression}"]

    steps = trace.input_steps()
    first, last = map(int, steps.searchsorted([call.call_id, call.last_step + 1]))
    kinds = sorted({event.kind for event in trace.inputs(start=first, stop=last)} - {"output"})
    if kinds:
        notices.append(f"The call used inputs ({', '.join(kinds)}), and this test uses the real ones. {WHOLE_RUN}")
    if main == code.file and not any(re.match(r"if\b.*__name__", line) for line in trace.source(main)):
        notices.append(f'Importing {module} runs the whole script. Put its work under `if __name__ == "__main__":`.')

    search = _from(test, find_root(trace) / os.path.relpath(folder, trace.meta["cwd"]))
    lines = [
        f'"""A call of {code.function}, with the arguments that it had in a recording."""',
        "",
        "import sys",
        "from pathlib import Path",
        "",
        f"sys.path.insert(0, str(Path(__file__).parent / {search!r}))",
        "",
        *(f"import {name}  # noqa: E402" for name in sorted(literals.modules)),
        *(f"\n\n{helper}" for helper in literals.helpers.values()),
        f"\n\ndef test_{_identifier(code.function)}():",
        *(f"    {line}" for line in literals.assignments + body),
    ]
    return "\n".join(lines)


def _invocation(trace: Trace, call: Call, function: str, copied: Copied, literals: Literals) -> str:
    """The call as source. An argument that it changes gets a variable, so that the test can look at it afterwards."""
    definition = _definition(trace, call)
    changed = _changed(copied)
    values = {}
    for name, value in copied.arguments.items():
        if name in changed:
            text = literals.source(value)
            literals.assignments.append(f"{_variable(name)} = {text}")
            values[name] = _variable(name)
    decorators = {ast.unparse(node).rpartition(".")[2] for node in definition.decorator_list}
    signature = definition.args
    positional = [node.arg for node in signature.posonlyargs + signature.args]

    def source(name: str) -> str:
        return values.get(name) or literals.source(copied.arguments[name])

    if decorators & {"property", "cached_property"}:
        return f"{source(positional[0])}.{definition.name}"
    if "setter" in decorators:
        return f"setattr({source(positional[0])}, {definition.name!r}, {source(positional[1])})"
    words = [source(name) for name in positional["classmethod" in decorators :]]
    words += [f"*{source(node.arg)}" for node in [signature.vararg] if node and copied.arguments[node.arg]]
    words += [f"{node.arg}={source(node.arg)}" for node in signature.kwonlyargs]
    words += [f"**{source(node.arg)}" for node in [signature.kwarg] if node and copied.arguments[node.arg]]
    return f"{function}({', '.join(words)})"


def _definition(trace: Trace, call: Call) -> ast.FunctionDef | ast.AsyncFunctionDef:
    for node in ast.walk(ast.parse("\n".join(trace.source(call.code.file)))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(part.lineno for part in [node, *node.decorator_list])
            if (first, node.name) == (call.code.first_line, call.code.function.rpartition(".")[2]):
                return node
    raise ReplaytraceError(f"The recording lacks the source of {call.code.function}. {WHOLE_RUN}")


def _changed(copied: Copied) -> list[str]:
    def text(value: object) -> str | None:
        try:
            return Literals(copied.classes, "main").source(value)
        except ReplaytraceError:
            return None

    return [name for name, value in copied.after.items() if text(value) not in (None, text(copied.arguments[name]))]


def _variable(name: str) -> str:
    """Not the parameter's own name, which may be that of a module or of one of the test's helpers."""
    return f"given_{name}"


def _module(trace: Trace, file: str) -> tuple[str, str]:
    """The folder to import a file from, and its name there."""
    path = Path(file)
    parts = [] if path.stem == "__init__" else [path.stem]
    folder = path.parent
    while str(folder / "__init__.py") in trace.sources:
        parts.insert(0, folder.name)
        folder = folder.parent
    if path.suffix != ".py" or not all(map(is_name, parts)):
        raise ReplaytraceError(f"A test cannot import {trace.short(file)}. {WHOLE_RUN}")
    return str(folder), ".".join(parts)


def _from(test: Path, folder: Path) -> str:
    return os.path.relpath(folder, test.absolute().parent)


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").lower() or "recording"
