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


def test_objects_that_no_variable_holds_count_and_garbage_does_not(ws):
    recording = ws.record_source("""
        import atexit, contextvars, gc
        class Looped: pass
        class Built: pass
        class InContext: pass
        class AtExit:
            def close(self): pass
        class Garbage: pass
        def stop(): pass
        def main():
            gc.disable()
            contextvars.ContextVar("name").set([InContext() for _ in range(20)])
            for _ in range(30):
                atexit.register(AtExit().close)
                cycle = Garbage()
                cycle.itself = cycle
            del cycle
            for one in [Looped() for _ in range(40)]:
                return [Built() if number < 50 else stop() for number in range(51)]
        main()
    """)
    found = replaytrace.open(recording).heap("stop@1", limit=10_000).types
    own = {one.type.removeprefix("__main__."): one.count for one in found if one.type.startswith("__main__.")}
    assert own == {"InContext": 20, "AtExit": 30, "Looped": 40, "Built": 50}
    assert "bytes" not in {one.type for one in found if "native code" in one.kept_by}  # as the parser's tokens are


def test_paths_name_variables_and_a_bounded_cache_is_not_blamed_for_growth(ws):
    recording = ws.record_source("""
        import collections
        class Entry: pass
        class Paused: pass
        class Raised: pass
        class Captured: pass
        class Extra: pass
        class Table(dict): pass
        recent, leaked, paused, errors, callbacks, table = collections.deque(maxlen=50), [], [], [], [], Table()
        table.extras = []
        def pause():
            held = Paused()
            yield
        def fail():
            big = Raised()
            raise ValueError
        def work():
            recent.extend(Entry() for _ in range(10))
            leaked.append(Entry())
            paused.append(pause())
            next(paused[-1])
            try:
                fail()
            except ValueError as error:
                errors.append(error)
            captured = Captured()
            callbacks.append(lambda: captured)
            table.extras.append(Extra())
        for _ in range(21):
            work()
    """)
    found = replaytrace.open(recording).heap("work@21", since="work@11", limit=100).types
    own = {one.type.removeprefix("__main__."): one for one in found if one.type.startswith("__main__.") and one.growth}
    assert {name: one.kept_by.removeprefix("__main__.") for name, one in own.items()} == {
        "Entry": "leaked[…]",
        "Paused": "paused[…] → pause() local held",
        "Raised": "errors[…].__traceback__.tb_next.tb_frame → fail() local big",
        "Captured": "callbacks[…] → work.<locals>.<lambda>() closure captured",
        "Extra": "table.extras[…]",
    }
    assert [(site.line, site.count) for site in own["Entry"].sites] == [(ws.line("app.py", "leaked.append"), 10)]


def test_a_program_that_stops_tracemalloc_gets_no_wrong_site(ws):
    recording = ws.record_source("""
        import tracemalloc
        class Kept: pass
        def mark(): pass
        tracemalloc.start()
        mark()
        kept = [Kept() for _ in range(500)]
        tracemalloc.stop()
        kept.clear()
        kept += [Kept() for _ in range(500)]
        mark()
    """)
    found = replaytrace.open(recording).heap("mark@2", since="mark@1").types
    (kept,) = (one for one in found if one.type == "__main__.Kept")
    assert kept.growth == 500 and {site.line for site in kept.sites} <= {ws.line("app.py", "kept +=")}


def test_mistakes(leaky):
    assert "before --at" in leaky.run("heap", leaky.recording, "--at", "work@2", "--since", "work@3", code=2).stderr
    assert "Raise --budget" in leaky.run("heap", leaky.recording, "--at", "0", "--budget", "0.001", code=2).stderr
