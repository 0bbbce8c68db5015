"""The screen that shows one run."""

from __future__ import annotations

from collections import Counter
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from replaytrace.query.run import Run
from replaytrace.query.text import count
from replaytrace.tui import keys
from replaytrace.tui.screens.experiments import ExperimentKeys
from replaytrace.tui.text import Line, clip
from replaytrace.tui.widgets.stack import StackPane

TAB_KEYS: list[BindingType] = [Binding(key, f"tab('{key}')") for key in "0123456789"]
ABOUT = [
    (
        "Panes",
        "Tab moves between panes, and 1 to 9 open the tabs. Enter on a row goes to its moment; on a line of source, "
        "to its nearest hit. y, H, W, v and f act on the variable, line, call or input under the cursor. Shift with ← "
        "and → scrolls sideways. ^p lists every command.",
    ),
    (
        "Marks",
        "▶ the line about to run   │ the rest of its block   ● breakpoint   ◆ with a condition   • just changed   "
        "≠ differs in the other run   ≈ from the log, until a replay makes it exact. The gutter counts each line's "
        "hits in the whole run.",
    ),
    (
        "The strip at the foot",
        "The whole run from left to right; click or drag to go there. Bars are the depth of the stack, in a colour "
        "for each thread.   ▲ now   ✗ failure   ! exception   ≡ output   · input",
    ),
]


class RunScreen(ExperimentKeys):
    """One run's source, variables and stack."""

    TABLES: ClassVar[dict[str, tuple[keys.Key, ...]]] = {
        "Moving: forwards, backwards": keys.MOVING,
        "Asking and forking": keys.ASKING,
        "Jumping": keys.JUMPING,
        "Looking": keys.LOOKING + keys.ANYWHERE,
    }
    ABOUT = ABOUT
    BINDINGS: ClassVar[list[BindingType]] = [*keys.bindings(*TABLES.values()), *TAB_KEYS]
    HINTS = (
        ("s S", "step, back"),
        ("n N", "over"),
        ("r R", "out"),
        ("y", "why"),
        ("f", "fork"),
        ("p", "eval"),
        ("c C", "continue"),
        ("b", "break"),
        ("H", "history"),
        ("L", "localize"),
        ("j", "jump"),
        ("a", "assistant"),
        ("tab", "pane"),
        ("ctrl+p", "commands"),
    )

    def __init__(self, run: Run) -> None:
        super().__init__([run])
        self.stack = StackPane(run)

    def compose_runs(self) -> ComposeResult:
        with Horizontal(id="runs"):
            yield self.source
            with Vertical(id="state"):
                yield self.variables
                yield self.watch_panes[self.run]
                yield self.stack

    def on_mount(self) -> None:
        trace = self.run.origin.trace
        kind = ("fork of " if trace.meta.get("parent") else "", "differs")
        process = ("" if trace.process == "main" else f" · process {trace.process}", "accent")
        self.banner.show(
            [
                kind,
                (clip(self.run.origin.command(), self.app.size.width // 3), "bold"),
                process,
                ("  ", ""),
                *ending(self.run),
            ]
        )

    def show_runs(self, move: bool) -> None:
        self.source.follow(move=move)
        self.variables.follow()
        self.stack.follow()

    def action_where(self) -> None:
        self.unzoom(unless=self.stack)
        self.stack.focus()


def ending(run: Run) -> Line:
    """Describe in a few words how a run ended."""
    trace, (result, summary) = run.origin.trace, run.outcome
    tests = Counter(test.outcome for test in trace.tests)
    if result == "passed":
        return [(f"✓ {count(tests['passed'], 'test')} passed" if tests["passed"] else f"✓ {summary}", "good")]
    failed = f"{tests['failed']} of {count(len(trace.tests), 'test')} failed · " if tests["failed"] else ""
    return [("" if trace.complete else "incomplete · ", "changed"), (f"✗ {failed}{summary}", "bad")]
