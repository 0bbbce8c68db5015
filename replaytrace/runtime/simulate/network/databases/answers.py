"""Chooses the recorded answer to a database command, and says when that answer may no longer be true.

An answer holds only after the writes that preceded it. So each command is indexed with a *digest* of those writes, and
a fork that has made other writes gets the answer with a doubt.
"""

from __future__ import annotations

from replaytrace.runtime.simulate.network.databases.omissions import Omissions
from replaytrace.wire.commands import Command
from replaytrace.wire.prefixes import common_length
from replaytrace.wire.sql import ANY_TABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

EXACT, STALE, REPEATED, CHANGED, UNTIMELY = range(5)
_DOUBTS = {
    STALE: (
        "stale-answer",
        "got its recorded answer, although writes, settings, locks or expiries before it differ",
    ),
    REPEATED: ("stale-answer", "ran more often than it was recorded, and got its last recorded answer again"),
    CHANGED: ("changed-write", "was recorded with other values, and got that write's acknowledgement"),
    UNTIMELY: ("stale-answer", "reads the server's clock, and got its recorded answer at another time"),
}
_MOST_DOUBTS = 2  # of one kind
_WIDTH = 300
_MOST_SKEW = 1_000_000  # microseconds


class Unanswerable(Exception):
    """The recording has no answer to a command. The argument is a sentence for the user."""


class Writes:
    """A digest of the writes to each table or key, in their order."""

    def __init__(self) -> None:
        self._chains: dict[object, int] = {}
        self.total = 0

    def add(self, names: Iterable[object], write: object) -> None:
        """Note a write to these tables or keys."""
        for name in names:
            before = self._chains.get(name, 0)
            self._chains[name] = hash((name, before, self._chains.get(ANY_TABLE, 0), write))
            self.total += self._chains[name] - before

    def digest(self, names: Iterable[object]) -> int:
        """Return a digest of the writes that may have changed these tables or keys."""
        return sum([self._chains.get(name, 0) for name in {ANY_TABLE, *names}])

    def copy(self) -> Writes:
        """Return a digest that goes on by itself."""
        made = Writes()
        made._chains, made.total = dict(self._chains), self.total
        return made


class Question:
    """A command as it is matched.

    Commands with one `key` are the same. A write whose reply is an acknowledgement has a `shape`, which leaves out its
    values. A command that `varies`, such as `nextval`, would give a new answer each time. The answer to one that
    `is_timed` depends on the server's clock.
    """

    def __init__(
        self, key: object, digest: int, shape: object = None, varies: bool = False, is_timed: bool = False
    ) -> None:
        self.key, self.digest, self.shape, self.varies, self.is_timed = key, digest, shape, varies, is_timed


