"""Makes the simulators of files, children and databases for the running process, from its journal and its clock."""

from __future__ import annotations

from replaytrace.runtime.capture import clock, signals, system
from replaytrace.runtime.capture.files import handles, pipes
from replaytrace.runtime.core import descriptors, journal, scheduler, session, unordered
from replaytrace.runtime.simulate.children import SimulatedChildren
from replaytrace.runtime.simulate.databases import ScratchDatabases
from replaytrace.runtime.simulate.filesystem.simulator import SimulatedFileSystem, Start

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.runtime.capture.sqlite.operations import Library

_children: SimulatedChildren | None = None
_files: SimulatedFileSystem | None = None
_inherited_files: tuple[int, dict[int, bytes | str | None]] | None = None


def become_child() -> None:
    """In a child of `os.fork`, drop the parent's simulators, and note which files are open and how many were opened."""
    global _children, _files, _inherited_files
    _children = _files = None
    for pipe in pipes.by_label.values():
        pipe.inherited = True
    open_files = [each for each in descriptors.table.values() if isinstance(each, handles.File)]
    _inherited_files = handles.opened, {each.serial: each.snapshot for each in open_files}


def children() -> SimulatedChildren:
    """Return this process's simulated children."""
    global _children
    _children = _children or SimulatedChildren(
        journal, scheduler.wait, pipes.by_label, lambda until: files().changed_files(until), signals.child_killed
    )
    return _children


def files() -> SimulatedFileSystem:
    """Return this process's simulated file system."""
    global _files
    if _files is None:
        inherited = session.start["descriptors"]
        user, group = inherited["system"]["getuid"], inherited["system"]["getgid"]
        start = Start(session.start["cwd"], inherited["time"], user, group, inherited["listings"], session.sources)
        native = unordered.recorded(), lambda: unordered.served
        _files = SimulatedFileSystem(
            journal, clock.peek_time_ns, start, children(), lambda: system.umask, _inherited_files, *native
        )
    return _files


def databases(library: Library) -> ScratchDatabases:
    """Make the scratch databases for one load of the `_sqlite3` module."""
    made = ScratchDatabases(journal, scheduler.wait, library, files, lambda: session.scratch)
    session.on_checkpoint.append(made.abandon_copies)
    return made
