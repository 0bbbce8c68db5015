"""Checking recordings, each as a job that can run here or on a cluster."""

from __future__ import annotations

import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from replaytrace.analysis.check.behaviour import first_mismatch
from replaytrace.analysis.check.result import Checked, Mismatch
from replaytrace.analysis.contracts import rules as contract_files
from replaytrace.analysis.contracts.judge import Judge
from replaytrace.analysis.contracts.result import Tally
from replaytrace.engine.changes import Edited
from replaytrace.engine.checkout import Checkout, find_root, require_folder
from replaytrace.engine.detailed import reaching
from replaytrace.engine.fork import fork
from replaytrace.engine.pool import run_all
from replaytrace.engine.rerun import rerun
from replaytrace.errors import ReplaytraceError
from replaytrace.log import places
from replaytrace.log.bundle import write_bundle
from replaytrace.log.meta import read_meta, write_meta
from replaytrace.log.text import count, short_path
from replaytrace.log.trace import Trace
from replaytrace.masking import Masker
from replaytrace.temporary import temporary_folder


@dataclass(frozen=True)
class Options:
    """Paths are absolute, because a cluster's workers have a current folder of their own."""

    here: str
    home: str
    """Where today's run is kept if there is something to look at."""
    root: str | None = None
    contracts: str | None = None
    contracts_only: bool = False
    update: bool = False
    timeout: float | None = None


def make_options(
    *,
    root: str | os.PathLike[str] | None = None,
    contracts: str | os.PathLike[str] | None = None,
    contracts_only: bool = False,
    update: bool = False,
    timeout: float | None = None,
) -> Options:
    """Validate the options of `check`, and make their paths absolute."""
    require_folder(root)
    if contracts_only and (contracts is None or update):
        raise ReplaytraceError("--contracts-only needs --contracts FILE, and has nothing to --update.")
    if contracts is not None:
        contract_files.load(contracts)  # A mistake in the file is reported once, not for each recording.
    root, contracts = (None if path is None else os.path.abspath(path) for path in (root, contracts))
    return Options(os.getcwd(), places.find_home(), root, contracts, contracts_only, update, timeout)


def find_recordings(names: Sequence[str]) -> list[str]:
    """The absolute paths of these recordings and bundles, and of those in any plain folder among them."""
    found = []
    for name in names:
        if os.path.isdir(name) and not os.path.exists(os.path.join(name, "meta.json")):
            found += _search(name)
        else:
            folder = places.resolve(name)
            found.append(os.path.abspath(name) if os.path.isfile(name) and not _within(name, folder) else folder)
    return list(dict.fromkeys(found))


def _within(file: str, folder: str) -> bool:
    return os.path.dirname(os.path.abspath(file)) == folder


def _search(top: str) -> list[str]:
    found = []
    for folder, below, files in os.walk(os.path.abspath(top)):
        if places.is_recording(folder):
            below.clear()
            if not read_meta(folder).get("parent"):  # A fork is an experiment, not behaviour to keep.
                found.append(folder)
        else:
            found += [os.path.join(folder, file) for file in files if file.endswith(".rtz")]
    if not found:
        raise ReplaytraceError(f"{top} holds no recording and no .rtz bundle. Make one with `replaytrace record -o`.")
    return sorted(found)


def check_all(
    paths: Sequence[str], options: Options, scheduler: str | None = None, workers: int | None = None
) -> Iterator[tuple[int, Checked]]:
    """Check recordings in parallel, and yield each one's index and result as it finishes."""
    return run_all(partial(check, options=options), paths, scheduler=scheduler, workers=workers)


def check(path: str, options: Options) -> Checked:
    """Check one recording. An error becomes its result, so that the other recordings are still checked."""
    began = time.monotonic()
    result = Checked(path)
    try:
        with temporary_folder() as scratch:
            _Job(result, options, Path(scratch)).run()
    except (ReplaytraceError, OSError) as error:
        result.status, result.message = "error", str(error)
    result.seconds = round(time.monotonic() - began, 3)
    return result


