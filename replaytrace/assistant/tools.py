"""Runs the tools that a model or an MCP client can call. Each asks a Session, and masks and pages the answer."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from replaytrace.assistant import proposals, views
from replaytrace.assistant.patches import PatchLimits, read_patch
from replaytrace.assistant.schema import AT_A_MOMENT, RECORDINGS, TOOLS, Arguments
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import Masker
from replaytrace.query import Session, changes, lookups
from replaytrace.query.library import recordings_in
from replaytrace.query.results import Forked
from replaytrace.query.text import short_path
from replaytrace.temporary import temporary_folder

PAGE_CHARACTERS = 5000
_LINE_CHARACTERS = 600
_ROWS = 1000
_KEPT_RESULTS = 32
_EXPERIMENT_LIMITS = PatchLimits(lines=500, files=20, tests=True)


@dataclass(frozen=True)
class Result:
    """A tool's answer, or its error message if `failed`."""

    text: str
    failed: bool = False
    forked: Forked | None = None
    """The fork that this very call ran."""


class Toolbox:
    """The tools, and the recordings that they can reach.

    `find` opens a recording and process by name. Without it, only added recordings and their forks can be reached.
    """

    def __init__(
        self, session: Session | None = None, find: Callable[[str, str | None], Session] | None = None
    ) -> None:
        self.masker = Masker(os.environ)
        self.cancel = threading.Event()
        self.shown: list[str] = []
        """What the engine has told the model."""
        self._find = find
        self._subjects: dict[tuple[str, str], Subject] = {}
        self._first = self.add(session) if session else None
        self._pages: dict[str, _Pages] = {}
        self._forked: Forked | None = None

    def add(self, session: Session) -> Subject:
        """Let the tools reach a recording, and return its Subject."""
        key = (session.folder, session.process)
        known = self._subjects.get(key)
        # `record --force` may have put another run in the same folder.
        if known is None or known.origin.meta != session.trace.meta:
            known = self._subjects[key] = Subject(session, self.masker)
        known.cancel = self.cancel
        return known

    @property
    def subjects(self) -> list[Subject]:
        return list(self._subjects.values())

    def subject(self, name: str | None = None, process: str | None = None) -> Subject:
        """Find a recording by the name that a model gave, or the default one."""
        if self._find:
            found: Subject | None = self.add(self._find(name or "last", process))
        elif name is None:
            found = self._first
        else:
            named = (one for one in self._subjects.values() if f"/{one.origin.folder}".endswith(f"/{name}"))
            found = next(named, None)
        if found is None:
            names = ", ".join(one.name for one in self._subjects.values())
            raise ReplaytraceError(f"There is no recording {name} in this conversation. There are: {names}.")
        found.cancel = self.cancel
        return found

    def call(self, name: str, arguments: str | Mapping[str, object], process: str | None = None) -> Result:
        """Run a tool. A bad call gives a failed Result with advice, and raises nothing."""
        self._forked = None
        try:
            if name == RECORDINGS.name and self._find:
                return Result(_Pages(self._recordings()).get(RECORDINGS.check(arguments).get("page", 1)))
            if name not in TOOLS:
                raise ReplaytraceError(f"There is no tool {name!r}. The tools are {', '.join(TOOLS)}.")
            checked = TOOLS[name].check(arguments)
            subject = self.subject(checked.pop("recording", None), process)
            if "at" in checked:
                subject = self.add(subject.session.for_moment(checked["at"]))
            subject.learn_secrets()
            text = self._paged(name, subject, checked.pop("page", 1), checked)
        except ReplaytraceError as error:
            return Result(self.masker.text(f"Error: {error}")[:PAGE_CHARACTERS], failed=True)
        self.shown.append(text)
        return Result(text, forked=self._forked)

    def _paged(self, name: str, subject: Subject, page: int, arguments: Arguments) -> str:
        """Lines are made only as far as they are read, and a later page does not run the experiment again."""
        key = json.dumps([name, subject.origin.meta.get("id"), subject.name, subject.origin.process, arguments])
        pages = self._pages.pop(key, None)
        if pages is None or (self._find and page == 1):
            lines = getattr(self, f"_{name}")(subject, arguments)
            pages = _Pages(subject.safe(line, _LINE_CHARACTERS) for line in lines)
        text = pages.get(page)
        self._pages[key] = pages
        if len(self._pages) > _KEPT_RESULTS:
            del self._pages[next(iter(self._pages))]
        return self.masker.text(text)

    def _recordings(self) -> Iterator[str]:
        for folder in reversed(recordings_in()):
            try:
                subject = Subject(Session(folder, replays=False), self.masker)
                parent = subject.trace.meta.get("parent")
                origin = (
                    f"fork of {short_path(parent)}" if parent else " ".join(subject.trace.meta.get("command") or ())
                )
                yield f"{subject.name}: {subject.safe(origin, 200)}. {subject.safe(views.outcome(subject), 200)}"
            except ReplaytraceError as error:
                yield self.masker.text(f"{short_path(folder)}: {error}")

    def _summary(self, subject: Subject, arguments: Arguments) -> Iterator[str]:
        yield from views.summary(subject)
        yield from views.printed(subject, 20)

    def _source(self, subject: Subject, arguments: Arguments) -> Iterable[str]:
        sources = [subject.sources.get(arguments["file"])] if "file" in arguments else list(subject.sources)
        if "find" in arguments:
            return views.lines_holding(subject, sources, arguments["find"])
        if "file" not in arguments:
            raise ReplaytraceError("source needs `file` or `find`.")
        source, first = sources[0], arguments.get("line") or 1
        if first > max(len(source.lines), 1):
            raise ReplaytraceError(f"{source.name} has only {len(source.lines)} lines.")
        return views.listing(source, range(first, len(source.lines) + 1), subject.trace.line_counts(source.path))

    def _state(self, subject: Subject, arguments: Arguments) -> Iterable[str]:
        return views.state(subject, subject.detailed.view(arguments["at"]).state)

    def _blocks(self, subject: Subject, arguments: Arguments) -> Iterator[str]:
        trace = subject.trace
        call = trace.call(trace.step(trace.resolve(arguments["at"]).step).call_id)
        yield views.call_heading(subject, call)
        for step in lookups.own_steps(trace, call):
            yield from views.block(subject, step).text

    def _history(self, subject: Subject, arguments: Arguments) -> Iterator[str]:
        notices: list[str] = []
        session = subject.detailed.using(notify=notices.append)
        for change in session.history(arguments["name"], function=arguments.get("function")):
            while notices:
                yield f"Note: {notices.pop(0)}"
            place = f"at {change.moment} {subject.place(change.file, change.line)} in {change.function}"
            remarks = "".join(f" ({remark})" for remark in (change.note, change.approximate) if remark)
            yield f"{place}: {change.name} = {change.value}{remarks}"

    def _why(self, subject: Subject, arguments: Arguments) -> Iterable[str]:
        found = subject.detailed.why(arguments.get("name"), arguments.get("at"), limit=40)
        return views.chain(subject, found)

    def _localize(self, subject: Subject, arguments: Arguments) -> Iterable[str]:
        return views.suspects(subject, subject.session.localize())

    def _sql(self, subject: Subject, arguments: Arguments) -> Iterator[str]:
        found = subject.detailed.sql(arguments["query"], limit=_ROWS, timeout=20)
        yield " | ".join(found.columns)
        for row in found.rows:
            cells = dict(zip(found.columns, row, strict=True))
            value = str(cells.get("value"))
            masked = subject.masker.named(str(cells.get("name")), value)
            yield " | ".join(subject.safe(masked if cell == value else str(cell), 200) for cell in row)
        if found.truncated:
            yield f"Only the first {_ROWS} rows are given."

    def _eval(self, subject: Subject, arguments: Arguments) -> Iterator[str]:
        expression, condition = arguments["expression"], arguments.get("if")
        found = subject.detailed.eval(expression, arguments["at"], condition=condition, limit=_ROWS)
        yield from (views.evaluated(subject, expression, one) for one in found)
        if len(found) == _ROWS:
            yield f"Only the first {_ROWS} hits are given."

    def _fork(self, subject: Subject, arguments: Arguments) -> Iterator[str]:
        found = self._forked = run_fork(subject, fork_changes(subject, arguments), keep=True)
        self.add(subject.session.open(found.recording))
        yield f"Recording: {short_path(found.recording)}"
        yield from views.forked(subject, found)
        yield f"Repeat it with: {found.command}"

    def _diff(self, subject: Subject, arguments: Arguments) -> Iterable[str]:
        folder = self.subject(arguments["other"]).origin.folder
        subject, other = map(self.add, subject.session.pair(folder))
        other.learn_secrets()
        return views.divergences(subject, subject.detailed.diff(other.detailed))


