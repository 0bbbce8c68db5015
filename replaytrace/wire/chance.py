"""What the engine and the `chance` action exchange about the chances that a run took. None of it is stored.

A run's *luck* is all that chance decided in it: its random draws, its clock readings and its threads' turns. Each is
listed with the place in the source that it belongs to, so that a run of edited sources can be given the same luck.
"""

from __future__ import annotations

# The sources of chance that the runtime reports as a run first uses each. The engine finds `HASHES` in the sources.
THREADS, TASKS, DRAWS, CLOCK, TIMER, HASHES = "threads", "tasks", "draws", "clock", "timer", "hashes"
SOURCES = frozenset((THREADS, TASKS, DRAWS, CLOCK, TIMER, HASHES))

# Other facts that it reports in the same way.
LEFT = "left"  # The run left the recorded order of inputs.
FASTER = "faster"  # It did some work in much less time than the recording shows.
LOST = "lost"  # It could not be given all the recorded luck that it asked for.
NUMPY = "numpy"  # It seeded a generator of numpy's, whose single draws cannot be kept.

LUCK_FILE, LEDGER_FILE = "luck", "ledger"  # in the rerun's folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, TypedDict

    type Line = tuple[str, int]  # a file, and a line of its recorded source
    type Place = tuple[int, tuple[Line, ...]]  # a thread, and its innermost lines of the user's code
    type Turn = tuple[int, int, int, bool]  # a thread; the place and the visit that ended its turn; was it preempted
    type Spent = tuple[int, int, int, int]  # microseconds of work, of waiting and of outside calls; how many calls

    # Who asked; the input's name and key; its id, or -1; the step; the value; whether it can matter to the program.
    type Draw = tuple[Place, str, Any, int, int, Any, bool]
    # The same, and then the time since the start and what the run had spent it on.
    type Reading = tuple[Place, str, Any, int, int, Any, bool, int, Spent]

    class Luck(TypedDict):
        """All that chance decided in a run, in order."""

        draws: list[Draw]
        readings: list[Reading]
        turns: list[Turn]

    class Edit(TypedDict):
        """How the lines of an edited file follow from the recorded ones."""

        lines: dict[int, int]  # new line -> recorded line; an added line is absent
        changed: set[int]  # the recorded lines whose text is gone

    class Variation(TypedDict, total=False):
        """How one trial's luck differs from the recorded luck. An empty one differs in nothing."""

        seed: int
        turns: list[Turn]  # repeat these instead of the recorded turns
        keep_turns: int  # repeat only this many turns
        shuffle: int  # after the turns, schedule by the seed, with stalls of at most this many microseconds
        serial: int  # after the turns, run each thread until it waits; this says which comes next
        hold: tuple[int, int]  # with `serial`: the place and the visit at which one thread is held back
        redraw: float  # the share of the random draws to make anew
        draw_seeds: dict[int, int | None]  # by a recorded draw's index: another seed for it, or None to keep it
        later: int  # nanoseconds to add to the time of day
        delays: dict[int, int]  # by a recorded reading's index: nanoseconds to add to it and to all later ones
        hash_seed: int  # the engine applies this, as it needs a new process

    class Chance(TypedDict, total=False):
        """Report the sources of chance that a rerun uses, and list, keep or vary its luck."""

        module: Literal["chance"]
        tests: list[str]  # those that failed; chance in other tests is not reported
        import_draws: bool  # whether a seed that a library draws as it is imported can matter
        survey: bool  # write the run's luck to `LUCK_FILE`
        luck: Luck  # give the run this luck
        edits: dict[str, Edit]
        pace: bool  # move the kept clock readings where the run works or waits much less, or much more
        own_time: bool  # leave the recorded order at the first timer or task, and go by the work that the run does
        variations: list[Variation]  # try each in a copy of the process, and list the copies in `LEDGER_FILE`
        first_use: int | None  # the step at which the recording first used chance, where the trials will begin
        alone: bool  # try the first in the process itself, to its end
        seconds: float  # start no copy after this long
        copy_seconds: float  # the time limit of each
        details: bool  # each copy reports its own luck
