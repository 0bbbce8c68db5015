"""Asks a model for hypotheses that an experiment can refute."""

from typing import Any

from replaytrace.assistant import messages as chat
from replaytrace.assistant.consult import Complaints, Consultant, UnusableReply
from replaytrace.assistant.evidence import LINE, Claim, Fact, FalseClaim, check
from replaytrace.assistant.findings import Evidence, Hypothesis, Probe, UntestedHypothesis
from replaytrace.assistant.messages import Message
from replaytrace.assistant.schema import AT_A_MOMENT, FORK, MOMENTS, Arguments
from replaytrace.errors import ReplaytraceError

_MOST_HYPOTHESES = 4
PROBES = range(3, 6)
TOOL_TURNS = 10
_INSTRUCTIONS = f"""\
You find the cause of a fault in one recorded run of a Python program. Give hypotheses that an \
experiment can refute: one if you see only one cause, and at most four. \
Blame the place where a value first goes wrong, not the place where that shows. The suspects \
may be wrong: read the code and try forks with the tools until you are sure. Then reply with JSON only:
{{"hypotheses": [{{
 "statement": "what is wrong, in one sentence",
 "mechanism": "how that leads to the symptom",
 "location": "FILE:LINE",
 "prediction": "what the experiments will show if this is true",
 "evidence": [{{"at": "MOMENT", "expression": "a variable", "value": "the repr that you were shown"}}],
 "probes": [{{"at": "MOMENT", "expression": "a Python expression", "expect": "its repr if this is true"}}],
 "fork": {{"replace": "the corrected text of the line at the location"}}
}}]}}
Give up to five probes for each. At least one must predict, inside the blamed function, a variable of the blamed \
line whose value would be otherwise if another line were at fault; \
a probe of the failing value itself counts for nothing. \
They are evaluated in the run as it was recorded, without the fork, before the \
line runs, and one that comes out otherwise refutes the hypothesis. The fork should remove the symptom by acting on \
the location. Instead of "replace" it may be \
{{"at": "MOMENT", "set": ["x=EXPR"]}}, {{"at": "MOMENT", "flip": true}}, {{"at": "MOMENT", "return": "EXPR"}}, \
{{"input": ["ID=EXPR"]}}, {{"schedule": 1}} or {{"patch": "a unified diff"}}. If the run did not fail, add \
"output": "text that the fork will print and the run did not" to the hypothesis.
{MOMENTS} Every file, line, step, variable and value that you give is checked against the recording."""


def begin(context: list[str]) -> list[Message]:
    """Write the opening messages, which ask for hypotheses."""
    return [chat.system(_INSTRUCTIONS), chat.user(*context, 'Give your hypotheses, as JSON: {"hypotheses": [...]}')]


def feed_back(history: list[Message], tested: list[Hypothesis]) -> None:
    """Tell the model what the experiments showed, and ask for new hypotheses."""
    results = chat.data("\n".join(described(tested)), "The experiments confirmed nothing")
    again = "Give hypotheses that fit these results. A probe or a fork may be corrected, but a repeat is refused."
    history.append(chat.user(results, again))


def described(tested: list[Hypothesis]) -> list[str]:
    """Write tested hypotheses and their evidence for a prompt."""
    lines = []
    for one in tested:
        lines.append(f"{one.status.capitalize()}: {one.statement} {one.reason}")
        lines += [f"  {evidence.summary}" for evidence in one.evidence]
    return lines


def synthesize(consultant: Consultant, history: list[Message]) -> list[UntestedHypothesis]:
    """Get hypotheses from the model, and drop those whose location is false."""

    def read(text: str, complaints: Complaints) -> list[UntestedHypothesis]:
        given = [entry for value in chat.objects(text) for entry in _objects(value.get("hypotheses", value))]
        given = [entry for entry in given if _text(entry, "statement") and _text(entry, "location")]
        if not given:
            raise UnusableReply(
                'The reply must be JSON: {"hypotheses": [...]}, each with a "statement" and a "location".'
            )
        ideas = [_idea(consultant, entry, complaints) for entry in given[:_MOST_HYPOTHESES]]
        return [idea for idea in ideas if idea]

    return consultant.ask(history, read, tool_turns=TOOL_TURNS)


def _idea(consultant: Consultant, entry: dict[str, Any], complaints: Complaints) -> UntestedHypothesis | None:
    def supported(claim: Claim) -> Fact | None:
        try:
            return check(consultant.subject, claim)
        except FalseClaim as error:
            complaints.false.append(str(error))
            return None

    def true(key: str) -> str:
        return consultant.checker.checked(_text(entry, key)[:1500], complaints.false, supposed=key == "prediction")

    location = _text(entry, "location")
    place, statement = supported(Claim(location)), true("statement")
    if place is None or not statement:
        return None
    citations = []
    for cited in _objects(entry.get("evidence"))[:8]:
        claim = Claim(*(_text(cited, key) or None for key in ("at", "expression", "value")))
        if (claim.at or claim.expression) and (fact := supported(claim)):
            summary = f"{consultant.subject.place(fact.file, fact.line)}: {fact.label}"
            citations.append(Evidence("citation", summary, fact.command))
    probes = [
        Probe(_text(probe, "at") or location, _text(probe, "expression"), _text(probe, "expect") or None)
        for probe in _objects(entry.get("probes"))
        if _text(probe, "expression")
    ][: PROBES[-1]]
    if not probes:
        complaints.form.append(f"Give a probe for the hypothesis at {location}.")
    probes = [probe for probe in probes if supported(Claim(probe.at.removesuffix("@all")))]
    fork = _fork(entry.get("fork"), location, complaints)
    if "at" in fork and not supported(Claim(fork["at"])):
        fork = {}
    line = int(named["line"]) if (named := LINE.fullmatch(location)) else place.line
    output = _text(entry, "output") or None
    return UntestedHypothesis(
        statement, true("mechanism"), place.file, line, true("prediction"), citations, probes, fork, output
    )


def _fork(given: object, location: str, complaints: Complaints) -> Arguments:
    if isinstance(given, dict) and isinstance(given.get("replace"), str):
        return {"replace": given["replace"]}
    try:
        if not isinstance(given, dict) or not given:
            raise ReplaytraceError("It is missing.")
        fork = FORK.check(given)
    except ReplaytraceError as error:
        complaints.form.append(f"The fork of the hypothesis at {location} cannot run. {error}")
        return {}
    if any(fork.get(key) for key in AT_A_MOMENT):
        fork.setdefault("at", location)
    return fork


def _objects(value: object) -> list[dict[str, Any]]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]


def _text(entry: dict[str, Any], key: str) -> str:
    """A JSON number, boolean or list stands for its Python spelling."""
    value = entry.get(key)
    return "" if value is None else str(value).strip()
