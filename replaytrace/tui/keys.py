"""Every key, once. The bindings, the help screen and the command palette are all made from these tables."""

from __future__ import annotations

from dataclasses import dataclass

from textual.binding import Binding, BindingType

_NAMES = {
    "left": "←",
    "right": "→",
    "up": "↑",
    "down": "↓",
    "comma": ",",
    "escape": "esc",
    "backspace": "bksp",
    "ctrl+p": "^p",
    "ctrl+q": "^q",
}


@dataclass(frozen=True)
class Key:
    """One command: its keys, separated by commas, the Textual action that they run, and its title in the help."""

    keys: str
    action: str
    title: str
    reverse: str = ""
    """The keys that do the same backwards: the action is then called with True."""

    @property
    def shown(self) -> str:
        return " ".join(name(keys) for keys in (self.keys, self.reverse) if keys)

    def directed(self, backwards: bool) -> str:
        """Return the action with `backwards` as its last argument."""
        return self.action.replace(")", f", {backwards})") if "(" in self.action else f"{self.action}({backwards})"


def name(keys: str) -> str:
    """Return how the first of some comma-separated keys is shown, such as `←`."""
    first = keys.split(",")[0]
    return _NAMES.get(first, first)


def event_name(key: str) -> str:
    """Return Textual's name for a key, such as `question_mark`."""
    return next(iter(Binding.make_bindings([Binding(key, "")]))).key


MOVING = (
    Key("s,right", "step('into')", "Step into", "S,left"),
    Key("n", "step('over')", "Step over", "N"),
    Key("r", "step('out')", "Step out to the caller", "R"),
    Key("c", "continue", "Continue to a breakpoint", "C"),
    Key(".", "hit", "Hit of the cursor's line", "comma"),
    Key("i", "step('iteration')", "Iteration of the loop", "I"),
    Key("v", "change", "Change of a variable", "V"),
    Key("e", "exception", "Exception", "E"),
    Key(">", "extreme", "End or start of the run", "<"),
)
JUMPING = (
    Key("x", "failure", "Go to the failure"),
    Key("j,g", "go", "Jump to a moment or a test"),
    Key("backspace,ctrl+o", "back", "Go back to where you were"),
    Key("t", "switch", "Threads, tasks and processes"),
    Key("u", "frame(1)", "Select the caller's frame"),
    Key("d", "frame(-1)", "Select the callee's frame"),
    Key("b", "breakpoint", "Set or clear a breakpoint"),
    Key("B", "condition", "Breakpoint with a condition"),
    Key("m", "stride", "Step by line or by block"),
)
ASKING = (
    Key("y", "why", "Why: where a value came from"),
    Key("H", "history", "History of a variable"),
    Key("W", "watch", "Watch a variable, or stop"),
    Key("p", "evaluate(False)", "Evaluate an expression here"),
    Key("P", "evaluate(True)", "Evaluate at every hit"),
    Key("L", "localize", "Localize: rank suspect lines"),
    Key("F", "flaky", "Flaky: what chance decides"),
    Key("M", "minimize", "Minimize the failing input"),
    Key("K", "heap", "Heap: what is alive here"),
    Key(":", "sql", "Query with SQL"),
    Key("a", "assistant", "Ask the assistant"),
    Key("f", "fork", "Fork with one change"),
    Key("=", "compare", "Compare with another run"),
)
LOOKING = (
    Key("l", "list", "Back to the current line"),
    Key("w", "where", "Focus the stack"),
    Key("o", "open_file", "Open another source file"),
    Key("/", "search", "Search the focused pane"),
    Key("z", "zoom", "Zoom the focused pane"),
    Key("Q", "close", "Close this recording"),
)
COMPARING = (
    Key("]", "divergence", "Divergence", "["),
    Key("A", "explain", "Have the assistant explain"),
    Key("\\", "other_side", "Lead with the other run"),
    Key("O", "alone", "Open the leading run alone"),
)
BROWSING = (
    Key("/", "search", "Search the recordings"),
    Key("=", "compare", "Compare with its parent or the mark"),
    Key("m", "mark", "Mark a recording to compare with"),
    Key("r", "reload", "Look for new recordings"),
)
ANYWHERE = (
    Key("escape", "leave", "Cancel work, or go back"),
    Key("?,h,f1", "help", "Help"),
    Key("D", "app.switch_theme", "Dark or light theme"),
    Key("q,ctrl+c", "app.quit", "Quit"),
)


def bindings(*tables: tuple[Key, ...]) -> list[BindingType]:
    """Return the Textual bindings for tables of keys."""
    made: list[BindingType] = []
    for key in (key for table in tables for key in table):
        if key.reverse:
            made += [Binding(key.keys, key.directed(False)), Binding(key.reverse, key.directed(True))]
        else:
            made.append(Binding(key.keys, key.action))
    return made


def commands(*tables: tuple[Key, ...]) -> list[tuple[str, str, str]]:
    """Return the title, key and action of each command, for the command palette."""
    made = []
    for key in (key for table in tables for key in table):
        if key.reverse:
            made.append((f"{key.title}: forwards", name(key.keys), key.directed(False)))
            made.append((f"{key.title}: backwards", name(key.reverse), key.directed(True)))
        else:
            made.append((key.title, name(key.keys), key.action))
    return made
