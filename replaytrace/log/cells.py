"""Names the cells of a notebook, whose code has a made-up file name such as `/tmp/ipykernel_81/3051.py`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from replaytrace.log.events import field
from replaytrace.log.model import Annotation


def cell_names(annotations: Iterable[Annotation], command: Iterable[str]) -> dict[str, str]:
    """Return a name such as `sales.ipynb[3]` for the file of each `cell` annotation.

    A kernel that was not told its notebook is taken to run the first one in the recorded command.
    """
    default = next((word for word in command if word.endswith(".ipynb")), "In")
    return {
        field(each.payload, "file", ""): (
            f"{os.path.basename(field(each.payload, 'notebook', '') or default)}[{field(each.payload, 'number', 0)}]"
        )
        for each in annotations
    }
