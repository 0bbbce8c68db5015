"""Decodes PostgreSQL's values for people. Integers, floats and booleans become Python's, and most others text."""

from __future__ import annotations

import sys

from replaytrace.wire import postgres as pg

_BOOL, _BYTEA, _DATE, _TIME, _TIMESTAMP, _TIMESTAMPTZ, _INTERVAL = 16, 17, 1082, 1083, 1114, 1184, 1186
_NUMERIC, _UUID, _JSONB, _OID = 1700, 2950, 3802, 26
_INTEGERS, _FLOATS = (20, 21, 23, _OID), (700, 701)
_ARRAYS = (
    199, 1000, 1001, 1003, 1005, 1007, 1009, 1014, 1015, 1016, 1021, 1022,
    1028, 1115, 1182, 1183, 1185, 1187, 1231, 2951, 3807,
)  # fmt: skip
_DAY = 86_400_000_000  # microseconds


def parameter(data: bytes | None, oid: int, binary: int) -> object:
    """Decode a parameter or a cell of this type. A binary value of an unknown type is given as hexadecimal digits."""
    if data is None:
        return None
    try:
        return _from_binary(data, oid) if binary else _from_text(data.decode("utf-8", "backslashreplace"), oid)
    except (ValueError, IndexError, TypeError):
        return "\\x" + data.hex()


def _from_text(text: str, oid: int) -> object:
    if oid in _INTEGERS:
        return int(text)
    if oid in _FLOATS:
        return _finite(float(text))
    return text[:1] in "tT1" if oid == _BOOL else text


def _finite(number: float) -> float | str:
    """JSON has no infinities and no NaN, so those stay text."""
    return number if number - number == 0 else {"inf": "Infinity", "-inf": "-Infinity"}.get(str(number), "NaN")


def _from_binary(data: bytes, oid: int) -> object:
    number = int.from_bytes(data[:8], signed=oid != _OID)
    if oid in _INTEGERS or oid == _BOOL:
        return bool(number) if oid == _BOOL else number
    if oid in _FLOATS:
        native = memoryview(int.from_bytes(data).to_bytes(len(data), sys.byteorder))
        return _finite(native.cast("d")[0] if len(data) == 8 else float(f"{native.cast('f')[0]:.7g}"))
    if oid in (_DATE, _TIMESTAMP, _TIMESTAMPTZ) and abs(number) >= (1 << 8 * len(data) - 1) - 1:
        return "infinity" if number > 0 else "-infinity"
    if oid in (_DATE, _TIME):
        return _date(number) if oid == _DATE else _time(number)
    if oid in (_TIMESTAMP, _TIMESTAMPTZ):
        return f"{_date(number // _DAY)} {_time(number % _DAY)}{'+00' * (oid == _TIMESTAMPTZ)}"
    if oid == _INTERVAL:
        days, months = (int.from_bytes(data[at : at + 4], signed=True) for at in (8, 12))
        return f"{months} mons " * bool(months) + f"{days} days " * bool(days) + "-" * (number < 0) + _time(abs(number))
    if oid == _UUID:
        return "-".join(data[start:end].hex() for start, end in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))
    if oid == _NUMERIC:
        return _numeric(data)
    if oid in _ARRAYS:
        return _array(data)
    text = data[oid == _JSONB :].decode()
    if oid == _BYTEA or not "".join(text.split()).isprintable():
        raise ValueError(oid)
    return text


def _date(days: int) -> str:
    """Format a number of days since 2000-01-01. Years are counted from March, so that a leap day ends one."""
    era, day = divmod(days - 60, 146_097)
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    return (
        f"{2000 + 400 * era + year + (month >= 10):04}-{(month + 2) % 12 + 1:02}-{day - (153 * month + 2) // 5 + 1:02}"
    )


def _time(micros: int) -> str:
    seconds, fraction = divmod(micros, 1_000_000)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}" + f".{fraction:06}".rstrip("0").rstrip(".")


def _numeric(data: bytes) -> str:
    count, weight, sign, scale, *groups = (
        int.from_bytes(data[at : at + 2], signed=at == 2) for at in range(0, len(data), 2)
    )
    if sign not in (0, 0x4000):
        return {0xD000: "Infinity", 0xF000: "-Infinity"}.get(sign, "NaN")
    digits = "0000" * max(-weight - 1, 0) + "".join(f"{group:04}" for group in groups[:count])
    point = 4 * max(weight + 1, 0)
    digits = digits.ljust(point + scale, "0")
    return "-" * bool(sign) + (digits[:point].lstrip("0") or "0") + f".{digits[point : point + scale]}" * bool(scale)


def _array(data: bytes) -> list[object]:
    dimensions, oid = int.from_bytes(data[:4]), int.from_bytes(data[8:12])
    at = 12 + 8 * dimensions
    items: list[object] = []
    while at < len(data):
        size, at = int.from_bytes(data[at : at + 4], signed=True), at + 4
        items.append(None if size < 0 else parameter(data[at : at + size], oid, 1))
        at += max(size, 0)
    for dimension in range(dimensions - 1, 0, -1):
        size = int.from_bytes(data[12 + 8 * dimension : 16 + 8 * dimension])
        items = [items[start : start + size] for start in range(0, len(items), size)]
    return items


def cells(row: bytes, types: list[int], formats: tuple[int, ...]) -> list[object]:
    """Decode a row's message, given the type and the format of each column."""
    found = pg.values(row, 5)[0]
    return [
        parameter(*fields)
        for fields in zip(found, types or [0] * len(found), formats or [0] * len(found), strict=False)
    ]
