"""Model-labelled true and false statements about one run: no false one may be marked, and few true ones flagged."""

import pytest

from replaytrace.assistant.prose import Checker
from replaytrace.assistant.tools import Toolbox
from replaytrace.query import Session

PROGRAM = """
    def fee(count):
        rate = 2 if count > 1 else 0
        return rate * count

    def main():
        for customer in [{"id": "ann", "lines": [(7,)]}, {"id": "bob", "lines": [(1,), (-5,)]}]:
            amount = 0
            for line in customer["lines"]:
                amount += line[0]
            total = amount + fee(len(customer["lines"]))
            if amount < 0:
                raise ValueError(amount)

    main()
"""
TRUE = """
The second line is -5 cents.
The customer is 'bob'.
At the failure `amount` was -4.
When it crashed, `total` was 0.
At the time of the exception, `customer['id']` was 'bob'.
`amount` was 7.
For ann, `amount` was 7.
The first customer's total was 7.
Bob's first line is 1.
The amount is -4, which is below zero.
The fee is 4 for two lines.
`fee` returned 4.
`fee(1)` returned 0.
`fee` was called by `main`.
It raised a ValueError.
It never raised KeyError.
The rate is 2 when there is more than one line.
`rate` is 0 for a single line.
The count was 2 in the second call.
At app.py:11@2, `amount` was -4.
On line 9 of app.py, `amount` became 1.
The check at app.py:11 rejects a negative sum.
The total should be 7 at least.
If `amount` were 0, it would pass.
Each line is a tuple of one number.
That customer has 2 lines.
The loop adds `line[0]` to `amount`.
`amount` starts from 0 for each customer.
At the failure `amount` was -4, but earlier `amount` was 7.
There <cite at="failure">amount = -4</cite>.
It adds up to <cite at="app.py:10@1">total = 7</cite>.
So <cite at="failure">amount < 0</cite>.
It ends at <cite at="failure"/>.
A refund line is -5, so the sum is -4.
"""
FALSE = """
At the failure `amount` was 7.
At the failure amount was 0.
When it crashed, `amount` was 1.
At the time of the exception, `total` was 7.
When the error was raised, `customer['id']` was 'ann'.
At the failure `rate` was 0.
For bob, `amount` was 7.
In the second round `total` was 7.
In the end `amount` was 7.
`amount` ended up as 7.
Finally, `amount` was 0.
`amount` was still 0.
`amount` was 3248.
The second line is 7.
The amount was 7 for bob.
The last `count` was 1.
`rate` was 0 in every call.
`fee` returned 3.
`fee(1)` returned 4.
For bob, `fee` returned 0.
`main` was called by `fee`.
It raised a KeyError.
At app.py:11@2, `amount` was 7.
At app.py:11@1, `amount` was -4.
On its second run, at app.py:11, `amount` was 7.
app.py:2 never ran.
The branch at app.py:11 ran 50 times.
The fault is at app.py:99.
Before the failure, at app.py:3, `rate` was 5.
`discount` was 3.
There <cite at="failure">amount = 7</cite>.
There <cite at="failure">amount = 1</cite>.
It adds up to <cite at="app.py:11@2">total = 7</cite>.
So <cite at="failure">amount > 0</cite>.
At app.py:11@1 `amount` was -4, and at app.py:11@2 `amount` was 7.
At the failure, at app.py:11, `amount` was 7.
At the failure `total` was 0, so `amount` was 7.
`amount` was -4, and then `amount` was 7.
At app.py:3@2 `fee` returned 0.
There <cite at="failure">isinstance(amount, str)</cite>.
"""


@pytest.fixture(scope="module")
def checker(make_ws):
    ws = make_ws()
    ws.write("app.py", PROGRAM)
    return Checker(Toolbox(Session(ws.record("app.py", code=1))))


def test_no_false_statement_is_marked_as_checked(checker):
    assert [text for text in FALSE.strip().splitlines() if checker.sentence(text).facts] == []


def test_no_true_statement_is_flagged(checker):
    assert [text for text in TRUE.strip().splitlines() if checker.sentence(text).faults] == []


def test_the_failure_is_a_moment_and_so_is_a_row_of_a_tool(checker):
    (fact,) = checker.sentence("At the failure `amount` was -4.").facts
    assert "the recording has amount = -4" in checker.sentence("At the failure `amount` was 7.").text()
    assert checker.sentence(f'<cite at="{fact.step}:12">amount = -4</cite>').facts
