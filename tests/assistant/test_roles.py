import pytest

from replaytrace.assistant.observe import fit_to_budget, observe
from replaytrace.assistant.regression import run_test
from replaytrace.assistant.roles.codepath import choose_blocks
from replaytrace.assistant.roles.draw import draw
from replaytrace.assistant.roles.question import read_question
from replaytrace.assistant.subject import Subject
from replaytrace.log.trace import Trace
from replaytrace.query import Session
from tests.assistant.shop import Shop
from tests.conftest import Workspace


@pytest.fixture
def subject(shop: Shop) -> Subject:
    return Subject(Session(shop.recording))


def test_a_traceback_from_another_machine_is_matched_to_the_recording(subject: Subject) -> None:
    focus = read_question(
        subject,
        '  File "C:\\srv\\app.py", line 17, in main\n    charge(os.environ["SHOP_TOKEN"], password, total(items))\n'
        '  File "/usr/lib/python3.12/site-packages/other/app.py", line 2, in run\n'
        '  File "/srv/cart.py", line 3, in discounted\n    saving = 1 / 0\nZeroDivisionError: division by zero',
    )
    assert [subject.place(*place) for place in focus.places] == ["app.py:17"]
    assert "cart.py:3" in focus.notices[0] and "ZeroDivisionError" in focus.notices[1]
    assert focus.moment == subject.trace.resolve("failure")


def test_a_question_about_a_run_that_passed_finds_its_variable_or_caught_exception(ws: Workspace) -> None:
    source = "try:\n    rate = {}['tax']\nexcept KeyError:\n    rate = 0\ndue = 100 * rate\nprint('due', due)\n"
    subject = Subject(Session(ws.record_source(source)))
    focuses = [read_question(subject, text) for text in ("Why is due zero?", "The log had a KeyError")]
    assert [focus.name for focus in focuses] == ["due", None]
    assert subject.trace.location(focuses[1].moment).line == 2


def test_a_pasted_traceback_finds_an_exception_of_any_name(ws: Workspace) -> None:
    source = """
        import traceback
        class SoldOut(Exception): ...
        try:
            raise SoldOut("tea")
        except SoldOut:
            print(traceback.format_exc())
        raise ValueError("something else")
        """
    trace = Trace(ws.record_source(source, code=1))
    pasted = "Seen in the log:\n" + "".join(one.text for one in trace.output if one.stream == "stdout")
    subject = Subject(Session(trace))
    focus = read_question(subject, pasted)
    where = trace.location(focus.moment)
    assert (subject.code(where.file, where.line), focus.notices) == ('raise SoldOut("tea")', [])


def test_where_the_slice_ends_early_the_functions_that_ran_are_listed(ws: Workspace) -> None:
    stages = "".join(f"def stage{n}(x):\n    return x + {n}\nstage{n}(0)\n" for n in range(9))
    source = f"{stages}import io\nout = io.StringIO()\nprint(stage7(stage7(1)), file=out)\nassert not out.getvalue()\n"
    sections = observe(Subject(Session(ws.record_source(source, code=1))), "", 0, lambda text: None).sections
    (listed,) = (lines for title, lines in sections.items() if title.startswith("The functions that ran"))
    assert len(listed) == 10 and listed[-1].endswith(" stage7 3x -> 15")


def test_a_regression_test_may_import_libraries_that_the_run_did_not(subject: Subject) -> None:
    test = "import fractions, pytest\nimport cart\ndef test_it():\n    assert cart.quote(5) == pytest.approx(%d)\n"
    assert run_test(subject, test % 5, {}) == ""
    assert run_test(subject, test % 6, {}).startswith("AssertionError, at `assert cart.quote(5)")


def test_blocks_are_chosen_by_the_slice() -> None:
    lines = {step: 7 for step in range(400, 450)} | {217: 3}
    chosen = choose_blocks(list(range(1000)), [*range(449, 399, -1), 217, 5000], lines, limit=6)
    assert chosen == [0, 217, 400, 448, 449, 999]


@pytest.mark.slow
@pytest.mark.usefixtures("few_trials")
def test_observations_show_the_suspect_call_and_keep_to_the_budget(subject: Subject) -> None:
    seen = observe(subject, "", 20, lambda text: None)
    assert "discounted(price=200, percent=20) returned -200" in " ".join(path.heading for path in seen.paths)
    assert "order.txt" in "\n".join(seen.sections["Its inputs"])
    whole, tight = (fit_to_budget(subject, seen.sections, tokens) for tokens in (8000, 400))
    assert "characters cut" not in "".join(whole)
    assert len(tight) == len(whole) and len("".join(tight)) < 400 * 3 + 700


def test_the_diagram_keeps_program_text_as_text(subject: Subject) -> None:
    chain = observe(subject, "", 0, lambda text: None).chain
    diagram = draw(subject, chain, 'x"] --> evil["<img>\n', None)
    assert diagram.startswith('flowchart TD\n    n0["Trigger<br/>')
    assert "Symptom<br/>x#34;] --#62; evil[#34;#60;img#62;#10;" in diagram
