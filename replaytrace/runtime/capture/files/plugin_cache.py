"""Keeps pytest's bytecode cache of rewritten plugins out of the inputs, so that its state cannot change a run."""

from __future__ import annotations

import sys

from replaytrace.runtime import _native
from replaytrace.runtime.core import hooks, scope, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Quiet:
    """Stands in for pytest's state, of which only the tracing is used."""

    def trace(self, message: str) -> None:
        pass


def install(module: Any) -> None:
    """Hook the cache look-up of `_pytest.assertion.rewrite`."""

    def read_cache(real: Callable[..., Any], source: Any, cache: Any, *args: Any) -> Any:
        if not scope.is_library(str(source)):
            return _native.call_caller(real, source, cache, *args)
        code = real(source, cache)
        if code is None:
            status, code = module._rewrite_test(source, None)
            if not session.rerun and not sys.dont_write_bytecode:
                module._write_pyc(_Quiet(), code, status, cache)
        return code

    if all(hasattr(module, name) for name in ("_read_pyc", "_rewrite_test", "_write_pyc")):
        hooks.wrap(module, "_read_pyc", read_cache)
