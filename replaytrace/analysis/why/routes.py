"""The objects that an expression goes through on the way to its value, also by way of aliases and views."""

import ast
from functools import lru_cache

from replaytrace.analysis.why.demands import Path
from replaytrace.analysis.why.runs import Run, Runs
from replaytrace.analysis.why.values import ANY, Values, index_of, type_name

_VIEWS = ("reshape", "ravel", "view", "transpose", "squeeze", "swapaxes", "cast", "T", "flat")
_VIEWERS = ("memoryview", "asarray", "frombuffer")


class Routes:
    """Finds the paths of attributes and items by which a statement can reach an object."""

    def __init__(self, runs: Runs, values: Values) -> None:
        self.runs = runs
        self.values = values
        self.of = lru_cache(maxsize=4096)(self._find)

    def _find(self, node: ast.expr, run: Run, hops: int) -> list[tuple[int, Path]]:
        """Each object that the expression goes through, with the selectors that follow it.

        `hops` is how many assignments a name may be followed back through.
        """
        value = self.values.of(node, run)
        routes: list[tuple[int, Path]] = [(value.id, ())] if value and value.id is not None else []
        match node:
            case ast.Attribute(base, name) | ast.Call(ast.Attribute(base, name)) if name in _VIEWS and hops:
                routes += [(at, (*route, "+?")) for at, route in self.of(base, run, hops)]
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), [base, *_]) if name in _VIEWERS and hops:
                routes += self.of(base, run, hops)
            case ast.Subscript(base, ast.Slice(lower, _, stride)) if hops:
                owner = self.values.of(base, run)
                start = None if stride else self.values.integer(lower, run) if lower else 0
                if owner and type_name(owner) in ("ndarray", "memoryview"):
                    shift = "+?" if start is None or start < 0 else f"+{start}"
                    routes += [(at, (*route, shift)) for at, route in self.of(base, run, hops)]
                else:
                    routes += [(at, (*route, ANY)) for at, route in self.of(base, run, 0)]
            case ast.Attribute(base) | ast.Subscript(base):
                selector = self.values.selector(node, run)
                routes += [(at, _extended(route, selector)) for at, route in self.of(base, run, hops)]
            case ast.Name(name) if hops:
                variable = run.module.variable(name, run.statement.scope)
                binder = self.runs.last(variable.binders, run.start, run.call if variable.owner else None)
                binding = binder.facts.bindings[name] if binder else None
                if binder and binding and binding.value and not binding.shape and not binding.updates:
                    inner = self.of(binding.value, binder, hops - 1)
                    looping = isinstance(binder.statement.node, ast.For)
                    routes += [(at, (*route, ANY)) for at, route in inner] if looping else inner
        return routes


def _extended(route: Path, selector: str) -> Path:
    """A route that ends in `+N` leads to a view that starts at item N."""
    if not route or route[-1][0] != "+":
        return (*route, selector)
    index = index_of(selector)
    shifted = ANY if index is None or route[-1] == "+?" else f"[{index + int(route[-1])}]"
    return _extended(route[:-1], shifted)


def overlap(a: str, b: str) -> bool:
    """Tell whether two selectors, such as `.x` or `[3]`, may name the same part of an object."""
    if a == b or ANY in (a, b) or a[0] == "+":
        return True
    # An array's `[1]` holds its `[(1, 2)]`.
    shorter, longer = sorted((a, b), key=len)
    return longer.startswith(f"[({shorter[1:-1]},")
