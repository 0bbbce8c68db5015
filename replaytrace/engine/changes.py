"""What a fork can change, as plain data that mirrors the options of `replaytrace fork`."""

from __future__ import annotations

import ast
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Moment
from replaytrace.log.text import short_path

if TYPE_CHECKING:
    from replaytrace.log.trace import Trace

type When = str | int | Moment

MAX_PATCH = 32 << 20  # bytes
MAX_SWEEP = 100_000


@dataclass(frozen=True)
class Set:
    """Assign to a variable, attribute or item at a moment (`--set`)."""

    at: When
    assignment: str
    """`TARGET=EXPR`."""


@dataclass(frozen=True)
class Flip:
    """At a line, takes the other side of its whole condition; at a step, of the one jump that ends the step."""

    at: When


@dataclass(frozen=True)
class Return:
    """Make a call return this expression instead of running (`--return`)."""

    at: When
    expression: str
    call: str | None = None
    """Which of several calls on the line, by name."""


@dataclass(frozen=True)
class Raise:
    """Make a call raise this expression instead of running (`--raise`)."""

    at: When
    expression: str
    call: str | None = None


@dataclass(frozen=True)
class EditInput:
    """Replace the value of a recorded input (`--input`)."""

    assignment: str
    """`ID=EXPR`, where `old` is the recorded value; or just `ID`, with `content`."""
    content: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Patch:
    """Run with patched sources (`--patch`)."""

    diff: str | bytes
    """A unified diff against the recorded sources."""
    name: str = "fix.patch"
    """The file that holds it, for messages and commands."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Patch:
        """Load a patch from a file."""
        try:
            with open(path, "rb") as file:
                diff = file.read(MAX_PATCH + 1)
        except OSError as error:
            raise ReplaytraceError(
                f"Cannot read the patch {os.fspath(path)}: {error.strerror}. Make one with `git diff > fix.patch`."
            ) from None
        if len(diff) > MAX_PATCH:
            raise ReplaytraceError(
                f"The patch {os.fspath(path)} is larger than {MAX_PATCH >> 20} MB. "
                "Make one of the sources alone, as with `git diff -- '*.py' > fix.patch`."
            )
        return cls(diff, os.fspath(path))


@dataclass(frozen=True)
class Edited:
    """Run the sources of the user's checkout (`--edited`); or, if given, these contents for these recorded files."""

    sources: Mapping[str, bytes] | None = field(default=None, repr=False)
    root: str | None = None
    """Today's counterpart of the folder that the program ran in. By default it is looked for from the current one."""
    data: bool = False
    """Whether to take edited data and settings files too."""


@dataclass(frozen=True)
class Schedule:
    """Interleave the threads in another order, which the seed chooses (`--schedule`)."""

    seed: int
    at: When | None = None
    """Where the new interleaving begins; at the start by default."""


type AtMoment = Set | Flip | Return | Raise
type ForkChange = AtMoment | EditInput | Patch | Edited | Schedule


def from_options(
    at: When | None = None,
    *,
    set: str | Iterable[str] = (),
    flip: bool = False,
    returns: str | None = None,
    raises: str | None = None,
    call: str | None = None,
    input: str | Iterable[str] = (),
    patch: str | os.PathLike[str] | Iterable[str] | None = None,
    edited: bool = False,
    root: str | os.PathLike[str] | None = None,
    data: bool = False,
    schedule: int | None = None,
) -> list[ForkChange]:
    """The changes that these options of `replaytrace fork` stand for. `patch` is a file's path, or several."""
    assignments = [set] if isinstance(set, str) else list(set)
    if not edited and (root is not None or data):
        raise ReplaytraceError("--root and --data say which edits --edited takes. Add --edited.")
    changes: list[ForkChange] = [Edited(None, None if root is None else os.path.abspath(root), data)] if edited else []
    changes += [Patch.read(path) for path in ([patch] if isinstance(patch, str | os.PathLike) else patch or ())]
    changes += [EditInput(text) for text in ([input] if isinstance(input, str) else input)]
    if returns is not None and raises is not None:
        raise ReplaytraceError("A call cannot both return and raise. Give --return or --raise, or an --at for each.")
    if call is not None and returns is None and raises is None:
        raise ReplaytraceError("--call says which call to replace. Add --return EXPR or --raise EXPR.")
    if assignments or flip or returns is not None or raises is not None:
        if at is None:
            raise ReplaytraceError(
                "--set, --flip, --return and --raise need a moment. Add one, such as --at app.py:12 or --at total."
            )
        changes += [Set(at, text) for text in assignments]
        changes += [Flip(at)] if flip else []
        changes += [Return(at, returns, call)] if returns is not None else []
        changes += [Raise(at, raises, call)] if raises is not None else []
    elif at is not None and schedule is None and changes:
        raise ReplaytraceError(
            "--patch, --edited and --input hold for the whole run. Leave out --at, or add a change to make there."
        )
    if schedule is not None:
        changes.append(Schedule(schedule, at))
    return changes


