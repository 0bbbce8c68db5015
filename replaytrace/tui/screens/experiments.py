"""The keys that run `flaky`, `minimize` and `heap`, and the dialog that shows what they find."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from replaytrace.query.flaky import facts
from replaytrace.query.lookups import previous_run
from replaytrace.query.results import Moment
from replaytrace.query.run import Run
from replaytrace.query.session import Session
from replaytrace.query.text import count, size_text
from replaytrace.tui.screens.asking import AskingKeys
from replaytrace.tui.screens.dialogs import Choice, Dialog, Picker, box
from replaytrace.tui.text import Line, clip, pad, paragraph
from replaytrace.tui.widgets.rows import Entries, Entry

if TYPE_CHECKING:
    from replaytrace.query.results import Flaky, Heap, Minimized

type Go = Callable[[], object]
type Layout = Callable[[int], list[tuple[Line, Go | None]]]
"""Gives the rows for a width, each with what Enter does on it."""

_SHOWN_CHARACTERS, _SHOWN_SITES = 4000, 3


class Findings(Dialog[Go]):
    """Shows an answer as rows, and closes with the action of the one that is chosen."""

    def __init__(self, title: str, layout: Layout) -> None:
        super().__init__()
        self._title, self._rows_for = title, layout
        self._list = Entries()

    def compose(self) -> ComposeResult:
        with box(self._title, "↑↓ choose · enter goes there · esc closes", "wide"):
            yield self._list

    def on_mount(self) -> None:
        self._list.fill(self._entries)
        self.call_after_refresh(self._point_at_first)  # The rows are laid out again once the width is known.

    def _point_at_first(self) -> None:
        self._list.place(next((n for n, entry in enumerate(self._list.entries) if entry.action), 0))

    def _entries(self, width: int) -> list[Entry]:
        rows = self._rows_for(width - 1)
        self._list.styles.height = max(1, min(len(rows), self.app.size.height - 4))
        return [Entry([(" ", ""), *line], partial(self._pick, go) if go else None) for line, go in rows]

    def _pick(self, go: Go) -> None:
        self.dismiss(go)


class ExperimentKeys(AskingKeys):
    """Adds the actions for flaky, minimize and heap. An answer is kept, so that its key shows it again at once."""

    _answers: dict[object, tuple[str, Layout]] | None = None

    def _experiment[T](
        self, key: object, label: str, work: Callable[[Session], T], show: Callable[[T], tuple[str, Layout]]
    ) -> None:
        answers = self._answers = self._answers or {}
        run = self.run

        def present() -> None:
            self.ask(Findings(*answers[run, key]), lambda go: go())

        def done(found: T) -> None:
            answers[run, key] = show(found)
            if self.app.screen is self:
                present()
            else:
                self.ui.tell(f"{label} is done. Press its key again to see the answer.")

        if (run, key) in answers:
            present()
        elif not self.ui.jobs.running(self, (run, key)):
            self.ui.jobs.start(self, (run, key), label, lambda job: work(job.ask(run.origin)), done, self.tell)

    def _going(self, run: Run, folder: str | None, at: str | None) -> Go | None:
        """Return what goes to a moment: in this run, or else in another recording, on a screen of its own."""
        if folder is None or at is None:
            return None
        if folder == run.origin.folder:
            return partial(self.jump, lambda: run.trace.resolve(at), run)
        return partial(self.ui.open_recording, folder, None, at)

    def action_flaky(self) -> None:
        self._experiment("flaky", "Trying other luck", lambda session: session.flaky(), partial(self._flaky, self.run))

    def _flaky(self, run: Run, found: Flaky) -> tuple[str, Layout]:
        def layout(width: int) -> list[tuple[Line, Go | None]]:
            rows = [*_text(found.summary, width, "bold"), *_text("", width)]
            for place in found.places:
                line = [(f"{run.trace.label(place.file)}:{place.line}", "accent"), (f"  {place.what}", "")]
                rows.append((line, self._going(run, found.moments_in, place.moment)))
            half = (width - 3) // 2
            if found.interleaving:
                left, right = (clip(name, half) for name in [*found.columns, ""][:2])
                rows += [([], None), ([(pad(left, half), "bold"), (" │ ", "faint"), (right, "bold")], None)]
            for row in found.interleaving:
                text = clip(f"{'→' if row.collides else ' '} {row.line or '':>3}  {row.text}", half)
                ink = "bold changed" if row.collides else "dim"
                line = [(pad("" if row.column else text, half), ink), (" │ ", "faint"), (text * row.column, ink)]
                rows.append((line, self._going(run, found.recording, row.moment)))
            rows += [([], None), *(row for label, text in facts(found) for row in _text(f"{label}: {text}", width))]
            if found.recording not in (None, run.origin.folder):
                rows.append(self._opening(found.recording or ""))
            return rows + [row for notice in found.notices for row in _text(notice, width, "changed")]

        return f"Flaky: {found.kind}", layout

    def _opening(self, folder: str) -> tuple[Line, Go]:
        return [("Open the recording that fails in this way", "accent")], partial(self.ui.open_recording, folder)

    def action_minimize(self) -> None:
        """Shrink the input under the cursor of the inputs pane, or else the likeliest one."""
        chosen = self.inputs.selected if self.focused is self.inputs else None
        name = str(chosen.id) if chosen else None

        def work(session: Session) -> tuple[Minimized, str]:
            found = session.minimize(name)
            return found, found.text()

        self._experiment(("minimize", name), "Shrinking", work, lambda answer: self._minimized(*answer))

    def _minimized(self, found: Minimized, content: str) -> tuple[str, Layout]:
        sizes = f"from {size_text(found.before)} to {size_text(found.after)} in {count(found.forks, 'fork')}"
        lines = content[:_SHOWN_CHARACTERS].splitlines() or ["(empty)"]

        def layout(width: int) -> list[tuple[Line, Go | None]]:
            rows = _text(f"Shrank {found.input} {sizes}. It still fails with {found.failure}", width, "bold")
            rows += [self._opening(found.recording), *_text(f"Wrote {found.path}", width, "dim"), ([], None)]
            rows += [([(line, "value")], None) for line in [*lines, *["…"] * (len(content) > _SHOWN_CHARACTERS)]]
            return rows + [row for notice in found.notices for row in _text(notice, width, "changed")]

        return "Minimize", layout

    def action_heap(self) -> None:
        """Count what is alive here, or what has grown since an earlier moment that the user types."""

        def choose() -> None:
            run, moment = self.run, self.run.moment

            def start(since: str) -> None:
                def work(session: Session) -> Heap:
                    return session.heap(moment, since or None)

                self._experiment(("heap", moment, since), "Counting", work, partial(self._heap, run))

            choices = [Choice([("All that is alive here", "")], "")]
            if moment.step > 1:
                half = str(moment.step // 2)
                choices.append(Choice([(f"What has grown since step {half}, half way here", "")], half))
            hint = "Or type an earlier moment, to see what has grown since"
            self.ask(Picker("Heap", choices, hint, lambda text: Choice([(f"Since {text}", "bold")], text)), start)

        self.after_move(choose)

    def _heap(self, run: Run, found: Heap) -> tuple[str, Layout]:
        def made_at(file: str, line: int) -> Moment:
            step = previous_run(run.trace, found.step + 1, file, line)
            return run.moment if step is None else run.trace.resolve(run.trace.step(step).block.moment(step, line))

        def layout(width: int) -> list[tuple[Line, Go | None]]:
            rows = _text(f"{count(found.count, 'object')}, {size_text(found.bytes)}", width, "bold")
            types = [one for one in found.types if one.bytes_growth is None or one.bytes_growth > 0]
            for one in types:
                sizes = f"  {one.count:,} · {size_text(one.bytes)}"
                growth = "" if one.growth is None else f"  {one.growth:+,}"
                rows += [([(one.type, "bold"), (sizes, ""), (growth, "changed")], None)]
                rows += [([(f"  kept by {one.kept_by}", "dim")], None)]
                for site in one.sites[:_SHOWN_SITES]:
                    line = [(f"  {site.count:,} made at ", ""), (f"{run.trace.label(site.file)}:{site.line}", "accent")]
                    rows.append((line, partial(self.jump, partial(made_at, site.file, site.line), run)))
            return rows if types else rows + _text("No type has grown.", width)

        since = "" if found.since is None else f", since step {found.since:,}"
        return f"Heap at step {found.step:,}{since}", layout


def _text(text: str, width: int, role: str = "") -> list[tuple[Line, Go | None]]:
    return [(line, None) for line in paragraph(text, width, role)]
