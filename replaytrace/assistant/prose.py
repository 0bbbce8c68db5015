"""Finds the claims in a model's prose, sentence by sentence, and has each checked.

A model is asked to give its claims as data, with `<cite>`. What it states without one is checked too: files, lines,
steps, names in backquotes, and the forms "`total = 7`", "total was 7", "`f` returned 7", "`f` was called by `g`" and
"it raised KeyError". Prose can be misread. So it gets the mark of a checked claim only where the sentence says no more
than was checked, and a sentence that seems false is flagged and not removed.
"""

import ast
import builtins
import contextlib
import html
import keyword
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

from replaytrace.assistant.evidence import Claim, Fact, FalseClaim, check, check_called, check_raised, check_returned
from replaytrace.assistant.subject import Subject
from replaytrace.assistant.tools import Toolbox
from replaytrace.errors import ReplaytraceError

HOW_TO_CITE = (
    'Back each claim about the run with a citation: <cite at="MOMENT">EXPRESSION = VALUE</cite> for a value, or '
    '<cite at="MOMENT"/> for a place. Add recording="NAME" for another recording. Put the names of code in '
    "backquotes. Both are checked against the recording, and a sentence with a false citation is removed."
)

_CITE = re.compile(r"<cite\b(?P<attributes>(?:\"[^\"]*\"|'[^']*'|[^<>\"'])*?)(?:/>|>(?P<body>.*?)</cite>)", re.DOTALL)
_ATTRIBUTE = re.compile(r"(\w+)\s*=\s*(?:\"([^\"]*)\"|'([^']*)')")
_FILE = re.compile(r"(?<![\w./-])(?P<file>[\w./-]*\w\.py)\b(?:(?::|`?,? line )(?P<line>\d{1,9})(?P<hit>@\w+)?)?`?")
_STEP = re.compile(r"\b[Ss]tep (\d[\d,]{0,14}\d|\d)\b")
_LINE = re.compile(r"\b[Ll]ines? (\d{1,9})\b")
_NAME = re.compile(r"`([^\W\d]\w*(?:\.\w+)*)(?:\(\))?`")
_LITERAL = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w%]|[.,]\d)|True\b|False\b|None\b|'[^'\n]*'|\"[^\"\n]*\""
_VALUE = (
    rf"[`*]*(?P<value>{_LITERAL}|[\[{{(][^`\n]*[\]}})](?=`))[`*]*"
    r"(?! ?[-+*/%] ?[\w(]| (?:too|less|more|short|higher|lower|off|times|or|and up)\b)"
)
_PAST = r"was|were|equall?ed|held|became|contained|reached|had (?:the|a) value(?: of)?|ended up"
_PRESENT = r"is|are|equals|holds|becomes|contains|reaches|has (?:the|a) value(?: of)?|ends up"
_STATED = re.compile(
    r"(?<![\w.])(?P<name>[^\W\d]\w*(?:\.\w+|\[[^\[\]\n]+\])*)[`*]*"
    rf"(?: ?= ?| (?:(?P<past>{_PAST})|{_PRESENT})"
    rf"(?: (?:now|still|then|already|actually|only|just|exactly|set to|equal to|as|at|being))* ){_VALUE}"
)
_RETURNED = re.compile(rf"(?<![\w.])(?P<name>[^\W\d][\w.]*)(?:\([^()\n]*\))?[`*]* return(?:(?P<past>ed)|s) {_VALUE}")
_RAISED = re.compile(
    r"\b(?:(?P<past>raised|threw|failed with|crashed with)|raises|throws|fails with|crashes with) (?:an? |the )?[`*]*"
    r"(?:\w+\.)*(?P<type>[A-Z]\w*(?:Error|Exception))\b"
)
_CALLED = re.compile(
    r"`(?P<name>[\w.]+)(?:\(\))?`(?: \w+)? (?P<past>was) called (?:from|by) (?:the )?`(?P<caller>[\w.]+)(?:\(\))?`"
)
# What follows one of these words is proposed or supposed, and so is no claim about the run, up to a word of contrast.
_UNREAL = re.compile(r"\b(?:if|unless|suppose|would|could|never|not|no)\b|n't\b", re.IGNORECASE)
_PROPOSED = re.compile(
    r"\b(?:should|would|could|must|ought|if|unless|suppose|instead|expect\w*|needs?|fix(?:ing)?|use|using|add|adding"
    r"|replac\w+|chang(?:e|ing)|setting|forc\w+|initiali[sz]e|try)\b|^\W*set\b",
    re.IGNORECASE,
)
_CONTRAST = re.compile(r";|\b(?:but|however|yet|whereas|while|because|since|although|in fact)\b", re.IGNORECASE)
# A place says where the values of its own clause held. After one of these words the sentence may have moved on.
_ELSEWHERE = re.compile(rf"{_CONTRAST.pattern}|\b(?:so|which|then|later|earlier|until)\b", re.IGNORECASE)
_GENERAL = re.compile(r"\b(?:if|when|whenever|unless|otherwise|never|not)\b", re.IGNORECASE)
_OTHER_RUN = re.compile(r"\b(?:fork\w*|patch\w*|(?:second|other|new|fixed) run|the (?:change|fix))\b", re.IGNORECASE)
_AT_FAILURE = re.compile(
    r"\b(?:at|on) (?:the )?(?:(?:time|moment|point) of (?:the )?)?(?:failure|crash|error|exception)\b"
    r"|\bwhen (?:it|the \w+) (?:failed|crashed|(?:was )?raised)\b",
    re.IGNORECASE,
)
_POINTING = re.compile(r"\b(?:then|there|here)\b|\.py:\d", re.IGNORECASE)
# In "the second line is -5", `line` is English, even if a variable has that name.
_NOUN_PHRASE = re.compile(r"\b(?:the|an?|this|^that|its|their|each|every|one|\w+'s) (?:\w+ ){0,2}$", re.IGNORECASE)
# Words that do not narrow down when a value held, as "for bob" or "finally" would.
_NEUTRAL = re.compile(
    r"\b(?:and|so|then|there|here|at|in|on|of|the|function|variable|fork|call to)\b|\W", re.IGNORECASE
)
_LISTING = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
# The fronts number checked claims in this way, so a model's own brackets are shown as code.
_FALSE_MARK = re.compile(r"(```.*?(?:```|\Z)|`[^`]*`)|(?<![\w\])])(\[\d+\])", re.DOTALL)
_UNSPLIT = re.compile(
    r"<cite\b[^>]*/>|<cite\b.*?(?:</cite>|\Z)|<think>.*?(?:</think>|\Z)|```.*?(?:```|\Z)|`[^`\n]*(?:`|\Z)"
    r"|(?P<end>(?<!\be\.g)(?<!\bi\.e)(?<!^\d)[.!?] +(?=[^\s<])|\n+(?=[^\n]))",
    re.DOTALL | re.MULTILINE,
)

