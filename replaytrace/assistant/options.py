"""Which model to ask, and how much it may spend. Importing this module does not load litellm."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from replaytrace import settings
from replaytrace.errors import ReplaytraceError

NO_MODEL = (
    "No model is configured. Name one with --model (such as anthropic/claude-sonnet-5-5, or openai/NAME with "
    "--api-base URL for a local server), with REPLAYTRACE_MODEL, or as `model` under [tool.replaytrace] in "
    "pyproject.toml."
)


@dataclass(frozen=True)
class ModelOptions:
    """The model to ask and its limits. docs/assistant.md explains each."""

    model: str
    api_base: str | None = None
    timeout: float = 120.0
    max_tokens: int = 600_000
    max_cost: float | None = None
    reply_tokens: int = 4096
    context_tokens: int = 12_000
    tool_calls: Literal["auto", "json"] = "auto"


def configured_model(model: str | None = None, api_base: str | None = None, **limits: Any) -> ModelOptions | None:
    """The model that the user named, if any. Arguments win over the environment, and that over pyproject.toml."""
    project = settings.load()
    name = model or os.environ.get("REPLAYTRACE_MODEL") or project.model
    if not name:
        return None
    # The project's address belongs to the project's model: another provider's key must not be sent there.
    api_base = (
        api_base or os.environ.get("REPLAYTRACE_API_BASE") or (project.api_base if project.model == name else None)
    )
    if project.api_base and not project.model and not api_base:
        raise ReplaytraceError(
            f"pyproject.toml has `api-base` but no `model`, so it is unclear whether {name} is served there. "
            "Add `model` beside it, or give --api-base."
        )
    chosen = {"timeout": project.model_timeout, "max_tokens": project.max_tokens, "max_cost": project.max_cost}
    chosen.update((key, value) for key, value in limits.items() if value is not None)
    return ModelOptions(
        name,
        api_base,
        **{key: value for key, value in chosen.items() if value is not None},  # type: ignore[arg-type]
    )
