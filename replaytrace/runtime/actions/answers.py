"""Gives a fork what its children answered in forks of their own, in place of their recorded answers."""

from __future__ import annotations

from replaytrace.runtime.core import journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.actions import Answers


def install(action: Answers) -> None:
    """Replace the results of the reads, and simulate from the first on, as the sizes of later reads will differ."""
    for input_id, data in action["reads"].items():
        journal.edit(input_id, data)
    journal.simulate_at(min(action["reads"]))
