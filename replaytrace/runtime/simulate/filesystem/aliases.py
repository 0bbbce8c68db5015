"""Follows a file that a program reaches by several paths, through links that it did not make itself.

The tree has a node for each such path, and only the inodes in the recording show that they are one file.
"""

from __future__ import annotations

from replaytrace.runtime.simulate.filesystem.tree import Node, walk
from replaytrace.wire.status import INODE, REGULAR


class Aliases:
    """The paths that lead to one file, and those by which the parent or the fork has changed a file."""

    def __init__(self) -> None:
        self._first: dict[tuple[int, ...], str] = {}  # by inode and device
        self._groups: dict[str, set[str]] = {}
        self._changed: dict[str, int] = {}  # the number of each path's last change
        self._changes = 0
        self._changed_unseen: set[str] = set()  # paths that the parent changed before it used another of that file

    def meet(self, root: Node, path: str) -> None:
        """Note the file to which a path leads in the parent's tree, just after its status was seen."""
        node = walk(root, path, strict=False).node
        if node.kind != REGULAR or not node.status:
            return
        identity = node.status[INODE : INODE + 2]
        first = self._first.setdefault(identity, path)
        other = node if first == path else walk(root, first, strict=False).node
        if other is node:
            return
        # A file that was removed leaves its inode to another.
        if other.status and other.status[INODE : INODE + 2] == identity and (node.modified or _is_alike(node, other)):
            self._groups[path] = self._groups.setdefault(first, {first})
            if path not in self._groups[path]:
                self._changed_unseen |= self._groups[path] & self._changed.keys()
                self._groups[path].add(path)
        else:
            self._first[identity] = path

    def change(self, path: str) -> None:
        """Note that the file at a path is written, replaced or removed."""
        self._changed[path] = self._changes = self._changes + 1

    def restart(self) -> None:
        """Go back to the parent's start. What it saw only after a change by another path does not hold there."""
        self._changed = dict.fromkeys(self._changed_unseen, 0)

    def update(self, root: Node, path: str) -> str | None:
        """Give a path what was last written by another path of its file. Return that path if they may have parted."""
        if path not in self._groups:
            return None
        latest = max([path, *sorted(self._groups[path])], key=lambda each: self._changed.get(each, -1))
        node, other = (walk(root, each, strict=False).node for each in (path, latest))
        if node is other or node.made or not node.exists:
            return None
        if other.exists and not other.made:
            node.content, node.modified = other.content, True
        return None if node.content is other.content or _is_alike(node, other) else latest


def _is_alike(one: Node, other: Node) -> bool:
    """Whether two files have the same size, and the same content as far as both are known."""
    if not (one.content and other.content) or one.content.size != other.content.size:
        return False
    first, second = one.content.read(0, -1), other.content.read(0, -1)
    return first is None or second is None or first == second
