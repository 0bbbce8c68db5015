"""`history` and the `changes` view see every way in which a variable changes, and tell each change once."""

import pytest

import replaytrace
from replaytrace.log.trace import Trace

PROGRAM = """
CACHE = {}
CALLS = 0

class Cart:
    def __init__(self):
        self.balance = 0
        self.items = []

    def add(self, item, price):
        self.items.append(item)
        self.balance += price

    def peek(self):
        return self.balance

def remember(key):
    global CALLS
    CALLS += 1
    CACHE[key] = len(key)

def grow(rows):
    rows[0].append(1)  # by a callee

def mutation():
    rows = [[]]
    alias = rows[0]
    grow(rows)
    alias.append(2)  # by an alias
    len(rows)
    rows.sort()

def straight():
    line = []
    line.append(1)
    line += [2]
    line.pop(0)

def far():
    big = [0] * 10_000
    other = big
    far_away()
    other[5000] = 7

def far_away():
    pass

def repeats():
    for n in (1, 1, 2, 2, 1):
        same = n
        text = "a" + "b" * n
    for flag in (0, False, 0.0, -0.0):
        pass
    del same

def closure():
    count = 0
    def bump():
        nonlocal count
        count += 1
    bump()
    bump()
    return count

def recursive(depth, trail):
    trail.append(depth)
    if depth:
        recursive(depth - 1, trail)

cart = Cart()
cart.add("tea", 3)
cart.peek()
cart.balance = 100  # from outside
cart.peek()
cart.add("jam", 2)
remember("ab")
remember("abc")
mutation(), straight(), far(), repeats(), closure(), recursive(2, [])
"""


@pytest.fixture(scope="module")
def recorded(make_ws):
    ws = make_ws()
    return ws, replaytrace.open(ws.record_source(PROGRAM))


def values(recorded, name, **options):
    return [change.value for change in recorded[1].history(name, **{"replay": False, **options})]


def test_mutation_through_an_alias_or_by_a_callee_is_laid_to_its_line(recorded):
    ws, recording = recorded
    assert [(change.value, change.line) for change in recording.history("rows")] == [
        ("[[]]", ws.line("app.py", "rows = [[]]")),
        ("[[1]]", ws.line("app.py", "by a callee")),
        ("[[1, 2]]", ws.line("app.py", "by an alias")),
    ]


def test_a_replay_tells_apart_the_lines_of_one_block(recorded):
    ws, recording = recorded
    first, step = ws.line("app.py", "line = []"), Trace(recording.path).resolve("straight").step
    assert [(change.line - first, change.value, change.call_id) for change in recording.history("line")] == [
        (0, "[]", step),
        (1, "[1]", step),
        (2, "[1, 2]", step),
        (3, "[2]", step),
    ]
    assert values(recorded, "line", replay=False)[-1] == "[2]"


def test_a_change_past_the_preview_says_what_changed(recorded):
    ws, recording = recorded
    _, change = recording.history("big")
    assert (change.note, change.cut, change.line) == ("[5000] = 7", True, ws.line("app.py", "other[5000]"))
    assert values(recorded, "big[5000]") == ["7"]


def test_repeats_are_dropped_but_equal_values_of_other_types_are_not(recorded):
    assert values(recorded, "same") == ["1", "2", "1", "<unbound>"]
    assert values(recorded, "text") == ["'ab'", "'abb'", "'ab'"]
    assert values(recorded, "flag") == ["0", "False", "0.0", "-0.0"]


def test_an_attribute_is_followed_between_calls(recorded):
    ws, recording = recorded
    changes = recording.history("self.balance")
    assert [change.value for change in changes] == ["0", "3", "100", "102"]
    assert changes[2].line == ws.line("app.py", "from outside")
    assert values(recorded, "balance") == values(recorded, "cart.balance") == ["0", "3", "100", "102"]
    assert values(recorded, "self.items") == ["[]", "['tea']", "['tea', 'jam']"]


def test_globals(recorded):
    assert values(recorded, "CALLS") == ["0", "1", "2"]
    assert values(recorded, "CACHE") == ["{}", "{'ab': 2}", "{'ab': 2, 'abc': 3}"]
    assert values(recorded, "CACHE['abc']") == ["3"]


def test_what_several_frames_share_is_told_once(recorded):
    assert values(recorded, "count") == ["0", "1", "2"]
    assert values(recorded, "trail") == ["[]", "[2]", "[2, 1]", "[2, 1, 0]"]


def test_filters(recorded):
    assert values(recorded, "key", function="remember", start="remember@2") == ["'abc'"]
    assert values(recorded, "depth", call_id=Trace(recorded[1].path).resolve("recursive@2").step) == ["1"]


def test_the_view_has_variables_attributes_and_globals(recorded):
    def column(condition):
        return [row[0] for row in recorded[1].sql(f"select value from changes where {condition}").rows]

    assert column("name = 'rows' and function = 'mutation'") == ["[[]]", "[[1]]", "[[1, 2]]"]
    assert column("name = 'self.balance'") == ["0", "3", "102"]
    assert column("name = 'self.items'") == ["[]", "['tea']", "['tea', 'jam']"]
    assert column("name = 'CALLS' and number > 0") == ["1", "2"]
    assert column("name = 'flag'") == ["0", "False", "0.0", "-0.0"]


def test_the_command(recorded):
    ws, recording = recorded
    changes = ws.json("history", recording.path, "CALLS")["changes"]
    assert [(c["file"], c["line"], c["value"]) for c in changes][1] == (
        str(ws.root / "app.py"),
        ws.line("app.py", "CALLS += 1"),
        "1",
    )
    assert "CALLS += 1" in ws.run("history", recording.path, "CALLS", "--last", 1).stdout
    assert "Did you mean CALLS" in ws.run("history", recording.path, "CALS", code=2).stderr
    assert "replaytrace eval" in ws.run("history", recording.path, "a + b", code=2).stderr


def test_a_path_is_followed_when_its_variable_returns_to_an_earlier_object(ws):
    source = """
class Box:
    def __init__(self, n):
        self.n = n

def walk(boxes):
    for box in boxes:
        pass

boxes = [Box(1), Box(2)]
walk(boxes * 2)
walk(boxes)
for row in [[3], [4]] * 2:
    pass
"""
    recording = replaytrace.open(ws.record_source(source))
    assert [change.number for change in recording.history("box.n")] == [1, 2, 1, 2, 1, 2]
    assert [change.number for change in recording.history("row[0]")] == [3, 4, 3, 4]
