"""The values that variables took: all of them in bulk, or the history of one."""

from __future__ import annotations

import ast
import difflib
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from replaytrace.errors import ReplaytraceError
from replaytrace.log._decoder import Tracker
from replaytrace.log.chunks import DamagedError
from replaytrace.log.definitions import Definitions
from replaytrace.log.model import Change
from replaytrace.log.steps import StepLog
from replaytrace.log.values import number_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

KINDS = ("argument", "assigned", "mutated", "deleted")
INTEGER, FLOAT = 1, 2

type Progress = Callable[[float, float], None]
type Path = tuple[tuple[bool, Any], ...]


class Site(NamedTuple):
    """What many changes have in common."""

    scope: int
    """The code that owns the variable; -1 for a global."""
    name: str
    code: int
    """With `line`, where it was changed."""
    line: int
    kind: int
    """A position in KINDS, or just past them for a result."""
    type: str
    cut: bool
    numeric: int
    """INTEGER or FLOAT if the row's `number` holds the value or its bits, else 0."""
    borrowed: bool
    """Whether the variable is a closure's."""


class Selection(NamedTuple):
    """The variables to follow. Unless `with_objects` is set, all their values are plain."""

    names: frozenset[str]
    with_objects: bool


class Batch(NamedTuple):
    """Changes as columns."""

    step: NDArray[np.int64]
    call: NDArray[np.int64]
    site: NDArray[np.int64]
    """A position in `sites`."""
    number: NDArray[np.int64]
    object: NDArray[np.int64]
    holder: NDArray[np.int64]
    """The object whose attribute or item changed. Like `object`, it is -1 if there is none."""
    texts: list[str | None]
    """None where the number tells it."""
    notes: list[str | None]
    """What was stored past the preview, if anything."""
    sites: list[Site]
    """The batches of one pass share this list, which only grows."""


def number_in(bits: int, numeric: int) -> int | float | None:
    """Decode the number that a row stores as 64 bits, or return None if the value is no number."""
    return struct.unpack("d", struct.pack("q", bits))[0] if numeric == FLOAT else bits if numeric else None


def batches(
    steps: StepLog,
    start: int = 0,
    stop: int | None = None,
    root: str | None = None,
    path: Path = (),
    progress: Progress | None = None,
    result_name: str | None = None,
    only: Selection | None = None,
    own_only: bool = False,
) -> Iterator[Batch]:
    """The changes made in a range of steps. With `result_name`, what calls return is among them by that name.

    With `own_only`, a change to an object is given for the globals and the running frame, and not for other frames.
    """
    import numpy as np

    # Following every variable, each change of a shared object is written out many times, so less of it is.
    text_limit, object_limit = (1000, 256) if root is None else (10_000, 4096)
    stop = steps.count if stop is None else min(stop, steps.count)
    tracker = Tracker(steps.definitions, text_limit, object_limit, number_of, root, path, result_name, own_only)
    if only:
        tracker.narrow(*only)
    sites: list[Site] = []
    for index in steps.indexes(start, stop):
        try:
            with steps.reading(index) as payload:
                tracker.load(payload, steps.boundaries[index])
                if start > steps.boundaries[index]:
                    tracker.skip_to(start - 1)
                while found := tracker.advance(stop):
                    cells, texts, notes = found
                    rows = np.frombuffer(cells, np.int64).reshape(-1, 6)
                    inside = (rows[:, 0] >= start) & (rows[:, 0] < stop)
                    if not inside.all():
                        kept = inside.nonzero()[0].tolist()
                        rows, texts, notes = rows[inside], [texts[row] for row in kept], [notes[row] for row in kept]
                    if progress:
                        progress(max(tracker.step - start, 0), stop - start)
                    sites += map(Site._make, tracker.sites[len(sites) :])
                    if texts:
                        step, call, site, number, id, holder = rows.T
                        yield Batch(step, call, site, number, id, holder, texts, notes, sites)
        except DamagedError as error:
            steps.report(error.problem)
            return


def _rows(steps: StepLog, batch: Batch, label: str | None = None) -> Iterator[tuple[Change, int, bool]]:
    """Each change, with the object whose attribute or item it is, and whether the variable is a closure's."""
    codes = steps.definitions.codes
    for row, (step, call, site, bits, id, holder) in enumerate(
        zip(*(column.tolist() for column in batch[:6]), strict=True)
    ):
        scope, name, code, line, kind, type, cut, numeric, borrowed = batch.sites[site]
        number, text = number_in(bits, numeric), batch.texts[row]
        on_entry = KINDS[kind] == "argument" or not 0 <= step < steps.count
        yield (
            Change(
                step,
                call,
                codes[scope].function if scope >= 0 else "<module>",
                label or name,
                codes[code].file if code >= 0 else "",
                line,
                KINDS[kind],
                type,
                repr(number) if text is None else text,
                number,
                id if id >= 0 else None,
                cut,
                batch.notes[row],
                str(step) if on_entry else steps.step(step).block.moment(step, line),
            ),
            holder,
            borrowed,
        )


