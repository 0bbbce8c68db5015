"""Writes random programs that always end, and whose values are small enough never to be cut."""

from __future__ import annotations

import random
from collections.abc import Callable

# The names whose values the oracle compares. The letter says what a variable holds.
NUMBERS = ("a", "b", "c")
WATCHED = (*NUMBERS, "i", "v", "xs", "ys", "d", "s", "box", "G", "GS")

PRELUDE = """\
import heapq
from collections import deque
from dataclasses import dataclass

@dataclass
class Box:
    n: int
    items: list

@dataclass(slots=True)
class Slots:
    n: int
    items: list

class Guard:
    def __init__(self, swallow):
        self.swallow = swallow
    def __enter__(self):
        return 5
    def __exit__(self, *error):
        return self.swallow

class Pause:
    def __await__(self):
        yield

def drive(coroutine):
    try:
        while True:
            coroutine.send(None)
    except StopIteration:
        pass

G = 0
GS = [0]
"""

ODD_VALUES = (
    *("0", "False", "True", "0.0", "-0.0", "None", "float('nan')", "1e308 * 10", "2**63", "-(2**63) - 1", "2**200"),
    *("''", "'é\\udc80'", "b'\\x00a'", "(a, b)", "()", "(xs, 1)", "a / 3", "str(a)", "[a, [b]]", "{'k': xs}"),
    *("frozenset([a])", "bytearray(b'ab')", "deque([a])", "xs", "d", "box", "a * 2**61", "xs[:2]"),
)

