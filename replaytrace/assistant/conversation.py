"""Answers questions about a recording, as a stream of sentences that have been checked against it."""

import json
import re
import threading
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from replaytrace.assistant import messages as chat
from replaytrace.assistant import prose, views
from replaytrace.assistant.client import Cancelled, Model, ModelError
from replaytrace.assistant.events import Citation, Done, Event, Forked, Move, Status, Text
from replaytrace.assistant.evidence import Fact
from replaytrace.assistant.messages import Message, Reply
from replaytrace.assistant.options import ModelOptions
from replaytrace.assistant.schema import MOMENTS, TOOLS
from replaytrace.assistant.subject import Subject
from replaytrace.assistant.tools import Toolbox
from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.query.results import Diff, Moment
from replaytrace.query.text import count, shorten

DECLARATIONS = [tool.declaration() for tool in TOOLS.values()]
_TOOL_TURNS = 12
_CALLS_PER_TURN = 8
_INSTRUCTIONS = (
    "You answer questions about one recorded run of a Python program. Look things up with the tools and do not guess; "
    f"test a what-if with a fork. Answer in a few plain sentences, and say so if the recording does not tell. {MOMENTS}"
    f"\n\n{prose.HOW_TO_CITE}"
)


class ToolTurns:
    """Runs a model's tool calls, within a number of turns, and refuses a call that it has already made."""

    def __init__(self, toolbox: Toolbox, turns: int) -> None:
        self.left = turns
        self._toolbox = toolbox
        self._made: set[tuple[str, str]] = set()

    def run(self, reply: Reply, history: list[Message]) -> Iterator[Event]:
        """Run the tool calls of a reply, and add the reply and their results to `history`."""
        self.left -= 1
        history.append(reply.message())
        for number, call in enumerate(reply.calls):
            key = (call.name, "".join(call.arguments.split()))
            if self._toolbox.cancel.is_set():
                raise Cancelled
            if self.left < 0 or number >= _CALLS_PER_TURN:
                text = "Not run: there are no tool calls left."
            elif key in self._made:
                text = "Not run: you have made this very call, and its result is above."
                self.left -= 2
            else:
                self._made.add(key)
                yield Status(shorten(self._toolbox.masker.text(f"{call.name} {_brief(call.arguments)}"), 120))
                result = self._toolbox.call(call.name, call.arguments)
                if result.forked:
                    yield Forked(Path(result.forked.recording), result.forked.verdict)
                text = result.text
            history.append(chat.tool_result(call, text))
        if self.left <= 0:
            history.append(chat.user("Call no more tools. Answer now from what you have."))


@dataclass
class _Answer:
    shown: list[str] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    """The same sentences as the model wrote them."""
    citations: dict[int, Citation] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    sent_back: bool = False
    dropped: int = 0


