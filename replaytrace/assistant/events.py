"""The events that a conversation yields for a front end to show. Their text is plain, and never markup."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Text:
    """The next piece of the answer. It has passed the evidence check, and cites evidence as `[1]`, `[2]` and so on."""

    text: str


@dataclass(frozen=True)
class Status:
    """What is being done now, such as a tool call. It replaces the status before it."""

    text: str


@dataclass(frozen=True)
class Citation:
    """A claim that the recording supports. It comes before the `Text` that refers to it by `number`."""

    number: int
    recording: Path
    moment: str
    step: int
    file: str
    line: int
    summary: str
    command: str


@dataclass(frozen=True)
class Forked:
    """The model ran a fork, which is now a recording of its own."""

    recording: Path
    verdict: str


@dataclass(frozen=True)
class Move:
    """Asks the front end to move both cursors to a divergence, counted from 0."""

    index: int
    count: int


@dataclass(frozen=True)
class Done:
    """The last event of an answer. Tokens and cost are the conversation's so far; an unknown price is None."""

    answer: str
    citations: tuple[Citation, ...]
    dropped: int
    tokens: int
    cost: float | None

    @property
    def caveat(self) -> str:
        """A sentence that tells the reader how much of the answer was checked."""
        if not self.answer:
            return "Nothing that the model said passed the evidence check."
        if not self.citations:
            return "The answer cites no evidence, so the recording does not vouch for it."
        return "The numbered claims were checked against the recording; the rest is the model's reasoning."


Event = Text | Status | Citation | Forked | Move | Done
