"""Code is shown with the source that it ran from, and other tools in the process change no answer."""

import pytest

from replaytrace.query import Session


def line_at(session, moment):
    frame = session.view(moment).state.stack[-1]
    return session.trace.source(frame.file)[frame.line - 1].strip()


def test_each_edition_of_a_reloaded_module_keeps_its_source(ws):
    recording = ws.record_source(r"""
        import importlib, pathlib
        source = pathlib.Path("plug.py")
        source.write_text("def rate(n):\n    old = n + 1\ndef late():\n    return 'old'\n")
        importlib.invalidate_caches()
        import plug
        plug.rate(1)
        late = plug.late
        source.write_text("# second edition\n\ndef rate(n):\n    new = n * 100\n")
        importlib.reload(plug)
        plug.rate(2)
        late()
    """)
    session = Session(recording)
    assert [line_at(session, at) for at in ("rate@1", "rate@2", "late")] == [
        "old = n + 1",
        "new = n * 100",
        "return 'old'",
    ]
    assert "old = n + 1" in ws.run("show", recording, "--at", "rate@1").stdout


def test_the_source_given_to_exec_eval_and_compile_is_kept(ws):
    recording = ws.record_source(
        r"""
        exec("def first(n):\n    doubled = n * 2\n    return doubled")
        exec(compile(b"def second(n):\n    return n - 1", "<rules>", "exec"))
        third = eval("lambda n: n + 3")
        assert first(second(third(1))) == 0
    """,
        code=1,
    )
    session = Session(recording)
    lines = [line_at(session, at) for at in ("first", "second", "<lambda>")]
    assert lines == ["doubled = n * 2", "return n - 1", "lambda n: n + 3"]
    assert "doubled = n * 2" in [link.source for link in session.why().chain]
    assert ws.json("fork", recording, "--at", "first", "--set", "n=0", code=None)["verdict"] == "fixed"


def test_only_the_last_attempt_of_a_retried_test_counts(ws):
    ws.write(
        "conftest.py",
        """
        from _pytest.runner import runtestprotocol

        def pytest_runtest_protocol(item, nextitem):
            for attempt in range(2):
                reports = runtestprotocol(item, nextitem=nextitem, log=False)
                if all(report.passed for report in reports):
                    break
            for report in reports:
                item.ihook.pytest_runtest_logreport(report=report)
            return True
    """,
    )
    ws.write(
        "test_it.py",
        """
        tries = []

        def test_flaky():
            tries.append(1)
            assert len(tries) > 1

        def test_broken():
            assert not tries
    """,
    )
    recording = ws.record("-m", "pytest", "-p", "no:cacheprovider", code=1, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert [test.outcome for test in Session(recording).trace.tests] == ["passed", "failed"]


def test_a_tool_that_takes_our_tool_id_works_and_is_recorded(ws):
    ws.write(
        "app.py",
        """
        import sys
        monitoring, seen = sys.monitoring, []
        def early(): pass
        def late(): pass
        for tool in (4, 3):
            monitoring.use_tool_id(tool, f"tracer {tool}")
            monitoring.register_callback(tool, monitoring.events.PY_START, lambda code, at: seen.append(code.co_name))
            monitoring.set_local_events(tool, early.__code__, monitoring.events.PY_START)
        early()
        print(seen, monitoring.get_tool(4), monitoring.get_tool(3))
        monitoring.set_events(4, 0)
        monitoring.free_tool_id(4)
        late()
    """,
    )
    recording = ws.new_path()
    assert ws.run("record", "-q", "-o", recording, "python", "app.py").stdout == ws.python("app.py").stdout
    assert [call.code.function for call in Session(recording).trace.calls()] == ["<module>", "early", "late"]


@pytest.mark.parametrize("tool", [1, 5])
def test_a_moment_is_reached_beside_a_tool_that_disables_line_events(ws, tool):
    recording = ws.record_source(f"""
        import sys
        def f():
            a = t = 0
            for x in (1, 2, 3):
                a += 1
                t += x
        monitoring = sys.monitoring
        monitoring.use_tool_id({tool}, "coverage")
        monitoring.register_callback({tool}, monitoring.events.LINE, lambda code, line: monitoring.DISABLE)
        monitoring.set_local_events({tool}, f.__code__, monitoring.events.LINE)
        f()
    """)
    assert [found.value for found in Session(recording).eval("t", "app.py:6@all")] == ["0", "1", "3"]