def changes(steps: StepLog, start: int, stop: int | None, own_only: bool = False) -> Iterator[Change]:
    """Yield the changes of every variable in a range of steps."""
    return (row[0] for batch in batches(steps, start, stop, own_only=own_only) for row in _rows(steps, batch))


def parse_name(definitions: Definitions, name: str) -> tuple[str, Path]:
    """The variable and the way down from it. A bare attribute's name stands for `self.name`."""
    path: list[tuple[bool, Any]] = []
    try:
        node = ast.parse(name.strip(), mode="eval").body
        while isinstance(node, ast.Attribute | ast.Subscript):
            key = node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice)
            if not isinstance(key, str | bytes | int | float | None):
                raise ValueError
            path.insert(0, (isinstance(node, ast.Attribute), key))
            node = node.value
        if not isinstance(node, ast.Name):
            raise ValueError
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise ReplaytraceError(
            f"`{name}` is not a variable. Give a name, with attributes or literal keys if you like: total, self.items, "
            "prices['tea']. For any expression, use `replaytrace eval --at FILE:LINE@all`."
        ) from None
    known = {slot for code in definitions.codes for slot in code.slots}.union(definitions.names)
    for word in [node.id, *(key for attribute, key in path if attribute)]:
        if word not in known and not any(word in kind.fields for kind in definitions.types):
            close = difflib.get_close_matches(word, sorted(known), 3)
            advice = f"Did you mean {' or '.join(close)}?" if close else "`replaytrace show --at end` lists some."
            raise ReplaytraceError(f"Nothing named `{word}` was recorded. {advice}")
    return node.id, tuple(path)


def history(
    steps: StepLog,
    name: str,
    functions: set[str] | None,
    call_id: int | None,
    start: int,
    stop: int | None,
    backwards: bool,
    progress: Progress | None,
) -> Iterator[Change]:
    """Yield the changes of one variable, attribute or item in a range of steps."""
    root, path = parse_name(steps.definitions, name)
    label = root + "".join(f".{key}" if attribute else f"[{key!r}]" for attribute, key in path)

    def between(low: int, high: int | None) -> Iterator[Change]:
        repeats = _Repeats()
        for batch in batches(steps, low, high, root, path, progress):
            for change, holder, borrowed in _rows(steps, batch, label):
                # A global, and an attribute of `self`, belong to no call.
                lasting = change.function == "<module>" or (root == "self" and holder >= 0)
                if call_id is not None and not lasting and change.call_id != call_id:
                    continue
                if (functions is None or change.function in functions) and repeats.is_news(change, holder, borrowed):
                    yield change

    if not backwards:
        return between(start, stop)
    end = steps.count if stop is None else stop
    return (
        change
        for index in steps.readable(start, end, backwards=True)
        for change in reversed([*between(max(start, steps.boundaries[index]), min(end, steps.boundaries[index + 1]))])
    )


class _Repeats:
    """Several frames can hold one object or one cell under the same name. Each change of it is told once."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[int, int]] = {}
        self._holders: dict[int, int] = {}
        self._in_closure: Change | None = None

    def is_news(self, change: Change, holder: int, borrowed: bool) -> bool:
        inner = self._in_closure
        if borrowed:
            self._in_closure = change
        elif inner and inner.value == change.value and inner.function.startswith(change.function + ".<locals>."):
            self._in_closure = None
            return False
        # Once the variable names another object, its attribute or item is news even if that object was seen before.
        frame = -1 if change.function == "<module>" else change.call_id
        moved = self._holders.get(frame) != holder
        if len(self._holders) > 500_000:
            self._holders.clear()
        self._holders[frame] = holder
        key = ~holder if holder >= 0 else change.object_id
        if key is None:
            return True
        if len(self._last) > 500_000:
            self._last.clear()
        text, step = self._last.get(key, (None, None))
        self._last[key] = hash((change.value, change.note)), change.step
        if change.kind == "argument":
            return text is None or (not change.cut and text != self._last[key][0])
        if text != self._last[key][0]:
            return True
        return step != change.step and (change.cut or (change.kind == "assigned" and (holder < 0 or moved)))
