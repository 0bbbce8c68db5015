"""Replays many recordings against today's sources, for `replaytrace check`."""

from replaytrace.analysis.check import ledger
from replaytrace.analysis.check.report import details, unused_contracts, write_junit
from replaytrace.analysis.check.result import Checked
from replaytrace.analysis.check.run import Options, check_all, find_recordings, make_options
from replaytrace.query.controls import Progress

__all__ = ["Checked", "check", "details", "make_options", "unused_contracts", "write_junit"]


def check(
    names: list[str], options: Options, scheduler: str | None, jobs: int | None, progress: Progress
) -> list[Checked]:
    """Check the named recordings, bundles or folders of them in parallel, and return the results in order."""
    paths = find_recordings(names)
    finished: dict[int, Checked] = {}
    for index, result in check_all(paths, options, scheduler, jobs):
        finished[index] = result
        progress(len(finished), len(paths))
    results = [finished[index] for index in range(len(paths))]
    ledger.append(options.home, results)
    return results
