"""`record --until-failure`: repeats a command until there is a failing run, and a passing one to compare it with."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from replaytrace.engine.record import Recorded, record
from replaytrace.errors import ReplaytraceError
from replaytrace.log.meta import read_meta, write_meta
from replaytrace.log.places import new_folder
from replaytrace.log.text import count, printable, short_path


def until_failure(
    limit: int,
    command: Sequence[str],
    *,
    quiet: bool = False,
    output: str | None = None,
    force: bool = False,
    **options: Any,
) -> int:
    """Record a command up to `limit` times, and keep one failing run and one passing run.

    Return the failing run's exit code as a shell gives it, or 0. With `output`, the passing run is `output`-passed.
    """
    if limit < 1:
        raise ReplaytraceError(f"--until-failure takes the greatest number of runs, such as 100, not {limit}.")
    places: dict[bool, str | None] = {False: None, True: None}
    if output is not None:
        places = {False: new_folder(output, force), True: new_folder(f"{os.path.abspath(output)}-passed", force)}
    kept: dict[bool, Recorded] = {}  # By whether it passed.
    runs = failures = 0
    try:
        while runs < limit and len(kept) < 2:
            recorded = record(command, output=places[False in kept], **options)
            if _was_interrupted(recorded):
                shutil.rmtree(recorded.folder)
                raise KeyboardInterrupt
            passed = recorded.exit_code == 0
            runs, failures = runs + 1, failures + (not passed)
            if passed in kept:
                shutil.rmtree(recorded.folder)
            else:
                kept[passed] = _move(recorded, places[passed])
    finally:
        for place in filter(None, places.values()):
            with suppress(OSError):
                os.rmdir(place)  # Only if it stayed empty.
        if kept and not quiet:
            print("replaytrace:", printable(_summary(kept, runs, failures), keep="\n"), file=sys.stderr)
    return kept[False].status if False in kept else 0


def _was_interrupted(recorded: Recorded) -> bool:
    """Ctrl-C is no failure, even if the program catches it and exits with a code of its own, as pytest does."""
    return recorded.interrupted or recorded.exit_code == -signal.SIGINT


def _move(recorded: Recorded, place: str | None) -> Recorded:
    if place is not None and place != recorded.folder:
        os.rename(recorded.folder, place)
        write_meta(place, {**read_meta(place), "id": os.path.basename(place)})
        recorded.folder = place
    return recorded


def _summary(kept: dict[bool, Recorded], runs: int, failures: int) -> str:
    names = {passed: shlex.quote(short_path(recorded.folder)) for passed, recorded in kept.items()}
    if False not in kept:
        return f"{count(runs, 'run')} passed, and none failed. The first is kept in {names[True]}."
    if True not in kept:
        return (
            f"{count(runs, 'run')} failed, and none passed. Look at the first with `replaytrace show {names[False]}`."
        )
    return (
        f"{failures:,} of {runs:,} runs failed. Kept a failing run and a passing one:\n"
        f"  replaytrace show {names[False]}\n"
        f"  replaytrace diff {names[True]} {names[False]}"
    )
