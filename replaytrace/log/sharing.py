"""Lets a fork store only the steps in which it differs from its parent. docs/format.md has the layout."""

from __future__ import annotations

import os
from array import array
from collections.abc import Sequence

from replaytrace.log.chunks import SHARED, SHARED_SUFFIX, Chunk, Log

MIN_CHUNKS = 16  # The forks of a shorter run simply hold all their steps.


def table(chunks: Sequence[Chunk]) -> bytes:
    """Return a parent's chunks of steps in the form in which the recorder looks them up."""
    usable = [chunk for chunk in chunks if chunk.codec != SHARED] if len(chunks) >= MIN_CHUNKS else []
    return array("Q", [field for chunk in usable for field in (chunk.first_step, chunk.checksum)]).tobytes()


def keep_shared(folder: str, originals: Sequence[Chunk]) -> None:
    """Give a new fork the payloads of the chunks that it shares, so that it does not depend on its parent's folder.

    A file of the parent's is linked if the fork uses most of it. Otherwise the link would keep more than it saves.
    """
    if len(originals) < MIN_CHUNKS:
        return
    wanted = {chunk.key for chunk in Log(folder).own if chunk.codec == SHARED}
    by_file: dict[str, list[Chunk]] = {}
    for chunk in originals:
        by_file.setdefault(chunk.path, []).append(chunk)
    number = 0
    for held in by_file.values():
        if used := [chunk for chunk in held if chunk.key in wanted]:
            target = os.path.join(folder, f"main{SHARED_SUFFIX}{number}")
            number += 1
            if 2 * len(used) < len(held) or not used[0].link_file(target):
                with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                    file.writelines(chunk.packed() for chunk in used)
