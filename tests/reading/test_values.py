"""Values from the log read as `repr` gives them, and whatever is left out is marked."""

import json

import pytest

from replaytrace.log.trace import Trace
from replaytrace.log.values import rebuild

PRELUDE = """
import array, collections, dataclasses, datetime, decimal, enum, fractions, json, pathlib, re, time, types, uuid
import numpy as np

Point = collections.namedtuple("Point", "x y")
class Colour(enum.Enum):
    RED = 1
    NAMED = "n"
class Level(enum.IntEnum):
    LOW = 1
class Permission(enum.Flag):
    R = 4
    W = 2
@dataclasses.dataclass
class Account:
    owner: object
    secret: str = dataclasses.field(default="x", repr=False)
@dataclasses.dataclass(slots=True, frozen=True)
class Slim:
    n: int
class Plain:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)
class Slotted:
    __slots__ = ("a", "b")
    def __init__(self):
        self.a = 1
class Bag(set):
    pass
class Name(str):
    pass
def loop(container, put):
    put(container)
    return container
def moved():
    ordered = collections.OrderedDict(a=1, b=2)
    ordered.move_to_end("a")
    return ordered
def nested(depth):
    value = ()
    for _ in range(depth):
        value = (value,)
    return value
def keep(value):
    return None
"""

WHOLE = [
    "None", "True", "0", "-2**63", "2**64 - 1", "-(2**200)", "0.0", "-0.0", "1e22", "float('nan')", "float('-inf')",
    "1 + 2j", "''", "'it\\'s \"x\"'", "'x[/tmp] \\udc80 \\x1b[31m 漢'", "b'\\x00\\xff'", "bytearray(b\"a'\")", "...",
    "()", "(1,)", "(1, ('a', [2]))", "[]", "[0, False, 0.0]", "{}", "{1: 'a', (2, 3): [4]}", "set()", "{1, 2, 3}",
    "frozenset()", "frozenset({1})", "Bag({1})", "Bag()", "Name('n')", "range(1, 9, 2)", "slice(1, None)",
    "loop([1], lambda c: c.append(c))", "loop({}, lambda c: c.update(me=c))", "loop(([],), lambda c: c[0].append(c))",
    "loop(Account(1), lambda c: setattr(c, 'owner', c))", "[[1]] * 2", "Point(1, [2])", "Account('Zoë')", "Slim(1)",
    "Colour.RED", "Colour.NAMED", "Level.LOW", "Permission.R | Permission.W", "Permission(0)", "re.I | re.M",
    "pathlib.Path('a', 'b//c')", "pathlib.Path()", "pathlib.Path('/x') / 'y'", "pathlib.PureWindowsPath('c:\\\\x')",
    "uuid.UUID(int=2**100)", "fractions.Fraction(-1, 3)", "decimal.Decimal('1.50')", "datetime.timedelta(1, 5)",
    "datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)", "time.gmtime(0)", "collections.OrderedDict()", "moved()",
    "collections.defaultdict(list, a=[1])", "collections.defaultdict(None)", "collections.Counter('abb')",
    "collections.Counter()", "collections.deque()", "collections.deque([1, 2], 5)", "collections.ChainMap({1: 2}, {})",
    "collections.UserList([1])", "types.SimpleNamespace(a=1)", "ValueError('bad', 2)", "KeyError('k')", "int", "len",
    "array.array('d', [1.5])", "array.array('i')", "np.arange(6).reshape(2, 3).T", "np.array([0.5, np.nan], 'f4')",
    "np.array([True])", "np.zeros((0, 3))", "np.array(3)", "np.array(['ab', 'c'])", "np.array([1j])", "np.float64(0.1)",
    "np.int8(-3)", "np.bool_(True)", "np.str_('a')", "np.datetime64('2020-01-01')", "np.array([1], '>i2')",
]  # fmt: skip
OWN_FORM = {
    "Plain(a=1, b=[Plain()])": "Plain(a=1, b=[Plain()])",
    "Slotted()": "Slotted(a=1)",
    "loop(Plain(), lambda c: setattr(c, 'me', c))": "Plain(me=Plain(...))",
    "keep": "<function keep>",
    "json": "<module 'json'>",
    "object()": "<object object>",
}
CUT = {
    "list(range(1000))": f"{list(range(16))}"[:-1] + ", … 984 more]",
    "'ab' * 100": f"{'ab' * 60!r}… (200 characters)",
    "bytes(500)": f"{bytes(120)!r}… (500 bytes)",
    "-(2**3000)": "-… (an integer of 3,001 bits)",
    "[[[[[1]]]]]": "[[[…]]]",
    "np.arange(100, dtype='i4').reshape(10, 10)": f"array({list(range(16))}"[:-1]
    + ", … 84 more], shape=(10, 10), dtype=int32)",
    "np.array([None])": "array(…, shape=(1,))",
    "nested(200)": "(" * 48 + "…" + ",)" * 48,
}


