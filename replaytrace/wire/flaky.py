"""What `flaky` exchanges with its two actions: `observe` lists accesses and draws, and `reorder` reorders tests."""

from __future__ import annotations

SEEN_FILE, ORDERS_FILE = "seen", "orders"  # in the rerun's folder

# What an expression does. READ and WRITE are about the variable, attribute or item that it names. The others are about
# the object that it gives: USE looks at its contents, CALL calls a method, ENTER takes a lock, and FILE names a path.
# LOOP looks at its contents at each turn of a loop, and is placed by the loop's variable.
READ, WRITE, USE, CALL, ENTER, FILE, LOOP = range(7)
WHOLE = "*"  # the key of an access to all that an object holds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, TypedDict

    from replaytrace.wire.chance import Line

    # ("const", value), ("name", name), (".", owner, name) or ("[", owner, key), where owner and key are paths too.
    type Path = tuple[Any, ...]
    # The number of the site; what it does; to what; with which key, if any; whether a call writes (None if unknown).
    type Watch = tuple[int, int, Path, Path | None, bool | None]
    type Span = tuple[int, int, int]  # the last line of an expression, its first column and its last
    type Actor = int | str  # a thread's number, or the name of an asyncio task
    # The site; the step; who; a number for the object; the key within it; whether it writes; the object's type.
    type Access = tuple[int, int, Actor, int, Any, bool, str]
    # The line that asked; the step; the result as text; the indexes of its first and last draw in the run's luck.
    type Drawn = tuple[Line, int, str, int, int]

    class Observe(TypedDict, total=False):
        """Write what the run was seen to do to `SEEN_FILE`."""

        module: Literal["observe"]
        # By file: where an instruction may do the access, best first; whether an `x += 1` stores it; and the access.
        sites: dict[str, list[tuple[list[Span], bool, Watch]]]
        draws: bool  # list the results of `randint` and the like

    class Seen(TypedDict):
        """What `observe` saw, in order."""

        accesses: list[Access]
        drawn: list[Drawn]

    class Order(TypedDict, total=False):
        """Tests to run in one copy of the process."""

        tests: list[str]
        cut: int  # end the last test but one at this event: a line of the user's code, or a return to one

    class OrderResult(TypedDict):
        """One entry of `ORDERS_FILE`."""

        index: int
        outcomes: dict[str, str]
        events: int  # how many the test that was to be cut has had
        stack: list[tuple[str, int, int]]  # at the cut, innermost first: file, line, and that line's runs in the test

    class Reorder(TypedDict):
        """Run the collected tests in other orders, each in a copy of the process."""

        module: Literal["reorder"]
        orders: list[Order]
        seconds: float  # start no copy after this long
        copy_seconds: float
