"""Helpers for the events of a timeline: finding one by name, and replacing its result in a fork."""

from replaytrace.analysis.timeline.events import Event, Kind
from replaytrace.analysis.timeline.rewrite import replacement
from replaytrace.analysis.timeline.views import details, side_by_side, tokens
from replaytrace.errors import ReplaytraceError

__all__ = ["Event", "Kind", "details", "find_event", "replacement", "side_by_side", "tokens"]


def find_event(events: list[Event], text: str) -> tuple[int, Event]:
    """Return the number and the event that `3`, `TOOL@N` or `KIND@N` names."""
    name, _, position = text.strip().partition("@")
    numbered = list(enumerate(events, 1))
    if name.isdecimal():
        position = position or name
    else:
        tools = [(number, event) for number, event in numbered if event.tool and event.tool.name == name]
        numbered = tools or [(number, event) for number, event in numbered if event.kind == name]
    if position == "last":
        position = str(len(numbered))
    if (position or "1").isdecimal() and 1 <= int(position or 1) <= len(numbered):
        return numbered[int(position or 1) - 1]
    names = sorted({event.tool.name if event.tool else event.kind for event in events})
    there = f"They are numbered 1 to {len(events)}, or named {', '.join(names)}, with @N for the Nth"
    raise ReplaytraceError(f"There is no event {text!r}. {there if events else 'This run has none'}.")
