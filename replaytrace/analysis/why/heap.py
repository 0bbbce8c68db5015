"""Finds the statements that changed an object, whatever they called it."""

import ast
import builtins
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.why.calls import called_name
from replaytrace.analysis.why.demands import IDENTITY, MOST_RUNS, Demand, Path
from replaytrace.analysis.why.facts import MOVING, Binding, Module, Write, root_name
from replaytrace.analysis.why.routes import Routes, overlap
from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.analysis.why.syntax import Statement
from replaytrace.analysis.why.values import ANY, ONLY_READ, SEQUENCES, Values, child, index_of, objects_in, type_name
from replaytrace.log.model import Value
from replaytrace.log.steps import ATTRIBUTE, ITEM, MUTATED

_ARRAYS = ("ndarray", "array", "memoryview", "bytearray")
_CONTAINERS = (*SEQUENCES, "dict", "set", "defaultdict", "OrderedDict", "Counter")
_MOST_NESTED = 24
_MOST_BISECTIONS = 16
_MOST_KEYS = 100_000
_MOST_DISTANT_WRITES = 60


@dataclass
class Findings:
    """The search for one part of one object."""

    subject: str
    value: Value
    path: Path
    reader: Run
    demands: list[Demand]
    replaced: Demand | None = None
    """The write that set that very part, before which nothing matters."""
    moved: bool = False
    passed_over: dict[int, int] = field(default_factory=dict)
    """For each block that wrote too often to be read run by run, one of the steps that were not read."""
    bisections: int = 0
    guessing: bool = False

    @property
    def selector(self) -> str:
        return ANY if self.moved or not self.path else self.path[0]


class _Records(NamedTuple):
    steps: NDArray[np.int64]
    places: NDArray[np.int64]
    fitting: NDArray[np.bool_]
    """Whether the record may concern the wanted part."""


class _Digest(NamedTuple):
    """How one chunk changed one object: by which blocks and records, and the range of their names or indexes."""

    blocks: list[int]
    ops: set[int]
    lowest: int
    highest: int


