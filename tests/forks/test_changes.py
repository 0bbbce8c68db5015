"""Each kind of change at a moment."""

from collections.abc import Callable

import pytest

from replaytrace.engine.changes import Flip
from replaytrace.engine.sweep import sweep
from replaytrace.errors import ReplaytraceError
from replaytrace.log.trace import Trace
from tests.conftest import Workspace
from tests.forks.helpers import Program, assert_replays

VARIABLES = """
    RATE = 2

    class Account:
        __slots__ = ("__pin", "owner")
        kind = "plain"
        label = kind + "!"  # class

        def __init__(self):
            self.owner, self.__pin = "ann", 1

        def pin(self):
            return self.__pin  # pin

    def outer():
        shared = 10
        def inner():
            return shared  # inner
        local, prices, account = 1, {"tea": 3}, Account()
        first = local
        seen = inner()  # middle
        print(first, local, shared, seen, RATE, prices, account.owner, account.pin(), Account.label)

    outer()
    print([n * RATE for n in range(2)])  # module
"""

BRANCHES = """
    def decide(a, b, c):
        if a and (b or not c):  # compound
            print("yes")
        else:
            print("no")

    def others(value, count):
        if value is None:  # none
            print("none")
        if 0 < count < 5:  # chain
            print("small")
        print("odd" if count % 2 else "even")  # ternary
        for item in "abc":  # for
            print(item)
        while count > 0 and value is None:  # while
            count -= 1
        print(count)  # plain

    for bits in range(8):
        decide(bits & 1, bits & 2, bits & 4)
    others(None, 3)
"""

CALLS = """
    import asyncio, functools, json

    def rate(country):
        print("looking up")
        return {"fr": 20}[country]  # lookup

    def constant():
        return 1

    def numbers():
        yield 1

    async def fetch(name):
        await asyncio.sleep(0)
        return name

    async def gather():
        one = await fetch("a")  # await
        return one + await fetch("b")

    class Box:
        @property
        def size(self):
            return 3

    def main():
        try:
            tax = rate("fr")
            fixed = constant()
        except KeyError as error:
            tax, fixed = repr(error), None
        config = json.loads('{"debug": false}')  # library
        word = json.dumps("x").upper()  # two
        listed = list(numbers())  # generator
        print(tax, fixed, config, word, listed, Box().size, functools.partial(rate, "fr")(), asyncio.run(gather()))

    main()
"""


@pytest.fixture(scope="module")
def variables(make_ws: Callable[[], Workspace]) -> Program:
    return Program(make_ws(), VARIABLES)


@pytest.fixture(scope="module")
def branches(make_ws: Callable[[], Workspace]) -> Program:
    return Program(make_ws(), BRANCHES)


@pytest.fixture(scope="module")
def calls(make_ws: Callable[[], Workspace]) -> Program:
    return Program(make_ws(), CALLS)


def test_set_reaches_locals_cells_globals_items_and_attributes_in_the_middle_of_a_block(variables: Program) -> None:
    changes = ["local=local + 4", "shared*=2", "RATE=7", "prices['tea']=[n for n in (local,)]", "account.owner='bo'"]
    forked = variables.fork(variables.at("middle"), set=changes)
    assert forked.stdout == "1 5 20 20 7 {'tea': [5]} bo 1 plain!\n[0, 7]\n"
    assert forked.verdict == "changed"
    assert_replays(variables.ws, forked)


@pytest.mark.parametrize(
    ("mark", "change", "expected"),
    [
        ("inner", "shared=0", "1 1 0 0 2"),
        ("pin", "self.__pin=9", "ann 9"),
        ("class", "kind='gold'", "gold!"),
        ("module", "RATE=5", "[0, 5]"),
        ("middle", "first, local = 8, first", "8 1 10"),
    ],
)
def test_set_in_other_scopes(variables: Program, mark: str, change: str, expected: str) -> None:
    assert expected in variables.fork(variables.at(mark), set=change).stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("locl=1", "Did you mean local"),
        ("local=frist", "Did you mean first"),
        ("account.ownr=1", "Did you mean owner"),
        ("local=1/0", "ZeroDivisionError"),
        ("local", "TARGET=EXPR"),
        ("local=(yield)", "not one"),
    ],
)
def test_a_bad_assignment_gets_advice_and_leaves_no_recording(variables: Program, change: str, message: str) -> None:
    output = variables.ws.new_path()
    with pytest.raises(ReplaytraceError, match=message):
        variables.recording.fork(variables.at("middle"), set=change, output=output)
    assert not output.exists()


