"""The compiled core of the traced process.

Code is either the program's or the runtime's. In *runtime mode* swapped functions act as the originals,
nothing is recorded, `id()` is the real address, and no other thread takes over unless the runtime lets it.
"""

from collections.abc import Callable, Sequence
from types import CodeType, FrameType
from typing import Any, NoReturn

from replaytrace.wire.annotation import Name

def pack(value: object) -> bytes:
    """Encode None, bool, int, float, str, bytes-like, tuple, list and dict; anything else is a TypeError."""

def unpack(data: bytes) -> Any:
    """Decode what `pack` encoded."""

def swap(owner: object, name: str, handler: Callable[..., Any]) -> None:
    """Send the program's calls of a C function, method or slot to `handler(real, *args, **kwargs)`.

    `owner` is a module or a type. `name` is a function, method or class method, or one of `__init__`, `__new__`
    and `__next__`. The handler runs in runtime mode, and gets `self` or the class as its first argument after `real`.
    """

def blocking[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a C function that may block, letting other threads and signal handlers run meanwhile."""

def call_hidden[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call in runtime mode with the runtime's frames hidden, so that warnings name the program's line."""

def call_program[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call back into the program: it is recorded, its inputs are intercepted, and our frames are hidden."""

def call_runtime[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Enter runtime mode for one call. Wrap any callback that the program or sys.monitoring will invoke."""

def program_frame() -> FrameType | None:
    """The innermost frame of the program."""

def step() -> int:
    """The number of the current step; -1 before the first."""

def stop_at(step: int, callback: Callable[[FrameType], object] | None) -> None:
    """Call back once, in runtime mode, as that step begins, with its frame. An exception goes to the program."""

def watch_instructions(code: CodeType, callback: Callable[[CodeType, int], object] | None) -> None:
    """Call back, in runtime mode, before each instruction of a recorded code object. It may return DISABLE."""

def assigned(name: str | None, owner: object) -> None:
    """Record a variable of the running frame, or the object whose attribute or item an action has assigned."""

def refresh() -> None:
    """Record the variables of every frame of this thread anew, after an action changed some."""

def in_scope(code: CodeType) -> bool:
    """Whether the steps of this code object are recorded."""

def object_id(value: object) -> int | None:
    """The id that the log gives this mutable object, if it has met it."""

def origin_step(error: BaseException) -> int:
    """The step at which recorded code first met this exception, or -1."""

def limit_steps(last: int) -> None:
    """Stop the run with reason `budget` when it passes that step."""

# The rest is for the runtime's core alone.

callbacks: dict[str, Callable[..., object]]

def call_caller[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call as whoever called the current handler: the program, or the runtime."""

def call_original[T](function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a swapped function as the program, without coming back to its handler."""

def swap_native(
    owner: object, name: str, kind: str, handler: Callable[..., Any] | None = None, extra: object = None
) -> None:
    """Swap in one of the handlers of hooks.c or inputs.c in csrc/recorder. `extra` is what that handler needs."""

def pinned[F](builtin: F) -> F:
    """Return a copy of a builtin that a library such as time-machine cannot redirect."""

def as_method(function: Callable[..., Any]) -> Any:
    """Wrap a callable so that it binds to an instance, as a function in a class does."""

def watch_prints(out: object, err: object) -> None:
    """Name the program's standard output and error streams, for the hook on their `write`."""

def hide_frames(error: BaseException) -> None:
    """Remove the runtime's frames from an exception's traceback."""

def print_error(error: BaseException) -> None:
    """Report an uncaught exception as the interpreter does."""

def read_events(path: bytes, lazy: tuple[str, ...]) -> list[tuple[Any, ...]]:
    """Decode a file of events. For inputs with the `lazy` names, long results are given as slices of the file."""

def codes() -> list[CodeType]:
    """Return the code objects that are recorded."""

# The life of the process

def prepare(services: dict[str, Any], disable: object) -> None:
    """Start the recorder. `services` are the Python functions that it calls, and `disable` is sys.monitoring's."""

def open_log(prefix: bytes, max_size: int, keep_steps: bool, from_zero: bool) -> int:
    """Start a log whose files begin with `prefix`. Return 0, or the errno that keeps it from being written."""

def keep_newest(steps: int) -> None:
    """Keep only about this many of the newest steps on disk. 0 keeps them all."""

def share_chunks(table: bytes) -> None:
    """Write only the header of each chunk of steps in `table`: a first step and a checksum each, as native uint64."""

def save_log() -> tuple[int, int]:
    """Put the open chunks aside before `fork`. Return the log's size (-1 if it is broken) and the run's nanoseconds."""

def resume_log(prefix: bytes, keep_steps: bool, elapsed: int) -> int:
    """In a copy of the process, write what follows `save_log` to new files. Return 0, or an errno."""

def join_frame(frame: FrameType) -> None:
    """Start recording in the middle of a running frame."""

def end_steps() -> None:
    """Stop recording steps. Inputs are still logged."""

def close_log() -> None:
    """Write out the unfinished chunks and close the log."""

def set_detail(stepping: bool, lines: bool) -> None:
    """Choose whether steps are recorded, and whether each line is one."""

def write_format_1() -> None:
    """Write steps exactly as the recorder of format 1 did, so that a rerun of such a recording matches it."""

def follow_variables(names: tuple[str, ...]) -> None:
    """Check the variables with these names after every step, and keep more of each string."""

def watch_exec(builtins: object) -> None:
    """Pass the source given to `exec`, `eval` and `compile` on to the `code_added` and `compiled` services."""

def classifies(opcode: int) -> bool:
    """Return whether the bytecode analysis knows what an opcode does."""

def count_safepoints() -> None:
    """Start counting safepoints, the places at which a rerun can repeat a thread switch or a signal."""

def intercept() -> None:
    """Turn the swapped functions on. Until now they act as the originals."""

def hide_boot() -> None:
    """Hide the frames that started the runtime from the program."""

def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""

def exit(status: int, interrupted: bool) -> NoReturn:
    """End the process as the interpreter would, with this status, or by SIGINT if `interrupted`."""

def fork() -> int:
    """fork(2) alone, with none of the interpreter's handlers."""

def set_item(record: object, index: int, value: object) -> None:
    """Set a field of a struct sequence, such as `sys.flags`."""

def replace_hashes(seed: int, objects: list[Any], format: int) -> None:
    """Make identity hashes depend on `seed` instead of addresses. `objects` are those that exist already."""

def relocate_folders(pairs: list[tuple[bytes, bytes]]) -> None:
    """Have the interpreter read the second folder of a pair wherever it is given the first. The first match counts."""

def relocate_calls(library: bytes) -> None:
    """Extend `relocate_folders` to the files that a shared library reads."""

def address_formatter() -> int:
    """Return the address of a stand-in for `PyUnicode_FromFormat`, whose `%p` repeats in a rerun."""

def diverge() -> None:
    """Mark a fork as changed: new objects get addresses apart from the recorded ones, and timers can be beaten."""

# Events

def write_input(name: str, key: object, sent: object, ok: bool, result: object, micros: int = -1) -> None:
    """Log an input. A negative `micros` stands for the real time since the start."""

def annotate(name: Name, payload: object) -> None:
    """Log an annotation: a named fact about the run that is no input."""

def write_switches(descriptor: int, process: bytes) -> None:
    """From now on, write a line of text to this descriptor whenever another thread takes over."""

def write_event(kind: int, operand: int) -> None:
    """Log an event that has one integer operand, such as a thread switch."""

def follow(events_file: bytes, identities: bytes) -> None:
    """Start replaying the parent's streams of events and identities."""

def set_mode(mode: int) -> None:
    """Tell the compiled code the journal's mode."""

def match_input(name: str, key: object, sent: object) -> tuple[bool, Any] | None:
    """Replay the events before the next recorded input. If that is this request, return its success and result."""

def peek_input() -> tuple[str, Any, Any, bool, Any, int] | None:
    """Return the next event's name, key, sent data, success, result and time, or None if it is no input."""

def pass_input(copy: bool) -> int:
    """Move past the next recorded input and return its time. With `copy`, write it to this run's log too."""

def events_left() -> bool:
    """Whether the parent's log has events that are not yet replayed."""

def add_safepoint() -> None:
    """Count one safepoint here."""

def set_alarm(safepoints: int) -> None:
    """Call the scheduler after that many more safepoints."""

def set_chaos(seed: int) -> None:
    """Switch threads at random safepoints, which the seed decides."""

def watch_young_objects(threshold: int) -> bool:
    """Find the collector's count of young objects, beside the `threshold` just set. Return whether it was found."""

def call_uncounted(function: Callable[[], object]) -> None:
    """Call a function, and let nothing that it allocates bring the next garbage collection nearer."""

def set_young_limit(limit: int) -> None:
    """Collect garbage at a safepoint once that many young objects exist. Zero means never."""

def on_signal(number: int, frame: FrameType | None) -> None:
    """The handler that Python calls for a signal. It puts the program's own handler off to a safepoint."""

# Threads

def new_thread() -> int:
    """Register a thread that is about to start, and return its number."""

def abandon_thread(number: int) -> None:
    """Forget a registered thread that could not be started."""

def thread_entry(job: tuple[int, Callable[..., object], tuple[Any, ...], dict[str, Any]]) -> Callable[[], object]:
    """Return the function that a new thread runs. `job` is its number, its function and the arguments."""

def thread_number() -> int:
    """Return the current thread's number in the log."""

def thread_numbers() -> list[int]:
    """Return the numbers of the live threads, except those that native code made."""

def set_ident(ident: int) -> None:
    """Set the identifier that the program sees for the current thread."""

def release_at_exit(thing: object) -> None:
    """Wake the threads parked on `thing` when the current thread ends."""

def pass_to(number: int) -> None:
    """Hand the run lock to that thread, and wait to get it back."""

def park(thing: object, timeout: float) -> bool:
    """Release the run lock until `wake(thing)`. Return False if the time ran out. A negative time-out is none."""

def wake(thing: object) -> None:
    """Wake threads that are parked on `thing`."""

def released() -> Sequence[tuple[int, bool]]:
    """Return the address of each thing released since the last call, and whether all its waiters may go on."""

def main_thread_number() -> int:
    """Return the number of the thread that runs signal handlers."""

def is_alive(number: int) -> bool:
    """Return whether that thread has begun and not ended."""

def safepoints_to_alarm() -> int:
    """Return how many of the safepoints given to `set_alarm` are left."""

def watch_places() -> None:
    """From now on, count each thread's visits to the place of each safepoint, and list the threads' turns."""

def end_turn_at(place: int, visits: int) -> bool:
    """Call the `quantum` service at that visit to that place; 0 is no place. Return False if the visit is past."""

def end_turns_by_chance(seed: int, spread: int) -> None:
    """Also call the `quantum` service at a place's n-th visit, with a chance of 1 in `n * spread`."""

def turns() -> list[tuple[int, int, int, bool]]:
    """Return each turn since `watch_places`: its thread, the place and visit that ended it, and if it was preempted."""

def release_count() -> int:
    """Return a count that grows whenever a lock is released or a thread ends."""

def set_switch_interval(seconds: float) -> None:
    """Set how long a thread waits for the run lock before it asks for a switch."""

def follow_extensions() -> None:
    """Hook the GIL calls of newly loaded extension modules, so that dropping the GIL releases the run lock."""

# Calls of native libraries. core/linkage.py explains these.

def new_libraries() -> list[str]:
    """Return the paths of the shared libraries loaded since the last call. Some may be repeated."""

def redirect_calls(library: str, targets: dict[str, Any]) -> None:
    """Patch a library's table of functions. A target is a signature with a handler, or a C function's address."""

def c_function(library: str, function: str | int, result: str) -> Callable[..., Any]:
    """Return a callable for the C function at an address, or the one that `library` would find by that name."""

def c_string(address: int) -> bytes | None:
    """Return the C string at an address, or None for a null pointer."""

def calling_library() -> str:
    """Return the path of the library whose call the current handler serves."""

def get_errno() -> int:
    """Return the errno that the last C function called from a handler left."""

def set_errno(number: int) -> None:
    """Set the errno that the library finds when the current handler returns."""

# The C library's functions, on any thread. capture/native/__init__.py explains these.

def serve_libc(
    handler: Callable[[str, tuple[Any, ...], bool], int | None], machine_folders: tuple[bytes, ...], rerun: bool
) -> None:
    """Send the redirected calls to `handler(operation, arguments, on_native_thread)`. Repeat this after `os.fork`."""

def stop_serving_libc() -> None:
    """Call the handler no more. In a rerun, calls on the user's paths fail from now on."""

def redirect_libc(library: bytes, everything: bool) -> None:
    """Patch a library's calls on files, or `everything`. The empty name stands for the interpreter."""

def libc_caller() -> str:
    """Return the path of the library whose call the handler is serving."""

def mark_descriptor(fd: int, kind: int) -> None:
    """Say whose file a descriptor has: 0 for one that needs no handler, 1 for Python's, 2 for native code's."""

def openssl_generator() -> int:
    """Return the address of a RAND_METHOD whose bytes come from the handler, or else from the kernel."""

def checksum(data: bytes) -> int:
    """Return the checksum that the log uses for its chunks."""

def input_count() -> int:
    """Return how many inputs the log being written holds."""
