"""Fuzz the reading of recordings, with the decoder built under AddressSanitizer and UndefinedBehaviorSanitizer.

python benchmarks/fuzz.py [--cases 5000] [--first 0] [--no-sanitizers]

Each case damages a real recording. Most then mend the checksums, as a forger would, so that the damage reaches the
decoder. A case passes if every reader answers or raises ReplaytraceError, within a time limit.
"""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import io
import itertools
import os
import random
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path

import harness

from replaytrace.errors import ReplaytraceError
from replaytrace.log import _decoder, chunks
from replaytrace.log.compare import first_difference
from replaytrace.log.trace import Moment, Trace, Value
from replaytrace.log.values import rebuild

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = ROOT / "tests" / "reading" / "programs" / "everything.py"
# The heads of the widest msgpack forms, the operations, and numbers at the edges of their types.
SPLICES = [
    *(bytes([byte]) for byte in [*range(0xC0, 0xE0), *range(0xEC, 0x100), 0, 1, 2, 3, 4, 0x7F, 0x90, 0x92, 0x94, 0xA0]),
    *(head + b"\xff" * 4 for head in (b"\xdd", b"\xdf", b"\xdb", b"\xc6", b"\xc9", b"\xce")),
    *(b"\xd3" + number.to_bytes(8, signed=True) for number in (2**63 - 1, -(2**63), 2**31, 2**32, -1)),
    b"\xcf" + b"\xff" * 8,
    b"\x91" * 5000,
    b"\x94\x04\x00\x01\x91" * 500,
]


def mutate(data: bytes, chance: random.Random, boundaries: list[int]) -> bytes:
    changed = bytearray(data)
    for _ in range(chance.choice((1, 1, 1, 2, 4, 16))):
        at = chance.randrange(len(changed) + 1)
        match chance.randrange(8):
            case 0 | 1 | 2:
                changed[at : at + 1] = [chance.randrange(chance.choice((8, 40, 256)))]
            case 3 | 4:
                changed[at : at + 1] = chance.choice(SPLICES)
            case 5:
                del changed[at : at + chance.choice((1, 3, 20, len(data)))]
            case _:
                # Whole records that move or vanish keep a chunk well-formed, and take the damage further in.
                first, target = chance.randrange(len(boundaries)), chance.choice(boundaries)
                start, end = boundaries[first], boundaries[min(first + chance.choice((1, 1, 5)), len(boundaries) - 1)]
                if chance.random() < 0.3:
                    del changed[start:end]
                else:
                    changed[target:target] = data[start:end]
    return bytes(changed)


def damaged_log(original: Path, chance: random.Random) -> bytes:
    if chance.random() < 0.1:
        data = (original / "main.log").read_bytes()
        return mutate(data, chance, [0, 8, 16, 40, len(data)])
    found = chunks.read_chunks(original)
    weights = [{chunks.STEPS: 12, chunks.DEFINITIONS: 4, chunks.EVENTS: 3}.get(chunk.stream, 0.5) for chunk in found]
    victim = chance.choices(found, weights)[0]
    parts = []
    for chunk in found:
        data, end = chunk.payload(), chunk.end_step
        if chunk is victim and chunk.stream == chunks.STEPS:
            data = mutate(data, chance, list(memoryview(_decoder.split_records(data)).cast("q")[1::2]))
            end = chunk.first_step + _decoder.count_steps(data)[0] if chance.random() < 0.95 else end
        elif chunk is victim:
            data = mutate(data, chance, [chance.randrange(len(data) + 1) for _ in range(8)])
        fields = chunk.stream, chunks.RAW, len(data), len(data), chunk.first_step, end, _decoder.checksum(data)
        parts += [chunks.HEADER.pack(chunks.MAGIC, *fields), data]
    return b"".join(parts)


def unfold(value: Value, depth: int = 2) -> None:
    with contextlib.suppress(ValueError):
        rebuild(value)
    for _, child in value.children[:4] if depth else ():
        unfold(child, depth - 1)


def look(trace: Trace, moment: Moment) -> None:
    trace.describe(moment)
    frame = trace.state(moment).stack[-1]
    for value in itertools.islice(itertools.chain(frame.locals.values(), frame.globals.values()), 60):
        unfold(value)


