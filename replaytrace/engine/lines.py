"""Following lines from one version of a file to another."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher

_MOST_PAIRS = 10_000  # of changed lines, to compare for likeness


class LineMap:
    """Lines count from 1. A line that was only indented anew is the same line."""

    def __init__(self, old: Sequence[str], new: Sequence[str]) -> None:
        self._kept: dict[int, int] = {}
        self._replaced: dict[int, range] = {}
        before, after = [line.strip() for line in old], [line.strip() for line in new]
        # The matcher is quadratic at worst, so it gets only what lies between the common beginning and end.
        shortest = min(len(before), len(after))
        head = next((n for n in range(shortest) if before[n] != after[n]), shortest)
        tail = next((n for n in range(shortest - head) if before[-1 - n] != after[-1 - n]), shortest - head)
        self._kept.update((n, n) for n in range(1, head + 1))
        self._kept.update((len(before) - n, len(after) - n) for n in range(tail))
        middle = before[head : len(before) - tail], after[head : len(after) - tail]
        for kind, start, stop, new_start, new_stop in SequenceMatcher(
            None, *middle, autojunk=len(middle[0]) > 5000
        ).get_opcodes():
            target = range(head + new_start + 1, head + new_stop + 1)
            for index, line in enumerate(range(head + start + 1, head + stop + 1)):
                if kind == "equal":
                    self._kept[line] = target[index]
                else:
                    self._replaced[line] = target[index : index + 1] if len(target) == stop - start else target

    def kept(self, line: int) -> int | None:
        """Where the line is now, if its text is unchanged."""
        return self._kept.get(line)

    def follow(self, line: int) -> int | None:
        """Where the line is now, or where what replaced it begins. None if it was deleted."""
        return self._kept.get(line) or next(iter(self._replaced.get(line, ())), None)

    def span(self, first: int, last: int) -> tuple[int, int] | None:
        """The first and last of the lines that these have become."""
        lines = [self._kept[line] for line in range(first, last + 1) if line in self._kept]
        lines += [new for line in range(first, last + 1) for new in self._replaced.get(line, ())]
        return (min(lines), max(lines)) if lines else None


def origins(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Return the old line that each new line is, or most resembles among the changed ones. Added lines are absent."""
    lines = LineMap(old, new)
    found = {now: was for was in range(1, len(old) + 1) if (now := lines.kept(was))}
    gone = [was for was in range(1, len(old) + 1) if not lines.kept(was)]
    fresh = [now for now in range(1, len(new) + 1) if now not in found]
    pairs = [(was, now) for was in gone for now in fresh] if len(gone) * len(fresh) <= _MOST_PAIRS else []
    alike = [
        (SequenceMatcher(None, old[was - 1].strip(), new[now - 1].strip()).ratio(), was, now) for was, now in pairs
    ]
    # A line that resembles none stands for the one in whose place it is.
    likely = [pair[1:] for pair in sorted(alike, key=lambda pair: -pair[0]) if pair[0] > 0.6]
    unplaced = set(gone)
    for was, now in [*likely, *((was, lines.follow(was)) for was in gone)]:
        if was in unplaced and now is not None and now not in found:
            unplaced.remove(was)
            found[now] = was
    return found
