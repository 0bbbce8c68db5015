"""Decides which evidence tells a hypothesis from its rivals, and which only says again that the run failed."""

import re
from dataclasses import replace

from replaytrace.assistant.findings import Hypothesis
from replaytrace.assistant.observe import Observation
from replaytrace.assistant.subject import Subject
from replaytrace.query import lookups
from replaytrace.query.results import Moment

_NAME = re.compile(r"(?<![\w.'\"])[^\W\d]\w*")


class Symptom:
    """The failure as the failing call saw it: the line that raised, the branches that led there, and their values."""

    def __init__(self, subject: Subject, seen: Observation) -> None:
        self._subject = subject
        self.places: set[tuple[str, int]] = set()
        self._values: set[str] = set()
        if subject.failed and (moment := seen.focus.moment):
            trace, where = subject.trace, subject.trace.location(moment)
            call = trace.step(moment.step).call_id
            guard = [one for one in seen.sliced if one.kind == "branch" and trace.step(one.step).call_id == call][:1]
            self.places = {(where.file, where.line), *((one.file, one.line) for one in guard)}
            self._values = self._values_in(" ".join(subject.code(*place) for place in self.places), moment)

    def is_restated_by(self, expression: str, moment: Moment) -> bool:
        """Whether an expression there reads nothing but the values that the failing line had too."""
        return self._values_in(expression, moment) <= self._values

    def _values_in(self, code: str, moment: Moment) -> set[str]:
        frame = self._subject.detailed.view(moment).state.stack[-1]
        known = {**frame.globals, **frame.locals}
        values = (known[name] for name in _NAME.findall(code) if name in known)
        return {value.text for value in values if value.type not in ("function", "module", "type")}


def passing_tests_through(subject: Subject, places: list[tuple[str, int]]) -> bool:
    """Whether a test that passed ran one of these lines, so that an edit there had something to break."""
    trace = subject.trace
    for test in trace.tests:
        runs = (lookups.previous_run(trace, test.end_step, *place) for place in places if test.outcome == "passed")
        if any(step is not None and step >= test.first_step for step in runs):
            return True
    return False


def among_rivals(subject: Subject, tested: list[Hypothesis]) -> list[Hypothesis]:
    """Take `confirmed` from hypotheses that blame different lines, since their evidence did not tell them apart."""
    places = {subject.place(one.file, one.line) for one in tested if one.status == "confirmed"}

    def judged(one: Hypothesis) -> Hypothesis:
        others = ", ".join(sorted(places - {subject.place(one.file, one.line)}))
        reason = f"Its fork removes the symptom, but so does a change at {others}, and nothing tells them apart."
        return replace(one, status="untested", reason=reason) if one.status == "confirmed" and others else one

    return [judged(one) for one in tested]
