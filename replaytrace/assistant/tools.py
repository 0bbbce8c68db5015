"""Runs the tools that a model or an MCP client can call. Each asks a Session, and masks and pages the answer."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from replaytrace.assistant import proposals, views
from replaytrace.assistant.answers import LOOKS
from replaytrace.assistant.paging import Answer, Pages, Row
from replaytrace.assistant.patches import PatchLimits, read_patch
from replaytrace.assistant.schema import AT_A_MOMENT, TOOLS, Arguments, Tool
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import Masker
from replaytrace.query import Session, changes
from replaytrace.query.controls import Progress
from replaytrace.query.results import Forked
from replaytrace.query.text import short_path
from replaytrace.temporary import temporary_folder

PAGE_CHARACTERS = 5000
_OUTPUT_CHARACTERS = 400
_KEPT_RESULTS = 32
_EXPERIMENT_LIMITS = PatchLimits(lines=500, files=20, tests=True)


@dataclass(frozen=True)
class Result:
    """A tool's answer, or its error message if `failed`."""

    text: str
    failed: bool = False
    forked: Forked | None = None
    """The fork that this very call ran."""
    data: dict[str, Any] | None = None
    """The same answer as the fields of the command's `--json`."""


class Toolbox:
    """The tools, and the recordings that they can reach: those that were added, and their forks."""

    tools: Mapping[str, Tool] = TOOLS
    page_characters = PAGE_CHARACTERS
    reuses_answers = True
    """Whether a call that is repeated gets the first call's answer. A later page always does."""
    database: str | None = None
    """The DSN of a server for the statements that a recording cannot answer. The user names it, and never a model."""

    def __init__(self, session: Session | None = None) -> None:
        self.masker = Masker(os.environ)
        self.cancel = threading.Event()
        self.progress: Progress | None = None
        self.shown: list[str] = []
        """What the engine has told the model."""
        self._subjects: dict[tuple[str, str], Subject] = {}
        self._first = self.add(session) if session else None
        self._pages: dict[str, Pages] = {}
        self._forked: Forked | None = None

    def add(self, session: Session) -> Subject:
        """Let the tools reach a recording, and return its Subject."""
        key = (session.folder, session.process)
        known = self._subjects.get(key)
        # `record --force` may have put another run in the same folder.
        if known is None or known.origin.meta != session.trace.meta:
            known = self._subjects[key] = Subject(session, self.masker)
        known.cancel, known.progress = self.cancel, self.progress
        return known

    @property
    def subjects(self) -> list[Subject]:
        return list(self._subjects.values())

    def subject(self, name: str | None = None, process: str | None = None) -> Subject:
        """Find a recording by the name that a model gave, or the default one."""
        if name is None:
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
            if name not in self.tools:
                raise ReplaytraceError(f"There is no tool {name!r}. The tools are {', '.join(self.tools)}.")
            text, data = self._paged(self.tools[name], self.tools[name].check(arguments), process)
        except ReplaytraceError as error:
            return Result(self.masker.text(f"Error: {error}")[:PAGE_CHARACTERS], failed=True)
        self.shown.append(text)
        return Result(text, forked=self._forked, data=data)

    def find(
        self, tool: Tool, arguments: Arguments, process: str | None
    ) -> tuple[Subject | None, Callable[[], Answer]]:
        """Return the recording that a call is about, and a function that works out the answer."""
        subject = self.subject(arguments.pop("recording", None), process)
        if "at" in arguments:
            subject = self.add(subject.session.for_moment(arguments["at"]))
        answer = {**LOOKS, "fork": self._fork, "diff": self._diff}[tool.name]
        return subject, lambda: answer(subject, arguments)

    def _paged(self, tool: Tool, arguments: Arguments, process: str | None) -> tuple[str, dict[str, Any]]:
        """Lines are made only as far as they are read, and a later page does not run the experiment again."""
        page = arguments.pop("page", 1)
        subject, answer = self.find(tool, arguments, process)
        about = subject and [subject.origin.meta.get("id"), subject.name, subject.origin.process]
        key = json.dumps([tool.name, about, arguments])
        pages = self._pages.pop(key, None)
        if pages is None or (page == 1 and not self.reuses_answers):
            if subject:
                subject.learn_secrets()
            pages = Pages(answer(), self.masker, self.page_characters if "page" in tool.parameters else PAGE_CHARACTERS)
        found = pages.get(page)
        self._pages[key] = pages
        if len(self._pages) > _KEPT_RESULTS:
            del self._pages[next(iter(self._pages))]
        return found

    def _fork(self, subject: Subject, arguments: Arguments) -> Answer:
        found = self._forked = run_fork(subject, fork_changes(subject, arguments), keep=True, database=self.database)
        self.add(subject.session.open(found.recording)).learn_secrets()
        lines = [f"Recording: {short_path(found.recording)}", *views.forked(subject, found)]
        ends = {"stdout": _ending(subject, found.stdout), "stderr": _ending(subject, found.stderr)}
        tests = {
            test: now for test, now in found.outcome.tests.items() if "failed" in (now, found.before.tests.get(test))
        }
        return Answer([*lines, f"Repeat it with: {found.command}"], {**found.to_json(), **ends, "tests": tests})

    def _diff(self, subject: Subject, arguments: Arguments) -> Answer:
        folder = self.subject(arguments["other"]).origin.folder
        subject, other = map(self.add, subject.session.pair(folder))
        other.learn_secrets()
        found = subject.detailed.diff(other.detailed)
        rows = [
            Row(f"{number}. {views.divergence(subject, one)}", _masked_sides(subject, dict(one.to_json())))
            for number, one in enumerate(found.divergences, 1)
        ]
        return Answer([*[found.sameness] * found.same, *rows, *found.notices], found.to_json(), "divergences")


def _ending(subject: Subject, output: str) -> str:
    """The end of an output. It is masked before it is cut, as a key can span lines."""
    masked = subject.masker.text(output[-20_000:])
    return masked if len(masked) <= _OUTPUT_CHARACTERS else f"…{masked[-_OUTPUT_CHARACTERS:]}"


def _masked_sides(subject: Subject, divergence: dict[str, Any]) -> dict[str, Any]:
    """Mask the two values of a divergence by the name of their variable."""
    for side in "ab":
        divergence[side]["value"] = subject.masker.named(divergence["name"], divergence[side]["value"])
    return {**divergence, "consequences": [_masked_sides(subject, each) for each in divergence["consequences"]]}


def fork_changes(subject: Subject, arguments: Arguments) -> list[changes.ForkChange]:
    """The changes that checked arguments of the fork tool stand for. Only `edited` reads files on disk."""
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
        edited=arguments.get("edited", False),
        data=arguments.get("data", False),
    )
    if not found:
        raise ReplaytraceError("A fork needs a change, such as `patch`, or `at` with `set`, `flip` or `return`.")
    return found


def run_fork(subject: Subject, wanted: list[changes.ForkChange], *, keep: bool, database: str | None = None) -> Forked:
    """Run a fork for a model, always in the sandbox. Unless `keep` is set, its recording is deleted."""
    fork = partial(subject.session.fork, wanted, live=False, compare=False, database=database)
    if keep:
        return fork(output=proposals.fork_place(subject))
    with temporary_folder() as scratch:
        return fork(output=os.path.join(scratch, "fork"))
