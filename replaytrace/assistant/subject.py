"""`Subject`: the recording that the assistant is asked about."""

import ast
import contextlib
import os
import shlex
import threading
from functools import cached_property
from itertools import islice

from replaytrace.assistant.sources import Sources
from replaytrace.errors import ReplaytraceError
from replaytrace.masking import SECRET_HINT, Masker, is_secret_name
from replaytrace.query import Session
from replaytrace.query.controls import Progress
from replaytrace.query.lookups import named_values
from replaytrace.query.results import Trace
from replaytrace.query.text import encodable, short_path, shorten

# The search for secrets reads every change of this many steps, and past them only variables named like a secret.
_STEPS_READ = 20_000
_CALLS_READ = 100
_INPUT_BYTES_READ = 2_000_000


class Subject:
    """One process of a recording as the assistant sees it: its Session, its sources and its secrets."""

    def __init__(self, session: Session, masker: Masker | None = None) -> None:
        self.origin = session.trace
        """The log as it was recorded, which may lack steps."""
        self.cancel = threading.Event()
        self.progress: Progress | None = None
        self.masker = masker or Masker(os.environ)
        self._session = session
        self._secrets_known = False

    @property
    def session(self) -> Session:
        """The Session of the recording itself, for forks and `localize`."""
        return self._session.using(cancel=self.cancel, progress=self.progress)

    @property
    def detailed(self) -> Session:
        """The Session of `trace`, for questions about steps and values."""
        return self.session.open(self.trace)

    @cached_property
    def trace(self) -> Trace:
        """The log with every step. A run that was stopped by --timeout is not replayed for them: it may never end."""
        return self.origin if self.origin.meta.get("timed_out") else self.session.detailed()

    @cached_property
    def sources(self) -> Sources:
        trace = self.trace
        cwd = trace.start.get("cwd") or trace.meta.get("cwd") or "/"
        return Sources(trace.sources, lambda path: trace.blob(trace.sources[path]), cwd)

    def learn_secrets(self) -> None:
        """Find this run's secrets before anything is shown, since they travel on under other names and in SQL rows."""
        if self._secrets_known:
            return
        trace, masker = self.trace, self.masker
        masker.learn_environment(trace.start.get("environ") or {})
        masker.notice(" ".join(trace.meta.get("command") or ()))
        masker.learn_named(named_values(trace))
        names: set[str] = set()
        for source in self.sources:
            text = "\n".join(source.lines)
            masker.notice(text)
            if trace.steps > _STEPS_READ and SECRET_HINT.search(text):
                names.update(_secret_variables(source.tree))
        changes = [trace.changes(0, min(trace.steps, _STEPS_READ))]
        changes += [islice(self.detailed.history(name, start=_STEPS_READ, replay=False), 500) for name in sorted(names)]
        for found in changes:
            with contextlib.suppress(ReplaytraceError):
                for text in {f"{change.name} = {change.value}" for change in found if change.number is None}:
                    if SECRET_HINT.search(text):
                        masker.notice(text)
        for function in {code.function for code in trace.codes}:
            if is_secret_name(name := function.rpartition(".")[2]):
                for call in islice(trace.calls(function=function), _CALLS_READ):
                    # `check_password` may return a sentence, which is no secret.
                    if call.ok and call.result and " " not in call.result.text:
                        masker.notice(f"{name} = {call.result.text}")
        room = _INPUT_BYTES_READ
        for item in islice(trace.inputs(), 20_000):
            if isinstance(item.result, bytes) and room > 0:
                masker.notice(item.result[:room].decode(errors="replace"))
                room -= len(item.result)
        self._secrets_known = True

    @property
    def name(self) -> str:
        return short_path(self.origin.folder)

    @property
    def failed(self) -> bool:
        return self.trace.failure is not None or (self.trace.exit_code != 0 and not self.trace.shut_down)

    def safe(self, text: str, width: int = 400) -> str:
        """Mask this run's secrets in a text, and shorten it."""
        self.learn_secrets()
        return safe(self.masker, text, width)

    def place(self, file: str, line: int) -> str:
        """Write a place as FILE:LINE, which the tools accept as a moment."""
        return f"{self.sources.name(file)}:{line}"

    def code(self, file: str, line: int) -> str:
        """The source text of a line without its indentation, or "" if the file was not recorded."""
        source = self.sources.find(file)
        return source.line(line).strip() if source else ""

    def command(self, verb: str, *arguments: object) -> str:
        """Write a `replaytrace` command for this recording and process."""
        process = () if self.origin.process == "main" else ("--process", self.origin.process)
        return shlex.join(["replaytrace", verb, self.name, *process, *map(str, arguments)])


def safe(masker: Masker, text: str, width: int) -> str:
    """Mask a text and shorten it. Masking comes first, since a cut could hide what marks a secret as one."""
    return shorten(encodable(masker.text(text[: width + 4000])), width)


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
