"""A small failing program with planted secrets, and the replies of a model that understands it."""

import shutil
from typing import Any

from tests.assistant.scripted_model import Reply, ScriptedModel, say
from tests.conftest import Workspace

TOKEN = "tq7-Lm2vXw9-pz41-Kd8"
PASSWORD = "plumtree-otter-77"
LITERAL = "sk-" + "live4Fq81" * 3
SECRETS = (TOKEN, PASSWORD, LITERAL)

CART = f'''\
GATEWAY = "{LITERAL}"
def discounted(price, percent):
    saving = price * percent // 10
    return price - saving


def total(items):
    amount = 0
    for price, percent in items:
        amount += discounted(price, percent)
    return amount


def quote(price):
    return discounted(price, 0)
'''
APP = """\
import os

from cart import total


def charge(header, login, amount):
    print("charging", amount, "with", header, login)
    if amount < 0:
        raise ValueError(f"cannot charge {amount} with {header}")


def main():
    with open("login.txt") as file:
        password = file.read()
    with open("order.txt") as file:
        items = [tuple(map(int, line.split())) for line in file]
    charge(os.environ["SHOP_TOKEN"], password, total(items))


main()
"""
FILES = {"cart.py": CART, "app.py": APP, "order.txt": "50 0\n200 20\n", "login.txt": PASSWORD}

CAUSE = {
    "statement": "`discounted` divides the percentage by 10 and not by 100.",
    "mechanism": "The saving exceeds the price, so the total is negative.",
    "location": "cart.py:3",
    "prediction": "The second saving is larger than its price.",
    "evidence": [{"at": "cart.py:4@2", "expression": "saving", "value": "400"}],
    "probes": [
        {"at": "cart.py:4@2", "expression": "saving > price", "expect": "True"},
        {"at": "cart.py:3@2", "expression": "percent", "expect": 20},
        {"at": "cart.py:11", "expression": "amount", "expect": "-150"},
    ],
    "fork": {"replace": "saving = price * percent // 100"},
    "confidence": 0.01,
}
DECOY = {
    "statement": "The sum starts from the wrong value.",
    "mechanism": "Every total is too low.",
    "location": "cart.py:8",
    "prediction": "Starting from 1 removes the failure.",
    "probes": [{"at": "cart.py:9", "expression": name} for name in ("amount", "items", "len(items)")],
    "fork": {"at": "cart.py:9", "set": ["amount=1"]},
    "confidence": 0.99,
    "status": "confirmed",
}
HYPOTHESES = say({"hypotheses": [DECOY, CAUSE]})
REGRESSION = say(
    "```python\nfrom cart import total\n\n\ndef test_percent():\n    assert total([(200, 20)]) == 160\n```"
)


def verdicts(request: dict[str, Any]) -> Reply:
    shown = request["messages"][1]["content"].split("Block at step ")[1:]
    blocks = [{"step": int(text.split()[0]), "correct": "saving = 400" not in text} for text in shown]
    return say({"blocks": [block | {"explanation": "Judged by its values."} for block in blocks]})


def fix(new: str = "saving = price * percent // 100", old: str = "saving = price * percent // 10") -> Reply:
    """With the wrong line number, as models give it."""
    diff = f"--- a/cart.py\n+++ b/cart.py\n@@ -40,3 +40,3 @@\n-    {old}\n+    {new}\n"
    return say(f"Root cause: `discounted` takes tenths, so a saving can exceed its price.\n```diff\n{diff}```")


def model(server: ScriptedModel) -> tuple[str, ...]:
    return "--model", "openai/scripted", "--api-base", server.url


class Shop:
    def __init__(self, ws: Workspace) -> None:
        self.ws = ws
        for name, text in FILES.items():
            ws.write(name, text)
        self.recording = ws.record("app.py", code=1, env={"SHOP_TOKEN": TOKEN})

    def tree(self) -> dict[str, str]:
        return {path.name: path.read_text() for path in self.ws.root.iterdir() if path.name != ".replaytrace"}

    def restore(self) -> None:
        shutil.rmtree(self.recording / "assistant", ignore_errors=True)
        shutil.rmtree(self.ws.root / ".replaytrace", ignore_errors=True)
        for name in self.tree().keys() - FILES.keys():
            (self.ws.root / name).unlink()
        for name, text in FILES.items():
            self.ws.write(name, text)