SIMPLE = (
    "{n} = {e}",
    "{n} = {e}",
    "{n} += {small}",
    "{n} = {e}; {m} = {e}",
    "{n} = {e}; {n} = {n} + 1",
    "{n}, {m} = {m}, {n}",
    "{n} = {m} = {e}",
    "{n} = (\n    {e}\n    + {e}\n)",
    "{n} = 60 // ({m} % 4)",
    "v = {odd}",
    "v = {odd}",
    "v = 1\ndel v\nv = {odd}",
    "G = {e}",
    "G += 1",
    "GS[0] = {e}",
    "{list}.append({e}); del {list}[:-6]",
    "{list}[0] = {e}",
    "{list}[-1] += 1",
    "{list}[({n} * 3 - {m}) % 2] = {e}",
    "{list}[({n} & 3) // 2 - 2] = {e}",
    "c = 0; {list}[c] = {e}; c = -1",
    "ys = [1, 0, 2]\nfor i in range(2): ys[ys[0]] = 7 * i; ys[0] = 2",
    "ys = [0, 0, 2]\nfor i in range(1): ys[ys[0]] = 1",
    "{list}[1:] = [{e}, {e}]",
    "{list}.reverse()",
    "{list}.sort(reverse=True)",
    "ys = sorted({list}, key=lambda c: -c)",
    "heapq.heappush({list}, {e}); del {list}[:-6]",
    "put = {list}.append; put({e}); del {list}[:-6]",
    "list.reverse({list})",
    "ys += [{e}]\ndel ys[:-6]",
    "if len({list}) > 1: {list}.pop()",
    "ys = {list}",
    "ys = [{e}, {e}]",
    "ys = [a * 2 for a in xs]",
    "ys = [i for i in range(4) if i != {n} % 4]",
    "{n} = sum(i for i in xs) % 50",
    "{n}, *ys = {e}, {e}, {e}",
    "d[{n} % 4] = {e}",
    "d.pop({n} % 4, None)",
    "d.update(k={e})",
    "d.setdefault('list', [0])[0] = {e}",
    "{n} = d[{m} % 4]",
    "s.add({n} % 5)",
    "s ^= {{{n} % 5}}",
    "box.n = {e}",
    "box.n += 1",
    "setattr(box, 'n', {e})",
    "box.items = {list}",
    "box = Box({e}, [{e}])",
    "box = Slots({e}, xs)",
    "assert {n} % 7, 'seven'",
)


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.defined: list[tuple[str, str]] = []
        self.kind = "function"

    def program(self) -> str:
        lines = []
        for number in range(5):
            self.kind = self.random.choice(["function", "function", "generator", "coroutine"])
            lines += self.function(f"f{number}")
            self.defined.append((f"f{number}", self.kind))
        self.kind = "module"
        lines += ["a, b, c, v = 1, 2, 3, None", "xs, ys, d, s, box = [1, 2], [3], {0: 1}, set(), Box(0, [4])"]
        parts = [self.call(target) for target in self.defined] + [self.block(1, False) for _ in range(3)]
        for part in parts:
            lines += ["try:", *indent(part), "except Exception:", "    pass"]
        return PRELUDE + "\n".join(lines) + "\n"

    def function(self, name: str) -> list[str]:
        head = f"{'async ' * (self.kind == 'coroutine')}def {name}(a, xs, d, box):"
        body = ["global G", "b, c, v, ys, s = 2, a + 1, None, [a], set()"]
        for _ in range(3):
            body += self.block(0, False)
        body += ["yield a"] * (self.kind == "generator") + [f"return {self.expression()}"]
        return [head, *indent(body), ""]

    def block(self, depth: int, in_loop: bool) -> list[str]:
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth, in_loop)]
        # The oracle compares values where a step begins. A branch after the statements makes it check their effects.
        return [*lines, f"if {self.condition()}:", *indent(self.fill(self.random.choice(SIMPLE)))]

    def statement(self, depth: int, in_loop: bool) -> list[str]:
        pick = self.random.choice
        if depth >= 2 or self.random.random() < 0.55:
            return self.fill(pick(SIMPLE))

        def body(loop: bool = in_loop) -> list[str]:
            return indent(self.block(depth + 1, loop))

        counter = f"turn{depth}"
        forms: list[Callable[[], list[str]]] = [
            lambda: [f"if {self.condition()}:", *body()],
            lambda: [f"if {self.condition()}:", *body(), f"elif {self.condition()}:", *body(), "else:", *body()],
            lambda: [f"for i in {pick(['range(3)', 'range(a % 3)', 'xs[:3]', 'iter((1, 2))'])}:", *body(True)],
            lambda: ["for i in range(2):", *body(True), "else:", *body()],
            lambda: [f"{counter} = 0", f"while {counter} < 2:", f"    {counter} += 1", *body(True)],
            lambda: ["try:", *body(), f"except {pick(['Exception', 'KeyError', 'ArithmeticError as e'])}:", *body()],
            lambda: ["try:", *body(), "finally:", *body(False)],
            lambda: ["try:", *body(), "    raise KeyError(a)", "except KeyError:", *body(), "finally:", *body(False)],
            lambda: [f"with Guard({self.condition()}) as b:", *body()],
            lambda: ["match xs:", "    case [c]:", *indent(body()), "    case [b, *ys] if b % 2:", *indent(body())],
        ]
        if self.defined:
            forms += [lambda: self.call(pick(self.defined))] * 3
        if in_loop:
            forms += [lambda: [f"if {self.condition()}:", f"    {pick(['break', 'continue'])}"]] * 2
        if self.kind != "module":
            closure = "def bump(by):\n    nonlocal c\n    c += by\n    xs[0] = c\nbump({e})"
            forms += [lambda: self.fill(closure)]
        if self.kind == "generator":
            forms += [lambda: self.fill(pick(["yield {e}", "v = yield {e}", "yield from xs[:2]"]))] * 3
        if self.kind == "coroutine":
            forms += [lambda: ["await Pause()"]] * 3
        return pick(forms)()

    def call(self, target: tuple[str, str]) -> list[str]:
        name, kind = target
        call = f"{name}({{e}}, {{list}}, d, box)"
        forms = {
            "function": [f"{{n}} = {call}", f"{{n}} = {{e}}; {{m}} = 1 + {call}", f"{name}(*(a, xs), d=d, box=box)"],
            "generator": [
                f"for i in {call}:\n    {{n}} = i % 9",
                f"ys = list({call})[:4]",
                f"it = {call}\nnext(it)\nxs[0] = {{e}}\nwith Guard(True):\n    it.send(7)\nlist(it)",
            ],
            "coroutine": [f"{{n}} = await {call}" if self.kind == "coroutine" else f"drive({call})"],
        }
        return self.fill(self.random.choice(forms[kind]))

    def fill(self, template: str) -> list[str]:
        pick = self.random.choice
        n, m = self.random.sample(NUMBERS, 2)
        while "{e}" in template:
            template = template.replace("{e}", self.expression(), 1)
        lists = ["xs", "ys", "box.items", "GS"]
        # Every list keeps at least one item, except `ys`, whose IndexError is one more way to raise.
        return template.format(n=n, m=m, small=pick([1, -3, 300]), odd=pick(ODD_VALUES), list=pick(lists)).splitlines()

    def expression(self) -> str:
        n, m = self.random.sample(NUMBERS, 2)
        return self.random.choice(
            [
                *(n, str(self.random.randint(-9, 300)), f"({n} + {m}) % 97", f"{n} * 7 % 1000", f"({n} or {m})"),
                *("len(xs)", "box.n", "G", f"({n} if {m} % 2 else 4)", f"max({n}, {m})"),
            ]
        )

    def condition(self) -> str:
        n, m = self.random.sample(NUMBERS, 2)
        return self.random.choice(
            [
                f"{n} % 2",
                f"{n} < {m}",
                f"{n} % 3 and not {m} % 2",
                f"0 < {n} < 50",
                "v is None",
                f"({n} := {m} + 1) % 2",
            ]
        )


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
