"""Turns results into the plain data that `--json` prints and MCP sends."""

from typing import Any


def json_data(data: Any) -> Any:
    """Return data that strict JSON can hold. Dataclasses become objects; nan, infinity and anything foreign, text."""
    if data is None or isinstance(data, (str, int)):
        return data
    if isinstance(data, float):
        return data if data - data == 0 else repr(data)
    if isinstance(data, dict):
        return {key if isinstance(key, str) else str(key): json_data(value) for key, value in data.items()}
    if isinstance(data, (list, tuple, set, frozenset)):
        return [json_data(item) for item in data]
    if hasattr(data, "__dataclass_fields__"):
        return {name: json_data(getattr(data, name)) for name, field in data.__dataclass_fields__.items() if field.repr}
    return str(data)
