"""A tree of files of which only parts are known. It lives in memory, so each copy of a process has its own."""

from __future__ import annotations

from errno import ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR

from replaytrace.runtime.core.descriptors import error
from replaytrace.runtime.simulate.filesystem.content import Content
from replaytrace.wire.status import FOLDER, LINK, Status


class Unknown(Exception):
    """Raised when the recording does not hold what an operation needs."""


class Node:
    """A file, folder or link. A link that the program did not create stands for its target, under its own name."""

    __slots__ = (
        *("children", "complete", "content", "exists", "initial", "kind", "link_status"),
        *("made", "modified", "status", "target", "volatile"),
    )

    def __init__(self, exists: bool | None, kind: int = 0, initial: Node | None = None) -> None:
        self.exists = exists
        """None if the recording does not say."""
        self.kind = kind
        self.initial = initial
        """During the first pass over the recording: this node as it was before the program started."""
        self.status: Status | None = None
        self.link_status: Status | None = None
        self.target: str | None = None
        self.content: Content | None = None
        self.children: dict[str, Node] = {}
        self.complete = False
        """Whether a name that is not among the children is known to be missing."""
        self.made = False
        self.modified = False
        self.volatile = False
        """Whether the program changes the file by other means than writes: through a map, or as a database."""

    def child(self, name: str) -> Node:
        """Return the node for a name in this folder, adding one that is missing or unknown if need be."""
        node = self.children.get(name)
        if node is None:
            if self.complete or self.exists is False:
                node = Node(False)
            else:
                node = Node(None, 0, self.initial.child(name) if self.initial else None)
            self.children[name] = node
        return node

    def names(self) -> list[str]:
        """Return the names in this folder that are known to exist."""
        return [name for name, node in self.children.items() if node.exists]


class Place:
    """Where a path leads: the folders on the way, the last name, and its node."""

    __slots__ = ("folders", "name", "names", "node")

    def __init__(self, folders: list[Node], names: list[str], node: Node) -> None:
        self.folders = folders
        self.names = names
        self.name = names[-1] if names else ""
        self.node = node

    def put(self, node: Node) -> Node:
        """Replace the node at this place, and return the new one."""
        self.folders[-1].children[self.name] = self.node = node
        return node

    @property
    def path(self) -> str:
        """The absolute path, with links and `..` resolved."""
        return "/" + "/".join(self.names)


def walk(root: Node, path: str, follow: bool = True, strict: bool = True) -> Place:
    """Resolve an absolute path. Without `strict`, pass through nodes that are missing or are not folders."""
    if not path:
        raise error(ENOENT)
    if "\0" in path:
        raise ValueError("embedded null byte")
    folders: list[Node] = []
    names: list[str] = []
    node = root
    rest = path.split("/")[::-1]
    links = 0
    while rest:
        name = rest.pop()
        if strict and node.exists is False:
            if name or any(rest):
                raise error(ENOENT)
        elif strict and node.kind not in (0, FOLDER):
            raise error(ENOTDIR)
        if name in ("", "."):
            continue
        if name == "..":
            if folders:
                node = folders.pop()
                names.pop()
            continue
        if len(name) > 255:
            raise error(ENAMETOOLONG)
        child = node.child(name)
        if child.kind == LINK and child.target and (follow or rest):
            links += 1
            if links > 40:
                raise error(ELOOP)
            rest += child.target.split("/")[::-1]
            if child.target[0] == "/":
                folders, names, node = [], [], root
        else:
            folders.append(node)
            names.append(name)
            node = child
    return Place(folders, names, node)


class OpenFile:
    """An open file: its node, the flags that it was opened with, and its offset."""

    __slots__ = ("flags", "node", "offset", "snapshot")

    def __init__(self, node: Node, flags: int, snapshot: bytes | str | None) -> None:
        self.node = node
        self.flags = flags
        self.snapshot = snapshot
        self.offset = 0