def readers(trace: Trace, original: Trace, chance: random.Random) -> Iterator[Callable[[], object]]:
    from replaytrace.analysis.diff.compare import diff
    from replaytrace.cli.display import print_summary
    from replaytrace.query import Session
    from replaytrace.store.query import query

    yield lambda: print_summary(Session(trace), "last", 8)
    yield lambda: (trace.output, list(trace.events()), [input.summary for input in trace.inputs()])
    for text in ("failure", "end", "everything.py:30@last", "charge@2", str(chance.randrange(trace.steps + 1))):
        yield lambda text=text: look(trace, trace.resolve(text))
    yield lambda: list(trace.changes(chance.choice((0, 0, 20))))
    yield lambda: list(trace.history(chance.choice(("self.history", "ledger['total']", "count", "cycle"))))
    yield lambda: (list(trace.calls()), list(trace.exceptions()), trace.block_counts())
    yield lambda: [effects.values(row) for effects in [trace.effects(0)] for row in range(0, len(effects.op), 9)]
    yield lambda: first_difference(*chance.sample([original, trace], 2))
    yield lambda: list(trace.call_log.as_text(400))
    yield lambda: trace.find_step(-1, blocks=range(0, len(trace.blocks), 7), call_id=chance.choice((None, 0, 5)))
    yield lambda: diff(*chance.sample([original, trace], 2))
    if chance.random() < 0.1:
        views = ("steps", "changes", "calls", "exceptions", "inputs", "output", "tests", "recordings")
        yield lambda: query(trace.folder, " union all ".join(f"select max(v::varchar) from {v} v" for v in views))


def fuzz(original: Path, first: int, cases: int) -> None:
    copy = original.with_name("case")
    shutil.copytree(original, copy)
    answered = refused = 0
    for case in range(first, first + cases):
        chance = random.Random(case)
        (copy / "main.log").write_bytes(damaged_log(original, chance))
        original.with_name("current").write_text(str(case))
        faulthandler.dump_traceback_later(120, exit=True)
        with contextlib.redirect_stdout(io.StringIO()):
            for read in readers(Trace(copy), Trace(original), chance):
                try:
                    read()
                    answered += 1
                except ReplaytraceError:
                    refused += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{cases:,} damaged recordings: {answered:,} answers, {refused:,} clear refusals, no crash and no hang.")


def sanitized(folder: Path) -> dict[str, str]:
    """Build a copy of the package whose decoder has the sanitizers in it, and give the environment that uses it."""
    package = folder / "replaytrace"
    shutil.copytree(ROOT / "replaytrace", package, ignore=shutil.ignore_patterns("_decoder*.so", "__pycache__"))
    source, module = folder / "decoder.c", package / "log" / f"_decoder{sysconfig.get_config_var('EXT_SUFFIX')}"
    cython = [sys.executable, "-m", "cython", "--module-name", "replaytrace.log._decoder"]
    harness.run([*cython, ROOT / "csrc/decoder/decoder.pyx", "-o", source], folder)
    # Signed overflow wraps, as it does under the flags that CPython gives to every extension.
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-strict-overflow", "-O1", "-g1"]
    includes = [f"-I{ROOT / 'csrc'}", f"-I{sysconfig.get_path('include')}"]
    harness.run(["gcc", "-shared", "-fPIC", *flags, *includes, source, "-o", module], folder)
    preloaded = (harness.run(["gcc", f"-print-file-name={name}"], folder) for name in ("libasan.so", "libstdc++.so"))
    return {
        "PYTHONPATH": str(folder),
        "LD_PRELOAD": " ".join(found.stdout.strip() for found in preloaded),
        "PYTHONMALLOC": "malloc",
        "ASAN_OPTIONS": "detect_leaks=0",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case, which is its seed")
    parser.add_argument("--no-sanitizers", action="store_true", help="use the installed decoder")
    parser.add_argument("--recording", type=Path, help="damage this one, to repeat a failure")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        if not args.no_sanitizers and not _decoder.__file__.startswith(os.environ["PYTHONPATH"]):
            sys.exit(f"The sanitized decoder was not loaded: {_decoder.__file__} was.")
        return fuzz(args.recording, args.first, args.cases)
    with harness.scratch() as folder:
        original = folder / "original"
        if args.recording:
            shutil.copytree(args.recording, original)
        else:
            shutil.copy(PROGRAM, folder)
            harness.record(folder, original, PROGRAM.name, codes=(1,))
        environment = os.environ | ({} if args.no_sanitizers else sanitized(folder))
        command = [sys.executable, __file__, *sys.argv[1:], "--inside", "--recording", str(original)]
        if subprocess.run(command, env=environment).returncode:
            kept = shutil.copytree(original, f"{folder}-failed")
            case = (folder / "current").read_text()
            sys.exit(f"Case {case} failed. To repeat it: --recording {kept} --first {case} --cases 1")


if __name__ == "__main__":
    main()
