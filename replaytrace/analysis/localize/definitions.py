"""Finds suspects that coverage cannot: tables, patterns and class bodies that ran at import, and what they lack."""

import ast
import re
from collections.abc import Iterator

from replaytrace.analysis.localize.words import similarities, strings_in, words_in
from replaytrace.analysis.why.runs import Runs
from replaytrace.analysis.why.slicer import Node
from replaytrace.analysis.why.syntax import Function, Statement
from replaytrace.log.model import Failure

_NO_ATTRIBUTE = re.compile(r"'(?:\w+\.)*(\w+)'(?: object)? has no attribute '(\w+)'")
_HOPS = 2


def names_read(statement: Statement) -> set[str]:
    """Return the variables and attributes that a statement reads."""
    nodes = (node for node in statement.walk() if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes if isinstance(node.ctx, ast.Load)}


def definitions_read(runs: Runs, readers: dict[Statement, str]) -> dict[Statement, tuple[str, list[Statement]]]:
    """Map each assignment outside a function to its file, and to those of `readers` that use its name.

    `readers` gives each statement's file. A definition that another one uses has that one's readers.
    """
    defined: dict[str, list[tuple[Statement, str]]] = {}
    for module in runs.modules():
        for statement in module.source.statements:
            assigns = isinstance(statement.node, ast.Assign | ast.AnnAssign | ast.AugAssign)
            if assigns and not statement.outermost_function and runs.blocks_of(statement):
                for name in module.facts(statement).bindings:
                    defined.setdefault(name, []).append((statement, module.source.file))
    found: dict[Statement, tuple[str, list[Statement]]] = {}
    users = {statement: (file, [statement]) for statement, file in readers.items()}
    for _ in range(_HOPS):
        reached: dict[Statement, tuple[str, list[Statement]]] = {}
        for user, (own_file, behind) in users.items():
            home = runs.module(own_file)
            for name in sorted(names_read(user) & defined.keys()):
                dotted = any(getattr(node, "attr", "") == name for node in user.walk())
                owner = home.variable(name, user.scope).owner if home and not dotted else None
                if owner and isinstance(owner.node, Function):
                    continue
                nearest = [each for each in defined[name] if each[1] == own_file] or defined[name]
                for definition, file in nearest:
                    if definition not in found and definition not in readers:
                        reached.setdefault(definition, (file, []))[1].extend(behind)
        found |= reached
        users = reached
    return found


def entry_line(statement: Statement, nodes: list[Node], failure_words: frozenset[str], texts: str) -> tuple[int, float]:
    """Return the line of the table's entry that the failure concerns, and how sure that is, from 0 to 1.

    That is the entry that the slice read; else the one whose key is in `texts`, the failure's own; else the one that
    shares most words with the failure. For a statement that is no table, it is the first line.
    """
    tables = (node for node in statement.walk() if isinstance(node, ast.Dict | ast.List | ast.Tuple | ast.Set))
    table = next(tables, None) if statement.last_line > statement.line and not statement.children else None
    if table is None:
        return statement.line, 0.0
    entries = list(_entries(table))
    read = [
        node.demand.path[0] for node in nodes if node.demand.path and table is getattr(statement.node, "value", None)
    ]
    for selector in read:
        if line := next((parts[0].lineno for label, parts in entries if label == selector), None):
            return line, 1.0
    documents = {parts[0].lineno: words_in(" ".join(_strings(parts))) for _, parts in entries}
    scores = similarities(failure_words, documents)
    for _, parts in entries:
        keys = _strings(parts[:1]) if isinstance(table, ast.Dict) else []
        scores[parts[0].lineno] += sum(len(key) > 1 and key in texts for key in keys) / 2
    line = max(scores, key=scores.__getitem__, default=statement.line)
    return (line, min(1.0, scores[line])) if scores.get(line) else (statement.line, 0.0)


def _strings(parts: list[ast.expr]) -> list[str]:
    return strings_in(node for part in parts for node in ast.walk(part))


def _entries(table: ast.Dict | ast.List | ast.Tuple | ast.Set) -> Iterator[tuple[str, list[ast.expr]]]:
    """Each entry's selector, as a slice names it, with its key and value."""
    if isinstance(table, ast.Dict):
        for key, value in zip(table.keys, table.values, strict=True):
            yield f"[{key.value!r}]" if isinstance(key, ast.Constant) else "", [key, value] if key else [value]
    else:
        yield from ((f"[{index}]", [item]) for index, item in enumerate(table.elts))


def where_missing(runs: Runs, failure: Failure, nodes: list[Node]) -> dict[Statement, tuple[str, str]]:
    """Return the statements where a missing key or attribute would have been defined, each with its file and why."""
    if failure.type == "KeyError":
        wanted = (f"[{failure.message}]",)
        made = (node.demand for node in nodes if node.direct and node.demand.path[:1] == wanted)
        return {
            demand.run.statement: (demand.run.code.file, f"it made the dict that lacks the key {failure.message}")
            for demand in made
            if demand.binding and isinstance(demand.binding.value, ast.Dict | ast.DictComp)
        }
    match = _NO_ATTRIBUTE.search(failure.message) if failure.type == "AttributeError" else None
    if not match:
        return {}
    kind, name = match.groups()
    found: dict[Statement, tuple[str, str]] = {}
    elsewhere = False
    for module in runs.modules(name):
        for statement in module.source.statements:
            facts = module.facts(statement) if isinstance(statement.node, ast.Assign | ast.AnnAssign) else None
            if facts and any(getattr(write.target, "attr", "") == name for write in facts.writes):
                own = any(getattr(outer.node, "name", "") == kind for outer in statement.ancestors())
                elsewhere |= not own
                guards = [guard for guard in facts.guards if own and runs.blocks_of(guard)]
                found |= dict.fromkeys(guards, (module.source.file, f"it decides whether `.{name}` is set"))
    # If another class has the attribute, the object is likelier to be the wrong one than to be incomplete.
    for module in () if found or elsewhere else runs.modules(kind):
        for owner in (s for s in module.source.statements if isinstance(s.node, ast.ClassDef) and s.node.name == kind):
            body = next((s for s in owner.children if getattr(s.node, "name", "") == "__init__"), owner)
            stores = [s for s in body.children if isinstance(s.node, ast.Assign | ast.AnnAssign) and runs.blocks_of(s)]
            found |= dict.fromkeys(
                stores[-1:], (module.source.file, f"`{kind}` gets its attributes here, but no `.{name}`")
            )
    return found
