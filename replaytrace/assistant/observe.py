"""Gathers the facts that a diagnosis starts from. This stage needs no model."""

from collections.abc import Callable
from dataclasses import dataclass

from replaytrace.assistant import messages as chat
from replaytrace.assistant import views
from replaytrace.assistant.roles import codepath
from replaytrace.assistant.roles.output import analyse_inputs, analyse_output
from replaytrace.assistant.roles.question import Focus, read_question
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.query import lookups
from replaytrace.query.results import Link, Localization, Suspect

CODE = "The code, with how often each line ran"
_SLICE_LINKS = 200
_FEW_FUNCTIONS = 8


@dataclass(frozen=True)
class Observation:
    """The facts about a symptom: what it depends on, the suspect lines, and the text for a prompt."""

    focus: Focus
    chain: list[Link]
    sliced: list[Link]
    """All that the symptom depends on, of which `chain` has the main links."""
    suspects: list[Suspect]
    places: list[tuple[str, int]]
    """The lines whose functions are worth showing, the most important first."""
    paths: list[codepath.CallPath]
    sections: dict[str, list[str]]
    """Lines for a prompt, by title."""
    notices: list[str]
    ranking_notices: list[str]


def observe(subject: Subject, question: str, budget: float, status: Callable[[str], None]) -> Observation:
    """Find the symptom that a question is about, and run `why` and `localize` (for `budget` seconds) on it."""
    trace = subject.trace
    focus = read_question(subject, question)
    notices = list(focus.notices)
    chain: list[Link] = []
    sliced: list[Link] = []
    ranked: Localization | None = None
    if focus.moment is not None:
        status("Following the symptom back")
        try:
            chain = subject.detailed.why(focus.name, focus.moment).chain
            sliced = subject.detailed.why(focus.name, focus.moment, limit=_SLICE_LINKS).chain
        except ReplaytraceError as error:
            notices.append(f"There is no chain of causes: {error}")
        if subject.failed and budget > 0:
            status("Ranking suspect lines by experiment")
            try:
                ranked = subject.session.localize(budget=budget, limit=5)
            except ReplaytraceError as error:
                notices.append(f"No lines were ranked: {error}")
    suspects = ranked.suspects if ranked else []
    here = [focus.moment] if focus.moment else []
    # A line may run in many calls. The one that the symptom depends on is the one to show.
    newest = {(link.file, link.line): link.step for link in reversed(sliced)}
    found = (newest.get((one.file, one.line), _last_run(subject, focus, one)) for one in suspects)
    steps = [step for step in found if step is not None]
    steps = steps or [*(one.step for one in chain), *(one.step for one in here)]
    paths = codepath.suspect_calls(subject, steps, sliced)
    places = [*focus.places, *((one.file, one.line) for one in suspects[:3])]
    places += [(one.file, one.line) for one in map(trace.location, here)] + [(one.file, one.line) for one in chain]
    sections = {
        "The question": question.splitlines(),
        "The run": analyse_output(subject, focus),
        "Its inputs": analyse_inputs(subject, focus, sliced),
        CODE: codepath.executed_code(subject, places),
        "At the symptom": [
            line for moment in here for line in views.state(subject, subject.detailed.view(moment).state)
        ][:40],
        "What the symptom depends on, newest first": [views.link(subject, link) for link in chain],
        "Suspect lines, ranked by experiment": list(views.suspects(subject, ranked)) if ranked else [],
        "The blocks of the suspect calls": [line for path in paths for line in path.lines()],
        "The functions that ran before it, with the step and result of the last call": (
            codepath.functions_run(subject, focus) if len(trace.codes) > _FEW_FUNCTIONS else []
        ),
    }
    return Observation(
        focus, chain, sliced, suspects, places, paths, sections, notices, ranked.notices if ranked else []
    )


def _last_run(subject: Subject, focus: Focus, suspect: Suspect) -> int | None:
    """None if the line has its rank from another failing test, and did not run in this one."""
    trace = subject.trace
    test = next((one for one in trace.tests if one.id == focus.test), None)
    if test is None or focus.moment is None or test.first_step <= suspect.step <= focus.moment.step:
        return suspect.step
    step = lookups.previous_run(trace, focus.moment.step, suspect.file, suspect.line)
    return step if step is not None and step >= test.first_step else None


def fit_to_budget(subject: Subject, sections: dict[str, list[str]], tokens: int) -> list[str]:
    """Turn sections into prompt text within a token budget. Short ones stay whole, and long ones share the rest."""
    texts = {title: "\n".join(subject.safe(line, 500) for line in lines) for title, lines in sections.items() if lines}
    cap = chat.share([len(text) for text in texts.values()], tokens * chat.CHARACTERS_PER_TOKEN)
    return [chat.data(chat.clip(text, cap), title) for title, text in texts.items()]
