import pytest

from replaytrace.cli import record
from replaytrace.cli.main import parser_for
from replaytrace.runtime.core.scope import matches


@pytest.mark.parametrize(
    "line",
    [
        "python app.py",
        "-q -o out --force --detail lines python -m pkg -q --force",
        "--include a --include b/* --timeout 2.5 --until-failure 3 --tag x --chaos pytest -x",
    ],
)
def test_the_quick_parser_agrees_with_argparse(line):
    assert vars(record.parse_plainly(line.split())) == vars(parser_for("record").parse_args(line.split()))


@pytest.mark.parametrize("line", ["", "--help", "--detail all x", "--timeout soon x", "-o", "-o -q x", "--tag=a x"])
def test_the_quick_parser_leaves_the_rest_to_argparse(line):
    assert record.parse_plainly(line.split()) is None


@pytest.mark.parametrize(
    ("text", "pattern", "expected"),
    [("/a/b/c.py", "*/b/*", True), ("/a/bb/c.py", "*/b/*", False), ("/a/x1.py", "*x?.py", True), ("ab", "a", False)],
)
def test_globs(text, pattern, expected):
    assert matches(text, pattern) is expected


def test_the_hint_after_a_failure_opens_that_recording(ws):
    ws.write("app.py", "raise KeyError('jam')")
    hint = ws.run("record", "-o", "my run", "app.py", code=1).stderr.split("`")[-2]
    assert hint == "replaytrace show 'my run'"
    assert "KeyError" in ws.run("show", "my run").stdout
