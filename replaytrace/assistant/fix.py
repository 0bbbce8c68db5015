"""Asks a model for a patch and verifies it, telling the model why each failed attempt failed."""

import re
from dataclasses import dataclass

from replaytrace.assistant import messages as chat
from replaytrace.assistant import proposals, views
from replaytrace.assistant.callers import affected_callers
from replaytrace.assistant.consult import Complaints, Consultant, UnusableReply
from replaytrace.assistant.experiments import fork_summary, removes_symptom
from replaytrace.assistant.findings import Attempt, Evidence, Fix
from replaytrace.assistant.patches import Patch, PatchLimits, PatchRefused, read_function, read_patch
from replaytrace.assistant.tools import run_fork
from replaytrace.assistant.user_tests import run_tests
from replaytrace.errors import ReplaytraceError

# There is no sample diff here, because small models copy a sample in the place of an answer.
_INSTRUCTIONS = """\
You repair a fault in a Python program. First write one line that starts with "Root cause:" and gives the root cause \
and the invariant that it breaks, in one sentence. Then give the smallest fix of that cause: a unified diff in a \
```diff block, or the whole corrected function in a ```python block. Change at most {files} file(s) and {lines} \
lines.{tests} Do not catch the error or special-case the input to hide the symptom. \
The patch is run on the recorded inputs."""
_FORM = 'Give the "Root cause:" line, and then the corrected function or a diff, in a code block.'
_OUTPUT = '\nThe run did not fail, so add a line "Output: TEXT" with text that only the fixed program prints.'
_BARE_FUNCTION = re.compile(r"^def .*(?:\n+[ \t].*)+", re.MULTILINE)
_FENCED = re.compile(r"^ *```\w*\n(.*?)(?:^ ?```\s*$|\Z)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class FixOptions:
    """The limits on a repair, and the command that must pass with the patch."""

    limits: PatchLimits
    rounds: int = 3
    command: str | None = None
    """The user's own tests."""
    tool_turns: int = 4


@dataclass(frozen=True)
class _ProposedFix:
    root_cause: str
    code: str
    output: str | None


class Repair:
    """The search for a patch. Each one that is turned down is added to `attempts`, where it survives an error."""

    def __init__(self, consultant: Consultant, options: FixOptions, attempts: list[Attempt], test: str | None) -> None:
        """With `test`, that one test must pass and the other failures may stay."""
        self._consultant = consultant
        self._subject = consultant.subject
        self._options = options
        self._attempts = attempts
        self._test = test
        self._tried: dict[str, str] = {}

    def run(self, context: list[str]) -> tuple[Patch, Fix] | None:
        """Return the first patch that passes every check, or None if the rounds run out."""
        limits, subject = self._options.limits, self._subject
        tests = "" if limits.tests else " Leave tests and assertions alone."
        instructions = _INSTRUCTIONS.format(files=limits.files, lines=limits.lines, tests=tests)
        instructions += "" if subject.failed else _OUTPUT
        history = [
            chat.system(instructions),
            chat.user(*context, *self._rejections(), _FORM),
        ]
        repeats = 0
        for number in range(1, self._options.rounds + 1):
            self._consultant.status(f"Asking for a fix (round {number} of {self._options.rounds})")
            offer = self._consultant.ask(history, self._read, tool_turns=self._options.tool_turns)
            patch = None
            try:
                patch = self._patch(offer.code)
                if patch.fingerprint in self._tried:
                    repeats += 1
                    raise PatchRefused(f"It repeats an earlier patch. {self._tried[patch.fingerprint]}")
                evidence = self._verify(patch, offer)
            except PatchRefused as error:
                problem = subject.masker.text(str(error))
                if patch:
                    self._tried.setdefault(patch.fingerprint, problem.partition("\n")[0])
                self._attempts.append(Attempt(patch.diff if patch else "", problem))
                if repeats > 1:
                    return None
                history.append(chat.user(chat.data(problem, "That patch is turned down"), "Give a different fix."))
            else:
                return patch, Fix(offer.root_cause, evidence, affected_callers(subject, patch))
        return None

    def _rejections(self) -> list[str]:
        parts = []
        for one in proposals.decisions(self._subject):
            if one.decision == "rejected":
                self._tried[one.fingerprint] = f"The user rejected it: {one.reason}"
                parts += [chat.data(one.diff, "The user rejected this patch"), chat.data(one.reason, "Their reason")]
        return parts[-6:]

    def _read(self, text: str, complaints: Complaints) -> _ProposedFix:
        blocks = list(_FENCED.finditer(text))
        bare = re.search(r"^--- .*\n\+\+\+ .*(?:\n[-+ @\\].*|\n(?=\n[-+ @]))*", text, re.MULTILINE)
        if diffs := [block[1] for block in blocks if re.search(r"^\+\+\+ ", block[1], re.MULTILINE)]:
            code = "".join(diffs)
        elif bare or blocks:
            code = bare[0] if bare else blocks[0][1]
        elif functions := _BARE_FUNCTION.findall(text):
            code = functions[-1]
        else:
            raise UnusableReply("The reply has no ```diff or ```python block.")
        prose = _FENCED.sub("", text).replace(code, "")
        cause = re.search(r"root cause(?:\W*?:| is\b:?)[\s*]*(.+)", prose, re.IGNORECASE)
        if cause is None:
            complaints.form.append('Begin with a line that starts with "Root cause:".')
        output = re.search(r"^Output: *(.+)", prose, re.MULTILINE)
        stated = self._consultant.checker.checked(cause[1][:800], complaints.false) if cause else ""
        return _ProposedFix(stated, code, output[1].strip(" `\"'") if output else None)

    def _patch(self, code: str) -> Patch:
        read = read_patch if re.search(r"^\+\+\+ ", code, re.MULTILINE) else read_function
        return read(code, self._subject.sources, self._subject.masker.text, self._options.limits)

    def _verify(self, patch: Patch, offer: _ProposedFix) -> list[Evidence]:
        subject = self._subject
        self._consultant.status("Running the patch on the recorded inputs")
        change = proposals.keep_patch(subject, patch)
        try:
            forked = run_fork(subject, [change], keep=False)
        except ReplaytraceError as error:
            raise PatchRefused(f"Its fork could not run: {error}") from None
        removed, reason = removes_symptom(forked, self._test, offer.output)
        if not removed:
            raise PatchRefused("\n".join([reason, *list(views.forked(subject, forked))[:30]]))
        evidence = [Evidence("fork", f"{reason} {fork_summary(subject, forked)}", forked.command, True)]
        if command := self._options.command:
            self._consultant.status(f"Running `{command}` on a patched copy")
            ran = run_tests(command, patch, subject.sources.cwd, subject.trace.start.get("path") or ())
            if not ran.passed:
                raise PatchRefused(f"It fixes the recorded run, but `{command}` fails with it.\n{ran.output}")
            evidence.append(Evidence("tests", "Your tests pass on a patched copy of the project.", command, True))
        return evidence
