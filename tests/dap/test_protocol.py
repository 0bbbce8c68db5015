"""`replaytrace dap`, driven as an editor drives it."""

import shutil
import textwrap

import pytest

from tests.conftest import BIN
from tests.dap.client import Client, Refused

SHOP = """
    CATALOG = {"rates": {"disk": 8}}

    def rebate():
        mine = dict(CATALOG)
        mine["rates"]["disk"] -= 9

    def bill(name, sizes):
        plan = dict(CATALOG)
        price = plan["rates"]["disk"]
        assert price > 0, name
        return price

    def main():
        sizes = list(range(1000))
        for number in range(6):
            if number == 5:
                rebate()
            try:
                int("x" * (number == 2) or "1")
            except ValueError:
                print("not a number")
            bill(f"n{number}", sizes)

    main()
"""


@pytest.fixture(scope="module")
def shop(make_ws):
    ws = make_ws()
    ws.recording = str(ws.record_source(SHOP, code=1))
    ws.source = {"path": str(ws.root / "app.py")}
    return ws


@pytest.fixture
def connect():
    clients = []

    def start(ws):
        clients.append(Client([BIN / "replaytrace", "dap"], cwd=ws.root, env=ws.env))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


@pytest.fixture
def editor(shop, connect):
    client = connect(shop)
    client.opening = client.start(recording=shop.recording)
    return client


def test_it_opens_at_the_failure_and_steps_both_ways(editor, shop):
    assert (editor.opening["reason"], editor.opening["text"]) == ("exception", "AssertionError: n5")
    assert [(frame["name"], frame["line"]) for frame in editor.frames()] == [
        ("bill", 10),
        ("main", 22),
        ("<module>", 24),
    ]
    assert editor.frames()[0]["source"] == {"name": "app.py", **shop.source}
    assert editor.request("exceptionInfo", threadId=editor.thread)["exceptionId"] == "AssertionError"
    assert "not a number" in editor.output()

    def after(command, **arguments):
        editor.move(command, **arguments)
        return editor.where()

    assert after("restartFrame", frameId=editor.frames()[0]["id"]) == ("bill", 8)
    assert after("next") == ("bill", 9)
    assert after("stepBack") == ("bill", 8)
    assert after("stepBack") == ("main", 22)
    assert after("stepIn") == ("bill", 8)
    assert after("replaytrace", line="back-out") == ("main", 22)
    assert after("evaluate", expression=":go rebate", context="repl") == ("rebate", 4)
    assert after("stepOut")[0] == "main"
    assert after("replaytrace", line="back-in") == ("rebate", 5)
    assert editor.move("reverseContinue")["description"] == "The start of the run."
    assert "start" in editor.move("stepBack")["description"]
    assert (editor.move("continue")["reason"], editor.where()[1]) == ("step", 24)  # No breakpoint is set.

    targets = editor.request("gotoTargets", source=shop.source, line=22)["targets"]
    assert [target["label"] for target in targets][2:4] == ["Run 3 of 6  number=2", "Run 4 of 6  number=3"]
    assert after("goto", targetId=targets[3]["id"]) == ("main", 22) and editor.locals()["number"] == "3"


@pytest.mark.slow
def test_breakpoints_of_each_kind_stop_in_both_directions(editor, shop):
    def hits(name, level=0):
        """The variable at each stop backwards, after checking that forwards has the same stops."""
        seen = {}
        for command in ("reverseContinue", "continue"):
            seen[command] = []
            while editor.move(command)["reason"] != "step":
                seen[command].append(
                    editor.request("evaluate", expression=name, frameId=editor.frames()[level]["id"])["result"]
                )
        assert seen["continue"] == seen["reverseContinue"][::-1]
        return seen["continue"]

    def lines(*breakpoints):
        return editor.request("setBreakpoints", source=shop.source, breakpoints=breakpoints)["breakpoints"]

    answers = lines({"line": 17}, {"line": 2}, {"line": 9, "condition": "("}, {"line": 9, "hitCondition": "often"})
    assert [answer["verified"] for answer in answers] == [True, False, False, False]
    assert "never ran" in answers[1]["message"] and "hit count" in answers[3]["message"]
    assert hits("number") == ["5"]
    lines({"line": 22, "condition": "number % 2"}, {"line": 16, "hitCondition": "3"})
    assert hits("number") == ["1", "2", "3", "5"]
    lines({"line": 22, "condition": "number > 1", "hitCondition": "% 2"})
    assert hits("number") == ["3", "5"]
    lines()
    editor.request("setFunctionBreakpoints", breakpoints=[{"name": "rebate"}, {"name": "bill", "hitCondition": "<= 2"}])
    assert hits("number", level=1) == ["0", "1", "5"]
    editor.request("setFunctionBreakpoints", breakpoints=[])

    editor.request("setExceptionBreakpoints", filters=["uncaught"])
    assert editor.move("reverseContinue")["text"] == "AssertionError: n5"
    editor.request("setExceptionBreakpoints", filters=["raised"])
    assert editor.move("reverseContinue")["text"].startswith("ValueError") and editor.where() == ("main", 19)