def test_flip_takes_the_other_side_of_a_whole_condition(branches: Program) -> None:
    recorded = branches.ws.python("app.py").stdout.split()
    trials = sweep(branches.trace, [[Flip(branches.at("compound", hit))] for hit in range(1, 9)])
    for index, trial in enumerate(trials):
        expected = list(recorded)
        expected[index] = {"yes": "no", "no": "yes"}[recorded[index]]
        assert trial.outcome and trial.outcome.stdout.split() == expected, trial


@pytest.mark.parametrize(
    ("mark", "hit", "expected"),
    [
        ("none", 1, "small odd a b c 0"),
        ("chain", 1, "none odd a b c 0"),
        ("ternary", 1, "none small even a b c 0"),
        ("for", 2, "none small odd a 0"),
        ("while", 1, "none small odd a b c 3"),
        ("while", 4, "none small odd a b c -1"),
    ],
)
def test_flip_of_each_kind_of_branch(branches: Program, mark: str, hit: int, expected: str) -> None:
    assert branches.fork(branches.at(mark, hit), flip=True).stdout.split()[8:] == expected.split()


def test_flip_of_patterns_handlers_and_filters(ws: Workspace) -> None:
    source = """
        def main(point, limit):
            match point:
                case (x, y) if x > limit:  # case
                    print("far")
                case _:
                    print("near")
            try:
                int("x")
            except KeyError:  # except
                print("key")
            except ValueError:
                print("value")
            print([n for n in range(3) if n != limit])  # filter
            if (
                limit > 0  # long
                and point
            ):
                print("both")
        main((1, 2), 1)
    """
    program = Program(ws, source)
    trials = sweep(program.trace, [[Flip(program.at(mark))] for mark in ("case", "except", "filter", "long")])
    assert [trial.outcome.stdout.replace("\n", " ") if trial.outcome else trial.reason for trial in trials] == [
        "far value [0, 2] both ",
        "near key [0, 2] both ",
        "near value [2] both ",
        "near value [0, 2] ",
    ]


def test_flip_where_there_is_no_other_side(branches: Program) -> None:
    with pytest.raises(ReplaytraceError, match=rf"nearest branches that ran are .*app.py:{branches.line('while')}"):
        branches.fork(branches.at("plain"), flip=True)
    with pytest.raises(ReplaytraceError, match="no more items"):
        branches.fork(branches.at("for", 4), flip=True)


def test_return_skips_the_body_and_is_recorded_as_the_call(calls: Program) -> None:
    forked = calls.fork("rate", returns="len(country)")
    assert forked.stdout.startswith("looking up\n2 1 ")
    call = next(Trace(forked.recording).calls(function="rate"))
    assert (call.arguments["country"].text, call.result and call.result.text) == ("'fr'", "2")
    assert_replays(calls.ws, forked)


@pytest.mark.parametrize(
    ("at", "options", "expected"),
    [
        ("rate@2", {"returns": "99"}, " 3 99 ab"),
        ("constant", {"returns": "[]"}, "20 [] "),
        ("constant", {"raises": "KeyError"}, "KeyError() None"),
        ("Box.size", {"returns": "-1"}, " -1 20"),
        ("fetch@2", {"returns": "name * 2"}, " abb"),
        ("rate", {"raises": "KeyError(country)"}, "KeyError('fr') None"),
        ("#lookup", {"returns": "0"}, "\n0 1 "),
        ("#library", {"returns": "{'debug': True}"}, "{'debug': True}"),
        ("#two", {"returns": "'y'", "call": "dumps"}, " Y "),
        ("#generator", {"returns": "[7, 8]"}, "[7, 8]"),
        ("#await", {"returns": "'z'"}, " zb"),
    ],
)
def test_replacing_a_call(calls: Program, at: str, options: dict[str, str], expected: str) -> None:
    assert expected in calls.fork(calls.at(at[1:]) if at[0] == "#" else at, **options).stdout


def test_a_raised_exception_has_only_the_programs_frames(calls: Program) -> None:
    forked = calls.fork(calls.at("library"), raises="TimeoutError('slow')")
    assert (forked.verdict, forked.outcome.exception) == ("broke", "TimeoutError: slow")
    assert all("app.py" in line for line in forked.outcome.stderr.splitlines() if line.startswith("  File"))


@pytest.mark.parametrize(
    ("at", "options", "message"),
    [
        ("#two", {"returns": "1"}, "--call upper or --call dumps"),
        ("numbers", {"returns": "[]"}, "is a generator"),
        ("rate", {"raises": "3"}, "not an exception"),
        ("0", {"returns": "3"}, "replaces a call"),
    ],
)
def test_a_call_that_cannot_be_replaced(calls: Program, at: str, options: dict[str, str], message: str) -> None:
    with pytest.raises(ReplaytraceError, match=message):
        calls.fork(calls.at(at[1:]) if at[0] == "#" else at, **options)
