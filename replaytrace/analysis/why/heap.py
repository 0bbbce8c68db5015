"""Finds the statements that changed an object, whatever they called it."""

import ast
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from replaytrace.analysis.why.demands import IDENTITY, MOST_RUNS, Demand, Path
from replaytrace.analysis.why.facts import MOVING, Write
from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.analysis.why.syntax import Statement
from replaytrace.analysis.why.values import ANY, SEQUENCES, Values, child, index_of, objects_in, type_name
from replaytrace.log.model import Value

_MUTATED, _ATTRIBUTE, _ITEM = -10, -11, -12
_ARRAYS = ("ndarray", "array", "memoryview", "bytearray")
_VIEWS = ("reshape", "ravel", "view", "transpose", "squeeze", "swapaxes", "cast", "T", "flat")
_VIEWERS = ("memoryview", "asarray", "frombuffer")
_MOST_NESTED = 24
_MOST_KEYS = 100_000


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

    @property
    def selector(self) -> str:
        return ANY if self.moved or not self.path else self.path[0]


class Heap:
    def __init__(self, runs: Runs, values: Values) -> None:
        self.runs = runs
        self.values = values
        self._changed: dict[int, NDArray[np.int64]] = {}
        self._effects = lru_cache(maxsize=8)(lambda chunk: runs.trace.effects(runs.trace.boundaries[chunk]))
        self._routes = lru_cache(maxsize=4096)(self._find_routes)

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
            if effects.op[row] == _ITEM and 0 <= (at := effects.place[row]) < len(block.mutations):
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
        for step, line, crowded in self._steps(findings, floor):
            self._examine(findings, step, line, crowded)
            if findings.replaced:
                break
        if type_name(value) in _ARRAYS or (value.cut and (not path or not child(value, path[0]))):
            self._beyond_preview(findings, floor)
        return findings

    def _steps(self, findings: Findings, floor: int) -> Iterator[tuple[int, int | None, bool]]:
        """Those that the log says changed the object, newest first: each with the line, and whether it is one of many."""
        last = findings.reader.end.step
        examined: Counter[int] = Counter()
        previous = None
        for chunk in range(self.runs.chunk_of(last), self.runs.chunk_of(max(floor, self.runs.floor)) - 1, -1):
            steps, places = self._records(chunk, findings)
            keep = (steps <= last) & (steps >= floor)
            steps, places = steps[keep], places[keep]
            if not len(steps):
                continue
            columns = self.runs.columns(chunk)
            blocks = columns.block[steps - columns.first]
            chosen: list[int] = []
            for block in np.unique(blocks).tolist():
                rows = np.flatnonzero(blocks == block)
                room = max(0, MOST_RUNS - examined[block])
                chosen += rows[len(rows) - min(room, len(rows)) :].tolist()
                if len(rows) > room and (hit := self._bisect(findings, steps[rows])) is not None:
                    chosen.append(int(rows[hit]))
            for row in sorted(set(chosen), reverse=True):
                block, step = self.runs.trace.blocks[blocks[row]], int(steps[row])
                examined[block.id] += 1
                if step != previous:
                    line = block.mutations[places[row]][1] if 0 <= places[row] < len(block.mutations) else None
                    yield step, line, examined[block.id] == MOST_RUNS
                previous = step
        # An object that a block both makes and changes is first described when the block ends.
        for step in sorted({last, floor}, reverse=True):
            if previous is None or step < previous:
                yield step, None, False

    def _records(self, chunk: int, findings: Findings) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        changed = self._changed.get(chunk)
        if changed is not None and findings.value.id not in changed:
            return np.empty(0, np.int64), np.empty(0, np.int64)
        self.runs.check()
        effects = self._effects(chunk)
        mutations = (effects.op <= _MUTATED) & (effects.op >= _ITEM)
        if changed is None:
            self._changed[chunk] = np.unique(effects.target[mutations])
        rows = np.flatnonzero(mutations & (effects.target == findings.value.id))
        selector, op, name = findings.selector, effects.op[rows], effects.name[rows]
        # Where one step has several records, what happened between them is for the source to tell.
        if selector[0] == ".":
            rows = rows[(op != _ATTRIBUTE) | (name == self._name_ids.get(selector[1:], -2))]
        elif (index := index_of(selector)) is not None and index >= 0 and not (op == _MUTATED).any():
            rows = rows[(op != _ITEM) | (name == index) | (name < 0)]
        elif index is None and selector != ANY and len(rows) <= _MOST_KEYS:
            keys = (effects.values(row)[0] if effects.op[row] == _ITEM else None for row in rows.tolist())
            rows = rows[np.array([not key or key.cut or f"[{key.text}]" == selector for key in keys], np.bool_)]
        return effects.step[rows], effects.place[rows]

    @cached_property
    def _name_ids(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.runs.trace.names)}

    def _bisect(self, findings: Findings, steps: NDArray[np.int64]) -> int | None:
        """Of a loop's many writes, the one at the wanted index, if the loop goes through the indexes in order."""
        wanted = index_of(findings.selector)
        if wanted is None:
            return None

        def index_at(row: int) -> int | None:
            routes = (self._selectors(findings, run, write) for run, write in self._writes_in(int(steps[row])))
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

    def _runs_in(self, step: int, before: Run | None = None) -> Iterator[Run]:
        for index in reversed(range(len(self.runs.sequence(self.runs.at(step)[0])))):
            if before is None or Place(step, index) < before.end:
                yield self.runs.run(Place(step, index))

    def _writes_in(self, step: int, before: Run | None = None) -> Iterator[tuple[Run, Write]]:
        block = self.runs.at(step)[0]
        module = self.runs.module(block.code.file)
        for index, statement in reversed(list(enumerate(self.runs.sequence(block)))):
            if module and module.facts(statement).writes and (before is None or Place(step, index) < before.end):
                run = self.runs.run(Place(step, index))
                unfinished = before and (run.statement, run.start) == (before.statement, before.start)
                yield from ((run, w) for w in reversed(run.facts.writes) if not (unfinished and w.binding))

    def _examine(self, findings: Findings, step: int, line: int | None, crowded: bool) -> None:
        explained = False
        for run, write in self._writes_in(step, findings.reader):
            selectors = self._selectors(findings, run, write)
            if selectors is not None and (not selectors or write.replaces and len(selectors) == 1):
                explained |= line is not None and run.statement.line <= line <= run.statement.last_line
                self._weigh(findings, run, write, selectors, crowded)
                if findings.replaced:
                    return
        if line is None or explained:
            return
        # The log saw a change that the line's text does not show: a library made it, or the object had no name.
        run = next(
            (r for r in self._runs_in(step, findings.reader) if r.statement.line <= line <= r.statement.last_line), None
        )
        if run and not any(self._selectors(findings, run, write) for write in run.facts.writes):
            block = self.runs.at(step)[0]
            names = [text for text, at in block.mutations if at == line]
            mentioned = (n for n in run.statement.walk() if isinstance(n, ast.Name | ast.Attribute | ast.Subscript))
            alias = next((n for n in mentioned if (v := self.values.of(n, run)) and v.id == findings.value.id), None)
            name = ast.unparse(alias) if alias else names[0] if names else findings.subject
            doubt = "" if findings.selector == ANY else f"it changed the object, perhaps not {findings.selector}"
            demand = Demand(run, "mutation", name, target=alias, wide=crowded, doubt=doubt)
            findings.demands.append(self._noted(findings, demand, name))
            findings.moved |= type_name(findings.value) in SEQUENCES

    def _selectors(self, findings: Findings, run: Run, write: Write, aliases: bool = False) -> Path | None:
        """What leads from the object to the thing written, if the write goes through that object."""
        routes = self._routes(write.target, run, 3 if aliases else 0)
        # Setting `a.x` changes `a`, not the object that `a.x` was.
        return next((route for at, route in routes if at == findings.value.id and (route or not write.replaces)), None)

    def _find_routes(self, node: ast.expr, run: Run, hops: int) -> list[tuple[int, Path]]:
        """Each object that the expression goes through, with the selectors that follow it."""
        value = self.values.of(node, run)
        routes: list[tuple[int, Path]] = [(value.id, ())] if value and value.id is not None else []
        match node:
            case ast.Attribute(base, name) | ast.Call(ast.Attribute(base, name)) if name in _VIEWS and hops:
                routes += [(at, (*route, "+?")) for at, route in self._routes(base, run, hops)]
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [base, *_]) if name in _VIEWERS and hops:
                routes += self._routes(base, run, hops)
            case ast.Subscript(base, ast.Slice(lower, _, stride)) if hops:
                owner = self.values.of(base, run)
                start = None if stride else self.values.integer(lower, run) if lower else 0
                if owner and type_name(owner) in ("ndarray", "memoryview"):
                    shift = "+?" if start is None or start < 0 else f"+{start}"
                    routes += [(at, (*route, shift)) for at, route in self._routes(base, run, hops)]
                else:
                    routes += [(at, (*route, ANY)) for at, route in self._routes(base, run, 0)]
            case ast.Attribute(base) | ast.Subscript(base):
                selector = self.values.selector(node, run)
                routes += [(at, _extended(route, selector)) for at, route in self._routes(base, run, hops)]
            case ast.Name(name) if hops:
                variable = run.module.variable(name, run.statement.scope)
                binder = self.runs.last(variable.binders, run.start, run.call if variable.owner else None)
                binding = binder.facts.bindings[name] if binder else None
                if binder and binding and binding.value and not binding.shape and not binding.updates:
                    inner = self._routes(binding.value, binder, hops - 1)
                    looping = isinstance(binder.statement.node, ast.For)
                    routes += [(at, (*route, ANY)) for at, route in inner] if looping else inner
        return routes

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
            if not sliced and not _overlap(selector, wanted) and not (crowded and self._unsure(findings)):
                return
            exact = selector == wanted != ANY
            if not exact and wanted != ANY:
                doubt = f"it may have set {wanted}" if selector == ANY else f"an earlier run may have set {wanted}"
            demand = Demand(run, "mutation", name, () if sliced else rest, write.binding, write, write.target)
        else:
            alias = name
            effect = self._effect_of_method(findings, run, write)
            if effect is None and not (crowded and self._unsure(findings)):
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

    def _unsure(self, findings: Findings) -> bool:
        """Whether the writes of a loop that were not looked at one by one may include the wanted one."""
        return findings.selector[0] == "[" and index_of(findings.selector) is None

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
            return "touches" if _overlap(self.values.key(arguments[0], write.target, run), wanted) else None
        return "moves" if listed and (method in MOVING or method == "del") else "touches"

    def _noted(self, findings: Findings, demand: Demand, alias: str) -> Demand:
        if alias == findings.subject or alias.split(".")[0] in ("self", "cls"):
            return demand
        whole = findings.subject if findings.path else f"{findings.subject}, or one inside it"
        return replace(demand, note=f"{alias} is the same object as {whole}", notable=True)

    def _beyond_preview(self, findings: Findings, floor: int) -> None:
        """Writes to objects that the log does not tie to this one: items past the preview, and views of an array."""
        since = findings.replaced.run.end.step if findings.replaced else floor
        for statement in self._writers:
            places = self.runs.places(frozenset({statement}), findings.reader.start, None, since)
            if not (place := next(places, None)):
                continue
            run = self.runs.run(place)
            repeated = next((True for earlier in places if earlier < run.start), False)
            for write in run.facts.writes:
                selectors = self._selectors(findings, run, write, aliases=True)
                if not selectors or any(demand.run == run for demand in findings.demands):
                    continue
                if selectors == self._selectors(findings, run, write) and len(selectors) == 1 and write.replaces:
                    continue
                pairs = list(zip(selectors, findings.path, strict=False))
                apart = [a for a, b in pairs if b != IDENTITY and not _overlap(a, b)]
                if apart and not (repeated and all(selector[0] == "[" for selector in apart)):
                    continue
                sure = not findings.path or (not apart and ANY not in selectors and ANY not in findings.path)
                doubt = "" if sure else f"it may have changed {findings.subject}{''.join(findings.path)}"
                rest = findings.path[len(selectors) :]
                name = ast.unparse(write.target)
                demand = Demand(run, "mutation", name, rest, write.binding, write, write.target, wide=not sure)
                note = f"{name} is {findings.subject}{''.join(s for s in selectors if s[0] != '+')}"
                findings.demands.append(replace(demand, doubt=doubt, note=note, notable=sure))

    @cached_property
    def _writers(self) -> list[Statement]:
        return [
            statement
            for module in self.runs.modules()
            for statement in module.source.statements
            if self.runs.blocks_of(statement) and module.facts(statement).writes
        ]


_CONTAINERS = (*SEQUENCES, "dict", "set", "defaultdict", "OrderedDict", "Counter")


def _extended(route: Path, selector: str) -> Path:
    """A route that ends in `+N` leads to a view that starts at item N."""
    if not route or route[-1][0] != "+":
        return (*route, selector)
    index = index_of(selector)
    shifted = ANY if index is None or route[-1] == "+?" else f"[{index + int(route[-1])}]"
    return _extended(route[:-1], shifted)


def _overlap(a: str, b: str) -> bool:
    if a == b or ANY in (a, b) or a[0] == "+":
        return True
    # An array's `[1]` holds its `[(1, 2)]`.
    shorter, longer = sorted((a, b), key=len)
    return longer.startswith(f"[({shorter[1:-1]},")
