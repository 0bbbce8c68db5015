"""Comparing the variables and results of matched steps, in bulk."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from replaytrace.analysis.diff.align import Column
from replaytrace.analysis.diff.groups import MAX_OCCURRENCES, Group, Groups
from replaytrace.analysis.diff.keys import Vocabulary
from replaytrace.analysis.diff.noise import Noise
from replaytrace.analysis.diff.result import Divergence, Side
from replaytrace.analysis.diff.window import Stretch
from replaytrace.log._decoder import digest_texts
from replaytrace.log.changes import KINDS, Site, batches, number_in
from replaytrace.log.model import Moment
from replaytrace.log.trace import Trace

RESULT = "return value"
_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{8,16}\b")
_NAMES = 1 << 22
_GLOBAL = -1
_ARGUMENT = KINDS.index("argument")
_CLOSER_LOOKS = 3


def _steady(text: str) -> str:
    """Without what differs in any two runs: addresses, and the order of a set, which depends on the hash seed."""
    text = _ADDRESS.sub("", text)
    if text.startswith(("{", "frozenset({")) and ": " not in text:
        return "{" + ", ".join(sorted(text.removeprefix("frozenset").strip("({})").split(", "))) + "}"
    return text


class Changes:
    """What the steps of a stretch assigned and returned, as columns."""

    def __init__(self, stretch: Stretch, names: dict[str, int]) -> None:
        self.stretch = stretch
        self._texts: list[str | None] = []
        self._sites: list[Site] = []
        parts = [[np.empty(0, np.int64)] * 5, *self._read()]
        step, call, site, self._numbers, written = (np.concatenate(column) for column in zip(*parts, strict=True))
        by_site = [(s.scope, names.setdefault(s.name, len(names)), s.line, s.kind, s.numeric) for s in self._sites]
        scope, name, line, kind, numeric = np.array(by_site, np.int64).reshape(-1, 5).T.copy()
        rows = stretch.rows(step)
        # A mutation is also a change of each outer variable that leads to the object, which says nothing new.
        is_global = (scope < 0)[site]
        kept = np.flatnonzero((is_global | (call == stretch.call[rows])) & (stretch.step[rows] == step))
        self._kept, self._site, rows = kept, site[kept], rows[kept]
        self.step, self.head, self.twin = step[kept], stretch.head[rows], stretch.twin[rows]
        self.owner = np.where(is_global, _GLOBAL, call)[kept]
        self.name, self.line, self.argument = name[self._site], line[self._site], (kind == _ARGUMENT)[self._site]
        self.digest = np.where(written == 0, self._numbers ^ (numeric * 0x1E3779B97F4A7C15)[site], written)[kept]

    def _read(self) -> Iterator[list[Column]]:
        for start, stop in self.stretch.ranges:
            first_site = len(self._sites)
            for batch in batches(self.stretch.trace.step_log, start, stop, result_name=RESULT):
                for row, note in batch.notes.items():
                    batch.texts[row] = f"{batch.texts[row]} with {note}"
                self._texts += batch.texts
                self._sites += batch.sites[len(self._sites) - first_site :]
                written = np.frombuffer(digest_texts(batch.texts, _steady), np.int64)
                yield [batch.step.copy(), batch.call.copy(), batch.site + first_site, batch.number.copy(), written]

    def text(self, row: int) -> str:
        text, bits = self._texts[self._kept[row]], int(self._numbers[self._kept[row]])
        return repr(number_in(bits, self._sites[self._site[row]].numeric)) if text is None else text

    def last_per_step(self, steps: Column) -> tuple[Column, Column]:
        """For matched steps, each variable's last change: sorted keys, and their rows."""
        rows = np.flatnonzero(self.twin >= 0)
        keys = ((steps * _NAMES + self.name) * 2 + self.argument)[rows]
        order = np.argsort(keys, kind="stable")  # This sort is quick on what is nearly in order.
        keys = keys[order]
        last = np.flatnonzero(np.diff(keys, append=-1))
        return keys[last], rows[order[last]]

    def agrees_with(self, other: Changes) -> bool:
        """A quick test for the usual case: the same changes in the same order, all by matched steps."""
        ours, theirs = self.twin >= 0, other.twin >= 0
        pairs = (self.digest, other.digest), (self.head, other.twin), (self.name, other.name)
        return all(np.array_equal(a[ours], b[theirs]) for a, b in (*pairs, (self.argument, other.argument)))

    def around(self, steps: Column, local: Column, names: Column) -> tuple[Column, Column]:
        """The rows in which these variables last changed up to these steps, and next do; -1 for none."""
        missing = np.full(len(steps), -1)
        if not len(self.step) or not len(steps):
            return missing, missing
        first, span = self.stretch.first, self.stretch.stop - self.stretch.first + 1
        wanted = np.where(local, self.stretch.call[self.stretch.rows(steps)], _GLOBAL) * _NAMES + names
        own = self.owner * _NAMES + self.name
        variables, ranks = np.unique(own, return_inverse=True)
        keys = ranks * span + self.head - first
        order = np.argsort(keys, kind="stable")
        after = keys[order].searchsorted(variables.searchsorted(wanted) * span + steps - first, "right")
        before, later = order[np.maximum(after - 1, 0)], order[np.minimum(after, len(order) - 1)]
        known = (after > 0) & (own[before] == wanted)
        if self.stretch.thread_alone:  # Another thread may have changed a global in between.
            between = self.stretch.rows(steps) - self.stretch.rows(self.step[before])
            known &= local | (between == steps - self.step[before])
        return (
            np.where(known, before, -1),
            np.where((after < len(order)) & (own[later] == wanted), later, -1),
        )