_Test = Callable[[Subject, re.Match[str]], Fact | None]


@dataclass
class Sentence:
    """A checked sentence: its text with a `Fact` after each true claim, and a fault for each false one."""

    parts: list[str | Fact] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    cites_falsely: bool = False
    """Whether one of the faults is in a `<cite>`, which cannot have been misread."""

    @property
    def facts(self) -> list[Fact]:
        return [part for part in self.parts if isinstance(part, Fact) and not self.faults]

    def text(self, mark: Callable[[Fact], str] = lambda fact: "") -> str:
        """Join the sentence, writing `mark(fact)` after each true claim; or, if it has a fault, a flag at its end."""
        text = "".join(
            _FALSE_MARK.sub(lambda match: match[1] or f"`{match[2]}`", part) if isinstance(part, str) else mark(part)
            for part in self.parts
            if isinstance(part, str) or not self.faults
        )
        words = text.rstrip()
        return f"{words} [Doubtful: {self.faults[0]}]{text[len(words) :]}" if self.faults else text


def split(text: str) -> tuple[list[str], str]:
    """The sentences that are surely complete, each with the space after it, and the rest."""
    ends = [0, *(match.end() for match in _UNSPLIT.finditer(text) if match["end"])]
    return [text[start:end] for start, end in pairwise(ends)], text[ends[-1] :]


