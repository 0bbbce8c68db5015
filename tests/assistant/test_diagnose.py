"""`diagnose` against a scripted server. The tests marked slow reach it through litellm."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest import mock

import pytest

from replaytrace.assistant import proposals
from replaytrace.assistant.regression import run_test
from replaytrace.assistant.subject import Subject
from replaytrace.cli import diagnose as command
from replaytrace.log.trace import Trace
from replaytrace.query import Session
from tests.assistant.scripted_model import Line, Reply, ScriptedModel, call, refuse, say
from tests.assistant.shop import CART, CAUSE, DECOY, FILES, HYPOTHESES, REGRESSION, SECRETS, Shop, fix, model, verdicts
from tests.conftest import Workspace

Cli = Callable[..., Any]
Run = Callable[..., tuple[Any, ScriptedModel]]
CHECK = shlex.join([sys.executable, "-B", "-c", "import cart; assert cart.total([(200, 20)]) == 160, 'not 160'"])


@pytest.fixture
def diagnose(shop: Shop, cli: Cli) -> Run:
    def run(script: list[Line], *flags: object, code: int = 0) -> tuple[Any, ScriptedModel]:
        shape = () if "--markdown" in flags else ("--json",)
        with ScriptedModel(script) as server:
            return cli("diagnose", shop.recording, "--budget", 0, *model(server), *shape, *flags, code=code), server

    return run


def statuses(report: dict[str, Any]) -> list[tuple[int, str]]:
    return [(one["line"], one["status"]) for one in report["hypotheses"]]


@pytest.mark.slow
def test_the_installed_command_diagnoses_fixes_and_applies(shop: Shop) -> None:
    ws, script = shop.ws, [verdicts, call("state", at="failure"), HYPOTHESES, fix(), REGRESSION]
    with ScriptedModel(script) as server:
        report = ws.json("diagnose", shop.recording, "--fix", "--budget", 0, "--test", CHECK, *model(server))
    assert statuses(report) == [(3, "confirmed"), (8, "refuted")]
    assert "+    saving = price * percent // 100\n" in report["patch"]
    assert [one["kind"] for one in report["fix"]["evidence"]] == ["fork", "tests"]
    assert report["fix"]["callers"] == [
        "cart.py:10 in total calls discounted (2 calls in this run)",
        "cart.py:15 in quote calls discounted (by name; not seen in this run)",
    ]
    assert "AssertionError" in report["fix"]["regression"]["before"]
    assert "Cause<br/>cart.py:3" in report["diagram"]
    assert (report["tokens"], report["dropped_citations"], report["notices"]) == (600, 0, [])
    assert not any(secret in json.dumps([server.requests, report]) for secret in SECRETS)
    assert shop.tree() == FILES

    *_, probe, fork = (shlex.split(one["command"])[1:] for one in report["hypotheses"][0]["evidence"])
    assert ws.json(*probe)["results"][0]["value"] == "-150"
    assert ws.json(*fork, "-o", ws.new_path())["verdict"] == "fixed"

    ws.run("diagnose", shop.recording, "--accept")
    assert shop.tree()["cart.py"] == CART.replace("// 10", "// 100")
    ws.python("-m", "pytest", "-q", "-p", "no:cacheprovider", "test_cart_regression.py")
    assert "No patch is waiting" in ws.run("diagnose", shop.recording, "--accept", code=2).stderr


@pytest.mark.slow
@pytest.mark.usefixtures("few_trials")
def test_without_a_model_the_engine_reports_alone(shop: Shop, cli: Cli) -> None:
    shown = cli("diagnose", shop.recording, "--fix")
    assert "1. Untested, cart.py:" in shown and "replaytrace fork" in shown and "flowchart TD" in shown
    assert "without a patch. No model is configured" in shown
    assert not any(secret in shown for secret in SECRETS)


@pytest.mark.slow
@pytest.mark.usefixtures("few_trials")
def test_the_model_judges_the_blocks_of_the_suspect_call(diagnose: Run, monkeypatch: pytest.MonkeyPatch) -> None:
    localize = Session.localize
    for confirmed in (False, True):

        def ranked(session, confirmed=confirmed, **options):
            found = localize(session, **options)
            return replace(found, suspects=[replace(one, confirmed=confirmed) for one in found.suspects])

        monkeypatch.setattr(Session, "localize", ranked)
        report, _ = diagnose([verdicts, HYPOTHESES][confirmed:], "--budget", 1)
        assert [one["line"] for one in report["blocks"] if not one["correct"]] == ([] if confirmed else [3])


def test_a_model_that_lies_is_sent_back_once_and_then_dropped(diagnose: Run) -> None:
    ghost = CAUSE | {"statement": "The coupon is applied twice.", "location": "coupons.py:7"}
    liar = CAUSE | {
        "mechanism": "The saving exceeds the price. Then `amount` is 31337.",
        "evidence": [{"at": "cart.py:4@2", "expression": "saving", "value": "4242"}],
    }
    report, server = diagnose([verdicts, say({"hypotheses": [ghost, liar]})])
    assert len(server.requests) == 3 and "the recording has saving = 400" in server.text(2)
    assert (statuses(report), report["dropped_citations"]) == ([(3, "confirmed")], 3)
    assert not any(lie in json.dumps(report["hypotheses"]) for lie in ("coupon", "4242"))
    assert "`amount` is 31337. [Doubtful: " in report["hypotheses"][0]["mechanism"]


SYMPTOM_PROBES = [{"at": at, "expression": "amount < 0", "expect": "True"} for at in ("failure", "cart.py:11")]
IDLE_PROBES = [{"at": "cart.py:11", "expression": "len(items)", "expect": "2"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("location", "probes", "fork", "reason"),
    [
        ("cart.py:11", SYMPTOM_PROBES, {"replace": "return abs(amount)"}, "other than the symptom's own"),
        ("cart.py:11", IDLE_PROBES, {"replace": "return abs(amount)"}, "that the blamed line uses"),
        ("cart.py:8", SYMPTOM_PROBES, {"replace": "amount = 1000"}, "other than the symptom's own"),
        ("cart.py:11", [{"expression": "len(items)", "expect": 2}], {"set": ["amount=5"]}, "forcing the failing value"),
    ],
)
def test_a_false_hypothesis_whose_fork_removes_the_symptom_is_not_confirmed(diagnose, location, probes, fork, reason):
    false = {"statement": "It is wrong.", "location": location, "probes": probes, "fork": fork}
    report, _ = diagnose([verdicts, say({"hypotheses": [false, CAUSE]})])
    assert [one["status"] for one in report["hypotheses"]] == ["confirmed", "untested"]
    assert report["hypotheses"][0]["line"] == 3 and reason in report["hypotheses"][1]["reason"]


@pytest.mark.slow
def test_rivals_that_nothing_tells_apart_are_not_confirmed(diagnose: Run) -> None:
    rival = CAUSE | {"location": "cart.py:4", "fork": {"replace": "return price + saving"}}
    report, _ = diagnose([verdicts, say({"hypotheses": [rival, CAUSE]})])
    assert [one["status"] for one in report["hypotheses"]] == ["untested"] * 2
    assert "nothing tells them apart" in report["hypotheses"][0]["reason"]


@pytest.mark.slow
def test_a_patch_that_skips_the_failing_item_is_refused_and_one_elsewhere_is_flagged(diagnose: Run) -> None:
    adding = "    amount += discounted(price, percent)"
    skip = fix(f"    if percent == 20:\n+            continue\n+    {adding}", adding)
    script = [verdicts, say({"hypotheses": [CAUSE]}), skip, fix("amount = 1000", "amount = 0"), say("No test.")]
    shown, server = diagnose(script, "--fix", "--markdown", "-q")
    assert "The fork confirms nothing" in server.text(3) and "no hypothesis blames" in shown
    assert re.findall("^## (.*)", shown, re.MULTILINE)[:3] == ["Cause", "Fix", "Symptom"]


@pytest.mark.slow
def test_a_regression_test_may_use_pytest_when_pytest_was_recorded(ws: Workspace) -> None:
    ws.write("test_it.py", "def test_it():\n    assert 0\n")
    ws.write("bin/pytest", "import sys\nfrom pytest import console_main\nsys.exit(console_main())\n")
    subject = Subject(Session(ws.record("bin/pytest", "-q", code=1)))
    test = "import pytest\ndef test_raises():\n    with pytest.raises(KeyError):\n        {}[0]\n"
    assert run_test(subject, test, {}) == ""


@pytest.mark.slow
def test_only_experiments_decide_a_status(diagnose: Run) -> None:
    elsewhere = DECOY | {"fork": {"at": "app.py:8", "set": ["amount=1"]}}
    contradicted = CAUSE | {"probes": [{"at": "cart.py:3@2", "expression": "percent", "expect": "0.2"}] * 3}
    broken = DECOY | {"location": "cart.py:10", "fork": {"replace": "amount +="}}
    report, _ = diagnose([verdicts, say({"hypotheses": [DECOY, contradicted, broken, elsewhere]})], "--max-rounds", 1)
    assert sorted(statuses(report)[:2]) == [(8, "untested"), (10, "untested")]
    assert statuses(report)[2:] == [(3, "refuted"), (8, "refuted")]


def test_refuted_hypotheses_are_fed_back_and_repeats_end_the_search(diagnose: Run) -> None:
    shown, server = diagnose([verdicts, say({"hypotheses": [DECOY, DECOY]})], "--markdown", "-q", "--max-rounds", 9)
    assert len(server.requests) == 3 and "Refuted: The sum starts" in server.text(2)
    assert shown.count("### 1. Refuted, cart.py:8") == 1 and "### 2." not in shown
    assert "Nothing confirmed." in shown and "only repeated" in shown and "```mermaid\nflowchart TD" in shown


@pytest.mark.slow
def test_a_failed_patch_is_fed_back_and_a_repeated_one_is_refused(diagnose: Run) -> None:
    wrong = "saving = price * percent // 9"
    report, server = diagnose([verdicts, HYPOTHESES, fix(wrong), fix(f"{wrong}  # sure")], "--fix", "--max-rounds", 9)
    assert "cannot charge -194" in server.text(3)
    assert ["repeats" in one["problem"] for one in report["attempts"]] == [False, True, True]
    assert report["patch"] is None and report["notices"] == ["No patch held in 3 attempts."]


@pytest.mark.slow
def test_the_users_tests_turn_down_a_patch_that_only_mends_this_run(shop: Shop, diagnose: Run) -> None:
    useless = say("```python\nimport cart\n\ndef test_nothing():\n    assert cart.total([]) == 0\n```")
    script = [verdicts, HYPOTHESES, fix("saving = 0"), fix(), useless, REGRESSION]
    report, server = diagnose(script, "--fix", "--test", f"touch litter; {CHECK}")
    assert "not 160" in server.text(3) and "passes without the fix" in server.text(5)
    assert "// 100" in report["patch"] and "test_percent" in report["fix"]["regression"]["source"]
    assert shop.tree() == FILES


@pytest.mark.slow
def test_a_rejection_is_kept_and_informs_the_next_round(shop: Shop, diagnose: Run, cli: Cli) -> None:
    first, _ = diagnose([verdicts, HYPOTHESES, fix("saving = 0"), say("No test.")], "--fix")
    assert first["fix"]["regression"] is None and "no regression test" in first["notices"][0]
    cli("diagnose", shop.recording, "--reject", "Discounts must still apply")
    second, server = diagnose([verdicts, HYPOTHESES, fix("saving = 0"), fix(), REGRESSION], "--fix", "--accept")
    assert "Discounts must still apply" in server.text(1) and "+    saving = 0" in server.text(2)
    assert "The user rejected it" in second["attempts"][0]["problem"]
    assert second["written"] == ["cart.py", "test_cart_regression.py"]
    kept = (shop.recording / "assistant" / "decisions.jsonl").read_text().splitlines()
    assert [json.loads(line)["decision"] for line in kept] == ["rejected", "accepted"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "decisions"),
    [("y\n", [("accepted", "")]), ("n\nToo blunt\n", [("rejected", "Too blunt")]), ("\n", [])],
)
def test_at_a_terminal_it_asks_what_to_do_with_the_patch(
    shop: Shop, cli: Cli, typed: str, decisions: list[object]
) -> None:
    ours, theirs = os.openpty()
    trees = []

    def typing(prompt: str) -> str:
        trees.append(shop.tree())
        return ask(prompt)

    ask = command._typed
    with (
        ScriptedModel([verdicts, HYPOTHESES, fix(), REGRESSION]) as server,
        open(ours, "wb", 0) as keyboard,
        open(theirs) as stdin,
        mock.patch.object(sys, "stdin", stdin),
        mock.patch.object(sys.stdout, "isatty", return_value=True),
        mock.patch.object(command, "_typed", typing),
    ):
        keyboard.write(typed.encode())
        shown = cli("diagnose", shop.recording, "--fix", "--budget", 0, *model(server))
    assert "Apply the patch?" in shown and trees[0] == FILES
    subject = Subject(Session(shop.recording))
    assert [(one.decision, one.reason) for one in proposals.decisions(subject)] == decisions
    assert ("// 100" in shop.tree()["cart.py"]) == (typed == "y\n")
    assert (shop.recording / "assistant" / "fix.patch").exists() == (not decisions)


@pytest.mark.slow
def test_the_report_of_an_accepted_patch_says_what_was_written(diagnose: Run) -> None:
    shown, _ = diagnose([verdicts, HYPOTHESES, fix(), REGRESSION], "--fix", "--accept", "--markdown")
    assert "Accepted. Wrote cart.py" in shown and "unchanged" not in shown and "No test suite has judged" in shown
    assert "Its output ends: charging 210" in shown and "With `saving = price * percent // 100` at cart.py:3" in shown


@pytest.mark.slow
def test_a_function_without_a_fence_is_a_fix_and_a_probe_names_its_hit(diagnose: Run) -> None:
    idea = CAUSE | {"probes": [{"at": "cart.py:4", "expression": "saving", "expect": "400"}] * 3}
    bare = (
        "The root cause is:\nTenths.\ndef discounted(price, percent):\n    return price - price * percent // 100\nDone."
    )
    report, _ = diagnose([verdicts, say({"hypotheses": [idea, idea]}), say(bare), REGRESSION], "--fix")
    assert report["hypotheses"][0]["evidence"][1]["summary"] == "cart.py:4@2: saving = 400, as predicted"
    assert "+    return price - price * percent // 100\n" in report["patch"]
    assert report["fix"]["root_cause"] == "Tenths."


def test_the_fixer_sees_the_blamed_code_and_has_the_tools(ws: Workspace, cli: Cli) -> None:
    ws.write("fees.py", "import os\n\ndef configure():\n    os.environ['FEE'] = '70'\n")
    recording = ws.record_source("import fees, os\nfees.configure()\nassert os.getenv('FEE') == '7'\n", code=1)
    idea = {"statement": "Too high.", "location": "fees.py:4", "fork": {"replace": "os.environ['FEE'] = '7'"}}
    with ScriptedModel([say({"blocks": [], "hypotheses": [idea]})]) as server:
        cli("diagnose", recording, "--fix", "--budget", 0, *model(server))
    assert "You repair" in server.text(-1) and "4|     os.environ['FEE'] = '70'" in server.text(-1)
    assert server.requests[-1]["tools"]


@pytest.mark.slow
def test_an_edited_input_confirms_only_a_function_that_the_symptom_depends_on(shop: Shop, diagnose: Run) -> None:
    order = next(one for one in Trace(shop.recording).inputs() if one.result == FILES["order.txt"].encode())
    edited = {"fork": {"input": [f"{order.id}=b'50 0'"]}}
    ideas = [CAUSE | edited, DECOY | edited | {"location": "cart.py:15"}]
    report, _ = diagnose([verdicts, say({"hypotheses": ideas})])
    assert statuses(report) == [(3, "confirmed"), (15, "untested")]


def test_forcing_a_tests_own_variable_confirms_nothing(ws: Workspace, cli: Cli) -> None:
    recording = ws.record_source("def test_sum():\n    got = 1 + 2\n    assert got == 4\ntest_sum()\n", code=1)
    (file,) = Trace(recording).sources
    idea = {"statement": "It is low.", "location": f"{file}:3", "fork": {"set": ["got=4"]}}
    with ScriptedModel([say({"hypotheses": [idea]})]) as server:
        report = cli("diagnose", recording, "--budget", 0, *model(server), "--json")
    assert statuses(report) == [(3, "untested")]


@pytest.mark.slow
def test_a_patch_is_not_forced_on_a_file_that_has_changed(shop: Shop, diagnose: Run, cli: Cli) -> None:
    diagnose([verdicts, HYPOTHESES, fix(), REGRESSION], "--fix")
    shop.ws.write("cart.py", CART.replace("// 10", "/ 10"))
    assert "does not fit" in cli("diagnose", shop.recording, "--accept", code=2)
    assert shop.tree().keys() == FILES.keys()


@pytest.mark.parametrize(
    "garbage",
    [
        say("lorem \x1b[2J ipsum {{{"),
        say('{"hypotheses": [1, {"statement": []}], "blocks": {"step": {}}}'),
        Reply(None),
        Reply(calls=[("nonsense", "{{")]),
    ],
    ids=["words", "shapes", "empty", "calls"],
)
def test_garbage_ends_in_the_engines_report(diagnose: Run, garbage: Reply) -> None:
    report, server = diagnose([garbage], "--fix")
    assert (report["hypotheses"], report["patch"]) == ([], None)
    assert len(report["notices"]) == 3 and report["chain"] and len(server.requests) < 16


def test_a_limit_keeps_what_was_found(diagnose: Run) -> None:
    report, server = diagnose([verdicts], "--fix", "--max-tokens", 100)
    assert server.requests == [] and report["chain"] and "--max-tokens" in report["notices"][0]


@pytest.mark.slow
def test_a_bad_key_is_one_message_and_a_later_fault_keeps_the_hypotheses(diagnose: Run) -> None:
    shown, _ = diagnose([refuse(401, "Incorrect key")], "-q", code=2)
    assert shown.count("\n") == 1 and "OPENAI_API_KEY" in shown
    report, _ = diagnose([verdicts, HYPOTHESES, refuse(402, "No credit")], "--fix")
    assert statuses(report)[0] == (3, "confirmed") and "No credit" in report["notices"][0]


def test_a_dry_run_sends_nothing(diagnose: Run) -> None:
    report, server = diagnose([verdicts], "--dry-run")
    assert server.requests == [] and len(report["requests"]) == 2
    assert "saving = 400" in json.dumps(report) and not any(secret in json.dumps(report) for secret in SECRETS)


@pytest.mark.slow
def test_a_wrong_output_is_diagnosed_by_what_the_fork_prints(ws: Workspace, cli: Cli) -> None:
    ws.write("cart.py", CART)
    recording = ws.record_source("import cart\nprint('due', cart.total([(50, 0), (200, 20)]))\n")
    hypotheses = say({"hypotheses": [DECOY | {"output": "due 210"}, CAUSE | {"output": "due 210"}]})
    with ScriptedModel([verdicts, hypotheses, say(fix().content + "\nOutput: due 210"), REGRESSION]) as server:
        report = cli("diagnose", recording, "--question", "It prints -150", "--fix", *model(server), "--json")
    assert statuses(report) == [(3, "confirmed"), (8, "refuted")]
    assert report["fix"]["regression"], report["notices"]


@pytest.mark.slow
def test_one_of_several_failing_tests_can_be_asked_about(ws: Workspace, cli: Cli) -> None:
    ws.write("src/cart.py", CART)
    ws.write(
        "tests/test_cart.py",
        """
        from cart import quote, total

        def test_total():
            assert total([(50, 0), (200, 20)]) == 210

        def test_unrelated():
            assert quote(5) == 6
        """,
    )
    recording = ws.record("-m", "pytest", "-q", code=1, env={"PYTHONPATH": "src"})
    flags = ("--question", "test_total fails", "--budget", 0, "--fix", "--accept", "--json")
    with ScriptedModel([verdicts, HYPOTHESES, fix(), REGRESSION]) as server:
        report = cli("diagnose", recording, *flags, *model(server))
    assert statuses(report)[0] == (3, "confirmed") and "other tests still fail" in report["hypotheses"][0]["reason"]
    assert (ws.root / "tests" / "test_cart_regression.py").exists()


def test_a_masked_value_is_drawn_as_text(ws: Workspace) -> None:
    source = "login = {'password': 'plumtree-otter-77'}\nport = login['port']\n"
    diagram = ws.json("diagnose", ws.record_source(source, code=1), "--budget", 0)["diagram"]
    assert "'password': '#60;secret#62;'" in diagram and "<secret>" not in diagram
