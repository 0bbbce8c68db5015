import pytest

from tests.runtime.helpers import round_trip

WORDS = ", ".join(f'"word{n}"' for n in range(60))


@pytest.mark.parametrize("cached", [False, True])
def test_a_set_literal_keeps_its_order_whether_or_not_it_came_from_a_cache(ws, cached):
    ws.env.pop("PYTHONDONTWRITEBYTECODE", None)
    ws.write("words.py", f"WORDS = {{{WORDS}}}\n")
    if cached:
        ws.python("-c", "import words")
    _, output = round_trip(ws, "import words\nprint(words.WORDS)\n")
    assert output.count("word") == 60


def test_a_fork_imports_the_module_that_it_wrote(ws):
    recording, output = round_trip(
        ws,
        """
        import importlib, pathlib
        def main():
            answer = 1
            pathlib.Path("made.py").write_text(f"ANSWER = {answer}")
            importlib.invalidate_caches()
            print(importlib.import_module("made").ANSWER)
        main()
        """,
    )
    fork = ws.json("fork", recording, "--at", "app.py:4", "--set", "answer=2")
    assert (output, fork["stdout"]) == ("1\n", "2\n")
    assert ws.run("replay", fork["recording"]).stdout == "2\n"
