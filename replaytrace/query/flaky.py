"""The sentences that the fronts share for an answer of `flaky`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from replaytrace.log.text import count

if TYPE_CHECKING:
    from replaytrace.query.results import Flaky

_SHOWN_VALUES, _SHOWN_CHARACTERS = 10, 90
_VARIED = {"race": "schedules", "task-order": "task orders", "test-order": "test orders", "timing": "times"}


def facts(found: Flaky) -> list[tuple[str, str]]:
    """Return the rate, the size of the schedule and the values, each with a label."""
    made = []
    if found.trials and found.kind != "none":
        varied = _VARIED.get(found.kind, "seeds")
        made.append(("Rate", f"{found.failed} of {found.trials} other {varied} fail ({found.rate:.0%})"))
    if found.switches is not None:
        shrunk = f"{count(found.switches, 'interruption')} of a thread" if found.switches else "no interruption at all"
        made.append(("Schedule", f"shrunk to {shrunk}"))
    values = (("Fails with", found.failing_values), ("Passes with", found.passing_values))
    return made + [(label, _listed(some)) for label, some in values if some]


def _listed(values: list[str]) -> str:
    """The first values and the last, which for numbers shows their range."""
    room = max(2, min(_SHOWN_VALUES, _SHOWN_CHARACTERS // (len(values[0]) + 2)))
    if len(values) <= room:
        return ", ".join(values)
    return f"{', '.join(values[: room - 1])}, … {values[-1]} ({len(values)} values)"
