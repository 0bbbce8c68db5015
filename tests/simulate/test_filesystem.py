"""The simulated file system answers from what the parent saw, with the fork's changes on top."""

import itertools
import os
import random

import pytest

from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.wire import files, processes
from replaytrace.wire.status import MODE, MODIFIED, REGULAR, SIZE
from tests.simulate.recordings import NOW, Inconclusive, Recording, status

CREATE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


def read(disk, path, size=-1):
    disk.on_path("open", (path, os.O_RDONLY, 0), path, 90)
    return disk.on_open_file("read", (path, 90, size), None)


def write(disk, path, data):
    disk.on_path("open", (path, CREATE, 0o666), path, 91)
    disk.on_open_file("write", (path, 91), data)


@pytest.mark.parametrize(("position", "content"), [(0, b"old"), (1, b"old"), (2, b""), (3, b"new")])
def test_a_file_holds_what_it_held_where_the_fork_left_the_recording(position, content):
    parent = Recording()
    parent.add_open("/app/a", b"old")
    parent.add_open("/app/a", b"", CREATE)
    parent.add(files.WRITE, ("/app/a", 2), 3, b"new")
    parent.position = position
    assert read(parent.file_system(), "/app/a") == content


def test_a_new_file_has_the_time_of_the_clock_and_the_mode_of_the_umask():
    disk = Recording().file_system()
    write(disk, "/app/new", b"hello")
    found = disk.on_path("stat", ("/app/new",), "new")
    assert (found[MODE], found[SIZE]) == (REGULAR | 0o644, 5)
    assert 0 <= found[MODIFIED] - NOW < 10


def test_a_rename_moves_the_content_and_shows_in_a_listing():
    parent = Recording()
    parent.add("file.listdir", ("/app",), ("b", "a"))
    parent.add_open("/app/a", b"text")
    disk = parent.file_system()
    disk.on_path("rename", ("/app/a", "/app/c"), "a", other="c")
    assert disk.on_path("listdir", ("/app",), ".") == ("b", "c")
    assert read(disk, "/app/c") == b"text"
    with pytest.raises(FileNotFoundError) as caught:
        disk.on_path("stat", ("/app/a",), "a")
    assert caught.value.filename == "a"


def test_a_path_that_the_parent_never_used_is_not_made_up():
    with pytest.raises(Inconclusive, match="/app/other, which the recording does not hold"):
        read(Recording().file_system(), "/app/other")


def test_of_a_large_file_only_the_recorded_part_is_known():
    parent = Recording()
    parent.add_open("/app/big", None, size=1 << 30)
    parent.add(files.READ, ("/app/big", 1, 4), b"head")
    disk = parent.file_system()
    assert read(disk, "/app/big", 4) == b"head"
    with pytest.raises(Inconclusive, match="that part of /app/big"):
        disk.on_open_file("read", ("/app/big", 90, 4), None)


def test_an_error_that_the_tree_cannot_explain_is_repeated():
    parent = Recording()
    parent.add("file.mkdir", ("/app/out", 0o777), OSError(28, "No space left on device"))
    with pytest.raises(OSError, match="No space left"):
        parent.file_system().on_path("mkdir", ("/app/out", 0o777), "out")


def test_a_file_that_a_child_made_appears_once_the_child_has_run():
    parent = Recording()
    parent.add("file.stat", ("/app/out",), FileNotFoundError(2, "No such file or directory"))
    parent.add(processes.SYSTEM, ("make", "/app"), (0, None, ()))
    parent.add("file.stat", ("/app/out",), status(9))
    children = parent.children()
    disk = parent.file_system(children)
    for _ in range(3):
        with pytest.raises(FileNotFoundError):
            disk.on_path("stat", ("/app/out",), "out")
    children.start(processes.SYSTEM, ("make", "/app"), None, (), None)
    assert disk.on_path("stat", ("/app/out",), "out")[SIZE] == 9


@pytest.mark.parametrize(("data", "changed"), [(b"same", []), (b"other", ["/app/a"])])
def test_a_file_counts_as_changed_only_if_other_bytes_were_written(data, changed):
    parent = Recording()
    parent.add_open("/app/a", b"", CREATE, existed=False)
    parent.add(files.WRITE, ("/app/a", 1), 4, b"same")
    disk = parent.file_system()
    write(disk, "/app/a", data)
    assert disk.changed_files(2) == changed


def test_the_pieces_of_a_large_file_read_as_the_file_would():
    chance = random.Random(1)
    for _ in range(200):
        content, model = Content(None, 40), [None] * 40
        for _ in range(8):
            offset, data = chance.randrange(45), chance.randbytes(chance.randrange(12))
            if chance.random() < 0.2:
                content.resize(offset + 1)
                model = (model + [0] * 46)[: offset + 1]
            else:
                content.write(offset, data)
                model += [0] * (offset - len(model))
                model[offset : offset + len(data)] = data
            offset, length = chance.randrange(45), chance.randrange(1, 30)
            known = bytes(itertools.takewhile(lambda byte: byte is not None, model[offset : offset + length]))
            assert content.read(offset, length) == (known if known or offset >= len(model) else None)