class Heap:
    """With `thorough`, a write to another item counts too if its index was computed, and so could have differed."""

    def __init__(self, runs: Runs, values: Values, thorough: bool) -> None:
        self.thorough = thorough
        self.runs = runs
        self.values = values
        self.cut_short = False
        """Whether a search past an object's preview was left unfinished, which a thorough one never is."""
        self._distant: set[Place] = set()
        self._plain = np.zeros(len(runs.trace.blocks), np.bool_)
        """The blocks that are known to hold no indirect write."""
        self._is_indirect = cache(_writes_indirectly)
        self._changed: dict[int, list[int] | NDArray[np.int64]] = {}
        self._digests: dict[tuple[int, int], _Digest] = {}
        self._effects = lru_cache(maxsize=8)(lambda chunk: runs.trace.effects(runs.trace.boundaries[chunk]))
        self._routes = Routes(runs, values).of

    def changes(self, subject: str, value: Value, path: Path, reader: Run, floor: int) -> tuple[list[Demand], Path]:
        """The writes that made a part of a value what it was, and the part still to be explained by its creation."""
        if not value.mutable or path[:1] == (IDENTITY,):
            return [], path
        if not path:
            nested = list(objects_in([value]))[:_MOST_NESTED]
            found = [self._search(subject, each, (), reader, floor if each is value else 0) for each in nested]
            return [demand for findings in found for demand in findings.demands], path
        findings = self._search(subject, value, path, reader, floor)
        demands, rest = findings.demands, path[1:]
        parts = [part for _, part in value.children] if path[0] == ANY else [self._part(findings)]
        for part in [part for part in parts if part and part.mutable][:_MOST_NESTED]:
            below, left = self.changes(subject + path[0], part, path[1:], reader, 0)
            demands += below
            rest = left if path[0] != ANY else rest
        if findings.replaced:
            demands[demands.index(findings.replaced)] = replace(findings.replaced, path=rest)
            return demands, (IDENTITY,)
        return demands, (findings.selector, *rest)

    def item_written(self, run: Run) -> Value | None:
        """The value that the run stored into a list or dict, which the log has even past the preview."""
        block, effects = self.runs.at(run.end.step)[0], self._effects(self.runs.chunk_of(run.end.step))
        lines = range(run.statement.line, run.statement.last_line + 1)
        for row in range(*np.searchsorted(effects.step, [run.end.step, run.end.step + 1])):
            if effects.op[row] == ITEM and 0 <= (at := effects.place[row]) < len(block.mutations):
                value: Value = effects.values(row)[1]
                if block.mutations[at][1] in lines and not value.mutable:
                    return value
        return None

    def _part(self, findings: Findings) -> Value | None:
        write = findings.replaced
        if write and write.binding and write.binding.value and not write.binding.shape and not write.binding.updates:
            written = self.values.of(write.binding.value, write.run)
            if written:
                return written
        return child(self.values.current(findings.value, findings.path[0], findings.reader), findings.path[0])

    def _search(self, subject: str, value: Value, path: Path, reader: Run, floor: int) -> Findings:
        findings = Findings(subject, value, path, reader, [])
        if value.id is None:
            return findings
        for step, lines, crowded in self._steps(findings, floor):
            self._examine(findings, step, lines, crowded)
            if findings.replaced:
                break
        since = findings.replaced.run.end.step if findings.replaced else -1
        if passed := [step for step in findings.passed_over.values() if step > since]:
            guess = replace(findings, replaced=None, guessing=True)
            for step in passed:
                self._examine(guess, step, [], True)
        holds_objects = any(part.mutable for _, part in value.children) or path[1:2] not in ((), (IDENTITY,))
        if type_name(value) in _ARRAYS or (value.cut and holds_objects and not (path and child(value, path[0]))):
            self._beyond_preview(findings, floor)
        return findings

    def _steps(self, findings: Findings, floor: int) -> Iterator[tuple[int, list[int], bool]]:
        """Those that changed the object, newest first: each with its line, and whether it stands for many."""
        last = findings.reader.end.step
        examined: Counter[tuple[int, bool]] = Counter()
        previous = None
        for chunk in range(self.runs.chunk_of(last), self.runs.chunk_of(floor) - 1, -1):
            known = self._digests.get((chunk, findings.value.id or 0))
            if known and not self._worth_reading(known, findings, examined):
                continue
            records = self._records(chunk, findings, floor, last)
            if records is None:
                continue
            steps, places, fitting = records
            columns = self.runs.columns(chunk)
            blocks = columns.block[steps - columns.first]
            chosen: dict[int, bool] = {}
            for block, fits in itertools.product(np.unique(blocks).tolist(), (False, True)[not self.thorough :]):
                rows = np.flatnonzero((blocks == block) & (fitting == fits))
                room = min(len(rows), max(0, MOST_RUNS - examined[block, fits]))
                for row in rows[len(rows) - room :][::-1].tolist():
                    examined[block, fits] += 1
                    chosen[row] = fits and examined[block, fits] == MOST_RUNS
                if fits and len(rows) > room and findings.selector[0] == "[" and findings.selector != ANY:
                    if (hit := self._bisect(findings, steps[rows])) is None:
                        findings.passed_over.setdefault(block, int(steps[rows[len(rows) - room - 1]]))
                    else:
                        chosen.setdefault(int(rows[hit]), False)
            for step, group in itertools.groupby(sorted(chosen, reverse=True), key=lambda row: int(steps[row])):
                own = list(group)
                mutations = self.runs.trace.blocks[blocks[own[0]]].mutations
                lines = [mutations[places[row]][1] for row in own if fitting[row] and 0 <= places[row] < len(mutations)]
                yield step, lines, any(chosen[row] for row in own)
                previous = step
        # An object that a block both makes and changes is first described when the block ends.
        for step in sorted({last, floor}, reverse=True):
            if previous is None or step < previous:
                yield step, self._handed_over(findings, step) if step == floor else [], False

    def _worth_reading(self, digest: _Digest, findings: Findings, examined: Counter[tuple[int, bool]]) -> bool:
        """A chunk is decoded again only if it can add to what is known."""
        selector = findings.selector
        if all(examined[block, True] >= MOST_RUNS for block in digest.blocks):
            return index_of(selector) is not None and findings.bisections < _MOST_BISECTIONS
        if self.thorough and any(examined[block, False] < MOST_RUNS for block in digest.blocks):
            return True
        if selector[0] == "." and digest.ops == {ATTRIBUTE}:
            return digest.lowest <= self._name_ids.get(selector[1:], -2) <= digest.highest
        if (index := index_of(selector)) is not None and digest.ops == {ITEM} and digest.lowest >= 0:
            return digest.lowest <= index <= digest.highest
        return True

    def _handed_over(self, findings: Findings, step: int) -> list[int]:
        """The lines of a step that give the object to a library and drop the result, as in `shuffle(cards)`."""
        lines = []
        for index, statement in enumerate(self.runs.sequence(self.runs.at(step)[0])):
            match statement.node:
                case ast.Expr(ast.Call(callee, [given, *_])) if not hasattr(builtins, getattr(callee, "id", "")):
                    run = self.runs.run(Place(step, index))
                    value = None if run.facts.writes or self.runs.ends_in_call(run.end) else self.values.of(given, run)
                    if value and value.id == findings.value.id and called_name(callee) not in ONLY_READ:
                        lines.append(statement.line)
        return lines

    def changed_later(self, value: Value, run: Run) -> int | None:
        """The last line of the same step that changed a value after the run: the log has it only as of then."""
        lines: list[int] = []
        for each in itertools.islice(objects_in([value]), _MOST_NESTED):
            findings = Findings("", each, (), run, [])
            lines += self._handed_over(findings, run.end.step)
            for index in range(run.end.index_ + 1, len(self.runs.sequence(self.runs.at(run.end.step)[0]))):
                later = self.runs.run(Place(run.end.step, index))
                written = any(self._selectors(findings, later, write) is not None for write in later.facts.writes)
                if written or self._may_change(later, each):
                    lines.append(later.statement.line)
        return max((line for line in lines if line > run.statement.last_line), default=None)

    def _may_change(self, run: Run, value: Value) -> bool:
        """Return whether a statement gives a container to a library. Any array may be a view of any other."""
        if type_name(value) not in _ARRAYS:
            return type_name(value) in _CONTAINERS and self.values.handed_over(value.id or 0, run, arguments_only=True)
        names = (self.values.of(node, run) for node in run.statement.walk() if isinstance(node, ast.Name))
        arrays = [each.id or 0 for each in names if each and type_name(each) in _ARRAYS]
        in_place = any(write.method or isinstance(write.target, ast.Subscript) for write in run.facts.writes)
        return any(in_place or self.values.handed_over(array, run) for array in arrays)

    def _records(self, chunk: int, findings: Findings, first: int, last: int) -> _Records | None:
        changed = self._changed.get(chunk)
        if changed is not None and findings.value.id not in changed:
            return None
        self.runs.check()
        effects = self._effects(chunk)
        if changed is None:
            objects = np.unique(effects.target[(effects.op <= MUTATED) & (effects.op >= ITEM)])
            # A short list is the quicker to search, and an array the smaller to keep.
            self._changed[chunk] = objects.tolist() if len(objects) < 64 else objects
        rows = np.flatnonzero(effects.target == findings.value.id)
        rows = rows[(effects.op[rows] <= MUTATED) & (effects.op[rows] >= ITEM)]
        if len(rows):
            columns = self.runs.columns(chunk)
            blocks = np.flatnonzero(np.bincount(columns.block[effects.step[rows] - columns.first])).tolist()
            ops, names = set(np.unique(effects.op[rows]).tolist()), effects.name[rows]
            self._digests[chunk, findings.value.id or 0] = _Digest(blocks, ops, int(names.min()), int(names.max()))
        rows = rows[(effects.step[rows] >= first) & (effects.step[rows] <= last)]
        selector, op, name = findings.selector, effects.op[rows], effects.name[rows]
        fitting = np.ones(len(rows), np.bool_)
        if selector[0] == ".":
            fitting = (op != ATTRIBUTE) | (name == self._name_ids.get(selector[1:], -2))
        elif (index := index_of(selector)) is not None and index >= 0:
            # What was set before the items were moved about may have become the wanted one.
            moved = effects.step[rows][op == MUTATED].max(initial=-1)
            fitting = (op != ITEM) | (name == index) | (name < 0) | (effects.step[rows] <= moved)
        elif index is None and selector != ANY and len(rows) <= _MOST_KEYS:
            keys = (effects.values(row)[0] if effects.op[row] == ITEM else None for row in rows.tolist())
            fitting = np.array([not key or key.cut or f"[{key.text}]" == selector for key in keys], np.bool_)
        return _Records(effects.step[rows], effects.place[rows], fitting) if len(rows) else None

    @cached_property
    def _name_ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.runs.trace.names)}

    def _bisect(self, findings: Findings, steps: NDArray[np.int64]) -> int | None:
        """Of a loop's many writes, the one at the wanted index, if the loop goes through the indexes in order."""
        wanted = index_of(findings.selector)
        findings.bisections += 1
        if wanted is None or findings.bisections > _MOST_BISECTIONS:
            return None

        def index_at(row: int) -> int | None:
            runs = self._runs_in(int(steps[row]), findings.reader, [])
            routes = (self._selectors(findings, run, write) for run in runs for write in run.facts.writes)
            return next((index_of(route[0]) for route in routes if route), None)

        low, high = 0, len(steps) - 1
        first, last = index_at(low), index_at(high)
        if first is None or last is None or not min(first, last) <= wanted <= max(first, last):
            return None
        while low <= high and (index := index_at(middle := (low + high) // 2)) is not None:
            if index == wanted:
                return middle
            low, high = (middle + 1, high) if (index < wanted) == (first < last) else (low, middle - 1)
        return None

    def _runs_in(self, step: int, reader: Run, lines: list[int]) -> Iterator[Run]:
        """The statements of a step, before the read, that write to objects or stand on these lines; the last first."""
        block = self.runs.at(step)[0]
        module = self.runs.module(block.code.file)
        for index, statement in reversed(list(enumerate(self.runs.sequence(block)))):
            named = any(statement.line <= line <= statement.last_line for line in lines)
            if module and Place(step, index) < reader.end and (named or module.facts(statement).writes):
                yield self.runs.run(Place(step, index))

    def _examine(self, findings: Findings, step: int, lines: list[int], crowded: bool) -> None:
        """`lines` are where the log saw the object change in that step."""
        for run in self._runs_in(step, findings.reader, lines):
            unfinished = (run.statement, run.start) == (findings.reader.statement, findings.reader.start)
            routes = [(write, self._selectors(findings, run, write)) for write in reversed(run.facts.writes)]
            for write, selectors in routes:
                own = selectors is not None and len(selectors) == write.replaces
                if own and selectors is not None and not (unfinished and write.binding):
                    self._weigh(findings, run, write, selectors, crowded)
                    if findings.replaced:
                        return
            seen = [line for line in lines if run.statement.line <= line <= run.statement.last_line]
            if seen and all(selectors is None for _, selectors in routes) and not unfinished:
                self._unexplained(findings, run, seen[0], crowded)

    def _unexplained(self, findings: Findings, run: Run, line: int, crowded: bool) -> None:
        """The log saw a change that the text does not show: a library made it, or the object had no name."""
        mentioned = (n for n in run.statement.walk() if isinstance(n, ast.Name | ast.Attribute | ast.Subscript))
        alias = next((n for n in mentioned if (v := self.values.of(n, run)) and v.id == findings.value.id), None)
        texts = (text for text, at in self.runs.at(run.end.step)[0].mutations if at == line)
        name = ast.unparse(alias) if alias else next(texts, findings.subject)
        doubt = "" if findings.selector == ANY else f"it changed the object, perhaps not {findings.selector}"
        demand = Demand(run, "mutation", name, target=alias, wide=crowded, doubt=doubt)
        findings.demands.append(self._noted(findings, demand, name))
        findings.moved |= type_name(findings.value) in SEQUENCES

    def _selectors(self, findings: Findings, run: Run, write: Write, aliases: bool = False) -> Path | None:
        """What leads from the object to the thing written, if the write goes through that object."""
        routes = self._routes(write.target, run, 3 if aliases else 0)
        # Setting `a.x` changes `a`, not the object that `a.x` was.
        return next((route for at, route in routes if at == findings.value.id and (route or not write.replaces)), None)

    def _weigh(self, findings: Findings, run: Run, write: Write, selectors: Path, crowded: bool) -> None:
        """Add a write to the object if it can have touched the wanted part."""
        wanted, rest = findings.selector, findings.path[1:]
        name, doubt = ast.unparse(write.target), ""
        if write.replaces:
            assert isinstance(write.target, ast.Attribute | ast.Subscript)
            alias, selector = ast.unparse(write.target.value), selectors[0]
            name = name if selector == ANY else alias + selector
            sliced = isinstance(write.target, ast.Subscript) and isinstance(write.target.slice, ast.Slice)
            if sliced and not self._in_slice(write.target, run, wanted):
                return
            if not sliced and not overlap(selector, wanted) and not findings.guessing:
                key = write.target.slice if isinstance(write.target, ast.Subscript) else None
                if self.thorough and key and any(isinstance(part, ast.Name) for part in ast.walk(key)):
                    note = f"its index kept it from setting {wanted}"
                    findings.demands.append(Demand(run, "statement", name, binding=Binding(key), note=note))
                return
            exact = selector == wanted != ANY
            if not exact and wanted != ANY:
                doubt = f"it may have set {wanted}" if selector == ANY else f"an earlier run may have set {wanted}"
            demand = Demand(run, "mutation", name, () if sliced else rest, write.binding, write, write.target)
        else:
            alias = name
            effect = self._effect_of_method(findings, run, write)
            if effect is None and not findings.guessing:
                return
            exact = effect == "sets"
            if effect == "moves":
                findings.moved = True
            if wanted != ANY and not exact:
                doubt = f"it may have {'moved' if effect == 'moves' else 'set'} {wanted}"
            demand = Demand(run, "mutation", name, rest if exact else (), None, write, write.target)
        demand = self._noted(findings, replace(demand, doubt=doubt, wide=crowded and not exact), alias)
        findings.demands.append(demand)
        # A write by something that the reading statement called may have come after the read.
        if exact and run.end < findings.reader.start:
            findings.replaced = demand
            for later, sure in self.overwriters(run, write):
                if later.end < findings.reader.start:
                    doubt = "" if sure else f"it may have set {wanted}"
                    findings.demands.append(Demand(later, "mutation", name, (), None, write, write.target, doubt=doubt))

    def overwriters(self, run: Run, write: Write) -> list[tuple[Run, bool]]:
        """Return the later statements of the step that may have replaced, through a library, what `write` stored.

        The log has the value only as the step ends. Each statement comes with whether it surely replaced the value.
        """
        if not write.replaces or not isinstance(write.target, ast.Attribute | ast.Subscript):
            return []
        owner, step = self.values.of(write.target.value, run), run.end.step
        if not owner or owner.id is None:
            return []
        indexes = range(run.end.index_ + 1, len(self.runs.sequence(self.runs.at(step)[0])))
        later = [each for n in indexes if self.values.handed_over(owner.id, each := self.runs.run(Place(step, n)))]
        stored, logged = self.stored_by(run, write), self.values.after(write.target, run)
        if stored and logged and (stored.id, stored.id or stored.text) == (logged.id, logged.id or logged.text):
            return []
        return [(each, bool(stored and logged) and len(later) == 1) for each in later]

    def stored_by(self, run: Run, write: Write) -> Value | None:
        """Return the value that a plain assignment stored, if its right side can be worked out."""
        binding = write.binding
        plain = binding and not binding.shape and not binding.updates
        return self.values.of(binding.value, run) if binding and binding.value and plain else None

    def _in_slice(self, target: ast.expr, run: Run, wanted: str) -> bool:
        assert isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice)
        index, lower = index_of(wanted), target.slice.lower
        return index is None or not lower or index >= (self.values.integer(lower, run) or 0)

    def _effect_of_method(self, findings: Findings, run: Run, write: Write) -> str | None:
        wanted, method, arguments = findings.selector, write.method, write.call.args if write.call else []
        if type_name(findings.value) not in _CONTAINERS and findings.value.children[:1] and wanted[0] == ".":
            return None
        if wanted == ANY:
            return "touches"
        index, listed = index_of(wanted), type_name(findings.value) in SEQUENCES
        if listed and index is not None and method in ("append", "extend", "in place"):
            before = self.values.length(findings.value, run)
            if method == "append" and before is not None:
                return "sets" if before == index else None
            if before is not None and before > index and type_name(findings.value) != "ndarray":
                return None
        if method == "pop" and listed and not arguments:
            return None
        if method in ("pop", "setdefault") and not listed and arguments:
            return "touches" if overlap(self.values.key(arguments[0], write.target, run), wanted) else None
        return "moves" if listed and (method in MOVING or method == "del") else "touches"

    def _noted(self, findings: Findings, demand: Demand, alias: str) -> Demand:
        if alias == findings.subject or alias.split(".")[0] in ("self", "cls"):
            return demand
        whole = findings.subject if findings.path else f"{findings.subject}, or one inside it"
        return replace(demand, note=f"{alias} is the same object as {whole}", notable=True)

    def _beyond_preview(self, findings: Findings, floor: int) -> None:
        """Writes to objects that the log does not tie to this one: items past the preview, and views of an array."""
        since = findings.replaced.run.end.step if findings.replaced else floor
        for statement, place in () if self.cut_short else self._last_writes(findings.reader.start, since):
            # Each run that is looked at costs a decoding of its variables.
            if not self.thorough and place not in self._distant and len(self._distant) >= _MOST_DISTANT_WRITES:
                self.cut_short = True
                return
            self._distant.add(place)
            run = self.runs.run(place)
            repeated = next(self.runs.places(frozenset({statement}), run.start, None, since), None) is not None
            for write in run.facts.writes:
                selectors = self._selectors(findings, run, write, aliases=True)
                if not selectors or any(demand.run == run for demand in findings.demands):
                    continue
                if selectors == self._selectors(findings, run, write) and len(selectors) == 1 and write.replaces:
                    continue
                pairs = list(zip(selectors, findings.path, strict=False))
                apart = [a for a, b in pairs if b != IDENTITY and not overlap(a, b)]
                if apart and not (repeated and all(selector[0] == "[" for selector in apart)):
                    continue
                sure = not findings.path or (not apart and ANY not in selectors and ANY not in findings.path)
                doubt = "" if sure else f"it may have changed {findings.subject}{''.join(findings.path)}"
                rest = findings.path[len(selectors) :]
                name = ast.unparse(write.target)
                demand = Demand(run, "mutation", name, rest, write.binding, write, write.target, wide=not sure)
                note = f"{name} is {findings.subject}{''.join(s for s in selectors if s[0] != '+')}"
                findings.demands.append(replace(demand, doubt=doubt, note=note, notable=sure))

    def _last_writes(self, before: Place, floor: int) -> Iterator[tuple[Statement, Place]]:
        """The last run of each statement that writes through another object, the newest first."""
        unseen = ~self._plain
        seen: set[Statement] = set()
        for batch in self.runs.matching(floor, before.step + 1):
            self.runs.check()
            columns = self.runs.columns(self.runs.chunk_of(int(batch[0])))
            blocks = columns.block[batch[::-1] - columns.first]
            rows = np.flatnonzero(unseen[blocks])
            firsts = np.sort(rows[np.unique(blocks[rows], return_index=True)[1]])
            for step, number in zip(batch[::-1][firsts].tolist(), blocks[firsts].tolist(), strict=True):
                block = self.runs.trace.blocks[number]
                module = self.runs.module(block.code.file)
                sequence = self.runs.sequence(block)
                for index, statement in reversed(list(enumerate(sequence))):
                    if module and statement not in seen and Place(step, index) < before:
                        seen.add(statement)
                        if self._is_indirect(statement, module):
                            yield statement, Place(step, index)
                unseen[number] = step == before.step
                self._plain[number] = module is None or not any(self._is_indirect(s, module) for s in sequence)


def _writes_indirectly(statement: Statement, module: Module) -> bool:
    return any(_is_indirect(write, statement, module) for write in module.facts(statement).writes)


def _is_indirect(write: Write, statement: Statement, module: Module) -> bool:
    """Whether the object written to may have been taken out of another. `self.x = 1` and `found.append(x)` were not."""
    target = write.target
    base = target.value if write.replaces and isinstance(target, ast.Attribute | ast.Subscript) else target
    if not isinstance(base, ast.Name):
        return bool(root_name(base))
    given = (
        module.facts(binder).bindings[base.id].value for binder in module.variable(base.id, statement.scope).binders
    )
    return isinstance(target, ast.Subscript) or any(value and root_name(value) for value in given)