class Checker:
    """Checks the claims in a model's sentences against the recordings of a toolbox."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._words: set[str] = {*keyword.kwlist}.union(*map(dir, (builtins, int, str, list, dict, set)))
        self._variables: set[str] = set()
        self._read: set[Subject] = set()

    def checked(self, text: str, faults: list[str], *, supposed: bool = False) -> str:
        """Drop the sentences that cite falsely, flag the doubtful ones, and add the reasons to `faults`."""
        complete, rest = split(text)
        checked = [self.sentence(one, supposed=supposed) for one in [*complete, rest]]
        faults += [fault for one in checked for fault in one.faults]
        return "".join(one.text() for one in checked if not one.cites_falsely).strip()

    def sentence(self, text: str, *, supposed: bool = False, at: str | None = None) -> Sentence:
        """Check one sentence, which speaks of the moment `at`. If `supposed`, as a prediction is, check only places."""
        checked, found = Sentence(), list[tuple[int, int, list[str | Fact]]]()
        words = _blanked(_LISTING, text)
        places = [(-1, at)] if at else []
        for match in _CITE.finditer(words):
            try:
                parts = list(self._cited(match))
            except ReplaytraceError as error:
                checked.faults.append(str(error))
                continue
            found.append((match.start(), match.end(), parts))
            if not match["body"] and isinstance(place := parts[-1], Fact):
                places.append((match.start(), place.moment))
        words = _blanked(_CITE, words)
        if re.search(r"</?cite\b", words):
            checked.faults.append(f"A citation is malformed in: {text.strip()[:200]}")
        checked.cites_falsely = bool(checked.faults)
        places += [(match.start(), "failure") for match in _AT_FAILURE.finditer(words)]
        claims = list(self._unmarked(words, places, supposed, checked.faults))
        for position, fact in [] if _says_more(words, claims) else [(match.end(), fact) for match, fact in claims]:
            # A mark inside backquotes would read as part of the code.
            if words.count("`", 0, position) % 2 and (closing := words.find("`", position)) >= 0:
                position = closing + 1
            found.append((position, position, [fact]))
        done = 0
        for start, end, parts in sorted(found, key=lambda one: one[:2]):
            checked.parts += [text[done:start], *parts]
            done = max(done, end)
        checked.parts.append(text[done:])
        return checked

    def _cited(self, match: re.Match[str]) -> Iterator[str | Fact]:
        attributes = {name: html.unescape(a or b) for name, a, b in _ATTRIBUTE.findall(match["attributes"])}
        subject = self._toolbox.subject(attributes.get("recording"))
        body = html.unescape(match["body"] or "").strip()
        body = body[1:-1] if re.fullmatch("`[^`]*`", body) else body
        at = attributes.get("at", "").strip().removeprefix("step ")
        if not at:
            raise FalseClaim(f"{match[0][:200]} gives no moment in `at`.")
        place = check(subject, Claim(at))
        expression, equals, value = body.partition(" = ") if " = " in body else _tight(body)
        if not body or body in (at, subject.place(place.file, place.line)):
            yield from (subject.place(place.file, place.line), place)
        elif _quotes(body, place.label):
            yield from (f"`{body}`", place)
        elif equals and _parses(expression.strip()):
            yield from (f"`{body}`", check(subject, Claim(at, expression.strip(), value.strip())))
        elif _is_expression(body):
            fact = check(subject, Claim(at, body, "True" if re.search(r"[=!<>]=|[<>]| (?:is|in) ", body) else None))
            if "(" in body and fact.label.endswith(" = False"):
                raise FalseClaim(f"{body} is False at {at}.")
            yield from (f"`{body}`", fact)
        elif re.fullmatch(_LITERAL, body):
            raise FalseClaim(f"{match[0][:200]} does not say what has this value. Write EXPRESSION = VALUE.")
        else:
            # Words of the sentence that the model chose as the link's text.
            inner = self.sentence(body, at=at if subject is self._toolbox.subject() else None)
            if inner.faults:
                raise FalseClaim(inner.faults[0])
            yield from (inner.text(), place)

    def _unmarked(
        self, words: str, places: list[tuple[int, str]], supposed: bool, faults: list[str]
    ) -> Iterator[tuple[re.Match[str], Fact]]:
        """Check the claims that have no `<cite>`, and yield those about values with their facts."""
        every = [self._learn(subject) for subject in self._toolbox.subjects]
        # What holds only in a fork is not true of the run, unless the sentence says which one it is about.
        of_a_fork = _OTHER_RUN.search(words)
        meant = every[::-1] if of_a_fork else every[:1]
        tests: list[tuple[re.Pattern[str], list[Subject], _Test]] = [
            (_FILE, every, self._file),
            (_STEP, every, self._step),
            (_LINE, every, self._line),
        ]
        if not supposed:
            value = partial(self._value, places=places)
            tests += [(_NAME, every, self._name), (_STATED, meant, value)]
            tests += [(_RETURNED, meant, partial(self._returned, places=places)), (_RAISED, meant, self._raised)]
            tests += [(_CALLED, meant, lambda subject, match: check_called(subject, match["name"], match["caller"]))]
        for pattern, subjects, test in tests:
            for match in pattern.finditer(words):
                if pattern not in (_FILE, _STEP, _LINE) and not _is_asserted(match):
                    continue
                errors = []
                for subject in subjects:
                    try:
                        if (fact := test(subject, match)) and not (of_a_fork and subject is every[0]):
                            yield match, fact
                        break
                    except FalseClaim as error:
                        errors.append(str(error))
                else:
                    faults.append(errors[0])

    def _file(self, subject: Subject, match: re.Match[str]) -> None:
        name = match["file"]
        if subject.sources.find(name) is None and self._was_shown(match[0].rstrip("`")):
            return
        if match["line"]:
            check(subject, Claim(f"{name}:{match['line']}{match['hit'] or ''}"))
        elif not any(f"/{path}".endswith(f"/{name.removeprefix('./')}") for path in subject.sources.paths):
            raise FalseClaim(f"The recording has no file {name}.")

    def _step(self, subject: Subject, match: re.Match[str]) -> None:
        check(subject, Claim(match[1].replace(",", "")))

    def _line(self, subject: Subject, match: re.Match[str]) -> None:
        named = [found for one in _FILE.finditer(match.string) if (found := subject.sources.find(one["file"]))]
        if not any(source.line(int(match[1])).strip() for source in named or subject.sources):
            raise FalseClaim(f"There is no code on line {match[1]} of {named[0].name if named else 'any file'}.")

    def _name(self, subject: Subject, match: re.Match[str]) -> None:
        name = match[1]
        if not (name.endswith(".py") or self._words.issuperset(name.split(".")) or self._was_shown(name)):
            raise FalseClaim(f"Nothing is named `{name}` in the recorded sources.")

    def _value(self, subject: Subject, match: re.Match[str], places: list[tuple[int, str]]) -> Fact | None:
        name, value = match["name"], match["value"]
        root = re.split(r"[.\[]", name)[0]
        assigns = bool(re.match(r"[`*]* ?=", match.string[match.end("name") :]))
        is_code = assigns or "`" in match[0][: len(name) + 1]
        is_english = name.isalpha() and _NOUN_PHRASE.search(match.string[: match.start()].rstrip("*"))
        if not is_code and (is_english or root not in self._variables):
            return None
        written = re.compile(rf"(?<![\w.]){re.escape(name)} ?= ?{re.escape(value)}(?= *(?:$|[,;)#]))", re.MULTILINE)
        named = _places_of(subject, match, places)
        moments, placed = named[:3], _names_a_moment(match.string, places)
        if assigns and any(map(written.search, _quotable(subject, moments))):
            return None
        errors, facts = [], []
        for at in moments:
            try:
                facts.append(check(subject, Claim(at, name, value)))
            except FalseClaim as error:
                errors += [error] * ("NameError" not in str(error))
        if facts:
            # Of several moments the claim may mean any, so it is shown only if it holds at each.
            return facts[0] if len(facts) == len(named) else None
        if errors:
            raise errors[0]
        try:
            # Where the variable is out of reach at the moment named, its having had the value does not show the claim.
            fact = check(subject, Claim(None, name, value))
            return None if placed else fact
        except FalseClaim:
            if name in self._variables:
                raise
            # The log has variables. What lies deeper may hold at the failure, or be in a tool's result.
            with contextlib.suppress(FalseClaim):
                fact = check(subject, Claim("failure", name, value))
                return None if moments else fact
            if any(map(written.search, self._toolbox.shown)):
                return None
            raise

    def _returned(self, subject: Subject, match: re.Match[str], places: list[tuple[int, str]]) -> Fact | None:
        general = not match["past"] and _GENERAL.search(match.string)
        fact = None if general else check_returned(subject, match["name"], match["value"])
        return None if _names_a_moment(match.string, places) else fact

    def _raised(self, subject: Subject, match: re.Match[str]) -> None:
        if match["past"] or not _GENERAL.search(match.string):
            check_raised(subject, match["type"])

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


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda match: " " * len(match[0]), text)


def _says_more(words: str, claims: list[tuple[re.Match[str], Fact]]) -> bool:
    """Whether a sentence holds anything but these claims and their places, which might change what they mean."""
    if any(re.search(r"\b(?:still|already|only|just|now|ends? up|ended up)\b|\([^)]", one[0]) for one, _ in claims):
        return True
    for match, _ in claims:
        words = words[: match.start()] + " " * len(match[0]) + words[match.end() :]
    for pattern in (_AT_FAILURE, _FILE, _STEP, _LINE, _NEUTRAL):
        words = _blanked(pattern, words)
    return bool(words.strip())


def _names_a_moment(words: str, cited: list[tuple[int, str]]) -> bool:
    """Whether a sentence says when, so that a value's having held at some time does not show it."""
    return bool(cited) or any(pattern.search(words) for pattern in (_POINTING, _STEP, _LINE))