class Answers:
    """The recorded commands of one kind of database. `describe` puts a command into words."""

    def __init__(self, describe: Callable[[Command], str], doubt: Callable[..., None], remedy: str) -> None:
        self._describe, self._doubt, self._remedy = describe, doubt, remedy
        self._lists: dict[object, list[Command]] = {}
        self._skipped: dict[object, int] = {}  # how many at the head of each list are used
        self._used: set[int] = set()
        self._doubted: dict[str, set[str]] = {}
        self._skew: int | None = None  # by how much the fork was late with its last command
        self._least_skew = 0
        self._has_skipped = False  # whether it has left out a wait
        self.commands: list[Command] = []
        self.omissions = Omissions(self._doubt_omission)

    def add(self, question: Question, command: Command) -> None:
        """Index a recorded command."""
        self.commands.append(command)
        self._lists.setdefault((EXACT, question.key, question.digest), []).append(command)
        self._lists.setdefault((STALE, question.key), []).append(command)
        if question.shape and command.ending and not command.failed:
            self._lists.setdefault((CHANGED, question.shape), []).append(command)

    def use(self, command: Command) -> bool:
        """Mark a command as used. Return whether this is its first use."""
        is_first = id(command) not in self._used
        self._used.add(id(command))
        return is_first

    def replay(self, command: Command) -> None:
        """Mark a command as one that the fork replayed, and so gave on time."""
        self.use(command)
        self._skew = 0

    def _unused(self, under: object, fits: Callable[[Command], bool]) -> Command | None:
        listed, at = self._lists.get(under, ()), self._skipped.get(under, 0)
        while at < len(listed) and id(listed[at]) in self._used:
            at = self._skipped[under] = at + 1
        rest = (listed[index] for index in range(at, len(listed)))
        return next((each for each in rest if id(each) not in self._used and fits(each)), None)

    def _last(self, under: object, fits: Callable[[Command], bool]) -> Command | None:
        return next((each for each in reversed(self._lists.get(under, ())) if fits(each) and not each.passing), None)

    def find(self, question: Question, fits: Callable[[Command], bool] = bool) -> tuple[Command, int] | None:
        """Return the recorded command that answers best, and how well it does."""
        exact, same, alike = (EXACT, question.key, question.digest), (STALE, question.key), (CHANGED, question.shape)
        if found := self._unused(exact, fits):
            return found, EXACT
        if found := self._last(exact, fits):
            return found, REPEATED if question.varies and not found.failed else EXACT
        if found := self._unused(same, fits):
            return found, STALE
        if (question.shape or not question.varies) and (found := self._last(same, fits)):
            return found, REPEATED if question.shape else STALE
        found = self._unused(alike, fits) or self._last(alike, fits)
        return (found, CHANGED) if found else None

    def is_on_time(self, recorded: Command, now: int) -> bool:
        """Note when the fork gives a recorded command. Return whether it has waited about as long as the parent had.

        Computing takes no time in a fork, so one that gets ahead little by little is on time.
        """
        assert recorded.asked
        skew = now - recorded.asked.micros
        if id(recorded) not in self._used:
            self._has_skipped |= self._skew is not None and self._skew - skew > _MOST_SKEW
            self._skew, self._least_skew = skew, min(skew, self._least_skew)
        return not self._has_skipped and skew - self._least_skew <= _MOST_SKEW

    def _doubt_omission(self, command: Command, withdrawn: bool) -> None:
        text = f"took effect in the recording but not in the fork, which was told what followed it. {self._remedy}"
        self._doubt("stale-answer", f"{self.name(command)} {text}", withdrawn)

    def name(self, command: Command) -> str:
        """Quote a command for a message."""
        return f"`{_cut(self._describe(command), 0)}`"

    def doubt(self, kind: str, command: Command, text: str) -> None:
        """Doubt the verdict because of a command, unless several have been doubted in this way already."""
        doubted = self._doubted.setdefault(kind, set())
        if len(doubted) < _MOST_DOUBTS and command.text not in doubted:
            doubted.add(command.text)
            self._doubt(kind, f"{self.name(command)} {text}")

    def weigh(self, command: Command, fit: int) -> None:
        """Raise the doubt that goes with an answer of this fit."""
        if fit != EXACT:
            kind, text = _DOUBTS[fit]
            self.doubt(kind, command, f"{text}. {self._remedy}")

    def refusal(self, command: Command, lacks: str = "no answer to") -> Unanswerable:
        """Return the error for a command that cannot be answered, which shows it beside the nearest recorded one."""
        asked, words = self._describe(command), set(self._describe(command).split())
        texts = {each.text: set(each.text.split()) for each in self.commands}
        own = set(command.text.split())
        best = sorted(texts, key=lambda text: -_likeness(own, texts[text]))[:20]
        near = [self._describe(each) for each in self.commands if each.text in best][-2000:]
        nearest = max(
            near, key=lambda text: (_likeness(words, set(text.split())), common_length(text, asked)), default=None
        )
        if nearest == asked:
            lacks, nearest = "no further answer to" if lacks == "no answer to" else lacks, None
        start = max(common_length(asked, nearest or "") - _WIDTH // 2, 0) if len(asked) > _WIDTH else 0
        beside = f"\nThe nearest recorded one is\n    {_cut(nearest, start)}" if nearest else ""
        return Unanswerable(f"the recording has {lacks}\n    {_cut(asked, start)}{beside}\n{self._remedy}")


def _likeness(one: set[str], other: set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)


def _cut(text: str, start: int) -> str:
    return "…" * (start > 0) + text[start : start + _WIDTH] + "…" * (len(text) > start + _WIDTH)
