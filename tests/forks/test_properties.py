"""Seeded random programs: forks must agree with plain Python."""

import random

import pytest

from replaytrace.engine.changes import Flip, Set
from replaytrace.engine.sweep import sweep
from tests.conftest import Workspace
from tests.forks.helpers import Program, assert_identical, assert_replays

TARGETS = ["a", "b", "cell", "shared", "box.value", "items[1]"]
PRELUDE = """import random
shared = 1
hits = 0
class Box:
    value = 2
def due(hit):
    global hits
    hits += 1
    return hits == hit
def main(a, b):
    global shared
    cell, box, items = 3, Box(), [4, 5, 6]
    def peek(n):
        return (cell + n) % 11""".splitlines()
ENDING = ["    print(a, b, cell, shared, box.value, items)", "main(1, 2)"]


def expression(rng: random.Random) -> str:
    one, two = rng.choices(TARGETS, k=2)
    return rng.choice([f"({one} + {two}) % 13", f"peek({one})", f"{one} * 3 % 7", f"max(*items, {one}) % 9"])


def condition(rng: random.Random, depth: int = 2) -> str:
    if depth and rng.random() < 0.6:
        joined = rng.choice([" and ", " or "]).join(condition(rng, depth - 1) for _ in range(2))
        return f"{rng.choice(['', 'not '])}({joined})"
    one, two = rng.choices(TARGETS, k=2)
    return rng.choice(
        [f"{one} % 2", f"{one} < {two}", f"0 < {one} < 6", f"{{1: 1}}.get({one}) is None", f"peek({one}) > 4"]
    )


def statements(rng: random.Random, depth: int, count: int) -> list[str]:
    lines = []
    for _ in range(count):
        kind = rng.choice(["set", "set", "print", "if", "if", "for", "try"][: 7 if depth < 4 else 3])
        pad = "    " * depth
        if kind == "set":
            lines.append(f"{pad}{rng.choice(TARGETS)} = {expression(rng)}")
        elif kind == "print":
            lines.append(f"{pad}print({expression(rng)})")
        elif kind == "if":
            lines += [f"{pad}if {condition(rng)}:", *statements(rng, depth + 1, 2)]
            lines += [f"{pad}else:", *statements(rng, depth + 1, 1)] if rng.random() < 0.5 else []
        elif kind == "for":
            lines += [f"{pad}for _ in range(3):", *statements(rng, depth + 1, 2)]
        else:
            lines += [f"{pad}try:", f"{pad}    a = 12 // (b % 3)", f"{pad}except ZeroDivisionError:"]
            lines += statements(rng, depth + 1, 1)
    return lines


def plain_output(lines: list[str]) -> str:
    printed: list[str] = []
    exec("\n".join(lines), {"print": lambda *values: printed.append(" ".join(map(str, values)) + "\n")})
    return "".join(printed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_fork_behaves_as_the_program_with_the_change_written_in(ws: Workspace, seed: int) -> None:
    rng = random.Random(seed)
    lines = [*PRELUDE, *statements(rng, 1, 12), *ENDING]
    trace = Program(ws, "\n".join(lines) + "\n").trace
    ran = trace.line_counts(trace.find_file("app.py"))
    places = [n for n in ran if len(PRELUDE) < n < len(lines) and not lines[n - 1].strip().startswith(("for", "ex"))]
    experiments, expected = [], []
    for number in rng.choices(places, k=24):
        hit, text = rng.randint(1, ran[number]), lines[number - 1]
        pad = text[: len(text) - len(text.lstrip())]
        if text.lstrip().startswith("if ") and rng.random() < 0.7:
            experiments.append([Flip(f"app.py:{number}@{hit}")])
            written = [f"{pad}if bool({text.strip()[3:-1]}) != due({hit}):"]
        else:
            assignment = f"{rng.choice(TARGETS)} = {expression(rng)} + 1"
            experiments.append([Set(f"app.py:{number}@{hit}", assignment)])
            written = [f"{pad}if due({hit}): {assignment}", text]
        expected.append(plain_output([*lines[: number - 1], *written, *lines[number:]]))
    for trial, output in zip(sweep(trace, experiments), expected, strict=True):
        assert trial.outcome and trial.outcome.stdout == output, (trial.options, trial.reason)


@pytest.mark.parametrize("seed", range(4, 7))
def test_a_fork_that_changes_nothing_is_identical_to_its_parent(ws: Workspace, seed: int) -> None:
    rng = random.Random(seed)
    lines = [*PRELUDE, *statements(rng, 1, 10), ENDING[0], "main(random.randrange(99), id(Box) % 97)"]
    program = Program(ws, "\n".join(lines) + "\n")
    target = rng.choice(TARGETS)
    forked = program.fork(f"app.py:{len(lines) - 1}", set=f"{target}={target}")
    assert (forked.verdict, forked.first_divergence) == ("same", None)
    assert program.recording.diff(forked.recording).matched == program.recording.steps
    assert_replays(ws, forked)
    assert_identical(program.path, program.fork(edited=True).recording)
