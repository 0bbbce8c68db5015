from pathlib import Path

import pytest

from replaytrace import settings
from replaytrace.errors import ReplaytraceError
from tests.conftest import Workspace

TABLE = '[tool.replaytrace]\ndetail = "lines"\nmax-size = "2M"\ninclude = ["*/café/*"]\ncontracts = "my rules.py"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_table_is_read_from_a_folder_above(tmp_path: Path, encoding: str, newline: str) -> None:
    (tmp_path / "pyproject.toml").write_text(TABLE, encoding=encoding, newline=newline)
    (tmp_path / "src").mkdir()
    found = settings.load(tmp_path / "src")
    assert (found.detail, found.max_size, found.include) == ("lines", 2 << 20, ("*/café/*",))
    assert found.contracts == str(tmp_path / "my rules.py")
    assert found.model is None


@pytest.mark.parametrize(
    "text",
    ['[tool]\nreplaytrace = {model = "m"}', '[tool]\nreplaytrace.model = "m"', '[ tool . "replaytrace" ]\nmodel = "m"'],
)
def test_other_spellings_of_the_table(tmp_path: Path, text: str) -> None:
    (tmp_path / "pyproject.toml").write_text(text)
    assert settings.load(tmp_path).model == "m"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('detial = "lines"', "Did you mean 'detail'"),
        ("zzz = 1", "The settings are: directory, detail"),
        ('detail = "all"', "must be one of 'inputs', 'blocks', 'lines', not 'all'"),
        ("timeout = true", "positive number of seconds"),
        ('max-size = "big"', "a size such as"),
        ("include = [1]", "a list of strings"),
        ("detail = ", "not valid TOML"),
    ],
)
def test_mistakes_are_explained(tmp_path: Path, line: str, message: str) -> None:
    (tmp_path / "pyproject.toml").write_text(f"[tool.replaytrace]\n{line}\n")
    with pytest.raises(ReplaytraceError, match=message):
        settings.load(tmp_path)


def test_no_parser_is_imported_without_the_table(ws: Workspace) -> None:
    ws.write("pyproject.toml", '[project]\ndependencies = ["replaytrace"]\n[tool.ruff]\n')
    probe = "import sys; from replaytrace import settings; print(settings.load().file, 'tomllib' in sys.modules)"
    assert ws.python("-c", probe).stdout == "None False\n"
