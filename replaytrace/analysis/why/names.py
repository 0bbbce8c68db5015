"""Finds the run that gave a variable its value: an assignment, an argument, or a store in another frame."""

import ast
import itertools
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from replaytrace.analysis.why.calls import Calls, argument, called_name, default_of
from replaytrace.analysis.why.demands import CONTROL, DATA, MOST_RUNS, PASSING, Demand
from replaytrace.analysis.why.facts import Binding, Module, Variable, Write
from replaytrace.analysis.why.runs import Place, Run, Runs
from replaytrace.analysis.why.syntax import Function, Statement
from replaytrace.analysis.why.values import Values, child, type_name
from replaytrace.log.model import Value

type Edges = Iterator[tuple[Demand, float]]


class _Assignments(NamedTuple):
    """The statements that set a shared attribute of one name."""

    in_classes: frozenset[Statement]
    from_outside: frozenset[Statement]


class Names:
    """Finds the assignment or argument that gave a variable its value."""

    def __init__(self, runs: Runs, values: Values, calls: Calls) -> None:
        self.runs = runs
        self.values = values
        self.calls = calls
        self._assignments = cache(self._find_assignments)

    def definitions(self, name: str, run: Run, wide: bool = False, module: Module | None = None) -> Edges:
        """With `module`, the name is a global of that module."""
        scope = None if module else run.statement.scope
        module = module or run.module
        variable = module.variable(name, scope)
        owner = variable.owner
        own = owner is not None and owner is scope and not run.anonymous
        private = own and all(binder.scope is owner for binder in variable.binders)
        call = run.call if private else None
        floor = run.call if own else 0
        # A function that the statement called may have set the variable before the statement read it.
        if not private and run.end.step > run.start.step:
            inside = frozenset(binder for binder in variable.binders if binder is not run.statement)
            during = self.runs.last(inside, run.end, None, run.start.step + 1)
            if during and during.call != run.call:
                yield from self._bound(name, during, doubt="it ran during the statement that read the variable")
        shared = owner is not None and not private
        found = self._last_binding(name, variable.binders, run, call, floor, verify=shared)
        if found:
            yield from self._bound(name, found)
        elif variable.is_parameter:
            assert owner is not None
            yield from self._parameter(name, owner, run.call if own else self._call_that_made(name, variable, run))
        elif owner is None:
            yield from self._starred(name, module, run)
        elif isinstance(owner.node, ast.ClassDef):
            yield from self.definitions(name, run, wide, module)
        if wide:
            for binder in variable.binders:
                if earlier := self._last_binding(name, frozenset({binder}), run, call, floor, verify=False):
                    yield from self._bound(name, earlier, wide=True)
            if variable.is_parameter and own and owner:
                yield from self._parameter(name, owner, run.call)
        if own or (owner is None and scope is None and module is run.module):
            yield from self._skipped(variable, found, run)
            yield from self._idle_loops(name, found, run)

    def _last_binding(
        self, name: str, binders: frozenset[Statement], reader: Run, call: int | None, floor: int, verify: bool
    ) -> Run | None:
        places = (p for p in self.runs.places(binders, reader.start, call, floor) if self._stores(name, p))
        if not verify:
            place = next(places, None)
            return self.runs.run(place) if place else None
        # Every call of the owner has a variable of its own; the value tells which one the closure holds.
        wanted = self.values.named(name, reader, reader.start)
        for place in itertools.islice(places, MOST_RUNS):
            run = self.runs.run(place)
            if _same(self.values.after(ast.Name(name), run), wanted):
                return run
        return None

    def _stores(self, name: str, place: Place) -> bool:
        """Whether the statement got as far as its store at that place."""
        block, call, _, _ = self.runs.at(place.step)
        sequence = self.runs.sequence(block)
        statement = sequence[place.index_]
        module = self.runs.module(block.code.file)
        if name in block.code.slots and module and statement.scope and isinstance(statement.scope.node, Function):
            lines = range(statement.line, statement.last_line + 1)
            return any(block.code.slots[slot] == name and line in lines for slot, line in block.stores)
        if isinstance(statement.node, ast.For | ast.AsyncFor | ast.With | ast.AsyncWith | ast.match_case):
            following = self.runs.following(place, call)
            return following is not None and self.runs.statement_at(following) is statement.children[0]
        if place.index_ < len(sequence) - 1 or not isinstance(
            statement.node, ast.Assign | ast.AugAssign | ast.AnnAssign
        ):
            return True
        following = self.runs.following(place, call)
        if following and self.runs.statement_at(following) is statement:
            return False
        return next(self.runs.trace.exceptions(place.step, place.step + 1), None) is None

    def _bound(self, name: str, run: Run, wide: bool = False, doubt: str = "") -> Edges:
        node = run.statement.node
        if isinstance(node, ast.ImportFrom):
            original = next((alias.name for alias in node.names if (alias.asname or alias.name) == name), name)
            if module := self._module(node.module or "", original):
                yield from self.definitions(original, run, wide, module)
        elif not isinstance(node, ast.Import | Function | ast.ClassDef):
            binding, target = run.facts.bindings[name], ast.Name(name, ast.Load())
            yield Demand(run, "assignment", name, binding=binding, target=target, wide=wide, doubt=doubt), DATA

    def _starred(self, name: str, module: Module, run: Run) -> Edges:
        for statement in module.source.top:
            node = statement.node
            starred = isinstance(node, ast.ImportFrom) and node.names[0].name == "*"
            if starred and (other := self._module(getattr(node, "module", None) or "", name)) not in (None, module):
                yield from self.definitions(name, run, module=other)

    def _module(self, dotted: str, name: str) -> Module | None:
        """The recorded module of that name, if it binds `name`."""
        stem = "/" + dotted.replace(".", "/") if dotted else ""
        for file in self.runs.trace.sources:
            if file.endswith((f"{stem}.py" if stem else "/__init__.py", f"{stem}/__init__.py")):
                module = self.runs.module(file)
                if module and module.variable(name, None).binders:
                    return module
        return None

    def _skipped(self, variable: Variable, found: Run | None, reader: Run) -> Edges:
        """A branch that kept the value, by going around a statement that would have replaced it."""
        module, scope = reader.module, reader.statement.scope
        guards = frozenset(g for b in variable.binders if b.scope is scope for g in module.facts(b).guards)
        guards -= {reader.statement, *reader.statement.ancestors()}
        branch = self.runs.last(guards, reader.start, reader.call, found.end.step if found else 0)
        if branch and (not found or branch.start > found.end):
            yield Demand(branch, "branch", ""), CONTROL

    def _idle_loops(self, name: str, found: Run | None, reader: Run) -> Edges:
        """A loop that kept the value by running no turn, though its body would have assigned or changed it."""
        floor = found.end.step if found else 0
        for loop in reader.module.loops_changing(name, reader.statement.scope):
            header = self.runs.last(frozenset({loop}), reader.start, reader.call, floor)
            if header and (not found or header.start > found.end):
                turn = self.runs.last(frozenset(loop.children[:1]), reader.start, reader.call, floor)
                if not turn and loop not in reader.statement.ancestors():
                    yield Demand(header, "branch", "", note="the loop ran no turn"), DATA

    def left_empty(self, attribute: str, reader: Run) -> Edges:
        """The branches that kept an attribute's container empty, by going around a write or the call of its method."""
        module = reader.module
        stores: set[Statement] = set()
        writers: set[Statement] = set()
        for statement in module.mentions(attribute):
            for write in module.facts(statement).writes:
                target = write.target.value if isinstance(write.target, ast.Subscript) else write.target
                if getattr(target, "attr", "") == attribute:
                    (stores if write.replaces and target is write.target else writers).add(statement)
        if not writers or not (made := self.runs.last(frozenset(stores), reader.start, None)):
            return
        for writer in sorted(writers, key=lambda statement: statement.line):
            callers = module.mentions(getattr(writer.scope.node, "name", "")) if writer.scope else []
            for skipped in ([writer], callers):
                guards = frozenset(guard for statement in skipped for guard in module.facts(statement).guards)
                if branch := self.runs.last(guards, reader.start, None, made.end.step):
                    if not self.runs.last(frozenset(skipped), reader.start, None, made.end.step):
                        yield Demand(branch, "branch", "", note=f"it went around a change of .{attribute}"), DATA
                    break

    def _call_that_made(self, name: str, variable: Variable, reader: Run) -> int | None:
        """The call whose argument a closure holds."""
        assert variable.owner is not None
        body = frozenset(variable.owner.descendants())
        wanted = self.values.named(name, reader, reader.start)
        before = reader.start
        for _ in range(MOST_RUNS):
            place = next(self.runs.places(body, before, None), None)
            if place is None:
                break
            block, call, _, _ = self.runs.at(place.step)
            outer = block.code.function.rpartition(".")[2] == getattr(variable.owner.node, "name", "")
            if outer and _same(self.values.variable(name, call, False), wanted):
                return call
            before = Place(call, 0)
        return None

    def _parameter(self, name: str, function: Statement, call: int | None) -> Edges:
        if call is None:
            return
        site = self.calls.site(call, self.runs.at(call)[0].code)
        if site is None:
            return
        run, nodes = site
        bindings = [argument(node, function, name) or self._unpacked(node, run, name, call) for node in nodes]
        doubt = "it calls the function more than once" if len(bindings) > 1 else ""
        for binding in bindings or [None]:
            if binding is None:
                yield Demand(run, "argument", name, callee=call, doubt="the call was not written out here"), DATA
            elif binding.value:
                yield Demand(run, "argument", name, binding=binding, callee=call, doubt=doubt), PASSING
            elif made := self._definition_run(function, call):
                binding = Binding(default_of(function, name))
                yield Demand(made, "argument", name, binding=binding, callee=call, note="the default value"), DATA

    def _unpacked(self, node: ast.expr, run: Run, name: str, call: int) -> Binding | None:
        """The item of `*args` or `**kwargs` that a parameter got, if its key or its value singles it out."""
        if not isinstance(node, ast.Call):
            return None
        for given in (keyword.value for keyword in node.keywords if not keyword.arg):
            if child(self.values.of(given, run), f"[{name!r}]"):
                return Binding(ast.Subscript(given, ast.Constant(name), ast.Load()))
        taken = self.values.variable(name, call, False)
        fitting = [
            ast.Subscript(given.value, ast.Constant(index), ast.Load())
            for given in node.args
            if isinstance(given, ast.Starred) and taken and (items := self.values.of(given.value, run))
            for index, (_, item) in enumerate(items.children)
            if _same(item, taken)
        ]
        plain = (self.values.of(given, run) for given in node.args if not isinstance(given, ast.Starred))
        return Binding(fitting[0]) if len(fitting) == 1 and not any(_same(each, taken) for each in plain) else None

    def _definition_run(self, function: Statement, call: int) -> Run | None:
        places = self.runs.places(frozenset({function}), Place(call, 0), None)
        return next((self.runs.run(place) for place in places), None)

    def lambda_argument(self, name: str, run: Run, cost: float) -> Edges:
        """Yield the dependency of a lambda's parameter on the call that passed it."""
        if run.code.function.endswith("<lambda>") and (caller := self.calls.caller(run.call)):
            yield Demand(caller, "argument", name, callee=run.call), cost + DATA

    def shared_attribute(self, name: str, owner: Value, run: Run) -> Iterator[Demand]:
        """An attribute that the object does not hold itself: a global of a module, or one of a class."""
        if type_name(owner) == "module":
            dotted = owner.text.split("'")[1] if "'" in owner.text else ""
            module = self._module(dotted, name)
            found = [demand for demand, _ in self.definitions(name, run, module=module)] if module else []
        else:
            binders = self._assignments(name).in_classes
            own = frozenset(
                b for b in binders if b.scope and getattr(b.scope.node, "name", "") in owner.type + owner.text
            )
            binder = self.runs.last(own or binders, run.start, None) if not owner.type.islower() or own else None
            found = [demand for demand, _ in self._bound(name, binder)] if binder else []
        if found:
            since = found[0].run.end.step
            places = self.runs.places(self._assignments(name).from_outside, run.start, None, since)
            for place in itertools.islice(places, MOST_RUNS):
                store = self.runs.run(place)
                for write in store.facts.writes:
                    target = write.target
                    base = self.values.of(target.value, store) if isinstance(target, ast.Attribute) else None
                    if write.replaces and base and base.id is None and getattr(target, "attr", "") == name:
                        yield Demand(store, "mutation", ast.unparse(target), (), write.binding, write, target)
                        return
        yield from found

    def hidden_attribute(self, name: str, owner: Value, run: Run) -> Iterator[Demand]:
        """The store to an attribute that the log cannot see, such as one of an object that is also an `int`."""
        stores = {
            statement: write
            for statement in run.module.mentions(name)
            for write in run.module.facts(statement).writes
            if write.replaces and getattr(write.target, "attr", "") == name
        }
        for place in itertools.islice(self.runs.places(frozenset(stores), run.start, None), MOST_RUNS):
            store = self.runs.run(place)
            write = stores[store.statement]
            base = self.values.of(write.target.value, store) if isinstance(write.target, ast.Attribute) else None
            if base and base.type == owner.type and _same(base, owner):
                doubt = "" if owner.id is not None else "it may have set that of an equal object"
                yield Demand(store, "mutation", ast.unparse(write.target), (), write.binding, write, doubt=doubt)
                return

    def hidden_changes(self, name: str, value: Value, run: Run) -> Iterator[Demand]:
        """Calls of methods on an object whose inside the log cannot see, such as a `StringIO`."""
        if value.children or value.number is not None or type_name(value) in _TRANSPARENT:
            return
        scope = run.statement.scope
        for statement in scope.descendants() if scope else run.module.source.statements:
            match statement.node:
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(receiver) as target, method), [_, *_]) as call) if (
                    receiver == name and statement.scope is scope
                ):
                    change = self.runs.last(frozenset({statement}), run.start, run.call)
                    if change and not self.calls.exits(change):
                        write, doubt = Write(target, call=call, method=method), "the log cannot see inside this object"
                        yield Demand(change, "mutation", name, write=write, wide=True, doubt=doubt)

    def field_argument(self, call: ast.Call, selector: str) -> ast.expr | None:
        """What a call of a dataclass or a named tuple gives for a field."""
        fields = self._fields.get(called_name(call))
        if not fields or selector[1:] not in fields or any(isinstance(given, ast.Starred) for given in call.args):
            return None
        given = dict(zip(fields, call.args, strict=False)) | {k.arg or "": k.value for k in call.keywords}
        return given.get(selector[1:])

    @cached_property
    def _fields(self) -> dict[str, tuple[str, ...]]:
        return {kind.name.rpartition(".")[2]: kind.fields for kind in self.runs.trace.definitions.types if kind.fields}

    def _find_assignments(self, name: str) -> _Assignments:
        in_classes, from_outside = set(), set()
        for module in self.runs.modules(name):
            for statement in filter(self.runs.blocks_of, module.source.statements):
                node = statement.node
                if not isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) or not node.value:
                    continue
                facts = module.facts(statement)
                if statement.scope and isinstance(statement.scope.node, ast.ClassDef) and name in facts.bindings:
                    in_classes.add(statement)
                for target in (write.target for write in facts.writes if isinstance(write.target, ast.Attribute)):
                    if target.attr == name and getattr(target.value, "id", "") != "self":
                        from_outside.add(statement)
        return _Assignments(frozenset(in_classes), frozenset(from_outside))


_TRANSPARENT = (
    *("list", "dict", "set", "deque", "defaultdict", "OrderedDict", "Counter", "bytearray"),
    *("str", "bytes", "tuple", "NoneType", "module", "type", "function", "Logger"),
)


def _same(a: Value | None, b: Value | None) -> bool:
    """True where either is unknown."""
    return not a or not b or (a.id == b.id and (a.id is not None or a.text == b.text))
