"""`export` for every format: writes the web page here, and leaves the other formats to the Session."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from replaytrace.errors import ReplaytraceError
from replaytrace.query import Session
from replaytrace.query.exporting import Exported, claim, format_of, write_text

# Each page's suspects cost seconds, and the failures of one run mostly share a cause.
_PAGES_WITH_EXPERIMENTS = 3


def export(
    session: Session,
    output: str | os.PathLike[str],
    format: str | None = None,
    *,
    at: str | int | None = None,
    limit: int | None = None,
    force: bool = False,
) -> Exported:
    """Write a recording in a format, which the suffix of `output` may imply."""
    if format_of(Path(output), format, at, limit) != "html":
        return session.export(output, format, at=at, limit=limit, force=force)
    from replaytrace.pages.failure import failure_page

    path = claim(Path(output), force)
    page, notices = failure_page(session, at, limit)
    write_text(path, [page])
    return Exported("html", (str(path),), tuple(notices))


def write_test_pages(session: Session, folder: Path) -> Iterator[Path]:
    """Write a page for each failed test, named after the test, and yield the paths."""
    from replaytrace.pages.failure import BUDGET, failure_page

    names: set[str] = set()
    for number, test in enumerate(session.summary()["failed_tests"]):
        name = re.sub(r"[^\w.-]+", "-", test, flags=re.ASCII).strip("-.")[-150:]
        name += f"-{number}" * (name.lower() in names)
        names.add(name.lower())
        try:
            page, _ = failure_page(session, test, None, BUDGET * (number < _PAGES_WITH_EXPERIMENTS))
        except ReplaytraceError as error:
            session.controls.tell(f"there is no page for {test}: {error}")
            continue
        write_text(path := claim(folder / f"{name}.html", force=True), [page])
        yield path
