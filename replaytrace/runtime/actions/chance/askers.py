"""Finds who asks for a random draw or a clock reading: the place in the user's code, and the purpose."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.core.places import edits, recorded_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.chance import Line, Place

# What an answer is for: the program's logic; a log, a name or the like; a wait's time-out; a timer of an event loop.
PROGRAM, INCIDENTAL, WAITING, LOOP_TIMER = range(4)

_LINES = 2  # of a place: a helper that is called from a new line is another place
_WAITERS = ("/asyncio/", "/threading.py", "/queue.py", "/selectors.py", "/concurrent/futures/", "/subprocess.py")
_WAITERS += ("/multiprocessing/", "/socket.py", "/socketserver.py", "/sched.py", "/anyio/")  # type: ignore[assignment]
_BYSTANDERS = (
    *("/logging/", "/loguru/", "/structlog/", "/tempfile.py", "/_pytest/", "/unittest/", "/tqdm/", "/rich/"),
    *("/http/", "/email/", "/requests/", "/urllib3/", "/httpx/", "/httpcore/", "/multiprocessing/"),
)
_RELAYS = ("/random.py", "/secrets.py", "/uuid.py")  # They draw for their caller.

_purposes: dict[str, int | None] = {}  # by a library's file; None for a relay


def _purpose(file: str) -> int | None:
    if file not in _purposes:
        waits, stands_by = (any(part in file for part in parts) for parts in (_WAITERS, _BYSTANDERS))
        purpose = WAITING if waits else INCIDENTAL if stands_by else PROGRAM
        _purposes[file] = None if file.endswith(_RELAYS) else purpose
    return _purposes[file]


class Asker:
    """The program's frames at the moment at which it asks. A line that an edit added is left out of the place."""

    __slots__ = ("direct", "importing", "place", "purpose")

    def __init__(self) -> None:
        lines: list[Line] = []
        purpose, is_users = None, False
        self.importing = False  # whether a library asks while it is imported
        self.direct: Line | None = None  # the line, as now numbered, if the user's code asks for itself
        frame = _native.program_frame()
        while frame is not None and len(lines) < _LINES:
            file = frame.f_code.co_filename
            if _native.in_scope(frame.f_code):
                if purpose is None:
                    self.direct = file, frame.f_lineno
                is_users, purpose = True, PROGRAM if purpose is None else purpose
                if line := recorded_line(file, frame.f_lineno):
                    lines.append((file, line))
            elif purpose is None:
                purpose = _purpose(file)
                if purpose == WAITING and frame.f_code.co_name == "time" and frame.f_back:
                    purpose = WAITING if frame.f_back.f_code.co_name == "_run_once" else LOOP_TIMER
            elif not is_users and file.startswith("<frozen importlib"):
                self.importing = True
            frame = frame.f_back
        self.purpose = purpose if is_users and purpose is not None else INCIDENTAL if purpose == PROGRAM else WAITING
        self.place: Place | None = (_native.thread_number(), tuple(lines)) if is_users else None


def is_changed(line: Line) -> bool:
    """Return whether the edit changed or removed a recorded line."""
    return line[0] in edits and line[1] in edits[line[0]]["changed"]


class Keeper:
    """Hands out a run's draws or readings by the place that asks, in order. Each is known by its index."""

    def __init__(self, asked: list[tuple[Place, str, object]]) -> None:
        kept = {file: set(edit["lines"].values()) for file, edit in edits.items()}
        self._by_place: dict[object, list[int]] = {}
        for index in reversed(range(len(asked))):
            place, name, key = asked[index]
            # What a removed line asked for goes to the first new place that asks for the like, as the code may have
            # moved there.
            is_removed = any(file in kept and line not in kept[file] for file, line in place[1])
            self._by_place.setdefault((None if is_removed else place, name, key), []).append(index)

    def take(self, place: Place, name: str, key: object) -> int | None:
        """Return the index of the next answer for this place, or None if it has had them all."""
        waiting = self._by_place.get((place, name, key), self._by_place.get((None, name, key)))
        return waiting.pop() if waiting else None

    def knows(self, place: Place, name: str, key: object) -> bool:
        """Return whether the other run asked for this at this place."""
        return (place, name, key) in self._by_place

    def unused(self) -> list[int]:
        """Return the indexes that have not been handed out."""
        return [index for waiting in self._by_place.values() for index in waiting]
