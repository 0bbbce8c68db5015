"""The recording under discussion, with what every tool and role needs of it."""

import ast
import contextlib
import os
import re
import shlex
import threading
from functools import cached_property
from itertools import islice

from replaytrace.analysis.looking import with_steps
from replaytrace.assistant.sources import Sources
from replaytrace.engine.evaluate import exact_state
from replaytrace.errors import ReplaytraceError
from replaytrace.log.text import encodable, short_path, shorten
from replaytrace.log.trace import Moment, State, Trace
from replaytrace.masking import Masker, is_secret_name

# The search for secrets reads every change of this many steps, and past them only variables with a telling name.
_STEPS_READ = 20_000
_INPUT_BYTES_READ = 2_000_000
_TELLING = re.compile(r"pass|pw|secret|token|key|auth|cookie|credential|session", re.IGNORECASE)


class Subject:
    def __init__(self, trace: Trace, masker: Masker | None = None, *, replay: bool = True) -> None:
        self.origin = trace
        self._replay = replay and not trace.meta.get("timed_out")
        self.cancel = threading.Event()
        self.masker = masker or Masker(os.environ)
        self._learnt = False
        self._states: dict[Moment, State] = {}

    @cached_property
    def trace(self) -> Trace:
        """The one to look in: `origin`, or a replay of it where it lacks its steps."""
        return with_steps(self.origin) if self._replay else self.origin

    @cached_property
    def sources(self) -> Sources:
        trace = self.trace
        cwd = trace.start.get("cwd") or trace.meta.get("cwd") or "/"
        return Sources(trace.sources, lambda path: trace.blob(trace.sources[path]), cwd)

    def learn_secrets(self) -> None:
        """Find this run's secrets before anything is shown, since they travel on under other names and in SQL rows."""
        if self._learnt:
            return
        trace, masker = self.trace, self.masker
        masker.learn_environment(trace.start.get("environ") or {})
        masker.notice(" ".join(trace.meta.get("command") or ()))
        names: set[str] = set()
        for source in self.sources:
            text = "\n".join(source.lines)
            masker.notice(text)
            if trace.steps > _STEPS_READ and _TELLING.search(text):
                names.update(_secret_variables(source.tree))
        changes = [trace.changes(0, min(trace.steps, _STEPS_READ))]
        changes += [islice(trace.history(name, start=_STEPS_READ), 500) for name in sorted(names)]
        for found in changes:
            with contextlib.suppress(ReplaytraceError):
                for text in {f"{change.name} = {change.value}" for change in found if change.number is None}:
                    if _TELLING.search(text):
                        masker.notice(text)
        room = _INPUT_BYTES_READ
        for item in islice(trace.inputs(), 20_000):
            if isinstance(item.result, bytes) and room > 0:
                masker.notice(item.result[:room].decode(errors="replace"))
                room -= len(item.result)
        self._learnt = True

    @property
    def name(self) -> str:
        return short_path(self.origin.folder)

    @property
    def failed(self) -> bool:
        return self.trace.failure is not None or self.trace.exit_code != 0

    def safe(self, text: str, width: int = 400) -> str:
        """Masked first and shortened second: the cut must not hide what marks a secret as one."""
        self.learn_secrets()
        return shorten(encodable(self.masker.text(text[: width + 4000])), width)

    def place(self, file: str, line: int) -> str:
        return f"{self.sources.name(file)}:{line}"

    def code(self, file: str, line: int) -> str:
        source = self.sources.find(file)
        return source.line(line).strip() if source else ""

    def command(self, verb: str, *arguments: object) -> str:
        """The command that repeats a finding."""
        process = () if self.origin.process == "main" else ("--process", self.origin.process)
        return shlex.join(["replaytrace", verb, self.name, *process, *map(str, arguments)])

    def state(self, moment: Moment) -> State:
        """Exact if it can be replayed; else from the log, saying what is approximate."""
        if moment not in self._states:
            state = self.trace.state(moment)
            if state.approximate:
                with contextlib.suppress(ReplaytraceError):
                    state = exact_state(self.trace, moment, cancel=self.cancel)
            self._states[moment] = state
        return self._states[moment]


def _secret_variables(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.arg) and is_secret_name(node.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            text = ast.unparse(node)
            if is_secret_name(text.rpartition(".")[2]):
                names.add(text)
    return names