class Conversation:
    """A chat about one recording.

    `other` is the second run of a side-by-side view. It may be set and cleared between questions.
    """

    def __init__(
        self, session: Session, options: ModelOptions, other: Session | None = None, *, dry_run: bool = False
    ) -> None:
        self.other = other
        self._toolbox = Toolbox(session)
        self._model = Model(options, self._toolbox.masker, dry_run=dry_run)
        self._checker = prose.Checker(self._toolbox)
        self._history: list[Message] = [chat.system(_INSTRUCTIONS)]
        self._citations: dict[tuple[str, str, str], Citation] = {}
        self._diff: tuple[Session, Diff] | None = None

    def ask(
        self, question: str, moment: Moment | str | int | None = None, cancel: threading.Event | None = None
    ) -> Iterator[Event]:
        """Answer a question. `moment` is the place in the run that the user is looking at."""
        subject = self._begin(cancel)
        yield Status("Reading the recording")
        yield from self._answer(question, self._context(subject, moment))

    def explain(self, index: int = 0, cancel: threading.Event | None = None) -> Iterator[Event]:
        """Move to one divergence between the two runs, and explain it in the light of those before it."""
        subject = self._begin(cancel)
        if self.other is None:
            raise ReplaytraceError("There is no second run to compare with. Fork this one first.")
        if self._diff is None or self._diff[0] is not self.other:
            self._diff = self.other, subject.detailed.diff(self.other)
        found = self._diff[1].divergences
        if not 0 <= index < len(found):
            raise ReplaytraceError(
                f"There is no divergence {index + 1}: the runs have {count(len(found), 'divergence')}."
            )
        one = found[index]
        yield Move(index, len(found))
        context = self._context(subject, None)
        for title, side, step in (
            ("first", subject, one.a.step),
            ("second", self._toolbox.add(self.other), one.b.step),
        ):
            if 0 <= step < side.trace.steps:
                context.append(self._show(side, views.block(side, step).text, f"In the {title} run"))
        context.append(self._show(subject, [views.divergence(subject, one)], f"Divergence {index + 1} of {len(found)}"))
        question = "Explain this one divergence in two or three sentences: what differs, why, and what follows from it."
        yield from self._answer(question, context)

    def _begin(self, cancel: threading.Event | None) -> Subject:
        self._toolbox.cancel = self._model.cancel = cancel or threading.Event()
        subject = self._toolbox.subject()
        subject.learn_secrets()
        return subject

    def _context(self, subject: Subject, at: Moment | str | int | None) -> list[str]:
        trace, parts = subject.trace, []
        moment = None if at is None else trace.resolve(at)
        if len(self._history) == 1:
            parts.append(self._show(subject, [*views.summary(subject), *views.printed(subject, 8)], "The run"))
            if moment is None and trace.failure and trace.failure.step is not None:
                parts.append(self._moment(subject, trace.resolve("failure"), "At the failure"))
        if self.other is not None:
            other = self._toolbox.add(self.other)
            made = (other.origin.meta.get("fork") or {}).get("changes") or ()
            lines = [f'recording="{other.name}"', *map(str, made), views.outcome(other)]
            parts.append(self._show(other, lines, "The second run, shown beside it"))
        if moment is not None:
            parts.append(self._moment(subject, moment, f"The user is looking at {trace.describe(moment)}"))
        return parts

    def _moment(self, subject: Subject, moment: Moment, title: str) -> str:
        where = subject.trace.location(moment)
        lines = list(views.state(subject, subject.detailed.view(moment).state))[:40]
        if source := subject.sources.find(where.file):
            lines += views.listing(source, range(max(where.line - 12, 1), min(where.line + 5, len(source.lines)) + 1))
        return self._show(subject, lines, title)

    def _show(self, subject: Subject, lines: list[str], title: str) -> str:
        room = self._model.options.context_tokens * chat.CHARACTERS_PER_TOKEN // 2
        text = chat.clip("\n".join(map(subject.safe, lines)), room)
        self._toolbox.shown.append(text)
        return chat.data(text, title)

    def _answer(self, question: str, context: list[str]) -> Iterator[Event]:
        # The history takes the exchange only once it is whole, so a cancelled or failed one leaves no half behind.
        history = [*self._history, chat.user(*context, question)]
        answer, turns = _Answer(), ToolTurns(self._toolbox, _TOOL_TURNS)
        asked_again = False
        while True:
            yield Status(f"Asking {self._model.options.model}")
            reply = yield from self._listen(history, answer)
            if reply.calls:
                if turns.left < 0:
                    raise ModelError(f"{self._model.options.model} kept calling tools and gave no answer. Try again.")
                answer.dropped += len(answer.faults)
                answer.faults.clear()
                yield from turns.run(reply, history)
                continue
            history.append(reply.message())
            if answer.faults and not answer.sent_back:
                answer.sent_back = True
                yield Status(f"Sending back {count(len(answer.faults), 'false citation')}")
                history.append(_correction(answer))
            elif answer.shown or answer.dropped:
                break
            elif asked_again:
                raise ModelError(f"{self._model.options.model} gave no answer. Try again, or raise --reply-tokens.")
            else:
                asked_again = True
                history.append(chat.user("Answer the question in plain sentences."))
        if reply.cut:
            answer.shown.append(" [cut off: raise --reply-tokens]")
            yield Text(answer.shown[-1])
        text = "".join(answer.shown).strip()
        # With its tags: a model that saw its citations as numbers would write numbers from then on.
        history[-1] = replace(reply, text=" ".join(answer.said)).message()
        self._history = history
        usage = self._model.usage
        yield Done(text, tuple(answer.citations.values()), answer.dropped, usage.tokens, usage.cost)

    def _listen(self, history: list[Message], answer: _Answer) -> Generator[Event, None, Reply]:
        stream, rest = self._model.stream(history, DECLARATIONS), ""
        while True:
            try:
                rest += next(stream)
            except StopIteration as end:
                reply: Reply = end.value
                break
            # JSON may turn out to be a tool call, which is not for the user to read.
            held = re.search(r'(```\w*\s*|<tool_call>\s*)?\{\s*("|$)', rest)
            ready = rest[: held.start()] if held else rest
            sentences, unfinished = prose.split(ready)
            rest = unfinished + rest[len(ready) :]
            for sentence in sentences:
                yield from self._pass_on(sentence, answer)
        if not reply.calls:
            sentences, rest = prose.split(rest)
            for sentence in [*sentences, rest]:
                yield from self._pass_on(sentence, answer)
        return reply

    def _pass_on(self, written: str, answer: _Answer) -> Iterator[Event]:
        written = chat.without_thoughts(written)
        # A correction often starts over, and a small model may say one sentence until it is cut off.
        if not written.strip() or written.strip() in answer.said:
            return
        sentence = self._checker.sentence(written)
        if answer.sent_back:
            answer.dropped += len(sentence.faults)
            if sentence.cites_falsely:
                return
        else:
            answer.faults += sentence.faults
        # What follows a false sentence may rest on it, so it waits for the correction.
        if answer.faults and not answer.sent_back:
            return
        for fact in sentence.facts:
            if fact.step is not None and (citation := self._citation(fact)).number not in answer.citations:
                answer.citations[citation.number] = citation
                yield citation
        text = sentence.text(lambda fact: "" if fact.step is None else f" [{self._citation(fact).number}]")
        answer.said.append(written.strip())
        answer.shown.append(self._toolbox.masker.text(text))
        yield Text(answer.shown[-1])

    def _citation(self, fact: Fact) -> Citation:
        subject = fact.subject
        key = (subject.origin.folder, fact.moment, fact.label)
        if key not in self._citations:
            self._citations[key] = Citation(
                len(self._citations) + 1,
                Path(subject.origin.folder),
                fact.moment,
                fact.step or 0,
                fact.file,
                fact.line,
                subject.safe(fact.label, 200),
                subject.safe(fact.command, 2000),
            )
        return self._citations[key]


def _correction(answer: _Answer) -> Message:
    seen = f"The user has read up to: {answer.shown[-1].strip()!r}. Write only the rest" if answer.shown else "Write it"
    faults = chat.data("\n".join(answer.faults), "The recording does not support these claims")
    return chat.user(faults, f"{seen} again, corrected. A sentence that is still false will be flagged or removed.")


def _brief(arguments: str) -> str:
    try:
        return " ".join(f"{name}={value}" for name, value in json.loads(arguments).items()).replace("\n", " ")
    except (ValueError, AttributeError, RecursionError):
        return ""