def _clause(match: re.Match[str], breaks: re.Pattern[str]) -> range:
    text = match.string
    start = max((one.end() for one in breaks.finditer(text, 0, match.start())), default=0)
    following = breaks.search(text, match.end())
    return range(start, following.start() if following else len(text))


def _is_asserted(match: re.Match[str]) -> bool:
    """The past tense tells of the run even in a sentence that goes on from a proposal: "the fix shows x was 7"."""
    before = match.string[_clause(match, _CONTRAST).start : match.start()]
    if match.groupdict().get("past"):
        return not _UNREAL.search(re.split(r",|\band\b", before)[-1])
    return not _PROPOSED.search(before)


def _places_of(subject: Subject, match: re.Match[str], cited: list[tuple[int, str]]) -> list[str]:
    """The moments that the clause around a claim names."""
    text, clause = match.string, _clause(match, _ELSEWHERE)
    files = list(_FILE.finditer(text))
    places = [*cited, *((one.start(), one[1].replace(",", "")) for one in _STEP.finditer(text))]
    places += [(one.start(), f"{one['file']}:{one['line']}{one['hit'] or ''}") for one in files if one["line"]]
    named = [source for one in files if (source := subject.sources.find(one["file"]))] or list(subject.sources)
    for one in _LINE.finditer(text):
        # Of several files, a bare line number means one whose line mentions the variable.
        fitting = [source for source in named if len(named) == 1 or match["name"] in source.line(int(one[1]))]
        places += [(one.start(), f"{source.name}:{one[1]}") for source in fitting]
    return [at for position, at in places if position < 0 or position in clause]


