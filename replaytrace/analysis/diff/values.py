"""Comparing the variables and results of matched steps, in bulk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress

import numpy as np

from replaytrace.analysis.diff.align import Column
from replaytrace.analysis.diff.groups import MAX_OCCURRENCES, Group, Groups
from replaytrace.analysis.diff.keys import Vocabulary
from replaytrace.analysis.diff.noise import Noise
from replaytrace.analysis.diff.result import Divergence, Side
from replaytrace.analysis.diff.window import STEPS, Stretch
from replaytrace.log._decoder import Digests, compare_in_step, digest_texts
from replaytrace.log.changes import KINDS, Selection, Site, batches, number_in
from replaytrace.log.model import Moment
from replaytrace.log.text import ADDRESS
from replaytrace.log.trace import Trace

RESULT = "return value"
_NAMES = 1 << 22
_GLOBAL = -1
_ARGUMENT = KINDS.index("argument")
_CLOSER_LOOKS = 3
_SAMPLE = 20_000  # steps
_SAMPLES = 8
_WORTH_NARROWING = 2 * _SAMPLE  # steps


def _steady(text: str) -> str:
    """Without what differs in any two runs: addresses, and the order of a set, which depends on the hash seed."""
    text = ADDRESS.sub("", text)
    if text.startswith(("{", "frozenset({")) and ": " not in text:
        return "{" + ", ".join(sorted(text.removeprefix("frozenset").strip("({})").split(", "))) + "}"
    return text


class Changes:
    """What the steps of a stretch assigned and returned, as columns."""

    def __init__(self, stretch: Stretch, names: dict[str, int], only: Selection | None) -> None:
        self.stretch = stretch
        self._texts: list[str | None] = []
        self._notes: list[str | None] = []
        self._sites: list[Site] = []
        self._by_site = np.empty((5, 0), np.int64)
        """Whether it is global, its name, line, whether it is an argument, and `numeric`."""
        parts = [[np.empty(0, np.int64)] * 4, *self._read(names, only)]
        self._rows, self._site, self._number, self.digest = (np.concatenate(each) for each in zip(*parts, strict=True))
        self.head, self.twin = stretch.head[self._rows], stretch.twin[self._rows]
        self._label = (2 * self._by_site[1] + self._by_site[3])[self._site]

    def _read(self, names: dict[str, int], only: Selection | None) -> Iterator[list[Column]]:
        stretch = self.stretch
        for start, stop in stretch.ranges:
            first_site = len(self._sites)
            for batch in batches(stretch.trace.step_log, start, stop, result_name=RESULT, only=only, own_only=True):
                self._learn(batch.sites[len(self._sites) - first_site :], names)
                rows, site, number = stretch.rows(batch.step), batch.site + first_site, batch.number
                texts, notes = batch.texts, batch.notes
                # A mutation is also a change of each outer variable that leads to the object, which says nothing new.
                own = (batch.call == stretch.call[rows]) | (self._by_site[0][site] != 0)
                if stretch.thread_alone:
                    own &= stretch.step[rows] == batch.step
                if not own.all():
                    rows, site, number = rows[own], site[own], number[own]
                    texts, notes = ([*compress(column, own.tolist())] for column in (texts, notes))
                self._texts += texts
                self._notes += notes
                written, noted = (np.frombuffer(digest_texts(column, _steady), np.int64) for column in (texts, notes))
                salt = (self._by_site[4] * 0x1E3779B97F4A7C15)[site]
                yield [rows, site, number.copy(), np.where(written == 0, number ^ salt, written) + 3 * noted]

    def _learn(self, sites: list[Site], names: dict[str, int]) -> None:
        if sites:
            self._sites += sites
            rows = [
                (
                    site.scope < 0,
                    names.setdefault(site.name, len(names)),
                    site.line,
                    site.kind == _ARGUMENT,
                    site.numeric,
                )
                for site in sites
            ]
            self._by_site = np.hstack([self._by_site, np.array(rows, np.int64).T])

    # Where nothing differs, these are never needed.

    @cached_property
    def step(self) -> Column:
        return np.asarray(self.stretch.step[self._rows])

    @cached_property
    def owner(self) -> Column:
        return np.where(self._by_site[0][self._site], _GLOBAL, self.stretch.call[self._rows])

    @cached_property
    def name(self) -> Column:
        return np.asarray(self._label >> 1)

    @cached_property
    def line(self) -> Column:
        return np.asarray(self._by_site[2][self._site])

    def cut_names(self) -> set[str]:
        """Return the variables of which some value is cut."""
        return {site.name for site in self._sites if site.cut}

    def text(self, row: int) -> str:
        """Return the recorded value in a row, as text."""
        text, numeric = self._texts[row], self._sites[self._site[row]].numeric
        text = repr(number_in(int(self._number[row]), numeric)) if text is None else text
        return text if self._notes[row] is None else f"{text} with {self._notes[row]}"

    def last_per_step(self, steps: Column) -> tuple[Column, Column]:
        """For matched steps, each variable's last change: sorted keys, and their rows."""
        rows = np.flatnonzero(self.twin >= 0)
        keys = (steps * (2 * _NAMES) + self._label)[rows]
        order = np.argsort(keys, kind="stable")  # This sort is quick on what is nearly in order.
        keys = keys[order]
        last = np.flatnonzero(np.diff(keys, append=-1))
        return keys[last], rows[order[last]]

    def agrees_with(self, other: Changes) -> bool:
        """A quick test for the usual case: the same changes by matched steps, in the same order."""
        ours, theirs = self.twin >= 0, other.twin >= 0
        pairs = (self.digest, other.digest), (self.head, other.twin), (self._label, other._label)
        return all(np.array_equal(a[ours], b[theirs]) for a, b in pairs)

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
    """Compares the values that matched steps of two runs assigned."""

    vocabulary: Vocabulary
    noise: Noise
    identical: int
    """Before this step, the two logs hold the same bytes."""

    def __post_init__(self) -> None:
        self._names: dict[str, int] = {RESULT: 0}
        self.cut: set[str] = set()
        """The variables whose values were compared only as far as their previews go."""
        self._sampled: set[str] = set()
        self._narrowed = 0
        self._recut = any(self.vocabulary.cut_differently(1, code) for code in self.vocabulary.traces[1].codes)

    def sample(self, steps: range) -> None:
        """Look for cut values at a few places among steps that are the same in both runs. That does for a notice."""
        log = self.vocabulary.traces[0].step_log
        for start in steps[:: max(STEPS, len(steps) // _SAMPLES + 1)]:
            found = batches(log, start, min(start + _SAMPLE, steps.stop), result_name=RESULT, own_only=True)
            self.cut.update(site.name for batch in found for site in batch.sites if site.cut)

    def _suspects(self, stretches: tuple[Stretch, Stretch]) -> Selection | None:
        """Return the variables that may differ in two stretches that are in step, or None to compare them all."""
        a, b = (stretch.trace.definitions for stretch in stretches)
        shared = chain(zip(a.types, b.types, strict=False), zip(a.names, b.names, strict=False))
        if len(stretches[0].step) < _WORTH_NARROWING or any(ours != theirs for ours, theirs in shared):
            return None
        found = compare_in_step(_digests(stretches[0]), _digests(stretches[1]), len(stretches[0].step), RESULT)
        if found is None:
            return None
        differing, holders, objects_differ = found
        if objects_differ or differing & holders:
            return Selection(frozenset(differing | holders), with_objects=True)
        self._narrowed += 1
        # Only these can be cut. They are sampled when they first appear, and then more and more rarely.
        if holders and (holders - self._sampled or self._narrowed.bit_count() == 1):
            self._sampled |= holders
            self.sample(range(stretches[0].first, stretches[0].stop))
        return Selection(frozenset(differing), with_objects=False)

    def compare(self, stretches: tuple[Stretch, Stretch], groups: Groups, in_step: bool) -> None:
        """Add the differing values of two aligned stretches to `groups`."""
        if stretches[0].first == stretches[1].first and stretches[0].stop == stretches[1].stop <= self.identical:
            self.sample(range(stretches[0].first, stretches[0].stop))
            return
        only = self._suspects(stretches) if in_step else None
        if only and not (only.names or only.with_objects):
            return
        a, b = (Changes(stretch, self._names, only) for stretch in stretches)
        self.cut.update(a.cut_names())
        if a.agrees_with(b):
            return
        (keys_a, rows_a), (keys_b, rows_b) = a.last_per_step(a.head), b.last_per_step(b.twin)
        places = keys_b.searchsorted(keys_a)
        both_a = np.flatnonzero(np.append(keys_b, -1)[places] == keys_a)
        both_b = places[both_a]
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


def _digests(stretch: Stretch) -> Digests:
    log, chunks = stretch.trace.step_log, []
    for index in log.indexes(stretch.first, stretch.stop):
        with log.reading(index) as payload:
            chunks.append((payload, log.boundaries[index]))
    return Digests(log.definitions, chunks, stretch.first)


def _held(trace: Trace, step: int, name: str) -> str:
    """The value that a variable had, when its last change lies before the stretch or in another call."""
    stack = trace.state(Moment(step, None, after=True)).stack
    root, *path = name.split(".")
    value = (stack[-1].locals.get(root) or stack[-1].globals.get(root)) if stack else None
    for attribute in path:
        value = dict(value.children).get(f".{attribute}") if value else None
    return value.text if value else "(not set)"
