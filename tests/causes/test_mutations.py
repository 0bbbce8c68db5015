"""The mutations are valid Python, keep their context's meaning, and undo the usual slips."""

import ast
import inspect
import textwrap

import pytest

from replaytrace.analysis.localize.batches import unit_of
from replaytrace.analysis.localize.mutations import mutations
from replaytrace.analysis.localize.vocabulary import Vocabulary
from replaytrace.analysis.why.syntax import Source

TYPES = {"items": "list", "total": "int", "n": "int", "name": "str"}


def mutants(text: str) -> list[str]:
    source = Source("app.py", text.encode())
    found = (m for s in source.statements for m in mutations(s, Vocabulary(source, s.scope, TYPES)))
    return [text[: mutation.start] + mutation.text + text[mutation.end :] for mutation in found]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("return n < total", "return n <= total"),
        ("return 2 * n", "return 2 * (n + 1)"),
        ("return items[n]", "return items[total]"),
        ("return min(n, total)", "return max(n, total)"),
        ("return divmod(n, total)", "return divmod(total, n)"),
        ("return 'é' + name", "return 'é' + name.lower()"),
        ("return f'{name}!'", "return f'{name.upper()}!'"),
        ("return (n +\n    total)", "return (n -\n    total)"),
        ("return total", "return bool(total)"),
        ("return name.strip()", 'return name.strip(" ")'),
        ("return items.rows", "return items"),
        ("return isinstance(name, bytes)", "return isinstance(name, (bytes, str))"),
        ("return isinstance(name, Sized)", "return isinstance(name, Sized) and not isinstance(name, str)"),
        ("return match('[0-9]{6}', name)", "return match('[0-9]{1,6}', name)"),
        ("return match('<(.*)>', name)", "return match('<(.*?)>', name)"),
        ("total = n\nreturn total", "total += n\nreturn total"),
        ("while n:\n    total += n", "while n:\n    total += n\n    n -= 1"),
        ("for n in items:\n    total += n\n    return total", "for n in items:\n    total += n\nreturn total"),
        ("if n:\n    return True\nreturn False", "if n:\n    return False\nreturn True"),
    ],
)
def test_a_slip_is_undone(wrong: str, right: str) -> None:
    wrong, right = (f"def f(items, total, n, name):\n{textwrap.indent(body, '    ')}\n" for body in (wrong, right))
    assert right in mutants(wrong)


@pytest.mark.parametrize(
    ("condition", "inverses"),
    [
        ("n", {"not n"}),
        ("not items", {"items"}),
        ("n == total", {"n != total", "not n == total"}),
        ("name is not None", {"name is None", "not name is not None"}),
        ("n and not total", {"not (n and not total)"}),
    ],
)
def test_the_mutations_that_turn_a_whole_branch_round(condition: str, inverses: set[str]) -> None:
    source = Source("app.py", f"if {condition}:\n    pass\n".encode())
    found = mutations(source.statements[0], Vocabulary(source, None, TYPES))
    assert {mutation.text for mutation in found if mutation.inverts} == inverses


@pytest.mark.slow
def test_nearly_all_mutants_of_real_code_compile() -> None:
    text = inspect.getsource(textwrap.dedent) + inspect.getsource(textwrap.indent)
    every = mutants(text)
    broken = 0
    for mutant in every:
        try:
            ast.parse(mutant)
        except SyntaxError:
            broken += 1
    assert text not in every
    assert broken < len(every) / 50


def test_a_method_compiles_alone_under_its_own_name_and_line() -> None:
    text = "import os\nif os:\n\tclass A:\n\t\tx = 1\n\t\t@property\n\t\tdef f(self):\n\t\t\treturn self.__y\n"
    source = Source("app.py", text.encode())
    unit = unit_of(source, source.at(6)[0])
    namespace: dict[str, type] = {}
    exec(unit["header"] + text[unit["start"] : unit["end"]], namespace)
    code = vars(namespace["A"])["f"].fget.__code__
    assert (code.co_qualname, code.co_firstlineno, code.co_names) == ("A.f", 5, ("_A__y",))
