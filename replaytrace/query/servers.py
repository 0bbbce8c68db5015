"""Lists and stops this user's replay servers."""

from __future__ import annotations

import os

from replaytrace.engine.checkpoints import servers
from replaytrace.engine.checkpoints.servers import Server
from replaytrace.log.places import resolve


def running(recording: str | None = None) -> list[Server]:
    """Return the servers of one recording, or of all, the most recently used first."""
    return list(servers.running(_folder(recording)).values())


def stop(recording: str | None = None) -> list[Server]:
    """Stop the servers of one recording, or of all, and return them once they have ended."""
    found = servers.running(_folder(recording))
    servers.stop(list(found))
    return list(found.values())


def _folder(recording: str | None) -> str | None:
    return None if recording is None else os.path.realpath(resolve(recording))
