"""Lists the changes that a fork can make at a moment, as a form for the user to fill in."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from replaytrace.engine.changes import Edited, EditInput, Flip, ForkChange, Patch, Raise, Return, Schedule, Set
from replaytrace.errors import ReplaytraceError
from replaytrace.log.model import Moment, Value
from replaytrace.log.trace import Trace
from replaytrace.query import moves

_BRANCH = re.compile(r"\b(?:if|elif|while|assert|case)\b")
_CALL = re.compile(r"[\w\])]\(")


@dataclass
class Option:
    """One kind of change on offer. `build` turns the user's text into the change."""

    kind: str
    title: str
    hint: str
    build: Callable[[str], ForkChange]
    text: str | None = None
    """What the user has typed for it; None if it needs nothing."""


@dataclass
class Form:
    """The options at one moment, which of them is chosen, and whether the fork may reach the real world."""

    where: str
    options: list[Option]
    chosen: int = 0
    live: bool = False
    problem: str = ""

    def prefer(self, kind: str) -> None:
        """Choose the option of this kind, if the form has one."""
        self.chosen = next((index for index, option in enumerate(self.options) if option.kind == kind), self.chosen)

    def change(self) -> ForkChange:
        """Return the change that the chosen option describes, or raise an error that says what to fill in."""
        option = self.options[self.chosen]
        if option.text is not None and (not option.text.strip() or option.text.rstrip().endswith("=")):
            raise ReplaytraceError(f"Fill this in first. {option.hint}")
        return option.build((option.text or "").strip())


def form_at(
    trace: Trace,
    moment: Moment,
    *,
    variable: tuple[str, Value] | None = None,
    input_id: int | None = None,
    whole_call: bool = False,
    patch: tuple[str, str] | None = None,
) -> Form:
    """The form for a moment, with the change most likely meant already chosen.

    With `whole_call` the moment is the entry to a call, whose outcome is to be replaced. `patch` is a summary
    and a diff that `localize` found.
    """
    where = trace.location(moment)
    source = trace.source(where.file)
    code = source[where.line - 1].strip() if 0 < where.line <= len(source) else ""
    at = moment if whole_call else _on_its_line(trace, moment)
    assignment = ""
    if variable is not None:
        name, value = variable
        assignment = f"{name} = {'' if value.cut or value.text.startswith('<') else value.text}"
    hint = "TARGET = EXPR, done just before the line runs."
    options = [Option("set", "Set a variable", hint, lambda text: Set(at, text), assignment)]
    if _BRANCH.search(code) and not whole_call:
        options.append(Option("flip", "Flip the branch", f"Takes the other side of: {code}", lambda _: Flip(at)))
    if whole_call or _CALL.search(code):
        call = f"{where.function}()" if whole_call else "the call"
        hint = "An expression. The call is skipped." + ("" if whole_call else " On a line of several: NAME: EXPR.")
        options += [
            Option("return", f"Make {call} return", hint, lambda text: Return(at, *_named(text)), ""),
            Option("raise", f"Make {call} raise", hint, lambda text: Raise(at, *_named(text)), "RuntimeError()"),
        ]
    if input_id is not None:
        hint = "An expression, in which `old` is the recorded value: old.replace(b'a', b'b')"
        edit = Option("input", f"Edit input {input_id}", hint, lambda text: EditInput(f"{input_id}={text}"), "old")
        options.append(edit)
    options += [
        Option("edited", "Run the sources now on disk", "Checks a fix on the recorded inputs.", lambda _: Edited()),
        Option("patch", "Apply a patch", "The path of a unified diff against the recorded sources.", Patch.read, ""),
    ]
    if len(trace.threads) > 1:
        hint = "A seed: any whole number gives another interleaving from here on."
        options.append(Option("schedule", "Reschedule the threads", hint, lambda text: Schedule(_seed(text), at), "1"))
    if patch is not None:
        options.insert(0, Option("found", "Apply the change that localize found", patch[0], lambda _: Patch(patch[1])))
    form = Form(f"{trace.short(where.file)}:{where.line}, step {moment.step:,}", options)
    form.prefer("found" if patch else "input" if input_id is not None else "return" if whole_call else "flip")
    return form


def _on_its_line(trace: Trace, moment: Moment) -> Moment:
    """Add the line's offset to a moment, since a bare step would mean the jump or call that ends the block."""
    step, index = moves.rank(trace, moment)
    hits = trace.step(step).block.hits
    return Moment(step, hits[min(index, len(hits) - 1)][0]) if hits and index >= 0 else Moment(step)


def _named(text: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(?!lambda\b)([^\W\d][\w.]*)\s*:(?!=)(.+)", text)
    return (match[2].strip(), match[1]) if match else (text, None)


def _seed(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ReplaytraceError(f"{text} is not a whole number. Try 1.") from None