def fork_changes(subject: Subject, arguments: Arguments) -> list[changes.ForkChange]:
    """The changes that checked arguments of the fork tool stand for. None of them can name a file on disk."""
    found: list[changes.ForkChange] = []
    if "patch" in arguments:
        patch = read_patch(arguments["patch"], subject.sources, subject.masker.text, _EXPERIMENT_LIMITS)
        found.append(proposals.keep_patch(subject, patch))
    at_a_moment = "schedule" in arguments or any(arguments.get(name) for name in AT_A_MOMENT)
    found += changes.from_options(
        arguments.get("at") if at_a_moment else None,
        set=arguments.get("set", ()),
        flip=arguments.get("flip", False),
        returns=arguments.get("return"),
        raises=arguments.get("raise"),
        input=arguments.get("input", ()),
        schedule=arguments.get("schedule"),
    )
    if not found:
        raise ReplaytraceError("A fork needs a change: set, flip, return, raise, input, patch or schedule.")
    return found


def run_fork(subject: Subject, wanted: list[changes.ForkChange], *, keep: bool) -> Forked:
    """Run a fork for a model, always in the sandbox. Unless `keep` is set, its recording is deleted."""
    if keep:
        return subject.session.fork(wanted, output=proposals.fork_place(subject), live=False, compare=False)
    with temporary_folder() as scratch:
        return subject.session.fork(wanted, output=os.path.join(scratch, "fork"), live=False, compare=False)


class _Pages:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._pages: list[list[str]] = [[]]
        self._size = 0

    def get(self, page: int) -> str:
        """Return a page, counted from 1, and read no more lines than it needs."""
        while len(self._pages) <= page and (line := next(self._lines, None)) is not None:
            if self._size + len(line) > PAGE_CHARACTERS:
                self._pages.append([])
                self._size = 0
            self._pages[-1].append(line)
            self._size += len(line) + 1
        if not 0 < page <= len(self._pages):
            raise ReplaytraceError(f"There is no page {page}: they run from 1 to {len(self._pages)}.")
        more = [f"[There is more: call again with page={page + 1}.]"] if page < len(self._pages) else []
        return "\n".join(self._pages[page - 1] + more) or "Nothing was found."
