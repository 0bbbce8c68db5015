"""Makes the modules that a patch adds importable. No recorded listing of a folder has them."""

from __future__ import annotations

import sys
from posixpath import join, normpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any


def install(probe: dict[str, Any]) -> None:
    files = set(probe["files"])
    external = sys.modules["_frozen_importlib_external"]

    class AddedModuleFinder:
        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> Any:
            for folder in sys.path if path is None else path:
                stem = normpath(join(probe["cwd"], folder, name.rpartition(".")[2]))
                for file in (f"{stem}/__init__.py", f"{stem}.py"):
                    if file in files:
                        return external.spec_from_file_location(name, file)
            return None

    sys.meta_path.append(AddedModuleFinder)
