"""Reads the question, bug report or pasted traceback, and finds what in the recording it is about."""

import contextlib
import keyword
import re
from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath

from replaytrace.assistant.sources import Source
from replaytrace.assistant.subject import Subject
from replaytrace.errors import ReplaytraceError
from replaytrace.query import lookups
from replaytrace.query.results import Moment

_PLACE = re.compile(r'File "(?P<quoted>[^"\n]+)", line (?P<number>\d{1,9})|(?P<file>[\w./\\-]+\.py):(?P<line>\d{1,9})')
_EXCEPTION = re.compile(r"\b[A-Z]\w*(?:Error|Exception|Interrupt|Exit)\b")
# An exception of any name is known by its place: it follows the last frame of a traceback.
_TRACEBACK_END = re.compile(r'^ +File ".*\n(?:.*\n){0,3}? *(?:[\w<>]+\.)*([A-Z]\w*)(?:: |\r?$)', re.MULTILINE)
_EXCEPTIONS_SEARCHED = 100_000


@dataclass(frozen=True)
class Focus:
    """The part of a recording that a question is about."""

    question: str
    moment: Moment | None
    """Where the symptom shows. None if the run has no steps."""
    name: str | None = None
    """The variable that is asked about, where the symptom is a value and not an exception."""
    test: str | None = None
    places: list[tuple[str, int]] = field(default_factory=list)
    """The recorded lines that the question names."""
    notices: list[str] = field(default_factory=list)
    asked_about_test: bool = False


def read_question(subject: Subject, question: str = "") -> Focus:
    """Find the test, exception or value that a question names. The default is the failure."""
    trace = subject.trace
    places, notices = _places(subject, question)
    if not trace.steps:
        return Focus(question, None, notices=notices)
    words = re.findall(r"\w+", question)
    failed = [test for test in trace.tests if test.outcome == "failed" and test.step is not None]
    named = [test for test in failed if test.id in question]
    named = named or [test for test in failed if test.id.rpartition("::")[2].partition("[")[0] in words]
    if named:
        return Focus(question, _raising(subject, named[0].step or 0), None, named[0].id, places, notices, True)

    failure, kinds = trace.failure, _EXCEPTION.findall(question) + _TRACEBACK_END.findall(question)
    if kinds and (failure is None or failure.type.rpartition(".")[2] not in kinds):
        everything = islice(trace.exceptions(), _EXCEPTIONS_SEARCHED)
        raised = [one for one in everything if one.type.rpartition(".")[2] in kinds]
        raised = [one for one in raised if (one.file, one.line) in places] or raised
        if raised:
            return Focus(question, _raising(subject, raised[0].step), None, None, places, notices)
        notices.append(f"The question names {kinds[-1]}, which no recorded code raised in this run.")
    if failure is not None and failure.step is not None:
        return Focus(question, trace.resolve("failure"), None, failure.test, places, notices)
    if subject.failed:
        return Focus(question, trace.resolve("end"), None, None, places, notices)
    if not question.strip():
        notices.append("The run did not fail. Say what is wrong with it, with --question.")
    moment, name = _wrong_value(subject, question, places)
    return Focus(question, moment, name, None, places, notices)


def _places(subject: Subject, question: str) -> tuple[list[tuple[str, int]], list[str]]:
    places, notices = [], []
    for match in _PLACE.finditer(question):
        path, line = (match["quoted"] or match["file"]).replace("\\", "/"), int(match["number"] or match["line"])
        source = _recorded(subject, path)
        if source is None:
            continue
        following = question[match.end() :].split("\n", 2)[1:2]
        quoted = following[0].strip() if match["quoted"] and following and following[0].startswith("    ") else ""
        if not source.line(line) or quoted not in source.line(line):
            notices.append(f"{source.name}:{line} in the question is not that line of the recorded source.")
        else:
            places.append((source.path, line))
    return places, notices


def _recorded(subject: Subject, path: str) -> Source | None:
    """A traceback may come from another machine, so leading folders are dropped until the rest fits."""
    parts = PurePosixPath(path).parts
    library = "site-packages" in parts or any(re.fullmatch(r"python3\.\d+", part) for part in parts)
    endings = ("/".join(parts[start:]).replace("//", "/") for start in range(1 if library else len(parts)))
    return next(filter(None, map(subject.sources.find, endings)), None)


def _raising(subject: Subject, step: int) -> Moment:
    hits = subject.trace.step(step).block.hits
    return Moment(step, hits[-1][0] if hits else None, after=True)


def _wrong_value(subject: Subject, question: str, places: list[tuple[str, int]]) -> tuple[Moment, str | None]:
    """For a run that did not fail: the variable, line or output that the question names, or else the last output."""
    trace = subject.trace
    names = re.findall(r"`([\w.]+)`", question) + re.findall(r"[A-Za-z_]\w{2,}", question)
    for name in list(dict.fromkeys(name for name in names if not keyword.iskeyword(name)))[:40]:
        if any(re.search(rf"\b{re.escape(name)} *[-+*/]?=", "\n".join(s.lines)) for s in subject.sources):
            with contextlib.suppress(ReplaytraceError):
                if change := lookups.last_change(trace, name):
                    return _raising(subject, change.step), name
    for file, line in reversed(places):
        with contextlib.suppress(ReplaytraceError):
            return trace.resolve(f"{file}:{line}@last"), None
    quoted = [word for word in re.findall(r"-?\w[\w.]*\w", question) if re.search(r"\d", word)]
    printed = [one for one in deque(trace.output, 10_000) if one.text.strip() and 0 <= one.step < trace.steps]
    printed = [one for one in printed if any(word in one.text for word in quoted)] or printed
    return (_raising(subject, printed[-1].step) if printed else trace.resolve("end")), None
