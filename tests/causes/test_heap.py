"""`replaytrace heap`."""

import pytest

import replaytrace

PROGRAM = """
    import functools, threading

    class Blob:
        __slots__ = ("data",)

    class Session:
        pass

    class Ticket:
        def __sizeof__(self):
            raise RuntimeError

    REGISTRY = {"sessions": {}}

    @functools.cache
    def blob(number):
        return Blob()

    def work(number):
        REGISTRY["sessions"][number] = Session()
        blob(number)
        return [Session() for _ in range(3)]

    def hold(started):
        tickets = [Ticket() for _ in range(70)]
        started.set()
        threading.Event().wait()

    for number in range(100):
        work(number)
    threading.Thread(target=hold, args=[started := threading.Event()], daemon=True).start()
    started.wait()
    1 / 0
"""


@pytest.fixture(scope="module")
def leaky(make_ws):
    ws = make_ws()
    ws.recording = ws.record_source(PROGRAM, code=1)
    return ws


def test_growth_is_exact_and_has_its_line_and_its_path(leaky):
    found = leaky.json("heap", leaky.recording, "--at", "work@81", "--since", "work@21")
    types = {one["type"]: one for one in found["types"]}
    session, blob = types["__main__.Session"], types["__main__.Blob"]
    assert (session["count"], session["growth"], blob["count"], blob["growth"]) == (80, 60, 80, 60)
    assert session["kept_by"] == "__main__.REGISTRY['sessions'][…]" and blob["kept_by"].startswith("__main__.blob")
    assert session["sites"] == [
        {"file": str(leaky.root / "app.py"), "line": leaky.line("app.py", "] = Session()"), "count": 60}
    ]
    assert {name for name, one in types.items() if one["growth"]} <= {
        "__main__.Session",
        "__main__.Blob",
        "dict",
        "tuple",
    }


def test_another_threads_locals_count_and_our_own_objects_do_not(leaky):
    found = replaytrace.open(leaky.recording).heap("failure", limit=10_000)
    types = {one.type: one for one in found.types}
    assert (types["__main__.Ticket"].count, types["__main__.Ticket"].kept_by) == (70, "hold() local tickets[…]")
    assert types["__main__.Session"].count == 100 and types["__main__.Session"].growth is None
    assert types["function"].kept_by.endswith(" and others")
    assert [one for one in found.types if "replaytrace." in one.type + one.kept_by] == []


def test_an_object_from_a_free_list_has_its_own_line(ws):
    recording = ws.record_source("""
        import json
        kept = []
        def work(number):
            dropped = [number], {number: 1}, (number, number), number * 0.5 + 1.5
            del dropped
            kept.append([number])
            kept.append({number: 2})
            kept.append((number, kept))
            kept.append(number * 0.25)
            kept.append(json.loads('"made in a library"'))
        for number in range(200):
            work(number)
    """)
    found = replaytrace.open(recording).heap("work@151", since="work@51")
    sites = {one.type: [(site.line, site.count) for site in one.sites if site.count > 1] for one in found.types}
    makers = {"list": "([number])", "dict": ": 2}", "tuple": ", kept)", "float": "0.25", "str": "json.loads"}
    assert {name: sites[name] for name in makers} == {
        name: [(ws.line("app.py", text), 100)] for name, text in makers.items()
    }


def test_mistakes(leaky):
    assert "before --at" in leaky.run("heap", leaky.recording, "--at", "work@2", "--since", "work@3", code=2).stderr
    assert "Raise --budget" in leaky.run("heap", leaky.recording, "--at", "0", "--budget", "0.001", code=2).stderr