def options(trace: Trace, changes: Iterable[ForkChange]) -> list[str]:
    """The words that ask for these changes on the command line."""
    words: list[str] = []
    current = None
    for change in changes:
        at = getattr(change, "at", None)
        if at is not None:
            text = trace.describe(at) if isinstance(at, Moment) else str(at)
            if text != current:
                words += ["--at", text]
                current = text
        match change:
            case Set():
                words += ["--set", change.assignment]
            case Flip():
                words.append("--flip")
            case Return() | Raise():
                flag = "--return" if isinstance(change, Return) else "--raise"
                words += [flag, change.expression]
                words += ["--call", change.call] if change.call else []
            case EditInput():
                words += ["--input", change.assignment + ("" if change.content is None else f"={change.content!r}")]
            case Patch():
                words += ["--patch", change.name]
            case Edited():
                words += ["--edited", *["--data"] * change.data]
                words += ["--root", short_path(change.root)] if change.root else []
            case Schedule():
                words += ["--schedule", str(change.seed)]
    return words


def command(trace: Trace, changes: Iterable[ForkChange], *, live: bool = False, database: bool = False) -> str:
    """The shell command that repeats a fork. A DSN may hold a password, so it is left for the user to fill in."""
    process = [] if trace.process == "main" else ["--process", trace.process]
    words = ["replaytrace", "fork", short_path(trace.folder), *process, *options(trace, changes)]
    return shlex.join(words + ["--live"] * live + ["--database", "DSN"] * database)


def alternatives(text: str, at: When | None, call: str | None = None) -> list[ForkChange]:
    """The changes that `--sweep TARGET=VALUES` tries in turn. TARGET may be `return`, `raise` or an input's id."""
    match = re.fullmatch(r"(.+?)=\s*((?:range\s*)?[\[(].*)", text.strip(), re.DOTALL)
    values = _listed(match[2]) if match else None
    if not match or not values:
        raise ReplaytraceError(
            f"--sweep takes TARGET=VALUES, and {text!r} is not that. VALUES is a list of expressions or a range, "
            f"of 1 to {MAX_SWEEP:,} items: 'limit=range(10)' or 'rate=[0, 0.5, rate * 2]'."
        )
    target = match[1].strip()
    if target.isdecimal():
        return [EditInput(f"{target}={value}") for value in values]
    if at is None:
        raise ReplaytraceError("--sweep needs a moment. Add one, such as --at app.py:12.")
    if target in ("return", "raise"):
        return [(Return if target == "return" else Raise)(at, value, call) for value in values]
    return [Set(at, f"{target}={value}") for value in values]


def _listed(text: str) -> list[str] | None:
    try:
        match ast.parse(text, mode="eval").body:
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [ast.unparse(item) for item in items]
            case ast.Call(func=ast.Name(id="range"), args=bounds, keywords=[]):
                numbers = range(*map(ast.literal_eval, bounds))
                return list(map(str, numbers)) if len(numbers) <= MAX_SWEEP else None
    except (SyntaxError, ValueError, TypeError, OverflowError):
        pass
    return None
