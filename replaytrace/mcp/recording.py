"""The `record` tool: runs a real command under the recorder, and answers with the first things worth knowing."""

import os
import threading

from replaytrace.assistant import views
from replaytrace.assistant.paging import Answer
from replaytrace.assistant.schema import Arguments
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError, check_cancel
from replaytrace.query.launch import record_apart
from replaytrace.query.text import short_path

_TIMEOUT_SECONDS = 600
_LOCALIZE_SECONDS = 10
_LINKS, _SUSPECTS = 9, 3
_MAIN_FIELDS = ("moment", "file", "line", "source", "kind", "name", "value", "confirmed")


def record(arguments: Arguments, cancel: threading.Event) -> list[str]:
    """Record the command of a call. Return the recording, and after it a passing run if `until_failure` kept one."""
    words, cwd = arguments["command"], arguments.get("cwd", ".")
    is_a_line = len(words) == 1 and " " in words[0] and not os.path.exists(os.path.join(cwd, words[0]))
    if not words or is_a_line or any("\0" in word for word in words):
        raise ReplaytraceError('`command` must be a list of words, such as ["python", "app.py"].')
    if not os.path.isdir(cwd):
        raise ReplaytraceError(f"`cwd` is {cwd}, which is not a folder.")
    options = ["--timeout", str(arguments.get("timeout", _TIMEOUT_SECONDS))]
    options += ["--chaos"] * arguments.get("chaos", False)
    if "until_failure" in arguments:
        options += ["--until-failure", str(arguments["until_failure"])]
    return record_apart(words, options=options, cwd=cwd, on_line=lambda line: None, cancel=cancel)


def _brief(rows: list[dict[str, object]]) -> list[dict[str, object]]:
    return [{name: row[name] for name in _MAIN_FIELDS if name in row} for row in rows]


def first_look(subject: Subject, passing: str | None) -> Answer:
    """Describe a new recording. If it failed, add the short chain of causes and the top suspects."""
    fields = {**subject.session.summary(), "chain": [], "suspects": [], "passing_recording": passing}
    lines = [f"Recording: {subject.name}", *views.summary(subject)]
    lines += [f"A run that passed, for `diff`: {short_path(passing)}"] if passing else []
    if not subject.trace.tests:
        lines += views.printed(subject, 5)
    if not subject.failed:
        return Answer(lines, fields)
    notices = []
    try:
        chain = subject.detailed.why(limit=_LINKS)
        fields["chain"] = _brief(chain.to_json()["chain"])
        lines += views.chain(subject, chain)
        ranked = subject.session.localize(budget=_LOCALIZE_SECONDS, limit=_SUSPECTS)
        fields["suspects"] = _brief(ranked.to_json()["suspects"])
        lines += ["Suspects:", *views.suspects(subject, ranked, evidence=1)]
        notices += ranked.notices
    except ReplaytraceError as error:
        check_cancel(subject.cancel)
        lines.append(str(error))
        notices.append(str(error))
    lines.append("Edit the source, then call `fork` with edited=true.")
    return Answer(lines, {**fields, "notices": notices})
