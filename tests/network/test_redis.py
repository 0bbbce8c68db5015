"""Forks whose Redis commands differ from the recorded ones, and the timeline of those commands."""

import pytest

import replaytrace
from tests.conftest import Workspace
from tests.network.helpers import record

PLAN = [
    ("flushdb",),
    ("set", "a", "1"),
    ("hset", "h", "field", "2"),
    ("get", "a"),
    ("hgetall", "h"),
    ("get", "h"),
    ("transaction", "old"),
    ("listen",),
    ("incr", "count"),
]
SILENT_WRITES = [
    ("getset", "x", "X"),
    ("execute_command", "SET", "y", "Y", "GET"),
    ("eval", "redis.call('set', KEYS[1], 1)", 1, "z"),
]
PLAN += [*SILENT_WRITES, ("mget", "x", "y", "z")]


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.slow)])
def run(request, tmp_path_factory, redis_port):
    import redis

    with redis.Redis("127.0.0.1", redis_port) as client:
        client.execute_command("ACL", "SETUSER", "app", "on", ">hunter22", "allkeys", "allchannels", "allcommands")
    return record(Workspace(tmp_path_factory.mktemp("redis")), "redis_calls.py", redis_port, request.param, repr(PLAN))


def fork(run, plan):
    return replaytrace.open(run.path).fork("main", set=f"plan = {plan!r}", output=run.ws.new_path())


def test_commands_are_matched_in_any_order_that_keeps_each_keys_writes(run):
    order = [0, 7, 8, 2, 4, 5, 4, 6, 1, 3, 3]
    forked, lines = fork(run, [PLAN[n] for n in order]), run.stdout.splitlines()
    assert (forked.outcome.stdout.splitlines(), forked.doubts) == ([lines[n] for n in order], ()), forked.reason


@pytest.mark.parametrize("dropped", SILENT_WRITES)
def test_a_write_whose_reply_is_nil_counts(run, dropped):
    forked = fork(run, [each for each in PLAN if each != dropped])
    assert [(doubt.kind, doubt.text.split("`")[1]) for doubt in forked.doubts] == [("stale-answer", "MGET x y z")]


def test_changed_writes_are_acknowledged_and_the_reads_after_them_doubted(run):
    forked = fork(run, [PLAN[0], ("set", "a", "9"), ("transaction", "new"), PLAN[3]])
    assert forked.outcome.stdout == "True\nTrue\n[True, 0]\nb'1'\n"
    assert [(doubt.kind, doubt.text.split("`")[1]) for doubt in forked.doubts] == [
        ("changed-write", "SET a 9"),
        ("changed-write", "SETEX result 60 new; PUBLISH done new"),
        ("stale-answer", "GET a"),
    ]


@pytest.mark.parametrize(
    ("plan", "text"),
    [
        ([("get", "b")], "GET b\nThe nearest recorded one is\n    GET "),
        ([PLAN[0], PLAN[8], PLAN[8]], "no further answer"),
    ],
)
def test_a_command_without_a_recorded_answer_is_inconclusive(run, plan, text):
    forked = fork(run, plan)
    assert (forked.verdict, text in forked.reason) == ("inconclusive", True), forked.reason


def test_the_timeline_shows_commands_and_replies_but_no_password(run):
    listed = run.ws.json("timeline", run.path, "--kind", "redis")["events"]
    replies = {event["title"]: event["database"]["result"] or event["database"]["error"] for event in listed}
    assert (replies["GET a"], replies["HGETALL h"], replies["EXEC"]) == ("1", ["field", "2"], ["OK", 0])
    assert replies["GET h"].startswith("WRONGTYPE")
    inputs = run.ws.run("sql", run.path, "select summary from inputs", "--json").stdout
    assert "was sent GET a" in inputs
    assert "app (hidden)" in str(listed)
    assert "hunter22" not in str(listed) + inputs