def test_a_logpoint_prints_at_once_for_the_whole_run(editor, shop):
    logpoint = {"line": 10, "logMessage": '{name} pays "{price}"', "condition": "name > 'n2'"}
    editor.request("setBreakpoints", source=shop.source, breakpoints=[logpoint])
    editor.wait(lambda message: "n5 pays" in str(message))
    assert editor.output().endswith('n3 pays "8"\nn4 pays "8"\nn5 pays "-1"\n')


def test_a_data_breakpoint_finds_a_change_under_another_name_in_an_earlier_call(editor):
    plan = editor.variables(editor.scope())["plan"]["variablesReference"]
    rates = editor.variables(plan)["['rates']"]["variablesReference"]
    assert editor.variables(rates)["['disk']"]["evaluateName"] == "plan['rates']['disk']"
    info = editor.request("dataBreakpointInfo", variablesReference=rates, name="['disk']")
    editor.request("setDataBreakpoints", breakpoints=[{"dataId": info["dataId"]}])
    assert (editor.move("reverseContinue")["reason"], editor.where()) == ("data breakpoint", ("bill", 8))
    assert editor.move("reverseContinue")["text"] == "This line makes plan['rates']['disk'] -1"
    assert editor.where() == ("rebate", 5)
    editor.move("continue")
    assert editor.where() == ("bill", 8)
    assert editor.request("dataBreakpointInfo", name="len(plan)")["dataId"] is None


@pytest.mark.slow
def test_variables_are_exact_and_paged_and_expressions_run_in_the_past(editor):
    sizes = editor.variables(editor.scope())["sizes"]
    assert sizes["indexedVariables"] == 1000 and editor.variables(sizes["variablesReference"], filter="named") == {}
    page = editor.variables(sizes["variablesReference"], filter="indexed", start=900, count=2)
    assert {name: one["value"] for name, one in page.items()} == {"[900]": "900", "[901]": "901"}
    assert editor.locals(level=1)["number"] == "5"
    assert list(editor.variables(editor.scope(index=1))) == ["CATALOG"]
    assert list(editor.variables(editor.scope(index=2))) == ["rebate", "bill", "main"]

    frame = editor.frames()[0]["id"]
    answer = editor.request("evaluate", expression="print('hi') or [price * 2]", frameId=frame, context="repl")
    assert answer["result"] == "[-2]" and editor.output().endswith("hi\n")
    assert editor.variables(answer["variablesReference"])["[0]"]["value"] == "-2"
    with pytest.raises(Refused, match="NameError"):
        editor.request("evaluate", expression="prize", frameId=frame, context="hover")

    rows = editor.request("replaytrace", line="why price", frameId=frame)["rows"]
    (cause,) = (row for row in rows if "-= 9" in row["detail"])
    assert ":go " in editor.request("evaluate", expression=":history plan", context="repl")["result"]
    editor.move("replaytrace", line=f"go {cause['moment']}")
    assert editor.where() == ("rebate", 5)
    with pytest.raises(Refused, match="earlier moment"):
        editor.request("scopes", frameId=frame)


def test_setting_a_variable_forks_and_goes_on_in_the_fork(editor):
    editor.variables(scope := editor.scope())
    editor.move("setVariable", variablesReference=scope, name="price", value="4")
    assert "\nfixed" in editor.output() and editor.locals()["price"] == "4"
    editor.move("next")
    assert editor.where() == ("bill", 11)
    editor.move("replaytrace", line="parent")
    assert editor.locals()["price"] == "-1"
    editor.move("setExpression", expression="number", value="77", frameId=editor.frames()[1]["id"])
    assert "changed: " in editor.output() and editor.where() == ("main", 22)


