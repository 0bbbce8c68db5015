import pytest

from replaytrace.assistant import prose
from replaytrace.assistant.evidence import same_value
from replaytrace.assistant.tools import Toolbox
from replaytrace.log.trace import Trace
from tests.assistant.shop import Shop


@pytest.fixture(scope="module")
def checker(recorded_shop: Shop) -> prose.Checker:
    return prose.Checker(Toolbox(Trace(recorded_shop.recording)))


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
        ("In cart.py:3 the saving was 400.", [3, 3]),
        ("`quote` at cart.py:15 never ran.", [15]),
        ("`saving` should be 40, so add a `rate`.", []),
        ("The answer is 42.", []),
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


def test_sentences_are_not_split_inside_citations_or_code() -> None:
    text = 'It is 1.5, e.g. here. See <cite at="a.py:1">x = "a. B"</cite> and `y. Z`.\n1. Last <cite at="a. B'
    assert prose.split(text) == (
        ["It is 1.5, e.g. here. ", 'See <cite at="a.py:1">x = "a. B"</cite> and `y. Z`.\n'],
        '1. Last <cite at="a. B',
    )