def _quotable(subject: Subject, moments: list[str]) -> Iterator[str]:
    """The lines that `name = value` could be a quotation of. Beside a step, only those that the step ran."""
    steps = [int(at) for at in moments if at.isdecimal() and int(at) < subject.trace.steps]
    if not steps:
        return (line for source in subject.sources for line in source.lines)
    blocks = [subject.trace.step(step).block for step in steps]
    return (subject.code(block.code.file, line) for block in blocks for _, line in block.hits)


def _quotes(body: str, line: str) -> bool:
    """Whether this is a piece of that line of code. `n = 1` is no piece of `n = 10` or `n = 1 + m`, but a value."""
    end = r"(?= *(?:$|[,;)#]))" if re.search(r"(?<![=!<>])=(?!=)", body) else r"(?![\w.])"
    return bool(re.search(r"(?<!\w)" + r"\s*".join(map(re.escape, "".join(body.split()))) + end, line))


def _tight(body: str) -> tuple[str, str, str]:
    return body.partition("=") if re.match(r"[\w.\[\]'\"]+=(?!=)", body) else (body, "", "")


def _is_expression(text: str) -> bool:
    """Code, as opposed to a word or two of prose."""
    if re.fullmatch(r"[\w ]+", text) and not re.search(r"_| is (?:not )?None$", text):
        return False
    return _parses(text) and not re.fullmatch(_LITERAL, text)


def _parses(text: str) -> bool:
    try:
        ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True
