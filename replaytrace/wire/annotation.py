"""The names and payloads of annotations: facts that a log holds for its readers, and that a replay skips."""

from __future__ import annotations

FORMAT = 2
"""The version of the recording format that this release writes."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, NotRequired, TypedDict

    type Name = Literal[
        "start", "environment", "source", "edition", "cell", "compiled", "module", "library", "thread", "print",
        "test", "task", "uncaught", "exec", "exit", "limit", "stop", "report", "doubt", "handling", "missing_locale",
        "native", "declared",
    ]  # fmt: skip
    type StopReason = Literal[
        "drift", "inconclusive", "budget", "deadlock", "exhausted", "done", "unconfined", "damaged"
    ]

    class Start(TypedDict, total=False):
        """The state that a process began with. A child of `os.fork`, and a partial recording, have few of these."""

        name: str
        pid: int
        clock: tuple[int, ...]  # the time of day and the monotonic clock, in nanoseconds
        detail: str
        forked_from: str
        partial: bool

        kind: str  # script, package, module or code
        target: str
        argv: list[str]
        arguments: list[str]  # the interpreter's
        called: str
        executable: str
        version: str
        libraries: dict[str, str]  # package -> version
        path: list[str]
        roots: list[str]  # the folders of the standard library and of installed packages
        prefixes: list[str | None]  # sys.prefix and the other attributes that say where Python is installed
        modules: list[str]  # those imported before the program began
        hides_unicodedata: bool  # the compiler's own import of that module is undone; older recordings lack this

        cwd: str
        environ: dict[str, str]
        zone: str
        zone_files: dict[str, str | None]  # /etc/localtime and the zone that TZ names -> the blob of its file
        locale_encoding: str
        utf8_mode: int
        ident: int  # of the main thread
        ignored_signals: list[int]
        descriptors: dict[str, Any]  # the standard streams, listings of the import path, and facts of the system

        format: int  # of the first recording, which decides what is an input; version 1 lacks this field
        seed: int
        ticks: bool  # whether safepoints were counted from the start
        include: list[str]
        exclude: list[str]
        input_functions: list[str]

    class Stop(TypedDict):
        """Why the runtime ended a rerun. A drift also gives the recorded request and the one that was made."""

        reason: StopReason
        message: str
        recorded: NotRequired[str]
        replayed: NotRequired[str]
