import os
import pty
import subprocess
import sys

from tests.conftest import Workspace


def test_a_run_on_a_terminal_replays_into_a_pipe(ws: Workspace) -> None:
    ws.write(
        "app.py",
        """
        import os, subprocess, sys, termios
        name = input("name? ")
        print(name, sys.stdout.isatty(), sys.stdout.line_buffering, os.get_terminal_size(), len(termios.tcgetattr(0)))
        subprocess.run([sys.executable, "-c", "import sys; print('child', sys.stdout.isatty())"])
        """,
    )
    recording = ws.new_path()
    master, terminal = pty.openpty()
    try:
        os.write(master, b"Ada\n")
        command = ["replaytrace", "record", "-q", "-o", recording, sys.executable, "app.py"]
        subprocess.run(command, cwd=ws.root, env=ws.env, stdin=terminal, stdout=terminal, check=True, timeout=120)
    finally:
        os.close(master)
        os.close(terminal)
    shown = "name? Ada True True os.terminal_size(columns=0, lines=0) 7\nchild True\n"
    assert ws.run("replay", recording).stdout == shown


def test_the_output_of_a_child_that_outlives_its_parent_still_arrives(ws: Workspace) -> None:
    ws.write("app.py", 'import os\nos.system("(sleep 0.5; echo late) &")\nprint("early")\n')
    assert sorted(ws.run("record", "-q", "python", "app.py").stdout.split()) == ["early", "late"]


def test_closing_every_descriptor_leaves_the_recording_whole(ws: Workspace) -> None:
    recording = ws.record_source("import os\nos.closerange(3, 1 << 16)\nprint(os.open('app.py', os.O_RDONLY))\n")
    assert ws.run("replay", recording).stdout == "3\n"