@dataclass
class Comparer:
    vocabulary: Vocabulary
    noise: Noise
    identical: int
    """Before this step, the two logs hold the same bytes."""

    def __post_init__(self) -> None:
        self._names: dict[str, int] = {RESULT: 0}
        self._recut = any(self.vocabulary.cut_differently(1, code) for code in self.vocabulary.traces[1].codes)

    def compare(self, stretches: tuple[Stretch, Stretch], groups: Groups) -> None:
        if stretches[0].first == stretches[1].first and stretches[0].stop == stretches[1].stop <= self.identical:
            return
        a, b = (Changes(stretch, self._names) for stretch in stretches)
        if a.agrees_with(b):
            return
        (keys_a, rows_a), (keys_b, rows_b) = a.last_per_step(a.head), b.last_per_step(b.twin)
        _, both_a, both_b = np.intersect1d(keys_a, keys_b, assume_unique=True, return_indices=True)
        differ = a.digest[rows_a[both_a]] != b.digest[rows_b[both_b]]
        left, right = rows_a[both_a][differ], rows_b[both_b][differ]
        only_a, others_b = self._one_sided(a, b, np.delete(rows_a, both_a))
        only_b, others_a = self._one_sided(b, a, np.delete(rows_b, both_b))
        # Each difference is placed by the side that made the change, which is the first if both did.
        found = np.concatenate(
            [
                np.stack([a.head[left], a.twin[left], left, right, 0 * left, a.name[left], a.line[left]]),
                np.stack(
                    [a.head[only_a], a.twin[only_a], only_a, others_b, 0 * only_a, a.name[only_a], a.line[only_a]]
                ),
                np.stack(
                    [b.twin[only_b], b.head[only_b], others_a, only_b, 0 * only_b + 1, b.name[only_b], b.line[only_b]]
                ),
            ],
            axis=1,
        )
        self._group(groups, a, b, found[:, np.lexsort((found[6], found[0]))])

    def _one_sided(self, own: Changes, other: Changes, rows: Column) -> tuple[Column, Column]:
        """Only changes are logged, so the other run may hold this value already, or assign it a step later."""
        if not len(rows):
            return rows, rows
        before, after = other.around(own.twin[rows], own.owner[rows] != _GLOBAL, own.name[rows])
        digests, heads = np.append(other.digest, 0), np.append(other.head, 0)
        agrees = (before >= 0) & (digests[before] == own.digest[rows])
        if not self._recut:
            agrees |= own.stretch.goes_further[own.stretch.rows(own.step[rows])]
        else:
            soon = heads[after] - own.twin[rows] <= 8
            agrees |= (after >= 0) & soon & (digests[after] == own.digest[rows])
        # If only one side returned in this step, that is a branch.
        differs = ~agrees & (own.name[rows] != self._names[RESULT])
        return rows[differs], before[differs]

    def _group(self, groups: Groups, a: Changes, b: Changes, found: Column) -> None:
        if not found.shape[1]:
            return
        functions = self.vocabulary.blocks[0].function[a.stretch.block[a.stretch.rows(found[0])]]
        order = np.lexsort((found[4], found[5], found[6], functions))
        places = np.stack([functions, found[4], found[5], found[6]])[:, order]
        alike = np.split(order, np.flatnonzero(np.diff(places).any(axis=0)) + 1)
        names = list(self._names)
        for members in sorted(alike, key=lambda members: members[0]):
            step_a, step_b, _, _, side, name, line = found[:, members[0]].tolist()
            code = (a, b)[side].stretch.trace.step((step_a, step_b)[side]).block.code
            key = ("value", int(functions[members[0]]), self.vocabulary.line(side, code.file, line), name)
            if key not in groups:
                # Where the other run's last change is out of sight, it may turn out to hold the same value.
                known = (found[2:4, members] >= 0).all(axis=0)
                for member in sorted({*members[:_CLOSER_LOOKS].tolist(), *members[known][:1].tolist()}):
                    column = found[:, member].tolist()
                    sides = self._sides((a, b), column[:2], column[2:4], side, names[name])
                    if _steady(sides[0].value) != _steady(sides[1].value):
                        is_global = (a, b)[side].owner[column[2 + side]] == _GLOBAL
                        groups[key] = Group(self._describe(sides, side, names[name], is_global))
                        members = members[members >= member]
                        break
                else:
                    continue
            groups[key].add(len(members), zip(*found[:2, members[:MAX_OCCURRENCES]].tolist(), strict=True))

    def _sides(
        self, tables: tuple[Changes, Changes], steps: list[int], rows: list[int], by: int, name: str
    ) -> list[Side]:
        sides = []
        for changes, step, row in zip(tables, steps, rows, strict=True):
            trace = changes.stretch.trace
            block = trace.step(step).block
            made_here = row >= 0 and changes.head[row] == step
            line = int(changes.line[row]) if made_here else self._line_like(tables[by], rows[by], by, block.line)
            sides.append(Side(step, block.code.file, line, changes.text(row) if row >= 0 else _held(trace, step, name)))
        return sides

    def _describe(self, sides: list[Side], by: int, name: str, is_global: bool) -> Divergence | None:
        a, b = sides
        function = self.vocabulary.traces[0].step(a.step).block.code.function
        if self.noise.explains(a.step, a.file, function, [a.line], (a.value, b.value)):
            scope = "" if name == RESULT or "." in name or is_global else function
            self.noise.learn(scope, (function if name == RESULT else name).split(".")[-1], (a.value, b.value))
            return None
        return Divergence("value", sides[by].file, sides[by].line, function, name, a, b)

    def _line_like(self, changes: Changes, row: int, side: int, otherwise: int) -> int:
        """The other run's number for the line of this change."""
        file = changes.stretch.trace.step(int(changes.step[row])).block.code.file
        line = int(changes.line[row])
        return self.vocabulary.counterpart(side, file, line) or otherwise


def _held(trace: Trace, step: int, name: str) -> str:
    """The value that a variable had, when its last change lies before the stretch or in another call."""
    stack = trace.state(Moment(step, None, after=True)).stack
    root, *path = name.split(".")
    value = (stack[-1].locals.get(root) or stack[-1].globals.get(root)) if stack else None
    for attribute in path:
        value = dict(value.children).get(f".{attribute}") if value else None
    return value.text if value else "(not set)"
