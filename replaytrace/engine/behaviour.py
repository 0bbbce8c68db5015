"""Compares the behaviour of two runs: what each printed, wrote and sent, less what differs between any two runs."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, zip_longest
from typing import NamedTuple

from replaytrace.log.text import ADDRESS

_REPR_ADDRESS = re.compile(f"(?<= at ){ADDRESS.pattern}")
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
    before: Behaviour, after: Behaviour, normalize: Callable[[str], str]
) -> Iterator[tuple[str, int, Item | None, Item | None]]:
    """Yield the first difference at each destination: its key, the item's number from 1, and both items.

    An item is None where that run gave out nothing more. Texts that `normalize` makes equal do not differ.
    """
    for what in before | after:
        for number, (old, new) in enumerate(zip_longest(before.get(what, ()), after.get(what, ())), 1):
            if not (old and new and (old.text == new.text or normalize(old.text) == normalize(new.text))):
                yield what, number, old, new
                break


def without_noise(text: str) -> str:
    """Blank out addresses, durations and times of day."""
    return _NOISE.sub("…", text)


def without_addresses(text: str) -> str:
    """Blank out only the addresses in default `repr`s, for two runs that read the same times from the clock."""
    return _REPR_ADDRESS.sub("", text)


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
