"""The job: what the engine asks of a traced process. It travels by `marshal`, and is never stored."""

from __future__ import annotations

DEBUG_TOPICS = ("inputs", "threads", "signals", "gc", "annotations", "simulate", "actions", "frames")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypedDict

    from replaytrace.wire.actions import Action
    from replaytrace.wire.annotation import Start

    class Debug(TypedDict):
        """What `REPLAYTRACE_DEBUG` asks for: some of `DEBUG_TOPICS`, and the absolute path to write to."""

        topics: list[str]
        file: str

    class Recorded(TypedDict):
        """A recorded process to run again. `events` and `identities` are paths of its streams, uncompressed."""

        start: Start
        events: str
        identities: str
        input_names: set[str]
        native: list[tuple[Any, ...]]  # the payloads of its `native` annotations
        declared: list[tuple[int, Any]]  # and of its `declared` ones

    class Job(TypedDict, total=False):
        """A job to record a process, or with `ancestors` to run a recorded one again."""

        folder: str  # the recording to write
        name: str  # of the process, as it was first recorded
        detail: str
        include: list[str]
        exclude: list[str]
        input_functions: list[str]
        max_size: int
        keep_newest: int  # how many of the newest steps to keep; 0 for all
        chaos: bool
        debug: Debug | None

        # Only when recording:
        launched: bool  # whether a launcher such as make started the process, which may then outlive it
        called: str  # the interpreter, as the command line spelled it
        seed: int  # of string hashes
        restore: dict[str, str | None]  # the environment variables that were changed to start the runtime

        # Only in a rerun:
        ancestors: list[Recorded]  # the target process last, after those that it came from by os.fork
        parent: str  # the recording to read
        scratch: str  # a folder that the sandbox leaves writable
        complete: bool  # whether the parent ran to its end
        recorded_steps: int
        sources: dict[str, str]  # file -> blob
        loads: list[tuple[str, str]]  # each file that was imported or run, and its blob, in order
        compiled: set[str]  # the files of the `compiled` annotations
        replaced_sources: dict[str, bytes]
        child_sources: dict[str, set[str]]  # the files whose code each child ran, if any source is replaced
        actions: list[Action]
        fork: bool
        live: bool  # whether the fork may reach the real world
        database: tuple[str | None] | None  # with `--database`: the recorded database that its server stands for
        unconfined: bool  # whether to run on a system that cannot confine native code
        readable: list[str] | None  # what may be read beside the machine's files; None for everything
        on_disk: dict[str, str]  # fingerprint -> path, for each file that was too large to store and has not changed
        echo: bool  # whether the program's output is shown
        keep_steps: bool
        max_steps: int | None
        parent_chunks: bytes  # the first step and checksum of each chunk of steps that need not be written again
        writable: list[str]  # folders that may be written beside `folder` and `scratch`
        served: bool  # whether this is a replay server's pass, or a copy of it
