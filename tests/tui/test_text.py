"""Text, highlighting, plots and workers."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

import pytest
from rich.cells import cell_len

from replaytrace.errors import ReplaytraceError
from replaytrace.query.listing import Listing
from replaytrace.tui import keys
from replaytrace.tui.jobs import Job, Jobs
from replaytrace.tui.plot import bars, column_of, item_at
from replaytrace.tui.text import apart, clip, fit, short_count, spread, width_of, wrap

AWKWARD = ["x[/tmp] a[i]", "\x1b[2J\x07", "日本語のテキスト", "a\u202eb\udc80", "e\u0301" * 9, "two\nlines", ""]


@pytest.mark.parametrize("text", AWKWARD)
def test_any_text_fits_any_width_and_is_printable(text: str) -> None:
    for width in range(25):
        line = fit([(text, ""), (text, "dim")], width)
        assert width_of(line) <= width
        assert all(part.isprintable() for part, _ in line)
        assert width_of(spread([(text, "")], [(text, "")], width)) == width
        assert all(part.isprintable() and cell_len(part) <= max(width, 4) for part in wrap(text, width))


def test_cuts_are_marked() -> None:
    assert [clip("abcdef", 6), clip("abcdef", 5), clip("\x1b", 9)] == ["abcdef", "abcd…", "\\x1b"]
    assert fit([("abc", ""), ("def", "")], 3) == [("ab…", "")]


def test_two_long_values_are_cut_so_that_their_difference_shows() -> None:
    assert apart("1", "2", 30) == ("1", "2")
    assert apart("x" * 90 + "left", "x" * 90 + "right", 30) == ("…xxxxxleft", "…xxxxxright")


def test_wrapping_keeps_indents_and_loses_nothing() -> None:
    assert list(wrap("  one two three\n\nabcdefghijkl", 9)) == ["  one two", "three", "", "abcdefghi", "jkl"]


def test_counts_fit_the_gutter() -> None:
    assert [short_count(n) for n in (7, 9999, 10_000, 999_999, 2_500_000)] == ["7", "9999", "10k", "999k", "2.5M"]


def test_a_long_string_is_not_taken_for_code_on_a_later_page() -> None:
    listing = Listing(["text = '''", *["def inside(): pass"] * 400, "'''", "def outside(): pass"])
    assert listing.pieces(300) == [("def inside(): pass", "string")]
    assert ("outside", "function") in listing.pieces(403)


@pytest.mark.parametrize(
    ("line", "targets"),
    [
        ("total += price * rate", ["total"]),
        ("a, self.b = f(c=d)", ["a", "self.b"]),
        ("rows[index] = cell", ["rows"]),
        ("size: int = limit", ["size"]),
        ("for key, value in pairs:", ["key", "value"]),
        ("with open(name) as file:", ["file"]),
        ("if left == right or left <= 3:  # a = b", []),
        ("print(text, end=ending)", []),
    ],
)
def test_what_a_line_binds(line: str, targets: list[str]) -> None:
    assert Listing([line]).targets(1) == targets


def test_plots_keep_spikes_and_survive_odd_numbers() -> None:
    assert bars([0, 1, 2], 3, 1) == ["▁▅█"]
    assert bars([0.0] * 500 + [9.0] + [0.0] * 499, 4, 1) == ["▁▁█▁"]
    assert bars([-1.7e308, float("nan"), None, float("inf"), 1.7e308], 5, 1) == ["▁   █"]


@pytest.mark.parametrize(("count", "width"), [(1, 10), (7, 80), (80, 80), (1001, 78)])
def test_a_click_on_the_strip_lands_in_the_column_clicked(count: int, width: int) -> None:
    assert all(item_at(column_of(item, count, width), count, width) <= item for item in range(count))
    assert all(column_of(item_at(x, count, width), count, width) == x for x in range(width) if count >= width)


def test_no_key_has_two_meanings() -> None:
    tables = (keys.MOVING, keys.JUMPING, keys.ASKING, keys.LOOKING, keys.COMPARING, keys.ANYWHERE)
    pressed = [name for table in tables for key in table for name in f"{key.keys},{key.reverse}".split(",") if name]
    assert len(pressed) == len(set(pressed))


def test_a_cancelled_or_replaced_job_is_told_and_its_result_dropped() -> None:
    posted: queue.Queue[Callable[[], object]] = queue.Queue()
    results: list[object] = []
    jobs, release = Jobs(posted.put, results.append), threading.Event()

    def waits(job: Job) -> str:
        assert job.cancel.wait(60)
        return "stale"

    def refuses(job: Job) -> str:
        release.wait(60)
        raise ReplaytraceError("no")

    jobs.start(jobs, "a", "First", waits, results.append)
    jobs.start(jobs, "a", "Second", refuses, results.append, results.append)
    jobs.start(jobs, "b", "Third", waits, results.append, results.append)
    jobs.cancel_newest()
    release.set()
    for _ in range(3):
        posted.get(timeout=60)()
    assert results == ["Cancelled.", "no"]
    assert jobs.idle
