"""Score a model's repairs of HumanEvalFix rows or of real bugs, with and without runtime evidence.

    python benchmarks/repair.py ROWS.jsonl --model PROVIDER/NAME [--limit N] [--min-score 0.6]
    python benchmarks/repair.py BUGS.jsonl --cache FOLDER --model PROVIDER/NAME      # the bugs of real_bugs.py

`with` is `diagnose --fix`. `without` is its fixing stage alone, shown only the sources and the failure, with no tools;
it has the same rounds, and is told the same about a patch that fails. A row is repaired if its tests pass in a patched
fork, so a model's code never runs outside the sandbox. Exits 1 if the first mode scores below --min-score.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import real_bugs

from replaytrace.assistant import views
from replaytrace.assistant.client import LimitReached, Model
from replaytrace.assistant.consult import Consultant, UnusableReply
from replaytrace.assistant.diagnose import Plan, diagnose
from replaytrace.assistant.fix import FixOptions, Repair
from replaytrace.assistant.observe import fit_to_budget
from replaytrace.assistant.options import NO_MODEL, ModelOptions
from replaytrace.assistant.tools import Toolbox
from replaytrace.cli import model_options
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from replaytrace.query import Session


@dataclass(frozen=True)
class Score:
    repaired: bool
    tokens: int
    cost: float | None


def record(row: dict[str, str], folder: Path) -> Trace:
    (folder / "solution.py").write_text(row["declaration"] + row["buggy_solution"], "utf-8")
    (folder / "test_solution.py").write_text(f"from solution import *\n\n{row['test'].strip()}\n", "utf-8")
    command = ["record", "-q", "-o", "run", "--timeout", "3", sys.executable, "test_solution.py"]
    subprocess.run([sys.executable, "-m", "replaytrace", *command], cwd=folder, capture_output=True, check=False)
    trace = Trace(folder / "run")
    if trace.exit_code == 0:
        raise ReplaytraceError(f"{row['task_id']} passes its tests as it is, so it cannot be scored. Leave it out.")
    return trace


def record_real_bug(bug: dict, cache: Path | None) -> Trace:
    if cache is None:
        raise ReplaytraceError(f"{bug['id']} is a real bug. Give --cache FOLDER for its releases.")
    project = real_bugs.Project(bug, cache.resolve())
    real_bugs.record(project)
    return Trace(project.root / "recording")


def with_evidence(trace: Trace, options: ModelOptions, plan: Plan) -> Score:
    found = diagnose(Toolbox(Session(trace)), options, plan)
    return Score(found.patch is not None, found.tokens, found.cost)


def without_evidence(trace: Trace, options: ModelOptions, plan: Plan) -> Score:
    toolbox = Toolbox(Session(trace))
    subject, model = toolbox.subject(), Model(options, toolbox.masker)
    sections = {"The run": list(views.summary(subject))}
    failing = {frame.file for frame in trace.failure.traceback} if trace.failure else set()
    for source in sorted(subject.sources, key=lambda source: source.path not in failing):
        sections[f"File {source.name}"] = list(views.listing(source, range(1, len(source.lines) + 1)))
    unaided = FixOptions(plan.limits, plan.rounds, tool_turns=0)
    repair = Repair(Consultant(model, toolbox, lambda text: None), unaided, [], None)
    try:
        repaired = repair.run(fit_to_budget(subject, sections, options.context_tokens)) is not None
    except (UnusableReply, LimitReached):
        repaired = False
    return Score(repaired, model.usage.tokens, model.usage.cost)


MODES = {"with": with_evidence, "without": without_evidence}


def score(args: argparse.Namespace) -> int:
    options = model_options.chosen(args)
    if options is None:
        raise ReplaytraceError(NO_MODEL)
    rows = [json.loads(line) for line in args.rows.read_text("utf-8-sig").splitlines() if line.strip()][: args.limit]
    if not rows:
        raise ReplaytraceError(f"{args.rows} has no rows. Give a file with one JSON object a line.")
    plan = Plan(fix=True, rounds=args.rounds, budget=args.budget)
    scores: dict[str, list[Score]] = {mode: [] for mode in args.evidence}
    for row in rows:
        with tempfile.TemporaryDirectory() as scratch:
            trace = record_real_bug(row, args.cache) if "hunks" in row else record(row, Path(scratch).resolve())
            for mode, found in scores.items():
                found.append(MODES[mode](trace, options, plan))
                name = row.get("task_id") or row["id"]
                print(f"{name} {mode}: {'repaired' if found[-1].repaired else 'not repaired'}", flush=True)
    for mode, found in scores.items():
        repaired, costs = sum(one.repaired for one in found), [one.cost for one in found if one.cost is not None]
        cost = f"${sum(costs):.2f}" if len(costs) == len(found) else "cost unknown"
        print(
            f"{options.model}, {mode} runtime evidence: {repaired} of {len(rows)} repaired"
            f" ({repaired / len(rows):.0%}), {sum(one.tokens for one in found):,} tokens, {cost}"
        )
    return int(sum(one.repaired for one in scores[args.evidence[0]]) / len(rows) < args.min_score)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=Path)
    parser.add_argument("--cache", type=Path, help="for real bugs: where their releases are kept")
    parser.add_argument("--limit", type=model_options.whole, help="only the first rows")
    parser.add_argument("--evidence", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--rounds", type=model_options.whole, default=Plan.rounds)
    parser.add_argument("--budget", type=model_options.amount, default=Plan.budget, help="seconds for localize")
    parser.add_argument("--min-score", type=model_options.amount, default=0.0, help="a fraction, such as 0.6")
    model_options.add(parser, dry_run=False)
    args = parser.parse_args(arguments)
    if args.min_score > 1:
        parser.error("--min-score is a fraction from 0 to 1")
    try:
        return score(args)
    except (ReplaytraceError, OSError) as error:
        print(f"repair.py: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