@pytest.fixture(scope="module")
def seen(make_ws):
    """For each expression, the recorded value and the program's own repr."""
    ws = make_ws()
    expressions = [*WHOLE, *OWN_FORM, *CUT]
    calls = "".join(f"value = {text}\nkeep(value)\nreprs.append(repr(value))\n" for text in expressions)
    ws.write("app.py", f"{PRELUDE}reprs = []\n{calls}print(json.dumps(reprs))\n".encode())
    path = ws.new_path()
    reprs = json.loads(ws.run("record", "-q", "-o", path, "python", "app.py").stdout)
    values = [call.arguments["value"] for call in Trace(path).calls(function="keep")]
    return dict(zip(expressions, zip(values, reprs, strict=True), strict=True))


@pytest.mark.parametrize("expression", WHOLE)
def test_a_whole_value_reads_as_its_repr(seen, expression):
    value, wanted = seen[expression]
    assert (value.text, value.cut) == (wanted, False)


@pytest.mark.parametrize("expression", OWN_FORM)
def test_other_objects_show_their_attributes_and_no_address(seen, expression):
    assert seen[expression][0].text == OWN_FORM[expression]


@pytest.mark.parametrize("expression", CUT)
def test_a_cut_is_marked(seen, expression):
    value = seen[expression][0]
    assert (value.text, value.cut) == (CUT[expression], True)
    with pytest.raises(ValueError, match="log"):
        rebuild(value)


def test_children_are_labelled_with_the_way_to_them(seen):
    assert [(label, child.text) for label, child in seen["{1: 'a', (2, 3): [4]}"][0].children] == [
        ("[1]", "'a'"),
        ("[(2, 3)]", "[4]"),
    ]
    assert [label for label, _ in seen["Account('Zoë')"][0].children] == [".owner", ".secret"]
    first, second = (child for _, child in seen["[[1]] * 2"][0].children)
    assert first.id == second.id is not None


@pytest.mark.parametrize(
    "expression",
    [
        "None",
        "{1: 'a', (2, 3): [4]}",
        "frozenset({1})",
        "range(1, 9, 2)",
        "1 + 2j",
        "fractions.Fraction(-1, 3)",
        "decimal.Decimal('1.50')",
        "uuid.UUID(int=2**100)",
        "pathlib.Path('/x') / 'y'",
        "datetime.timedelta(1, 5)",
        "datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)",
    ],
)
def test_a_rebuilt_value_equals_the_original(seen, expression):
    modules = {name: __import__(name) for name in ("fractions", "decimal", "uuid", "pathlib", "datetime")}
    assert rebuild(seen[expression][0]) == eval(expression, modules)


def test_a_masked_array_does_not_show_what_its_mask_hides(ws):
    recording = ws.record_source("import numpy\nhidden = numpy.ma.array([1, 777], mask=[0, 1])\n1 / 0\n", code=1)
    assert ws.json("show", recording, "--at", "failure")["locals"]["hidden"] == "MaskedArray(…, shape=(2,))"
