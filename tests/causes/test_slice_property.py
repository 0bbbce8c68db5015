"""In a straight-line program, changing a constant outside a value's slice leaves that value alone."""

import ast
import random
import re
import textwrap

import pytest

import replaytrace
from tests.conftest import Workspace

PRELUDE = """
class Box:
    def __init__(self, x, y):
        self.x = x
        self.y = y
def first(a, b):
    return a
def add(a, b):
    return a + b
def put(items, index, value):
    items[index] = value
def shift(box, amount):
    box.x += amount
""".lstrip()
NUMBERS, LISTS, BOXES, TABLES = ("a", "b", "c", "d"), ("p", "q", "r"), ("m", "n"), ("s", "t")
# Data constants have three digits, so that they can be told from indexes. They are few, so that stores often
# write the value that was there already.
CONSTANT = re.compile(r"\b1\d\d\b")


def program(rng: random.Random) -> list[str]:
    def constant() -> str:
        return str(rng.randrange(100, 103))

    def place() -> str:
        return rng.choice(
            [
                rng.choice(NUMBERS),
                rng.choice(NUMBERS),
                f"{rng.choice(LISTS)}[{rng.randrange(-1, 3)}]",
                f"{rng.choice(LISTS)}[{rng.choice(NUMBERS)} % 3]",
                f"{rng.choice(BOXES)}.{rng.choice('xy')}",
                f"{rng.choice(TABLES)}[{rng.choice('kl')!r}]",
            ]
        )

    def number() -> str:
        forms = ["{c}", "{p}", "{p}", "{p} + {q}", "{p} - {c}", "first({p}, {q})", "add({p}, {c})", "sum({l})"]
        return rng.choice(forms).format(c=constant(), p=place(), q=place(), l=rng.choice(LISTS))

    def statement() -> str:
        return rng.choice(
            [
                *[f"{place()} = {number()}" for _ in range(5)],
                f"{place()} += {number()}",
                "{}, {} = {}, {}".format(*rng.sample(NUMBERS, 2), number(), number()),
                "{} = {}".format(*rng.sample(rng.choice([LISTS, BOXES, TABLES]), 2)),
                f"{rng.choice(LISTS)} = [{number()}, {number()}, {number()}]",
                f"{rng.choice(LISTS)} = {rng.choice(LISTS)}[:]",
                f"{rng.choice(LISTS)}.append({number()})",
                f"{rng.choice(LISTS)}.reverse()",
                f"put({rng.choice(LISTS)}, {rng.randrange(3)}, {number()})",
                f"shift({rng.choice(BOXES)}, {number()})",
            ]
        )

    lines = [f"{name} = {constant()}" for name in NUMBERS]
    lines += [f"{name} = [{constant()}, {constant()}, {constant()}]" for name in LISTS]
    lines += [f"{name} = Box({constant()}, {constant()})" for name in BOXES]
    lines += [f"{name} = {{'k': {constant()}, 'l': {constant()}}}" for name in TABLES]
    return [*lines, *(statement() for _ in range(25)), f"result = {place()} + {place()}", "done = result"]


def result_of(lines: list[str]) -> object:
    namespace: dict[str, object] = {}
    exec(PRELUDE + "\n".join(lines), namespace)
    return namespace["result"]


@pytest.mark.slow
@pytest.mark.parametrize("in_function", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_what_is_outside_the_slice_does_not_matter(ws: Workspace, in_function: bool) -> None:
    programs = {f"case{seed}": program(random.Random(seed)) for seed in range(40)}
    for name, lines in programs.items():
        body = "\n".join(lines)
        ws.write(
            f"{name}.py", PRELUDE + (f"def main():\n{textwrap.indent(body, '    ')}\nmain()" if in_function else body)
        )
    recording = replaytrace.open(ws.record_source("".join(f"import {name}\n" for name in programs)))
    offset = PRELUDE.count("\n") + 1 + in_function
    tried = total = 0
    for name, lines in programs.items():
        found = recording.why("result", f"{name}.py:{offset + len(lines) - 1}", limit=None)
        expected = result_of(lines)
        assert ast.literal_eval(found.value) == expected
        inside = {link.line - offset for link in found.chain}
        for index, line in enumerate(lines):
            total += bool(CONSTANT.search(line))
            if index not in inside and CONSTANT.search(line):
                tried += 1
                changed = [*lines[:index], CONSTANT.sub(lambda m: str(int(m[0]) + 1001), line), *lines[index + 1 :]]
                assert result_of(changed) == expected, f"{name}.py:{index + offset} `{line}` is missing from the slice"
    assert tried > total / 2, "a slice that holds nearly everything would pass too"
