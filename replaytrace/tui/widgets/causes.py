"""`why` as a chain to follow, and `localize` as a list to jump from."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, ClassVar

from textual.binding import Binding, BindingType

from replaytrace.query import moves
from replaytrace.query.results import Moment
from replaytrace.query.run import Run
from replaytrace.query.text import count
from replaytrace.tui.jobs import Job
from replaytrace.tui.screens.dialogs import Reader
from replaytrace.tui.text import Line, pad, paragraph, spread
from replaytrace.tui.widgets.drawer import Tab
from replaytrace.tui.widgets.rows import Entries, Entry

if TYPE_CHECKING:
    from replaytrace.query.results import Explanation, Link, Localization, Suspect

_LINKS = 12
_SIGNS = {"failure": ": ", "branch": " was ", "return": " → ", "yield": " → "}
_KINDS = {"assignment": "set", "mutation": "mutated", "argument": "passed", "return": "returned", "yield": "yielded"}


class WhyPane(Entries, Tab):
    """The chain of causes behind a value or the failure."""

    TITLE = "Why"
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (("up down", "follow the chain"), ("f", "fork there"))

    def __init__(self) -> None:
        super().__init__(empty="Press y to trace the failure, or any variable, back to where it came from.")
        self._links: dict[int, Link] = {}

    @property
    def selected(self) -> Link | None:
        return self._links.get(self.cursor)

    def ask(self, run: Run, name: str | None, moment: Moment | None, limit: int = _LINKS) -> None:
        """Trace a variable back from a moment, or the failure if `name` is None, and show the chain."""

        def work(job: Job) -> Explanation:

            return job.ask(run.session).why(name, moment, limit=limit)

        def done(found: Explanation) -> None:
            longer = partial(self.ask, run, name, moment, limit * 4)
            self.fill(partial(self._entries, run, found, longer), cursor)

        cursor = 0 if limit == _LINKS else self.cursor
        label = f"Tracing {name or 'the failure'} back"
        self._links = {}
        self.say(f"{label}…")
        self.ui.jobs.start(self, "why", label, work, done, self.say)

    def _entries(self, run: Run, found: Explanation, longer: partial[None], width: int) -> list[Entry]:
        def go(step: int, line: int) -> partial[None]:
            return partial(self.debugger.jump, lambda: moves.on_line(run.trace, step, line), run)

        sign = ": " if found.chain and found.chain[0].kind == "failure" else " = "
        subject = [(" Why ", "dim"), (found.subject, "bold"), (f"{sign}{found.value}" if found.value else "", "value")]
        entries = [Entry(subject, go(found.step, found.line))]
        self._links = {}
        place_width = max((len(_place(link)) for link in found.chain), default=0)
        for index, link in enumerate(found.chain):
            last = index == len(found.chain) - 1 and not found.omitted
            self._links[len(entries)] = link
            entries.append(Entry(_link(run, link, last, width, place_width), go(link.step, link.line)))
        if found.omitted:
            entries.append(Entry([(f" └ … {count(found.omitted, 'more link')}: enter shows more", "dim")], longer))
        for note in found.notices:
            entries += map(Entry, paragraph(note, width, "italic dim", 1))
        return entries

    def cursor_moved(self) -> None:
        if self.cursor in self._links or not self.cursor:
            self.action_choose()


def _place(link: Link) -> str:
    return f"{link.file.rpartition('/')[2]}:{link.line}"


def _link(run: Run, link: Link, last: bool, width: int, place_width: int) -> Line:
    ink = {"failure": "bad", "input": "good", "branch": "keyword"}.get(link.kind, "dim")
    name = "" if link.kind == "input" and link.value.startswith(link.name) else link.name
    left = [
        (" └ " if last else " ├ ", "faint"),
        (pad(_KINDS.get(link.kind, link.kind), 9), ink),
        ("" if link.certain else "maybe ", "italic changed"),
        (name, "bold"),
        (_SIGNS.get(link.kind, " = ") if link.value and name else "", "dim"),
        (link.value, "value"),
        (f"  (one of {link.runs:,})" if link.runs > 1 else "", "dim"),
        (f"  {run.trace.relative(link.note)}" if link.note else "", "italic changed"),
    ]
    source = pad(link.source.strip(), width // 3) if width >= 110 else ""
    return spread(left, [(source, "dim"), (f" {_place(link):>{place_width if source else 0}}", "accent")], width)


class SuspectsPane(Entries, Tab):
    """The lines that `localize` suspects, most likely first."""

    TITLE = "Suspects"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "read")]
    HINTS: ClassVar[tuple[tuple[str, str], ...]] = (("enter", "go there"), ("space", "evidence"), ("f", "fork there"))

    def __init__(self) -> None:
        super().__init__(empty="Press L to rank the lines behind the failure by experiment. It takes up to 30 s.")
        self._suspects: dict[int, Suspect] = {}

    @property
    def selected(self) -> Suspect | None:
        return self._suspects.get(self.cursor)

    def ask(self, run: Run) -> None:
        """Run `localize` in the background, and show its suspects."""

        def work(job: Job) -> Localization:
            return job.ask(run.session).localize(interim=lambda found: self.ui.jobs.deliver(job, partial(show, found)))

        def show(found: Localization) -> None:
            self.fill(partial(self._entries, run, found), self.cursor if self._suspects else 0)

        self._suspects = {}
        self.say("Running experiments… You can go on looking around meanwhile; esc cancels.")
        self.ui.jobs.start(self, "localize", "Localizing", work, show, self.say)

    def _entries(self, run: Run, found: Localization, width: int) -> list[Entry]:
        entries: list[Entry] = []
        self._suspects = {}
        for rank, suspect in enumerate(found.suspects, 1):
            go = partial(self.debugger.jump, partial(moves.on_line, run.trace, suspect.step, suspect.line), run)
            left = [(f"{rank:>3} ", "dim"), (f"{suspect.score:.2f} ", "changed"), (suspect.source.strip(), "bold")]
            place = f"{run.trace.short(suspect.file)}:{suspect.line}"
            lines = [spread(left, [("✓ confirmed  " if suspect.confirmed else "", "good"), (place, "accent")], width)]
            lines += [[(" " * 9 + evidence.summary, "dim")] for evidence in suspect.evidence[:1]]
            for line in lines:
                self._suspects[len(entries)] = suspect
                entries.append(Entry(line, go))
        summary = f"{count(len(found.suspects), 'suspect')} from {count(found.experiments, 'experiment')}."
        return entries + [
            Entry(line) for line in paragraph(" ".join([summary, *found.notices]), width, "italic dim", 1)
        ]

    def action_read(self) -> None:
        if suspect := self.selected:
            sections = [
                (evidence.kind, "\n".join(filter(None, (evidence.summary, evidence.patch, evidence.command))))
                for evidence in suspect.evidence
            ]
            self.app.push_screen(Reader(f"Line {suspect.line}: {suspect.source.strip()}", sections))
