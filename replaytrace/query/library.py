"""Questions about many recordings: finding, listing, grouping, querying and deleting them."""

from __future__ import annotations

from replaytrace.log.meta import read_meta
from replaytrace.log.places import HOME, collection, is_recording, recordings_in, resolve
from replaytrace.store.catalog import entries, entry, group

__all__ = ["HOME", "collection", "entries", "entry", "group", "is_recording", "read_meta", "recordings_in", "resolve"]
