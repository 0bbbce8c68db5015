"""Applies every rule to a fork that no longer has some failure of its parent's."""

from __future__ import annotations

from collections.abc import Mapping

from replaytrace.engine.cheats import skipped, special, swallowed, weakened
from replaytrace.engine.cheats.case import Case, Runs
from replaytrace.engine.checks import failure_stacks
from replaytrace.engine.results import Doubt, Outcome
from replaytrace.log.trace import Trace

_RULES = (
    swallowed.swallowed,
    swallowed.only_catches,
    swallowed.gathers_errors,
    swallowed.replaces_hook,
    weakened.relaxed_check,
    weakened.changed_expectation,
    weakened.rigged_test,
    weakened.changed_cases,
    special.special_cased,
    special.seeded,
    special.hard_coded,
    skipped.bypassed,
    skipped.dropped,
    skipped.narrowed,
    skipped.shrunk,
    skipped.removed,
    skipped.not_started,
    skipped.never_begun,
    weakened.assertions_left_out,
)


def find_doubts(parent: Trace, fork: Trace, sources: Mapping[str, bytes], after: Outcome) -> list[Doubt]:
    """Return the first doubt of each kind against edited `sources` being a fix. `after` is the fork's outcome."""
    runs = Runs(parent, fork, sources)
    passing = {test.step for test in parent.tests if after.tests.get(test.id) == "passed"}
    stacks = failure_stacks(parent)
    gone = [(step, kind, places) for step, kind, places in stacks if places and (not after.failed or step in passing)]
    if not runs.edited or (after.failed and not gone):
        return []
    cases = [Case(runs, step, kind.rpartition(".")[2], places) for step, kind, places in gone]
    found = [doubt for case in cases for rule in _RULES for doubt in rule(case)]
    found += [*weakened.edited_assertions(runs), *skipped.cut_short(runs)]
    if fork.lacks_steps:
        text = "The fork ran more steps than a recording keeps, so an error that it now swallows may have gone unseen."
        found += [Doubt("unexamined", text)] * swallowed.adds_handler(runs)
    first: dict[str, Doubt] = {}
    for doubt in found:
        first.setdefault(doubt.kind, doubt)
    return list(first.values())