class _Job:
    def __init__(self, result: Checked, options: Options, scratch: Path) -> None:
        self.result = result
        self.options = options
        self.scratch = scratch
        self.main = Trace(places.resolve(result.recording))
        self.masker = Masker(self.main.start.get("environ") or {}, os.environ)
        self.rules = contract_files.load(options.contracts) if options.contracts else []
        result.contracts = [Tally(rule.name, rule.function) for rule in self.rules]

    def run(self) -> None:
        """Check each process in turn, up to the first that differs."""
        result, options = self.result, self.options
        root = Path(options.root or find_root(self.main, Path(options.here)))
        if options.contracts_only:
            result.message = "The contracts hold."
        elif not self.main.complete:
            raise ReplaytraceError("It is incomplete, so there is no whole run to compare with. Record it again.")
        for process in self.main.processes:
            recorded = self.main if process == "main" else Trace(self.main.folder, process)
            today = None if options.contracts_only else self.replay(recorded, root)
            # Internal calls are not observable behaviour, so after an edit the contracts must meet today's.
            self.test_contracts(recorded, today if today and result.edited else None)
            if today and result.status != "held":
                if options.update and result.status == "changed" and not self.violated():
                    self.update(today)
                else:
                    result.commands.append(self.command("diff", result.recording, self.keep(today), process=process))
                break
        if self.violated() and result.held:
            broken = sum(tally.violated for tally in result.contracts)
            result.status, result.message = "violated", f"{count(broken, 'call')} broke a contract."
        result.doubts = [replace(doubt, text=self.masker.text(doubt.text)) for doubt in result.doubts]
        doubts = (f"Doubt: {doubt.text}" for doubt in result.doubts)
        result.message = " ".join([self.masker.text(result.message), *doubts])

    def replay(self, recorded: Trace, root: Path) -> Trace:
        """Run one process with today's sources, store any mismatch in the result, and return the new run."""
        result = self.result
        sources = Checkout(recorded, root).sources()
        result.edited = sorted({*result.edited, *map(recorded.short, sources)})
        output = self.scratch / recorded.process
        made = fork(
            recorded,
            [Edited(sources)],
            output=output,
            timeout=self.options.timeout,
            actions=[{"module": "recorded_clock"}],
        )
        today = Trace(made.recording)
        result.verdict = result.verdict or made.verdict
        result.doubts += made.doubts
        mismatch = result.first_divergence = first_mismatch(recorded, today, self.masker)
        if mismatch:
            self.find_line(mismatch, recorded, today)
            where = f" at {mismatch.file}:{mismatch.line}" if mismatch.file else ""
            result.status, result.message = "changed", f"It differs in {mismatch.what}{where}."
        elif made.outcome.stopped:
            result.status, result.message = "inconclusive", made.reason
        return today

    def find_line(self, mismatch: Mismatch, recorded: Trace, today: Trace) -> None:
        """A step may span many lines, so one more replay, with a step for each line, says which it was."""
        if mismatch.file is None or today.meta.get("detail") == "lines":
            return
        done = rerun(today, places.new_folder(self.scratch / "lines"), detail="lines", timeout=self.options.timeout)
        exact = first_mismatch(recorded, Trace(done.folder), self.masker)
        if exact and exact.what == mismatch.what:
            mismatch.file, mismatch.line = exact.file, exact.line

    def test_contracts(self, recorded: Trace, today: Trace | None) -> None:
        """A replay does not wait for sleeps or servers, so durations are always those of the recording."""
        pairs = list(zip(self.rules, self.result.contracts, strict=True))
        for trace in filter(None, (recorded, today)):
            due = [pair for pair in pairs if (not today or "duration_ms" in pair[0].parameters) == (trace is recorded)]
            if not due:
                continue
            known = [len(tally.violations) for _, tally in due]
            Judge(reaching(trace, ["end"], None)).test(due)
            for violation in (new for (_, tally), n in zip(due, known, strict=True) for new in tally.violations[n:]):
                violation.recording = self.keep(trace) if trace is today else self.result.recording
                violation.message = self.masker.text(violation.message)
                violation.file = trace.short(violation.file)
                words = "show", violation.recording, "--at", str(violation.step)
                violation.command = self.command(*words, process=trace.process)

    def violated(self) -> bool:
        return any(tally.violated for tally in self.result.contracts)

    def command(self, verb: str, *words: str, process: str) -> str:
        """Build a command line for the user to run next."""
        short = [short_path(word, self.options.here) for word in words]
        return shlex.join(["replaytrace", verb, *short, *(["--process", process] if process != "main" else [])])

    def keep(self, today: Trace) -> str:
        """Copy today's run out of the scratch folder, and return its new path."""
        if self.result.fork is None or read_meta(self.result.fork)["id"] != today.meta["id"]:
            self.result.fork = places.new_folder(home=self.options.home)
            shutil.copytree(today.folder, self.result.fork, dirs_exist_ok=True)
        return self.result.fork

    def update(self, today: Trace) -> None:
        """Today's run takes the recording's place."""
        result, path = self.result, self.result.recording
        if len(self.main.processes) > 1 or next(today.annotations("stop"), None) or not today.complete:
            reason = "has several processes" if len(self.main.processes) > 1 else "needs inputs that were not recorded"
            result.message += f" It cannot be updated, because today's run {reason}. Record it again."
            return
        meta = {key: value for key, value in today.meta.items() if key != "parent"}
        write_meta(today.folder, meta | {key: self.main.meta[key] for key in ("tags",) if key in self.main.meta})
        if os.path.isfile(path):
            write_bundle(today.folder, path)
        else:
            # The old recording goes only once the new one is whole and beside it.
            with temporary_folder(".update-", os.path.dirname(path)) as beside:
                shutil.copytree(today.folder, f"{beside}/new")
                os.rename(path, f"{beside}/old")
                os.rename(f"{beside}/new", path)
        result.status, result.message = "updated", f"{result.message} The recording now holds today's run."
