"""Lists recordings, with each fork under its parent."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable

from replaytrace.log.places import is_recording
from replaytrace.store.catalog import Entry, entries, entry


def listed(home: str | None, others: Iterable[str] = ()) -> list[Entry]:
    """Return the recordings in `home`, and those of `others` that still exist, newest first."""
    found = {each.path: each for each in entries(home)}
    found.update((folder, entry(folder)) for folder in others if folder not in found and is_recording(folder))
    return sorted(found.values(), key=lambda each: each.created, reverse=True)


def parent_of(fork: Entry, among: Iterable[Entry]) -> Entry | None:
    """Find a fork's parent by name, not by path, so that the folder of recordings can be moved."""
    name = os.path.basename(fork.parent or "")
    return next((each for each in among if each.name == name and each.created < fork.created), None) if name else None


def tree(found: list[Entry], search: str = "") -> list[tuple[str, Entry]]:
    """Return the recordings in tree order, each after its guide lines, such as `├ `.

    `search` keeps the recordings that have all of its words, and their ancestors.
    """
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
    """Return the recordings to compare one with, each after its relation: the parent, the forks, then the rest."""
    own = entry(folder)
    parent = parent_of(own, found)
    relation = [
        ("parent" if each is parent else "fork" if parent_of(each, [own]) else "", each)
        for each in found
        if each.path != folder and each.outcome != "unreadable"
    ]
    return sorted(relation, key=lambda pair: (pair[0] != "parent", pair[0] != "fork", pair[1].command != own.command))
