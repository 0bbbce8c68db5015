"""Lays `stats` out as tables, which the terminal and the web page both draw."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from replaytrace.analysis.stats.result import Fixes, Stats
from replaytrace.log.text import count

PERIODS = 30
"""How many of the latest periods a table or plot shows."""

_ROWS = 20


@dataclass(frozen=True)
class Plot:
    """A small bar plot in a cell. Each bar's height is from 0 to 1, or None where there is no data."""

    heights: Sequence[float | None]


@dataclass(frozen=True)
class Table:
    """A titled table. `right` holds the numbers of the columns that are aligned to the right."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | Plot]]
    right: Sequence[int]
    footnote: str = ""


def tables(stats: Stats) -> list[Table]:
    """Return the tables that have something to show."""
    return [table for table in _all(stats) if table.rows or table.footnote]


def _all(stats: Stats) -> Iterator[Table]:
    by, periods, agents = stats["by"], stats["periods"], stats["agents"]
    failing = [test for test in stats["tests"] if test["failures"]]
    clean = len(stats["tests"]) - len(failing)
    never = f"{count(clean, 'test')} never failed."
    yield Table(
        "Tests",
        ["test", "runs", "failures", "rate", f"rate by {by}", ""],
        [
            [
                one["id"],
                *_numbers(one["runs"], one["failures"]),
                _rate(one["failures"], one["runs"]),
                Plot(one["trend"][-PERIODS:]),
                "flaky" * one["flaky"],
            ]
            for one in failing[:_ROWS]
        ],
        range(1, 4),
        f"{_more(len(failing) - _ROWS, 'failing test')} {never * bool(clean)}".strip(),
    )
    yield Table(
        "Failures",
        ["failure", "runs", "first seen", "last seen", f"by {by}", ""],
        [
            [
                one["signature"],
                *_numbers(one["count"]),
                _day(one["first_seen"]),
                _day(one["last_seen"]),
                _scaled(one["trend"][-PERIODS:]),
                "came back" * one["came_back"],
            ]
            for one in stats["failures"][:_ROWS]
        ],
        [1],
        _more(len(stats["failures"]) - _ROWS, "group"),
    )
    yield Table("Fixes", ["", ""], list(_fix_rows(stats["fixes"])), [1])
    yield Table(
        "Models",
        ["model", "calls", "errors", "tokens in", "tokens out", "cost", "median", "95th percentile"],
        [
            [
                one["model"],
                *_numbers(one["calls"], one["errors"], one["input_tokens"], one["output_tokens"]),
                "unknown" if one["cost"] is None else f"${one['cost']:,.4f}",
                _duration(one["median_ms"] / 1000),
                _duration(one["p95_ms"] / 1000),
            ]
            for one in agents["models"]
        ],
        range(1, 8),
    )
    tools = [
        [one["tool"], *_numbers(one["calls"], one["errors"]), _duration(one["median_ms"] / 1000)]
        for one in agents["tools"]
    ]
    yield Table(
        "Tools", ["tool", "calls", "errors", "median"], tools[:_ROWS], [1, 2, 3], _more(len(tools) - _ROWS, "tool")
    )
    golden = [[one["recording"], *_numbers(one["checks"], one["held"]), one["last_status"]] for one in agents["golden"]]
    headings = ["recording", "checks", "held", "latest"]
    yield Table("Golden runs", headings, golden[:_ROWS], [1, 2], _more(len(golden) - _ROWS, "recording"))
    contracts = [[one["contract"], *_numbers(one["calls"], one["violated"])] for one in agents["contracts"]]
    yield Table("Contracts", ["contract", "calls", "violated"], contracts, [1, 2])
    yield Table(
        f"Runs by {by}",
        [by, "runs", "failed", "rate", "fixes accepted", "tokens"],
        [
            [
                one["name"],
                *_numbers(one["runs"], one["failed"]),
                _rate(one["failed"], one["runs"]),
                *_numbers(one["accepted"], one["tokens"]),
            ]
            for one in periods[-PERIODS:]
        ],
        range(1, 6),
        _more(len(periods) - PERIODS, by),
    )


def _fix_rows(fixes: Fixes) -> Iterator[list[str]]:
    if fixes["proposed"]:
        yield ["Proposed by the assistant", f"{fixes['proposed']:,}"]
        yield ["Accepted", f"{fixes['accepted']:,}"]
        yield ["Rejected", f"{fixes['rejected']:,}"]
    if fixes["median_seconds"] is not None:
        yield ["From failure to accepted fix, median", _duration(fixes["median_seconds"])]
        yield ["Lines in a fix, median", f"{fixes['median_lines']:g}"]
        yield ["Files in a fix, median", f"{fixes['median_files']:g}"]
        yield ["Failures that came back after a fix", f"{fixes['came_back']:,}"]
    for verdict, number in fixes["verdicts"].items():
        yield [f"Edits tested by a fork: {verdict}", f"{number:,}"]


def _numbers(*numbers: int) -> list[str]:
    return [f"{number:,}" for number in numbers]


def _rate(part: int, whole: int) -> str:
    return f"{part / whole:.1%}"


def _day(when: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(when))


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _scaled(numbers: Sequence[float | None]) -> Plot:
    highest = max(filter(None, numbers), default=1)
    return Plot([number and number / highest for number in numbers])


def _more(number: int, noun: str) -> str:
    return f"--json has {count(number, f'more {noun}')}." if number > 0 else ""
