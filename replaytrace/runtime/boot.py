"""What the traced interpreter runs first: `python [flags] boot.py JOB`. It must parse on any Python 3.

The runtime's modules are loaded privately. They are not in `sys.modules` and have their own builtins, so the program
cannot see or mock them, and they still work while the interpreter tears the other modules down.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGE = __file__.rpartition("/runtime/")[0]


def refuse_interpreter() -> None:
    version = ".".join(map(str, sys.version_info[:2]))
    if sys.implementation.name == "cpython" and (3, 12) <= sys.version_info < (3, 16) and "t" not in sys.abiflags:
        advice = (
            f"this replaytrace was not built for Python {version}. Install it there, from its checkout, with "
            f"`{sys.executable} -m pip install .`, and then record with `{sys.executable} -m replaytrace record ...`."
        )
    else:
        advice = (
            f"{sys.executable} is Python {sys.version.split()[0]}{' without the GIL' * ('t' in sys.abiflags)}, and "
            "recording needs CPython 3.12 to 3.15 with the GIL. Run the program with one of those."
        )
    sys.stderr.write(f"replaytrace: {advice}\n")
    sys.exit(2)


def load_runtime() -> Any:
    import _imp

    external, bootstrap = sys.modules["_frozen_importlib_external"], sys.modules["_frozen_importlib"]
    native, suffix = sys.modules[external._os.__name__], _imp.extension_suffixes()[0]
    if not native.access(f"{PACKAGE}/runtime/_native{suffix}", native.F_OK):
        refuse_interpreter()
    builtins = dict(vars(sys.modules["builtins"]))
    public_import, get_code, access = builtins["__import__"], external.SourceLoader.get_code, native.access
    has_attribute = hasattr  # The public builtins are gone when a connection is closed as the interpreter ends.
    modules: dict[str, Any] = {"__future__": public_import("__future__"), "replaytrace": type(sys)("replaytrace")}

    def load(name: str) -> Any:
        parent, _, last = name.rpartition(".")
        if name not in modules:
            package, stem = load(parent), PACKAGE + name[len("replaytrace") :].replace(".", "/")
        if name in modules:
            return modules[name]
        if access(stem + suffix, 0):
            before = set(sys.modules)
            spec = bootstrap.ModuleSpec(name, None, origin=stem + suffix)
            modules[name] = _imp.create_dynamic(spec)
            _imp.exec_dynamic(modules[name])
            for added in set(sys.modules) - before:
                del sys.modules[added]
        else:
            path = stem + ("/__init__.py" if access(stem, 0) else ".py")
            modules[name] = type(sys)(name)
            vars(modules[name]).update(__builtins__=builtins, __file__=path)
            builtins["exec"](get_code(external.SourceFileLoader(name, path), name), vars(modules[name]))
        setattr(package, last, modules[name])
        return modules[name]

    def private_import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if name not in modules and not name.startswith("replaytrace."):
            return public_import(name, globals, locals, fromlist, level)
        module = load(name)
        for item in fromlist or ():
            if not has_attribute(module, item) and (name == "replaytrace" or module.__file__.endswith("/__init__.py")):
                setattr(module, item, load(f"{name}.{item}"))
        return module if fromlist else modules["replaytrace"]

    builtins["__import__"] = private_import
    # `-X lazy_imports=all` is for the program. Hooks must be in place, and hold the real functions, before it starts.
    builtins["__lazy_import__"] = lambda *arguments: private_import(*arguments[:5])
    return load("replaytrace.runtime.install")


if __name__ == "__main__":
    load_runtime().main()
