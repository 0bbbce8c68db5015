"""The recordings that the browser lists, with each fork under its parent."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Iterable

from replaytrace.log.places import is_recording
from replaytrace.store.catalog import Entry, entries, entry


def listed(home: str | None, others: Iterable[str] = ()) -> list[Entry]:
    """Those in `home` and any others that are still there, newest first."""
    found = {each.path: each for each in entries(home)}
    found.update((folder, entry(folder)) for folder in others if folder not in found and is_recording(folder))
    return sorted(found.values(), key=lambda each: each.created, reverse=True)


def parent_of(fork: Entry, among: Iterable[Entry]) -> Entry | None:
    """By name, so that the tree survives a move of the whole folder."""
    name = os.path.basename(fork.parent or "")
    return next((each for each in among if each.name == name and each.created < fork.created), None) if name else None


def tree(found: list[Entry], search: str = "") -> list[tuple[str, Entry]]:
    """Each recording with the lines that lead to it. A search keeps what has all its words, and their parents."""
    forks: dict[str | None, list[Entry]] = defaultdict(list)
    for each in found:
        parent = parent_of(each, found)
        text = " ".join((each.name, each.command, each.outcome, each.summary, each.verdict or "", *each.tags)).lower()
        # A fork is newer than its parent, so it has been seen by now.
        if forks[each.path] or all(word in text for word in search.lower().split()):
            forks[parent.path if parent else None].append(each)
    rows: list[tuple[str, Entry]] = []
    pending = [("", "", each) for each in reversed(forks[None])]
    while pending:
        guide, below, each = pending.pop()
        rows.append((guide, each))
        for index, fork in enumerate(forks[each.path]):
            pending.append((below + "├ ", below + "│ ", fork) if index else (below + "└ ", below + "  ", fork))
    return rows


def relatives(folder: str, found: list[Entry]) -> list[tuple[str, Entry]]:
    """What a recording might be compared with: its parent, its forks, and then the rest."""
    own = entry(folder)
    parent = parent_of(own, found)
    kin = [
        ("parent" if each is parent else "fork" if parent_of(each, [own]) else "", each)
        for each in found
        if each.path != folder and each.outcome != "unreadable"
    ]
    return sorted(kin, key=lambda pair: (pair[0] != "parent", pair[0] != "fork", pair[1].command != own.command))


def age(created: float) -> str:
    seconds = time.time() - created
    if seconds < 60:
        return "just now"
    if seconds < 86400:
        return f"{seconds // 60:.0f} min ago" if seconds < 3600 else f"{seconds // 3600:.0f} h ago"
    return time.strftime("%Y-%m-%d", time.localtime(created))
