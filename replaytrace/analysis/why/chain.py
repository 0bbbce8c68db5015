"""Turns a slice into a chain that a person can read: a link for each thing that a statement did, if it is telling."""

import ast
import itertools
from collections.abc import Callable, Iterator

from replaytrace.analysis.why.result import Link
from replaytrace.analysis.why.slicer import Node, Slice, Slicer
from replaytrace.log.text import shorten

_OUTSIDE = {"environ": "the environment", "getenv": "the environment", "argv": "the command line"}
_MOST_HIGHLIGHTS = 4

type Key = tuple[object, ...]


def _key(node: Node) -> Key:
    demand = node.demand
    return demand.run.statement, demand.kind, demand.name.partition("[")[0]


def select(
    found: Slice, limit: int | None, distinctive: Callable[[list[Node]], list[Node]]
) -> tuple[list[list[Node]], int]:
    """Return the groups of nodes to show, each with its nearest first, and how many are left out.

    `distinctive` picks and orders the nodes that set a failing test apart.
    """
    groups: dict[Key, list[Node]] = {}
    for node in found.nodes:
        groups.setdefault(_key(node), []).append(node)
    if limit is None:
        return list(groups.values()), 0
    inputs = [node for node in found.nodes if node.input or _outside(node)]
    notable = sorted((node for node in found.nodes if node.demand.notable), key=lambda node: not node.direct)
    aliased = _first_of_each([node for node in notable if node.direct] or notable[:1], _key)
    entered = _first_of_each([node for node in inputs if node.direct] or inputs[:1], _route)
    highlights = aliased + entered
    highlights += [node for node in found.nodes if node.origin and node.direct][: len(highlights) < 2]
    telling = [group[0] for group in groups.values() if not _is_plumbing(group[0])]
    rare = distinctive([node for node in telling if node.demand.kind != "argument"])
    on_the_way = [each for node in highlights for each in _ancestors(node) if not _is_plumbing(each)]
    # A loop's first round read the file, but it must not stand in for the round whose value the subject read.
    nearest = (groups[_key(node)][0] for node in entered)
    wanted = [
        *telling[: max(1, limit // 4)],
        *(node for node in nearest if node.direct and node.parent and not node.parent.parent),
        *aliased,
        *rare[: limit // 2],
        *highlights,
        *(node for node in on_the_way if node.demand.kind not in ("return", "argument")),
        *sorted(on_the_way, key=lambda node: node.demand.kind == "argument"),
        *(node for node in telling if node.direct or node.parent is None or node.parent.direct),
        *rare,
    ]
    chosen: dict[object, list[Node]] = {}
    for node in wanted:
        # One line that took in two inputs for two purposes is shown twice.
        again = node.input and node in highlights and chosen.get(_key(node), [node])[0] is not node
        if len(chosen) < limit:
            chosen.setdefault(node if again else _key(node), [node, *groups[_key(node)]])
    return list(chosen.values()), len(groups.keys() - chosen.keys())


def _route(node: Node) -> Key:
    """The statement, and the calls beyond its own through which its value came back."""
    through = itertools.takewhile(lambda each: each.demand.kind == "return", _ancestors(node))
    return _key(node), *map(_key, itertools.islice(through, 1, None))


def _first_of_each(nodes: list[Node], key: Callable[[Node], Key]) -> list[Node]:
    firsts: dict[Key, Node] = {}
    for node in nodes:
        firsts.setdefault(key(node), node)
    return list(firsts.values())[:_MOST_HIGHLIGHTS]


def _ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def _is_plumbing(node: Node) -> bool:
    """It only hands a value on under the same name, or keeps a loop turning."""
    demand = node.demand
    if demand.kind == "argument":
        given = demand.binding.value if demand.binding else None
        return demand.name in ("self", "cls") or (isinstance(given, ast.Name) and given.id == demand.name)
    if demand.kind == "branch":
        header = demand.run.statement.node
        always = isinstance(header, ast.While | ast.If) and ast.unparse(header.test) in (
            "True",
            "__name__ == '__main__'",
        )
        return always or (isinstance(header, ast.For | ast.AsyncFor) and not node.direct)
    return demand.kind == "call" or (demand.run.anonymous and demand.name == "<genexpr>()")


def _outside(node: Node) -> str | None:
    """The environment and the arguments are inputs that no step asks for."""
    binding = node.demand.binding
    parts = ast.walk(binding.value) if binding and binding.value else node.demand.run.statement.walk()
    names = (getattr(part, "attr", None) or getattr(part, "id", "") for part in parts)
    return None if node.demand.kind == "call" else next((_OUTSIDE[name] for name in names if name in _OUTSIDE), None)


def links(slicer: Slicer, found: Slice, groups: list[list[Node]]) -> list[Link]:
    """Newest first."""
    made: list[Link] = []
    shown: set[object] = set()
    for group in sorted(groups, key=lambda group: _order(group[0]), reverse=True):
        node = group[0]
        demand, run = node.demand, node.demand.run
        source, line = run.module.source, run.statement.line
        place = (run.end.step, run.code.file, line, run.code.function)
        outside, moment = _outside(node), slicer.runs.moment_text(run)
        runs = len({each.demand.run.start for each in group})
        if run.statement in found.crowded:
            runs = max(runs, slicer.runs.count(run))
        failed = demand.kind == "failure"
        made.append(
            Link(
                *place,
                kind=demand.kind,
                name=demand.name or _condition(node),
                value=demand.note if failed else slicer.value_of(demand),
                source=source.line(line),
                certain=any(not each.demand.doubt for each in group),
                note="; ".join(filter(None, ("" if failed else demand.note, demand.doubt))),
                runs=runs,
                origin=node.origin and not outside,
                moment=moment,
            )
        )
        if node.input and node.input.input.id not in shown:
            taken, certain = node.input
            shown.add(taken.id)
            note = "" if certain else "another statement of the same step may have asked for it"
            made.append(
                Link(
                    taken.step,
                    *place[1:],
                    "input",
                    taken.name,
                    slicer.runs.trace.relative(taken.summary),
                    source.line(line),
                    certain,
                    note,
                    1,
                    True,
                    taken.id,
                    moment,
                )
            )
        elif outside:
            made.append(Link(*place, "input", outside, "", source.line(line), origin=True, moment=moment))
    return sorted(made, key=lambda link: -link.step)


def _order(node: Node) -> tuple[int, int, float]:
    return *node.demand.run.end, -node.distance


def _condition(node: Node) -> str:
    statement = node.demand.run.statement
    match statement.node:
        case ast.If(test) | ast.While(test):
            return shorten(ast.unparse(test), 60)
        case ast.For(_, iterable) | ast.AsyncFor(_, iterable):
            return shorten(ast.unparse(iterable), 60)
    return shorten(node.demand.run.module.source.line(statement.line).removesuffix(":"), 60)
