"""A killed, truncated, corrupted, foreign or newer recording gives its readable part or a clear refusal."""

import json
import os
import shutil
from pathlib import Path

import msgpack
import pytest

from replaytrace.errors import ReplaytraceError
from replaytrace.log import _decoder, chunks
from replaytrace.log.trace import Trace

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture(scope="module")
def whole(make_ws):
    return make_ws().record_source("def main():\n    for n in range(300_000):\n        twice = 2 * n\n\nmain()\n")


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def step_chunks(folder):
    return [chunk for chunk in chunks.read_chunks(folder) if chunk.stream == chunks.STEPS]


def replace_stream(folder, stream, payload, steps=0):
    parts = [
        (c.stream, c.payload(), c.first_step, c.end_step) for c in chunks.read_chunks(folder) if c.stream != stream
    ]
    with open(folder / "main.log", "wb") as log:
        for kind, data, first, end in [(stream, payload, 0, steps), *parts]:
            fields = kind, chunks.RAW, len(data), len(data), first, end, _decoder.checksum(data)
            log.write(chunks.HEADER.pack(chunks.MAGIC, *fields) + data)


def test_a_truncated_log_gives_its_whole_chunks(ws, copy):
    third = step_chunks(copy)[2]
    os.truncate(copy / "main.log", third.offset + 50)
    done = ws.run("show", copy, "--json")
    assert (json.loads(done.stdout)["steps"], json.loads(done.stdout)["complete"]) == (third.first_step, False)
    assert "cut off" in done.stderr
    assert ws.json("history", copy, "twice", "--limit", 3)["changes"][2]["value"] == "4"


def test_a_corrupted_chunk_ends_what_is_read_in_bulk_and_spares_the_rest(ws, copy):
    second, third = step_chunks(copy)[1:3]
    with open(copy / "main.log", "r+b") as log:
        log.seek(second.offset + chunks.HEADER.size + second.stored // 2)
        log.write(b"\xff\x00\xff\x00")
    done = ws.run("sql", copy, "select count(*) from steps", "--json")
    assert json.loads(done.stdout)["rows"] == [[second.first_step]] and "is damaged" in done.stderr
    assert "is damaged" in ws.run("show", copy, "--at", second.first_step, code=2).stderr
    assert "n" in ws.json("show", copy, "--at", third.first_step, "--no-replay")["locals"]


@pytest.mark.parametrize(
    ("meta", "advice"),
    [
        ('{"format": 3}', "format version 3"),
        ('{"name": "something else"}', "not a recording"),
        ("[]", "not a recording"),
        ("\0\0", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ('{"format": 1, "command": [1]}', "`command` is not valid"),
        ('{"format": 1, "created": NaN}', "`created` is not valid"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_foreign_and_newer_recordings_are_refused(ws, copy, meta, advice):
    (copy / "meta.json").write_text(meta)
    assert advice in ws.run("show", copy, code=2).stderr
    assert [entry["outcome"] for entry in ws.json("list", copy.parent)["recordings"]] == ["unreadable"]


def test_a_log_that_is_something_else(ws, copy):
    (copy / "main.log").write_bytes(b"2026-01-01 INFO started\n" * 100)
    assert ws.json("show", copy)["steps"] == 0
    assert "No step of this recording can be read" in ws.run("show", copy, "--at", "end", code=2).stderr
    (copy / "main.log").unlink()
    os.mkfifo(copy / "main.log")
    assert ws.json("show", copy)["steps"] == 0


def test_a_changed_source_is_not_shown_as_the_recorded_one(copy):
    trace = Trace(copy)
    file = trace.find_file("app.py")
    (copy / "blobs" / trace.sources[file]).unlink()
    (copy / "blobs" / trace.sources[file]).write_text("forged\n")
    assert trace.source(file) == [] and "does not match" in trace.problems[0]
    with pytest.raises(ReplaytraceError):
        trace.blob("../meta.json")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"\x94\x04\x00\x01\x91" * 100_000 + b"\xc0", "nest more than 128 deep"),
        (b"\x94\x04\x00\x01\xdd\xff\xff\xff\xff", "past the end"),
        (msgpack.packb([4, 0, 5000, [0] * 5000]), "more than 4096 items"),
        (msgpack.packb([3, False, 80_000, bytes(10_000)]), "no valid magnitude"),
        (msgpack.packb([4, 10**6, 0, []]), "no definition"),
    ],
    ids=["deep", "long", "wide", "huge", "unknown"],
)
def test_values_past_the_limits_are_refused(copy, value, reason):
    call, local, token = b"\xfd\x00\x00", b"\xff\x00", b"\x00"
    replace_stream(copy, chunks.STEPS, call + local + value + token, steps=1)
    with pytest.raises(ReplaytraceError, match=reason):
        Trace(copy).state(0)


def test_an_event_that_nests_too_deeply_is_refused(copy):
    replace_stream(copy, chunks.EVENTS, b"\x95\x04\x00\x00\xa5start" + b"\x91" * 100_000 + b"\xc0")
    trace = Trace(copy)
    assert trace.start == {} and "nest more than 256 deep" in trace.problems[0]


def test_a_meta_file_past_its_limit_is_refused(copy):
    (copy / "meta.json").write_text(json.dumps({"format": 1, "id": "x" * (16 << 20)}))
    with pytest.raises(ReplaytraceError, match="larger than 16 MiB"):
        Trace(copy)


@pytest.mark.slow
def test_a_long_chain_of_objects_is_cut_and_freed(copy):
    kind = next(kind.id for kind in Trace(copy).definitions.types)
    links = b"".join(b"\xf7" + b"".join(map(msgpack.packb, (n, kind, 1, 1, [0, n + 1]))) for n in range(300_000))
    replace_stream(copy, chunks.STEPS, b"\xfd\x01\x00\xff\x00\x92\x00\x00" + links + b"\x00", steps=1)
    assert Trace(copy).state(0).stack[-1].locals["n"].cut


def test_a_small_chunk_cannot_claim_a_huge_size(copy):
    chunk = step_chunks(copy)[0]
    with open(copy / "main.log", "r+b") as log:
        log.seek(chunk.offset + 12)
        log.write((2**32 - 1).to_bytes(4, "little"))
    trace = Trace(copy)
    assert trace.steps == 0 and trace.problems


@pytest.mark.slow
def test_kills_at_random_moments(ws):
    assert "All 8 recordings opened" in ws.python(BENCHMARKS / "kills.py", "--kills", 8).stdout


@pytest.mark.slow
def test_fuzzing(ws):
    assert "no crash and no hang" in ws.python(BENCHMARKS / "fuzz.py", "--cases", 80, "--no-sanitizers").stdout
