"""Annotates the log with each task that a Celery worker runs, with its steps and its outcome."""

from __future__ import annotations

from replaytrace.runtime import _native
from replaytrace.runtime.core import errors, hooks, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OUTCOMES = {"FAILURE": "failed", "RETRY": "retried"}


def _build_tracer(real: Callable[..., Any], name: str, *args: Any, **options: Any) -> Any:
    """Celery builds one function for each kind of task, which runs a task and returns how it ended."""
    tracer = _native.call_caller(real, name, *args, **options)
    if options.get("eager"):  # The caller gets the result, as from any function.
        return tracer

    def run(real: Callable[..., Any], id: str, args: Any, kwargs: Any, request: Any = None) -> Any:
        first_step = _native.step() + 1
        result = _native.call_caller(real, id, args, kwargs, request)
        ending = getattr(result, "info", None)
        outcome = _OUTCOMES.get(getattr(ending, "state", ""), "succeeded")
        error = getattr(ending, "retval", None)
        failure = errors.describe(error) if outcome == "failed" and isinstance(error, BaseException) else {}
        retries = request.get("retries") if type(request) is dict else 0
        task = {"id": str(id), "name": str(name), "retries": retries if type(retries) is int else 0}
        steps = {"first_step": first_step, "thread": _native.thread_number()}
        _native.annotate("task", {**task, "outcome": outcome, **steps, **failure})
        return result

    return hooks.wrapped(tracer, run)


def install(trace: Any) -> None:
    """Hook the module `celery.app.trace`."""
    if session.recorded_since(2) and hasattr(trace, "build_tracer"):
        hooks.wrap(trace, "build_tracer", _build_tracer)
