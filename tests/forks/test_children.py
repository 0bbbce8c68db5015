"""A fork hands back what its children answered, so it must notice when its change would have reached one."""

import pytest

from tests.conftest import Workspace
from tests.forks.helpers import Program

POOL = """
    import multiprocessing

    def work(n):
        return n * int(rate)

    rate, label = open("config.txt").read().split()
    with multiprocessing.get_context("fork").Pool(1) as pool:  # pool
        found = pool.map(work, [1, 2])
    print(label, found)  # print
"""

FILES = """
    import subprocess, sys
    read, unread, later = "1", "1", "1"
    with open("read.txt", "w") as file:  # write
        file.write(read)
    with open("unread.txt", "w") as file:
        file.write(unread)
    print(subprocess.run([sys.argv[1], "child"], capture_output=True, text=True).stdout)
    with open("later.txt", "w") as file:
        file.write(later)
"""


@pytest.mark.slow
def test_memory_that_a_child_inherits(ws: Workspace) -> None:
    ws.write("config.txt", "2 a")
    program = Program(ws, POOL)
    inherited = program.fork(program.at("pool"), set="rate=3")
    assert inherited.verdict == "inconclusive"
    assert "main.1 inherits the change" in inherited.reason
    unused = program.fork(program.at("pool"), set="label='b'")
    assert (unused.verdict, unused.stdout) == ("changed", "b [2, 4]\n")
    assert program.fork(program.at("print"), set="rate=3").verdict == "same"
    trials = program.recording.sweep(program.at("pool"), "rate=[2, 3]")
    assert [trial.verdict for trial in trials] == ["same", "inconclusive"]


def test_an_edited_input_that_a_child_inherits(ws: Workspace) -> None:
    ws.write("config.txt", "2 a")
    source = """
        import os
        rate, label = open("config.txt").read().split()
        if not os.fork():
            os._exit(int(rate))
        print(label, os.wait()[1])
    """
    program = Program(ws, source)
    assert program.fork(input="config.txt='3 a'").verdict == "inconclusive"
    assert program.fork(input="config.txt='2 b'").verdict == "changed"


def test_a_file_that_a_python_child_reads(ws: Workspace) -> None:
    ws.write("child", "print(open('read.txt').read())")
    program = Program(ws, FILES.replace("sys.argv[1]", "sys.executable"))
    forked = program.fork(program.at("write"), set="read='2'")
    assert forked.verdict == "inconclusive"
    assert "reads read.txt" in forked.reason
    assert program.fork(program.at("write"), set="unread='2'").verdict == "changed"


def test_any_other_child_may_read_what_is_in_its_folder(ws: Workspace) -> None:
    ws.write("child", "cat read.txt")
    program = Program(ws, FILES, "sh")
    forked = program.fork(program.at("write"), set="read='2'")
    assert forked.verdict == "inconclusive"
    assert "`sh child` may read read.txt" in forked.reason
    assert program.fork(program.at("write"), set="later='2'").verdict == "changed"


def test_a_file_that_a_grandchild_may_read(ws: Workspace) -> None:
    ws.write("child", "import subprocess; subprocess.run(['cat', 'read.txt'])")
    program = Program(ws, FILES.replace("sys.argv[1]", "sys.executable"))
    assert program.fork(program.at("write"), set="read='2'").verdict == "inconclusive"


def test_a_database_that_a_child_reads(ws: Workspace) -> None:
    ws.write("child", "import sqlite3; print(sqlite3.connect('shop.db').execute('select * from prices').fetchall())")
    source = """
        import sqlite3, subprocess, sys
        price, label = 1, "a"
        with sqlite3.connect("shop.db") as db:  # write
            db.execute("create table prices (price)")
            db.execute("insert into prices values (?)", (price,))
        print(label, subprocess.run([sys.executable, "child"], capture_output=True, text=True).stdout)
    """
    program = Program(ws, source)
    forked = program.fork(program.at("write"), set="price=2")
    assert (forked.verdict, "reads shop.db" in forked.reason) == ("inconclusive", True)
    assert program.fork(program.at("write"), set="label='b'").verdict == "changed"


def test_a_database_that_a_user_defined_function_fills(ws: Workspace) -> None:
    source = """
        import sqlite3, subprocess
        price, label = 1, "a"
        with sqlite3.connect("shop.db") as db:  # write
            db.create_function("price", 0, lambda: price)
            db.execute("create table prices as select price()")
        print(label, subprocess.run(["true"]).returncode)
    """
    program = Program(ws, source)
    forked = program.fork(program.at("write"), set="price=2")
    assert (forked.verdict, "may read shop.db" in forked.reason) == ("inconclusive", True)
    assert program.fork(program.at("write"), set="label='b'").verdict == "changed"
