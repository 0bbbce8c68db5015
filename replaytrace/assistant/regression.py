"""Has the model write a regression test, and shows that it fails before the patch and passes after it."""

import ast
import inspect
import re
from pathlib import PurePosixPath

from replaytrace.assistant import harness
from replaytrace.assistant import messages as chat
from replaytrace.assistant.consult import Complaints, Consultant, UnusableReply
from replaytrace.assistant.findings import Regression
from replaytrace.assistant.patches import Patch
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import MASK
from replaytrace.query.patches import parse

_SECONDS = 15.0
_UNFINISHED = "it did not finish"
_INSTRUCTIONS = (
    "You write a regression test for a fix in a Python program. It must fail before the fix and pass after it. Write "
    "plain pytest functions named test_..., with no parameters or fixtures, that call the code with literal values and "
    "use no files or network. Of the project, only the files that this run used can be imported. "
    "Reply with one ```python block."
)


def write_regression(consultant: Consultant, context: list[str], patch: Patch) -> Regression:
    """Get a test that fails without the patch and passes with it, or raise `UnusableReply`."""
    subject = consultant.subject

    def read(text: str, complaints: Complaints) -> Regression:
        block = re.search(r"```(?:py\w*)?\n(.*?)(?:^```|\Z)", text, re.DOTALL | re.MULTILINE)
        test = (block[1] if block else text).strip("\n") + "\n"
        _check_form(test)
        consultant.status("Running the regression test before and after the patch")
        if after := run_test(subject, test, patch.sources):
            raise UnusableReply(f"With the fix, the test fails:\n{chat.data(after)}")
        before = run_test(subject, test, {})
        if not before:
            raise UnusableReply("The test passes without the fix too.")
        # Not finishing is a failure where the fault is an endless loop. Elsewhere the sandbox has stopped the test.
        if before.startswith(_UNFINISHED) and not subject.origin.meta.get("timed_out"):
            raise UnusableReply(f"Without the fix, the test gives no result:\n{chat.data(before)}")
        return Regression(test, before)

    module = module_names(subject, patch.edits[0].old.path)[0]
    request = f"Write the test. The fixed file is imported as `{module}`."
    return consultant.ask(
        [chat.system(_INSTRUCTIONS), chat.user(*context, chat.data(patch.diff, "The fix"), request)], read
    )


def run_test(subject: Subject, test: str, replaced: dict[str, bytes]) -> str:
    """How the test fails in the replay sandbox, or an empty text if it passes."""
    modules = {
        name: (source.path, replaced.get(source.path, source.data))
        for source in subject.sources
        if source.path.endswith(".py")  # A script such as bin/pytest is not the module of that name.
        for name in module_names(subject, source.path)
    }
    code = f"{inspect.getsource(harness)}\nprint('outcome:' + run({modules!r}, {test!r}), end='')"
    expression = f"__import__('builtins').exec({code!r}, {{}})"
    try:
        (found,) = subject.detailed.eval(expression, 0, timeout=_SECONDS)
    except ReplaytraceError as error:
        return f"{_UNFINISHED}: {error}"
    _, finished, outcome = found.output.partition("outcome:")
    return subject.safe(outcome) if finished else f"{_UNFINISHED}: {found.error}"


def module_names(subject: Subject, file: str) -> list[str]:
    """The names under which a recorded file can be imported, the likeliest first."""
    path, sources = PurePosixPath(file), subject.sources
    top = path.parent
    while str(top / "__init__.py") in sources.paths and top != top.parent:
        top = top.parent
    searched = [PurePosixPath(sources.cwd, entry) for entry in subject.trace.start.get("path") or ()]
    roots = sorted((root for root in searched if top.is_relative_to(root)), key=lambda root: -len(root.parts))
    names = (path.with_suffix("").relative_to(root).parts for root in [*roots, top])
    return list(dict.fromkeys(".".join(parts).removesuffix(".__init__") for parts in names))


def _check_form(test: str) -> None:
    try:
        tree = parse(test)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UnusableReply(f"The test is not valid Python: {error}.") from None
    tests = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
    if not tests or any(node.args.args for node in tests):
        raise UnusableReply("There must be a function named test_..., and none may take parameters.")
    if MASK in test:
        raise UnusableReply(f"The test holds {MASK}. Use a made-up value.")
