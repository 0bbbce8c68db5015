"""The formats of `export`, and what it returns."""

from dataclasses import dataclass

FORMATS = ("bundle", "parquet", "perfetto", "mermaid", "pytest")
SUFFIXES = {".rtz": "bundle", ".zip": "bundle", ".json": "perfetto", ".mmd": "mermaid", ".py": "pytest"}


@dataclass(frozen=True)
class Exported:
    """The files that an export wrote, and what the user should know about them."""

    format: str
    files: tuple[str, ...]
    notices: tuple[str, ...]
