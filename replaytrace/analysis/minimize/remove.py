"""Removes from a list as many parts as can go, in few tries."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

type FirstFailing[T] = Callable[[Iterator[T]], int | None]
"""Tries candidates in order, and returns the position of the first that still fails, or None."""

_FEW, _MANY = 8, 100


def remove_parts[T](parts: list[T], first_failing: FirstFailing[list[T]], *, most_can_go: bool = True) -> list[T]:
    """Return some of the parts, in order, that still fail and of which no single one can go."""
    before = len(parts)
    parts, is_done = _sweep(parts, first_failing, len(parts) if most_can_go else 1, _FEW)
    if not is_done:
        parts = _remove_runs(parts, first_failing)
    # Once one part is gone, another that was needed only for its sake can go too.
    while len(parts) < before or not is_done:
        before = len(parts)
        parts, is_done = _sweep(parts, first_failing, 1, before)
    return parts


class _Cut(NamedTuple):
    """A try at removing the `size` parts before `end`. Those from `end` on are needed."""

    end: int
    size: int
    too_many: int = 0
    """How many parts before `end` are known not to go together, or 0."""
    gone: int = 0
    """How many have gone since the last that is needed."""

    def following(self, went: bool) -> "_Cut":
        """Double the size while parts go, and then bisect to the one that is needed."""
        end, size, too_many, gone = self
        if went:
            end, gone, too_many = end - size, gone + size, max(too_many - size, 0)
        else:
            too_many = size
        if too_many == 1:
            return _Cut(end - 1, min(max(gone, 1), end - 1))
        return _Cut(end, too_many // 2 or min(2 * size, end), too_many, gone)


def _sweep[T](parts: list[T], first_failing: FirstFailing[list[T]], size: int, most: int) -> tuple[list[T], bool]:
    """Find the needed parts from the last to the first. Give up, with False, if over `most` are and many remain."""
    cut = _Cut(len(parts), min(size, len(parts)))
    while cut.end:
        cuts = []  # Each is the one to try if those before it do not go.
        while cut.end and (len(parts) - cut.end <= most or cut.end <= _MANY):
            cuts.append(cut)
            cut = cut.following(False)
        found = first_failing(parts[: one.end - one.size] + parts[one.end :] for one in cuts)
        if found is None:
            return parts, not cut.end
        cut = cuts[found]
        parts, cut = parts[: cut.end - cut.size] + parts[cut.end :], cut.following(True)
    return parts, True


def _remove_runs[T](parts: list[T], first_failing: FirstFailing[list[T]]) -> list[T]:
    """Remove ever shorter runs, as delta debugging does. This finds parts that can only go together."""
    size = len(parts)
    while (size := min(size, len(parts)) // 2) > 1:
        start = 0
        while starts := range(start, len(parts), size):
            found = first_failing(parts[:at] + parts[at + size :] for at in starts)
            if found is None:
                break
            start = starts[found]
            parts = parts[:start] + parts[start + size :]
    return parts
