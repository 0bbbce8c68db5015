import pytest

from replaytrace.assistant import prose
from replaytrace.assistant.evidence import same_value
from replaytrace.assistant.tools import Toolbox
from replaytrace.query import Session
from tests.assistant.shop import Shop


@pytest.fixture(scope="module")
def checker(recorded_shop: Shop) -> prose.Checker:
    return prose.Checker(Toolbox(Session(recorded_shop.recording)))


@pytest.mark.parametrize(
    ("sentence", "lines"),
    [
        ('There <cite at="cart.py:4@2">saving = 400</cite>.', [4]),
        ('It makes <cite at="cart.py:3">saving = 400</cite>.', [3]),
        ('So <cite at="cart.py:4@2">saving > price</cite>.', [4]),
        ('It has <cite at="cart.py:9">items[1] = (200, 20)</cite>.', [9]),
        ('It fails at <cite at="failure"/>.', [9]),
        ('It runs <cite at="cart.py:3">price * percent // 10</cite>.', [3]),
        ("It sends <cite at=\"app.py:7\">header = '<secret>'</cite>.", [7]),
        ("In cart.py:3 `saving` was 400.", [3]),
        ("`quote` at cart.py:15 never ran.", []),
        ("`saving` should be 40, so add a `rate`.", []),
        ("The answer is 42.", []),
        ("At cart.py:4@2 saving was 400, so amount was -150.", []),
        ("At app.py:9 it fails as saving was 400.", []),
        ("It starts from `amount = 0`.", []),
        ("`discounted(200, 20)` returned -200.", []),
        ("`discounted` returned -200.", [4]),
        ('So <cite at="cart.py:3@last">saving = 400</cite>.', [3]),
        ("`total` returns 0 when there are no items.", []),
        ("It raised a `ValueError`, and never raised KeyError.", []),
        ("`discounted` was called by `main`.", []),
        ("There `amount.real` was -150.", [9]),
        ("If percent was 2, then saving is 40.", []),
        ("```python\nsaving = 40\n```", []),
    ],
)
def test_a_true_claim_passes(checker: prose.Checker, sentence: str, lines: list[int]) -> None:
    checked = checker.sentence(sentence)
    assert checked.faults == []
    assert [fact.line for fact in checked.facts] == lines


@pytest.mark.parametrize(
    ("sentence", "fault"),
    [
        ('There <cite at="cart.py:4@2">saving = 40</cite>.', "the recording has saving = 400"),
        ('There <cite at="cart.py:3@1">saving = 400</cite>.', "the recording has saving = 0"),
        ('So <cite at="cart.py:4@2">saving < price</cite>.', "= False"),
        ('There <cite at="cart.py:4">rebate = 400</cite>.', "NameError"),
        ('There <cite at="cart.py:15">price = 50</cite>.', "never ran"),
        ('See <cite at="cart.py:3@9"/>.', "cart.py:3@9"),
        ('See <cite at="cart.py:3" recording="nowhere"/>.', "no recording nowhere"),
        ('See <cite at="cart.py:3">saving = 400.', "malformed"),
        ("The fault is in billing.py.", "no file billing.py"),
        ("It should be mended at cart.py:99.", "past the end"),
        ("Look at line 90 of cart.py.", "no code on line 90"),
        ("It happens at step 123456.", "123456"),
        ("`apply_coupon()` is wrong.", "Nothing is named `apply_coupon`"),
        ("Then amount was 999.", "amount = 999"),
        ("Then `percent = 25` holds.", "percent = 25"),
        ("At cart.py:4@2, saving was 0.", "the recording has saving = 400"),
        ("At cart.py:11 price was 200 and amount was 0.", "the recording has amount = -150"),
        ("On line 11 of cart.py, amount is 50.", "the recording has amount = -150"),
        ('Then saving was 0 <cite at="cart.py:4@2"/>.', "the recording has saving = 400"),
        ('Then <cite at="cart.py:4@2">`saving` was 0</cite>.', "the recording has saving = 400"),
        ('The saving is <cite at="cart.py:4@2">40</cite>.', "EXPRESSION = VALUE"),
        ('There <cite at="cart.py:3@2">saving = price</cite>.', "the recording has saving = 400"),
        ("The caller expects 210, but amount is 999.", "amount = 999"),
        ("The use of floor division means that amount was 999.", "amount = 999"),
        ("If you look, **amount** was actually **999**.", "amount = 999"),
        ("```x``` shows that amount ends up as 999.", "amount = 999"),
        ("`discounted()` returned 160.", "never returned 160, but 50; -200"),
        ("The `main` function was called from the `charge` function.", "never called from charge"),
        ("It crashed with a KeyError.", "No recorded code raised KeyError"),
    ],
)
def test_a_false_claim_is_caught(checker: prose.Checker, sentence: str, fault: str) -> None:
    assert fault in " ".join(checker.sentence(sentence).faults)


@pytest.mark.parametrize(
    ("claimed", "recorded", "same"),
    [
        ('{"a": [1,2]}', "{'a': [1, 2]}", True),
        ("tea", "'tea'", True),
        ("[1, 2, ...]", "[1, 2, 3, 4]", True),
        ("[1, 3, ...]", "[1, 2, 3, 4]", False),
        ("1", "True", False),
        ("1", "'1'", False),
        ("0.3", "0.30000000000000004", False),
        ("...", "7", False),
    ],
)
def test_values_are_compared_by_meaning(claimed: str, recorded: str, same: bool) -> None:
    assert same_value(claimed, recorded) is same


def test_an_assignment_elsewhere_in_the_code_does_not_vouch_for_a_step(checker: prose.Checker) -> None:
    step = checker.sentence('See <cite at="cart.py:11"/>.').facts[0].step
    assert "the recording has amount = -150" in " ".join(checker.sentence(f"At step {step}, `amount = 0`.").faults)


def test_a_model_cannot_write_the_mark_of_a_checked_claim(checker: prose.Checker) -> None:
    shown = checker.sentence("It rounds [1], as items[1] and `x [2]` show.").text()
    assert shown == "It rounds `[1]`, as items[1] and `x [2]` show."


def test_what_holds_only_in_a_fork_or_in_the_models_own_words_is_not_true_of_the_run(shop: Shop) -> None:
    toolbox = Toolbox(Session(shop.recording))
    toolbox.call("fork", {"at": "cart.py:4@2", "set": ["saving=40"]})
    toolbox.call("eval", {"at": "cart.py:4", "expression": "dict(amount = 77)"})
    checker = prose.Checker(toolbox)
    assert checker.sentence("In the fork, amount was 210.").facts
    assert checker.sentence("In the fork, amount was -150.").facts == []
    assert checker.sentence("Here amount was 210.").faults and checker.sentence("Here amount was 77.").faults


def test_sentences_are_not_split_inside_citations_or_code() -> None:
    text = 'It is 1.5, e.g. here. See <cite at="a.py:1">x = "a. B"</cite> and `y. Z`.\n1. Last <cite at="a. B'
    assert prose.split(text) == (
        ["It is 1.5, e.g. here. ", 'See <cite at="a.py:1">x = "a. B"</cite> and `y. Z`.\n'],
        '1. Last <cite at="a. B',
    )
