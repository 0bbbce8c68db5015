"""The program cannot tell that it is recorded: its output, errors and exit code are those of plain Python."""

import sys
from pathlib import Path

import pytest

from tests.conftest import Workspace

PROGRAMS = sorted(Path(__file__).parent.glob("programs/same/*.py"))

SELF_PORTRAIT = """
    import sys
    spec = __spec__ and __spec__.name
    print(__name__, spec, __package__, type(__loader__), globals().get("__file__"), sorted(globals()))
    print(sys.argv, sys.orig_argv[1:], sys.path, sys.flags, sys.warnoptions, sys._xoptions)
    print(sys._getframe().f_back is None, sys.gettrace(), sys.getprofile(), sys.getrecursionlimit())
    raise LookupError("the end")
"""


def assert_same(ws: Workspace, *arguments: str, detail: str = "blocks", **options: object) -> Path:
    plain = ws.python(*arguments, code=None, **options)
    recording = ws.new_path()
    command = ["record", "-q", "-o", recording, "--detail", detail, sys.executable, *arguments]
    recorded = ws.run(*command, code=None, **options)
    assert (recorded.stdout, recorded.stderr, recorded.returncode) == (plain.stdout, plain.stderr, plain.returncode)
    assert plain.stdout or plain.stderr or plain.returncode
    return recording


@pytest.mark.parametrize("detail", ["inputs", "blocks", "lines"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_program_behaves_as_under_plain_python(ws: Workspace, program: Path, detail: str) -> None:
    ws.write(program.name, program.read_bytes())
    assert_same(ws, program.name, detail=detail)


@pytest.mark.parametrize(
    "arguments",
    [
        ["app.py", "-x", "two words"],
        ["dossier é/app.py"],
        ["link.py"],
        ["-m", "app", "--flag"],
        ["-m", "package"],
        ["-mpackage.tool"],
        ["package"],
        ["-c", "import sys; print(sys.argv, sys.path, sorted(globals())); 1 / 0", "one"],
        ["-O", "-W", "error", "-X", "utf8", "app.py"],
        ["-uB", "app.py"],
        ["-P", "app.py"],
        ["-I", "app.py"],
        ["-S", "app.py"],
        ["-m", "missing"],
    ],
    ids=" ".join,
)
def test_every_way_to_start_python(ws: Workspace, arguments: list[str]) -> None:
    for name in "app.py", "dossier é/app.py", "package/__main__.py", "package/tool.py":
        ws.write(name, SELF_PORTRAIT)
    ws.write("package/__init__.py", "")
    (ws.root / "link.py").symlink_to("package/tool.py")
    assert_same(ws, *arguments)


@pytest.mark.parametrize(
    "source",
    [
        "raise SystemExit(3)",
        "raise SystemExit('a message')",
        "raise SystemExit(259)",
        "raise KeyboardInterrupt",
        "def broken(:",
        "import os; print('lost'); os._exit(7)",
        "import sys; sys.excepthook = lambda *error: print('hook', error[2].tb_next); 1 / 0",
        "import atexit; atexit.register(lambda: 1 / 0) and None; import sys; sys.stderr.close(); print('x')",
        "import threading, time; threading.Thread(target=lambda: (time.sleep(0.05), print('late'))).start()",
        "class Last:\n    def __del__(self): print('at the very end')\nlast = Last()",
        "import warnings; warnings.warn('mind'); warnings.warn('above', stacklevel=2)",
        "raise ExceptionGroup('both', [ValueError(1), KeyError(2)])",
    ],
)
def test_every_way_to_end(ws: Workspace, source: str) -> None:
    ws.write("app.py", source + "\n")
    assert_same(ws, "app.py")


@pytest.mark.parametrize(
    "source",
    [
        "\ufeffword = 'é€'\r\nprint(ascii(word))\r\n".encode(),
        "# coding: latin-1\nword = 'é'\nprint(ascii(word))\n".encode("latin-1"),
        "# -*- coding: shift_jis -*-\nword = '表'\nprint(ascii(word))\n".encode("shift_jis"),
    ],
    ids=["BOM and CRLF", "latin-1", "shift_jis"],
)
@pytest.mark.parametrize("locale", ["C.UTF-8", "POSIX"])
def test_source_is_decoded_as_python_decodes_it(ws: Workspace, source: bytes, locale: str) -> None:
    ws.write("café.py", source)
    env = {"LC_ALL": locale, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    recording = assert_same(ws, "café.py", env=env)
    word = ws.json("show", recording, "--at", "end")["locals"]["word"]
    assert f"word = {word}" in ws.run("show", recording, "--at", "end").stdout
    assert ws.run("replay", recording, env=env).stdout == ws.python("café.py").stdout
