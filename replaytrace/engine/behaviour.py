"""Compares the behaviour of two runs: what each printed, wrote and sent, less what differs between any two runs."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, zip_longest
from typing import NamedTuple

from replaytrace.log.model import Input
from replaytrace.log.text import ADDRESS
from replaytrace.wire import inputs

_QUARTER_HOUR, _YEAR = 900, 365 * 86_400  # seconds; time zones differ by quarter hours
_NOISE = re.compile(
    rf"{ADDRESS.pattern}"
    r"|(?<![\w.])\d+(?:\.\d+)?(?:e-\d+)? ?(?:ns|µs|us|ms)\b"
    r"|(?<![\w.])\d+\.\d+(?:e-\d+)? ?(?:s|secs?|seconds?)\b"
    r"|\b\d\d?:\d\d:\d\d(?:[.,]\d+)?"
)
_FRAME = re.compile(r'([ |]*)  File ".*", line \d+')
_WARNING = re.compile(r"\S+\.py:\d+: (\w*Warning: .*\n?)")


class Item(NamedTuple):
    """One thing that a run gave out, such as a line or a request, and the step that did it."""

    step: int
    text: str


type Behaviour = dict[str, list[Item]]
"""The items that went to each destination, in order. The key names the destination for the user."""


def differences(
    before: Behaviour, after: Behaviour, alike: Callable[[str, str], bool]
) -> Iterator[tuple[str, int, Item | None, Item | None]]:
    """Yield the first difference at each destination: its key, the item's number from 1, and both items.

    An item is None where that run gave out nothing more. Texts that are `alike` do not differ.
    """
    for what in before | after:
        for number, (old, new) in enumerate(zip_longest(before.get(what, ()), after.get(what, ())), 1):
            if not (old and new and (old.text == new.text or alike(old.text, new.text))):
                yield what, number, old, new
                break


def without_noise(text: str) -> str:
    """Blank out addresses, durations and times of day."""
    return _NOISE.sub("…", text)


def alike_but_for_clocks(before: Sequence[Input], after: Sequence[Input]) -> Callable[[str, str], bool]:
    """Return a test of whether two texts differ only in addresses, and in times that each run read from a clock.

    `before` and `after` are the clock inputs of the two runs. A time that no reading accounts for is a difference.
    """
    clocks = _Clocks(before), _Clocks(after)
    same_readings = [each.result for each in before] == [each.result for each in after]

    def alike(old: str, new: str) -> bool:
        # Noise never spans lines, and most texts differ in an early one.
        lines = zip_longest(old.split("\n"), new.split("\n"))
        if any(a != b and (a is None or b is None or _NOISE.split(a) != _NOISE.split(b)) for a, b in lines):
            return False
        for match, other in zip(_NOISE.finditer(old), _NOISE.finditer(new), strict=True):
            if ADDRESS.fullmatch(match[0]) and ADDRESS.fullmatch(other[0]):
                is_noise = not same_readings or old.endswith(" at ", 0, match.start())
            else:
                is_noise = not same_readings and clocks[0].made(match[0]) and clocks[1].made(other[0])
            if match[0] != other[0] and not is_noise:
                return False
        return True

    return alike


class _Clocks:
    """The readings of one run, in seconds."""

    def __init__(self, readings: Sequence[Input]) -> None:
        self._readings = readings

    @cached_property
    def _seconds(self) -> list[float]:
        readings = (each for each in self._readings if each.ok and each.name != inputs.SLEEP)
        return sorted(each.result * inputs.nanoseconds_in(each.name) / 1e9 for each in readings)

    @cached_property
    def _within_quarter_hour(self) -> set[int]:
        return {int(seconds) % _QUARTER_HOUR for seconds in self._seconds if seconds > _YEAR}

    def made(self, text: str) -> bool:
        """Return whether a time of day is that of a reading, in any zone, or a duration is that between two."""
        if match := re.fullmatch(r"(\d+):(\d+):(\d+)(?:[.,]\d+)?", text):
            seconds = int(match[1]) * 3600 + int(match[2]) * 60 + int(match[3])
            return seconds % _QUARTER_HOUR in self._within_quarter_hour or self._lie_apart(seconds, 1)
        match = re.fullmatch(r"(\d+(?:\.(\d+))?(e-\d+)?) ?(\w+)", text)
        if not match:
            return False
        unit = {"ns": 1e-9, "µs": 1e-6, "us": 1e-6, "ms": 1e-3}.get(match[4], 1)
        last_digit = 10.0 ** -len(match[2] or "") * float(f"1{match[3] or ''}")
        return self._lie_apart(float(match[1]) * unit, last_digit * unit + 1e-6)

    def _lie_apart(self, duration: float, margin: float) -> bool:
        seconds = self._seconds
        ends = (bisect_left(seconds, start + duration - margin, n + 1) for n, start in enumerate(seconds))
        return any(end < len(seconds) and seconds[end] - seconds[n] <= duration + margin for n, end in enumerate(ends))


def split_lines(pieces: list[Item]) -> Iterator[Item]:
    """Join writes and split them into lines. Each line has the step that wrote its first character."""
    ends = list(accumulate(len(piece.text) for piece in pieces))
    for line in re.finditer(r"[^\n]*\n|[^\n]+", "".join(piece.text for piece in pieces)):
        yield Item(pieces[bisect_right(ends, line.start())].step, line[0])


def without_places(lines: Iterable[Item]) -> Iterator[Item]:
    """Drop the file names, line numbers and source that tracebacks and warnings quote, as any edit changes them."""
    quotation = None
    for line in lines:
        if frame := _FRAME.match(line.text):
            quotation = frame[1] + "    "
        elif warning := _WARNING.fullmatch(line.text):
            quotation = "  "
            yield Item(line.step, warning[1])
        elif not (quotation and line.text.startswith(quotation)):
            quotation = None
            yield line
