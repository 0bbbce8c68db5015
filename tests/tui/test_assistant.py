"""The assistant's pane, with a scripted server on loopback."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.assistant.scripted_model import ScriptedModel, call, refuse, say
from tests.tui.helpers import piloted, using

pytestmark = pytest.mark.skipif(find_spec("litellm") is None, reason="needs the ai extra")


@piloted
async def test_without_a_model_it_says_how_to_name_one(shop: Path) -> None:
    async with using(shop, "--no-replay", size=(80, 24)) as user:
        await user.press("a")
        await user.enter("why?")
        user.sees("No model is configured. Name one with --model")
        await user.press("escape", "escape")
        user.sees("charging -21")


@pytest.mark.slow
@piloted
async def test_answers_cite_moments_and_their_forks_reach_the_tree(shop: Path) -> None:
    script = [
        call("fork", at="shop.py:22", set=["percent=2"]),
        say('The [b]discount is too big: <cite at="shop.py:23">saved = 75</cite>.'),
        refuse(401, "bad key"),
    ]
    with ScriptedModel(script) as server:
        options = ("--model", "openai/scripted", "--api-base", server.url)
        async with using(shop, "--at", "shop.py:29", "--no-replay", *options) as user:
            await user.press("a")
            await user.enter("Why is it negative?")
            pane = user.debugger.assistant
            user.sees("The [b]discount is too big", "[1]", "fork fixed", "tokens", within=pane)
            assert "The user is looking at" in server.text(0)
            await user.click("[1] s", within=pane)
            assert user.code == "return saved"

            await user.press("a")
            await user.enter("And then?")
            assert "discount is too big" in server.text(-1)
            user.sees("key", within=pane)

            await user.press("escape", "escape", "Q")
            user.sees("└ Set percent = 2")


@pytest.mark.slow
@piloted
async def test_it_walks_through_the_divergences(shop: Path) -> None:
    with ScriptedModel([say("This is the change itself."), say("This follows from it.")]) as server:
        options = ("--model", "openai/scripted", "--api-base", server.url)
        async with using(shop, "--at", "shop.py:22", "--no-replay", *options) as user:
            await user.press("f")
            await user.enter("2")
            await user.press("A")
            user.sees("Divergence 1 of", "This is the change itself.", "divergence 1 of", "cites no evidence")
            assert user.code.startswith("saved = ")
            await user.press("A")
            user.sees("Divergence 2 of", "This follows from it.", "divergence 2 of")
            assert user.code == "return saved"
