"""Finds the claims in a model's prose, sentence by sentence, and has each checked.

A model is asked to mark its claims with `<cite>`. What it states without one is checked too: files, lines, steps,
names in backquotes, and values of the forms "`total = 7`" and "total was 7".
"""

import ast
import builtins
import html
import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from replaytrace.assistant.evidence import Claim, Fact, Unfounded, check
from replaytrace.assistant.subject import Subject
from replaytrace.assistant.tools import Toolbox
from replaytrace.errors import ReplaytraceError

HOW_TO_CITE = (
    'Back each claim about the run with a citation: <cite at="MOMENT">EXPRESSION = VALUE</cite> for a value, or '
    '<cite at="MOMENT"/> for a place. Add recording="NAME" for another recording. Every file, line, step, variable '
    "and value that you mention is checked against the recording, and a sentence with a false one is removed."
)

_CITE = re.compile(r"<cite\b(?P<attributes>(?:\"[^\"]*\"|'[^']*'|[^<>\"'])*?)(?:/>|>(?P<body>.*?)</cite>)", re.DOTALL)
_ATTRIBUTE = re.compile(r"(\w+)\s*=\s*(?:\"([^\"]*)\"|'([^']*)')")
_FILE = re.compile(r"(?<![\w./-])(?P<file>[\w./-]*\w\.py)\b(?:(?::|`?,? line )(?P<line>\d{1,9})(?P<hit>@\w+)?)?`?")
_STEP = re.compile(r"\b[Ss]tep (\d[\d,]{0,14}\d|\d)\b")
_LINE = re.compile(r"\b[Ll]ines? (\d{1,9})\b")
_NAME = re.compile(r"`([^\W\d]\w*(?:\.\w+)*)(?:\(\))?`")
_LITERAL = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w%]|[.,]\d)|True\b|False\b|None\b|'[^'\n]*'|\"[^\"\n]*\""
_STATED = re.compile(
    r"(?<![\w.])(?P<name>[^\W\d]\w*(?:\.\w+|\[[^\[\]\n]+\])*)`?"
    r"(?: ?= ?| (?:is|was|equals|equalled|holds|held|became|becomes|is set to|was set to|has the value|had the value) )"
    rf"`?(?P<value>{_LITERAL}|[\[{{][^`\n]*[\]}}](?=`))`?"
    r"(?! ?[-+*/%] ?[\w(]| (?:too|less|more|short|higher|lower|off|times|or|and up)\b)"
)
# What follows one of these words is proposed or supposed, and so is no claim about the run.
_SUPPOSED = re.compile(
    r"\b(?:should|would|could|must|ought|if|unless|instead|expect\w*|needs?|fix(?:ing)?|use|using|add|adding"
    r"|replac\w+|chang(?:e|ing)|setting|forc\w+|initiali[sz]e|try)\b|^\W*set\b",
    re.IGNORECASE,
)
_UNSPLIT = re.compile(
    r"<cite\b[^>]*/>|<cite\b.*?(?:</cite>|\Z)|<think>.*?(?:</think>|\Z)|```.*?(?:```|\Z)|`[^`\n]*(?:`|\Z)"
    r"|(?P<end>(?<!\be\.g)(?<!\bi\.e)(?<!^\d)[.!?] +(?=[^\s<])|\n+(?=[^\n]))",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Sentence:
    parts: list[str | Fact] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def facts(self) -> list[Fact]:
        return [part for part in self.parts if isinstance(part, Fact)]

    def text(self, mark: Callable[[Fact], str] = lambda fact: "") -> str:
        return "".join(part if isinstance(part, str) else mark(part) for part in self.parts)


def split(text: str) -> tuple[list[str], str]:
    """The sentences that are surely complete, each with the space after it, and the rest."""
    ends = [0, *(match.end() for match in _UNSPLIT.finditer(text) if match["end"])]
    return [text[start:end] for start, end in pairwise(ends)], text[ends[-1] :]


class Checker:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._words: set[str] = {*dir(builtins), *keyword.kwlist, *dir(str), *dir(list), *dir(dict), *dir(set)}
        self._variables: set[str] = set()
        self._read: set[Subject] = set()

    def keep_true(self, text: str, faults: list[str], *, supposed: bool = False) -> str:
        """The sentences that pass. What is wrong with the others is added to `faults`."""
        complete, rest = split(text)
        checked = [self.sentence(one, supposed=supposed) for one in [*complete, rest]]
        faults += [fault for one in checked for fault in one.faults]
        return "".join(one.text() for one in checked if not one.faults).strip()

    def sentence(self, text: str, *, supposed: bool = False) -> Sentence:
        """In a `supposed` sentence, such as a prediction, only the places need be real."""
        found = _SUPPOSED.search(text)
        asserted = 0 if supposed else found.start() if found else len(text)
        checked = Sentence()
        if text.lstrip().startswith("```"):
            return Sentence([text])
        done = 0
        for match in _CITE.finditer(text):
            self._stated(text, done, match.start(), asserted, checked)
            done = match.end()
            try:
                checked.parts += list(self._cited(match))
            except ReplaytraceError as error:
                checked.faults.append(str(error))
        self._stated(text, done, len(text), asserted, checked)
        if any(isinstance(part, str) and re.search(r"</?cite\b", part) for part in checked.parts):
            checked.faults.append(f"A citation is malformed in: {text.strip()[:200]}")
        return checked

    def _cited(self, match: re.Match[str]) -> Iterator[str | Fact]:
        attributes = {name: html.unescape(a or b) for name, a, b in _ATTRIBUTE.findall(match["attributes"])}
        subject = self._toolbox.subject(attributes.get("recording"))
        body = html.unescape(match["body"] or "").strip().strip("`")
        at = attributes.get("at", "").strip().removeprefix("step ")
        if not at:
            raise Unfounded(f"{match[0][:200]} gives no moment in `at`.")
        place = check(subject, Claim(at))
        expression, equals, value = body.partition(" = ") if " = " in body else _tight(body)
        if not body or body in (at, subject.place(place.file, place.line)):
            yield from (subject.place(place.file, place.line), place)
        elif "".join(body.split()) in "".join(place.label.split()):
            yield from (f"`{body}`", place)
        elif equals:
            yield from (f"`{body}`", check(subject, Claim(at, expression.strip(), value.strip())))
        elif _is_expression(body):
            fact = check(subject, Claim(at, body, "True" if re.search(r"[=!<>]=|[<>]| (?:is|in) ", body) else None))
            yield from (f"`{body}`", fact)
        else:
            # Words of the sentence that the model chose as the link's text.
            inner = self.sentence(body)
            if inner.faults:
                raise Unfounded(inner.faults[0])
            yield from (inner.text(), place)

    def _stated(self, sentence: str, start: int, stop: int, asserted: int, checked: Sentence) -> None:
        """Check the unmarked claims in a part of a sentence, and add that part with the facts found."""
        asserted = min(stop, asserted)
        found: list[tuple[int, Fact]] = []
        for pattern, end, test in (
            (_FILE, stop, self._file),
            (_STEP, stop, self._step),
            (_LINE, stop, self._line),
            (_NAME, asserted, self._name),
            (_STATED, asserted, self._value),
        ):
            for match in pattern.finditer(sentence, start, max(start, end)):
                faults = []
                for subject in self._toolbox.subjects:
                    try:
                        if fact := test(self._learn(subject), match):
                            found.append((match.end(), fact))
                        break
                    except Unfounded as error:
                        faults.append(str(error))
                else:
                    checked.faults.append(faults[0])
        for position, fact in sorted(found, key=lambda pair: pair[0]):
            # A mark inside backquotes would read as part of the code.
            if sentence.count("`", 0, position) % 2 and (closing := sentence.find("`", position, stop)) >= 0:
                position = closing + 1
            checked.parts += [sentence[start : max(start, position)], fact]
            start = max(start, position)
        checked.parts.append(sentence[start:stop])

    def _file(self, subject: Subject, match: re.Match[str]) -> Fact | None:
        name = match["file"]
        if subject.sources.find(name) is None and self._was_shown(match[0].rstrip("`")):
            return None
        if match["line"]:
            return check(subject, Claim(f"{name}:{match['line']}{match['hit'] or ''}"))
        if not any(f"/{path}".endswith(f"/{name.removeprefix('./')}") for path in subject.sources.paths):
            raise Unfounded(f"The recording has no file {name}.")
        return None

    def _step(self, subject: Subject, match: re.Match[str]) -> Fact:
        return check(subject, Claim(match[1].replace(",", "")))

    def _line(self, subject: Subject, match: re.Match[str]) -> None:
        named = [found for one in _FILE.finditer(match.string) if (found := subject.sources.find(one["file"]))]
        if not any(source.line(int(match[1])).strip() for source in named or subject.sources):
            raise Unfounded(f"There is no code on line {match[1]} of {named[0].name if named else 'any file'}.")

    def _name(self, subject: Subject, match: re.Match[str]) -> None:
        name = match[1]
        if not (name.endswith(".py") or self._words.issuperset(name.split(".")) or self._was_shown(name)):
            raise Unfounded(f"Nothing is named `{name}` in the recorded sources.")

    def _value(self, subject: Subject, match: re.Match[str]) -> Fact | None:
        name, value = match["name"], match["value"]
        root = re.split(r"[.\[]", name)[0]
        as_code = "=" in match[0] or "`" in match[0][: len(name) + 1]
        if root not in self._variables and not as_code:
            return None
        steps = [step for step in _STEP.findall(match.string) if "," not in step]
        lines = [one for one in _FILE.finditer(match.string) if one["line"]]
        places = [f"{one['file']}:{one['line']}{one['hit'] or ''}" for one in lines] + steps
        try:
            return check(subject, Claim(None, name, value))
        except Unfounded:
            # The log has the values of variables; what lies deeper needs a moment, or has been shown by a tool.
            for at in places[:2]:
                try:
                    return check(subject, Claim(at, name, value))
                except Unfounded:
                    continue
            written = re.compile(rf"(?<![\w.]){re.escape(name)} ?= ?{re.escape(value)}(?![\w.])")
            texts = [*self._toolbox.shown, *(line for source in subject.sources for line in source.lines)]
            if any(written.search(text) for text in texts):
                return None
            raise

    def _was_shown(self, text: str) -> bool:
        pattern = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)")
        return any(pattern.search(shown) for shown in self._toolbox.shown)

    def _learn(self, subject: Subject) -> Subject:
        if subject not in self._read:
            self._read.add(subject)
            for source in subject.sources:
                self._words.update(re.findall(r"\w+", "\n".join(source.lines)))
                for node in ast.walk(source.tree):
                    if isinstance(node, ast.arg):
                        self._variables.add(node.arg)
                    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        self._variables.add(node.id)
        return subject


def _tight(body: str) -> tuple[str, str, str]:
    return body.partition("=") if re.match(r"[\w.\[\]'\"]+=(?!=)", body) else (body, "", "")


def _is_expression(text: str) -> bool:
    """Code, as opposed to a word or two of prose."""
    if re.fullmatch(r"[\w ]+", text) and not re.search(r"_| is (?:not )?None$", text):
        return False
    try:
        ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True