def test_in_an_edited_checkout_the_recorded_source_is_shown_and_the_edit_can_be_tested(shop, ws, connect):
    shutil.copytree(shop.recording, ws.root / "run")
    ws.write("app.py", "# A new first line\n" + textwrap.dedent(SHOP).lstrip().replace("-= 9", "-= 1"))
    editor = connect(ws)
    editor.start(recording="run")
    source = editor.frames()[0]["source"]
    assert "-= 9" in editor.request("source", source=source, sourceReference=source["sourceReference"])["content"]
    editor.request("setBreakpoints", source={"path": str(ws.root / "app.py")}, breakpoints=[{"line": 5}])
    editor.move("reverseContinue")
    assert editor.where() == ("rebate", 4)
    assert editor.move("replaytrace", line="edits")["text"] == "Fork: fixed"
    assert editor.frames()[0]["source"]["path"] == str(ws.root / "app.py")


def test_it_records_first_and_lists_threads_tasks_and_processes(ws, connect):
    program = """
        import asyncio, os, subprocess, sys, threading

        def wait(started):
            started.set()
            threading.Event().wait()

        async def nap():
            await asyncio.sleep(60)

        async def sleeper(name):
            await nap()

        async def main():
            tasks = [asyncio.create_task(sleeper(name)) for name in "ab"]
            await asyncio.sleep(0)
            raise KeyError(os.environ["WORD"] + sys.argv[1])

        subprocess.run([sys.executable, "child.py"])
        threading.Thread(target=wait, args=[started := threading.Event()], daemon=True).start()
        started.wait()
        asyncio.run(main())
    """
    ws.write("app.py", program)
    ws.write("child.py", "one = 1\nprint('from the child')\n")
    editor = connect(ws)
    assert editor.start(program="app.py", args=["!"], env={"WORD": "oh"})["text"] == "KeyError: 'oh!'"
    assert "from the child" in editor.output()
    threads = {one["name"]: one["id"] for one in editor.request("threads")["threads"]}
    assert threads["Task main()"] == editor.thread
    assert [frame["name"] for frame in editor.frames(threads["Task sleeper(name='b')"])][:2] == ["nap", "sleeper"]
    assert editor.frames(threads["Thread-1 (wait)"])[0]["name"] == "wait"
    editor.move("next", threadId=threads["Process main.1"])
    assert editor.frames()[0]["source"]["name"] == "child.py" and editor.locals() == {"one": "1"}


def test_requests_can_be_cancelled(editor, shop):
    endless = "any(iter(bool, True))"
    seq = editor.send("evaluate", expression=endless, context="repl")
    editor.move("stepBack")  # Later requests do not wait for it.
    editor.request("cancel", requestId=seq)
    assert editor.response(seq)["message"] == "cancelled"

    editor.request("setBreakpoints", source=shop.source, breakpoints=[{"line": 9, "condition": endless}])
    editor.request("reverseContinue", threadId=editor.thread)
    since = len(editor.log)
    editor.request("pause", threadId=editor.thread)
    assert editor.wait(lambda message: message.get("event") == "stopped", since)["body"]["reason"] == "pause"


def test_a_bad_launch_configuration_gets_a_clear_message(shop, connect):
    editor = connect(shop)
    for config, message in [
        ({"progam": "app.py"}, "exactly one of .* Did you mean `program` for `progam`"),
        ({"program": "app.py", "args": "-x"}, "`args` must be a list of strings"),
        ({"program": "nowhere.py"}, "does not exist"),
        ({"module": "app", "cwd": "nowhere"}, "not a folder"),
        ({"program": "app.py", "python": "/nowhere/python"}, "Nothing was recorded: .*/nowhere/python"),
        ({"recording": "nowhere"}, "nowhere"),
    ]:
        with pytest.raises(Refused, match=message):
            editor.request("launch", **config)
    for command, message in [("threads", "No recording is open"), ("attach", "does not support")]:
        with pytest.raises(Refused, match=message):
            editor.request(command)


@pytest.mark.slow
def test_the_suspects_lead_to_their_lines(ws, connect):
    editor = connect(ws)
    editor.start(recording=str(ws.record_source("def add(a, b):\n    return a - b\n\nassert add(2, 3) == 5\n", code=1)))
    first = editor.request("replaytrace", line="suspects")["rows"][0]
    editor.move("replaytrace", line=f"go {first['moment']}")
    assert editor.where() == ("add", 2)
