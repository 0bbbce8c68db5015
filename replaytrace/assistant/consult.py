"""Gets a usable reply from a model: runs its tool calls, and sends a faulty reply back once."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from replaytrace.assistant import messages as chat
from replaytrace.assistant.client import Model
from replaytrace.assistant.conversation import DECLARATIONS, ToolTurns
from replaytrace.assistant.events import Status
from replaytrace.assistant.messages import Message
from replaytrace.assistant.prose import Checker
from replaytrace.assistant.tools import Toolbox


class UnusableReply(Exception):
    """A reply lacks what was asked for. The message tells the model what is wanted."""

    cut = False
    """Whether the reply ended at the limit on its length."""


@dataclass
class Complaints:
    """What is wrong with a reply, to be sent back to the model."""

    false: list[str] = field(default_factory=list)
    """Citations that the recording does not bear out."""
    form: list[str] = field(default_factory=list)
    """Shortcomings that leave the reply usable."""


class Consultant:
    """Puts the questions of one diagnosis to a model, and counts the false claims that were dropped."""

    def __init__(self, model: Model, toolbox: Toolbox, status: Callable[[str], None]) -> None:
        self.model = model
        self.toolbox = toolbox
        self.subject = toolbox.subject()
        self.checker = Checker(toolbox)
        self.status = status
        self.dropped = 0

    def ask[T](self, history: list[Message], read: Callable[[str, Complaints], T], *, tool_turns: int = 0) -> T:
        """Ask the model, and return what `read` makes of the reply. The exchange is added to `history`.

        `read` leaves out false claims and lists them in its `Complaints`, or raises `UnusableReply`.
        """
        turns = ToolTurns(self.toolbox, tool_turns)
        usable: list[tuple[T, Complaints]] = []
        problem = UnusableReply()
        for last in (False, True):
            reply = self.model.complete(history, DECLARATIONS if tool_turns else ())
            while reply.calls and turns.left >= 0:
                for event in turns.run(reply, history):
                    if isinstance(event, Status):
                        self.status(event.text)
                reply = self.model.complete(history, DECLARATIONS if tool_turns else ())
            history.append(replace(reply, calls=()).message())
            complaints = Complaints()
            try:
                usable.append((read(chat.without_thoughts(reply.text), complaints), complaints))
            except UnusableReply as error:
                problem, error.cut = error, reply.cut
                complaints.form.append(f"{error}{' The reply was cut off, so be briefer.' * reply.cut}")
            if last or not (complaints.false or complaints.form):
                break
            faults = chat.data("\n".join(complaints.false), "The recording does not support these claims")
            history.append(chat.user(faults, *complaints.form, "Give the whole reply again, corrected."))
        if not usable:
            raise problem
        result, complaints = usable[-1]
        self.dropped += len(complaints.false)
        return result
