"""The price of a model's tokens, from the list that litellm ships. Importing litellm would take seconds."""

import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path


def cost(model: str, input_tokens: int, output_tokens: int) -> float | None:
    """Return the list price in US dollars, with no discount for cached tokens, or None if it is unknown."""
    price = _prices().get(model, {})
    if "input_cost_per_token" not in price or "output_cost_per_token" not in price:
        return None
    return input_tokens * price["input_cost_per_token"] + output_tokens * price["output_cost_per_token"]


@cache
def _prices() -> dict[str, dict[str, float]]:
    spec = find_spec("litellm")
    path = Path(spec.origin).with_name("model_prices_and_context_window_backup.json") if spec and spec.origin else None
    return json.loads(path.read_bytes()) if path and path.exists() else {}
