"""Runs a model's regression test. This file's text is evaluated inside a replay, and so inside its sandbox."""

import contextlib
import io
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer:
    """Serves the user's modules from the given sources, whatever is on disk or already imported."""

    def __init__(self, modules: dict[str, tuple[str, bytes]]) -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Claim a module that is among the sources, or a package that holds one."""
        is_package = any(other.startswith(f"{name}.") for other in self.modules)
        if name not in self.modules:
            return ModuleSpec(name, self, is_package=True) if is_package else None  # type: ignore[arg-type]
        file = self.modules[name][0]
        return ModuleSpec(name, self, origin=file, is_package=is_package or file.endswith("/__init__.py"))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Run a module's source."""
        if module.__name__ in self.modules:
            module.__file__, source = self.modules[module.__name__]
            exec(compile(source, module.__file__, "exec", dont_inherit=True), module.__dict__)


def run(modules: dict[str, tuple[str, bytes]], test: str) -> str:
    """Run the test functions in `test`. Return how the first failure came about, or "" if all pass."""
    for name in modules:
        sys.modules.pop(name, None)
    sys.meta_path.insert(0, Importer(modules))
    namespace = {"__name__": "test_regression"}
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            exec(compile(test, "<regression test>", "exec", dont_inherit=True), namespace)
            for name, function in list(namespace.items()):
                if name.startswith("test") and callable(function) and function.__module__ == "test_regression":
                    function()
    except BaseException as error:
        line, frame = "", error.__traceback__
        while frame:
            if frame.tb_frame.f_code.co_filename == "<regression test>":
                line = test.splitlines()[frame.tb_lineno - 1].strip()
            frame = frame.tb_next
        return f"{type(error).__name__}{f': {error}' if str(error) else ''}"[:5000] + f", at `{line}`"
    return ""
