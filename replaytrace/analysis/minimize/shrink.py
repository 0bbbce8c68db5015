"""Shrinks bytes while a test holds: by the parts that their format has, then by words and single characters."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from replaytrace.analysis.minimize import formats
from replaytrace.analysis.minimize.remove import FirstFailing, remove_parts

_MOST_JSON_LINES = 50
_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")  # Those between stand for bytes that are not UTF-8.


def shrink(data: bytes, first_failing: FirstFailing[bytes]) -> bytes:
    """Return the smallest form of `data` that was found to fail."""
    text, encode = next(
        (text, encode)
        for text, encode in formats.decodings(data)
        if encode(text) == data or first_failing(iter([encode(text)])) is not None
    )
    return min(encode(_shrink_text(text, _through(encode, first_failing))), data, key=len)


def _through[A, B](make: Callable[[A], B], first_failing: FirstFailing[B]) -> FirstFailing[A]:
    return lambda candidates: first_failing(map(make, candidates))


def _shrink_text(text: str, first_failing: FirstFailing[str]) -> str:
    joined = _through("".join, first_failing)
    if (document := _by_members(text, first_failing)) is not None:
        text = document
    else:
        with suppress(RecursionError):
            text = _by_blocks(text, first_failing)
        text = "".join(remove_parts(formats.rows(text), joined))
        text = "".join(remove_parts(formats.lines(text), joined, most_can_go=False))
        if (documents := _by_members_of_lines(text, first_failing)) is not None:
            text = documents
        else:
            numbers, only = formats.columns(text)
            if len(numbers) > 1 and only(numbers) == text:
                text = only(remove_parts(numbers, _through(only, first_failing), most_can_go=False))
    for split in (formats.words, list):
        text = "".join(remove_parts(split(text), joined, most_can_go=False))
    return text


def _by_members(text: str, first_failing: FirstFailing[str]) -> str | None:
    """Remove the items and members of a JSON document, from the outside in. Return None for other text."""
    try:
        document = json.loads(text)
        dumps = [partial(json.dumps, document, ensure_ascii=flag, separators=(",", ":")) for flag in (False, True)]
        if _HALF_A_PAIR.search(dumps[0]()):
            del dumps[0]
    except (ValueError, RecursionError):
        return None
    if not isinstance(document, list | dict):
        return None
    dump = next((one for one in dumps if one() == text or first_failing(iter([one()])) is not None), None)
    if dump is None:
        return None
    pending: list[Any] = [document]
    for holder in pending:  # The list grows as it is walked.

        def keep(members: list[Any], holder: Any = holder) -> str:
            holder.clear()
            (holder.update if isinstance(holder, dict) else holder.extend)(members)
            return dump()

        keep(remove_parts(list(holder.items() if isinstance(holder, dict) else holder), _through(keep, first_failing)))
        pending += [
            one for one in (holder.values() if isinstance(holder, dict) else holder) if isinstance(one, list | dict)
        ]
    return min(dump(), text, key=len)


def _by_members_of_lines(text: str, first_failing: FirstFailing[str]) -> str | None:
    """Shrink each document of JSON Lines. Return None if there is none."""
    lines, found = formats.lines(text), False
    for number, line in enumerate(lines[:_MOST_JSON_LINES]):
        body = line.rstrip("\r\n")

        def put(document: str, number: int = number, end: str = line[len(body) :]) -> str:
            return "".join([*lines[:number], document, end, *lines[number + 1 :]])

        if (smaller := _by_members(body, _through(put, first_failing))) is not None:
            lines[number], found = smaller + line[len(body) :], True
    return "".join(lines) if found else None


def _by_blocks(text: str, first_failing: FirstFailing[str]) -> str:
    """Remove whole elements or indented blocks, from the outside in."""
    root = formats.nested(text)
    # A few indented lines among rows are no structure.
    is_flat = 10 * sum(bool(block.inner) for block in root.inner) < len(root.inner) > len(formats.lines(text)) / 2
    pending = [] if is_flat else [root]
    for block in pending:

        def keep(inner: list[formats.Block], block: formats.Block = block) -> str:
            block.inner = inner
            return str(root)

        keep(remove_parts(block.inner, _through(keep, first_failing)))
        pending += block.inner
    return str(root)
