"""Chooses the format of an export, and writes its files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from replaytrace.analysis.export import mermaid, perfetto, regression
from replaytrace.analysis.export.result import FORMATS, SUFFIXES, Exported
from replaytrace.errors import ReplaytraceError
from replaytrace.log.bundle import write_bundle
from replaytrace.log.trace import Trace
from replaytrace.masking import Masker

SECRETS = (
    "holds the run's secrets: its environment, the files it read, its network traffic and its variables. "
    "Share it as you would a core dump."
)


def export(
    trace: Trace,
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    at: str | int | None = None,
    limit: int | None = None,
    force: bool = False,
) -> Exported:
    """`at` names the call that `mermaid` starts from or `pytest` tests. `limit` bounds the calls drawn."""
    target = Path(path)
    format = format or SUFFIXES.get(target.suffix)
    if format not in FORMATS:
        raise ReplaytraceError(f"Say what {target} should be with --format: {', '.join(FORMATS)}.")
    if at is not None and format not in ("mermaid", "pytest"):
        raise ReplaytraceError(f"A {format} export holds the whole run. Leave out --at.")
    if limit is not None and (limit < 1 or format not in ("mermaid", "perfetto")):
        raise ReplaytraceError("--limit is a positive number of calls, for mermaid and perfetto only.")
    call = None if at is None else trace.call(trace.step(trace.resolve(at).step).call_id)
    masker = Masker(trace.start.get("environ") or {}, os.environ)
    notices: list[str] = []
    files = [target]
    if format == "parquet":
        files = _write_parquet(trace, target, force)
        notices.append("The tables hold the run's values and inputs as they were: secrets are not masked.")
    elif format == "bundle":
        write_bundle(trace.folder, _claim(target, force))
        notices.append(f"{target} {SECRETS}")
    elif format == "perfetto":
        _write_text(_claim(target, force), perfetto.lines(trace, masker, limit, notices))
    elif format == "mermaid":
        _write_text(_claim(target, force), mermaid.lines(trace, masker, call, limit, notices))
    elif call is not None:
        test = regression.for_call(trace, call, target, notices)
        if call.ok and trace.failure:
            notices.append("The test expects what the call did in a run that failed. Check that this is right.")
        if masker.text(test) != test:
            notices.append(f"{target} seems to hold a secret among the recorded values. Read it before you commit it.")
        _write_text(_claim(target, force), [test])
    else:
        files.append(bundle := target.with_suffix(".rtz"))
        if bundle == target:
            raise ReplaytraceError(f"A test is a Python file. Name it like -o test_{target.stem}.py.")
        _claim(bundle, force)
        _write_text(_claim(target, force), [regression.for_run(trace, target, bundle)])
        write_bundle(trace.folder, bundle)
        notices.append(f"The test replays {bundle}, which {SECRETS}")
    return Exported(format, tuple(map(str, files)), tuple(notices))


def _claim(path: Path, force: bool) -> Path:
    if path.is_dir():
        raise ReplaytraceError(f"{path} is a folder. Name a file with -o.")
    if os.path.lexists(path) and not (force and path.is_file()):
        raise ReplaytraceError(f"{path} exists. Name another file with -o, or replace it with --force.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ReplaytraceError(
            f"Cannot write in {path.parent}: {error.strerror}. Name another place with -o."
        ) from None
    return path


def _write_text(path: Path, lines: Iterable[str]) -> None:
    """An export that fails half way leaves no file."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
        draft = Path(folder, path.name)
        with open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(f"{line}\n" for line in lines)
        draft.replace(path)


def _write_parquet(trace: Trace, folder: Path, force: bool) -> list[Path]:
    from replaytrace.store.index import VIEWS, connect

    if folder.exists() and not folder.is_dir():
        raise ReplaytraceError(f"{folder} is a file. Parquet takes a folder, with one file for each view.")
    files = {view: _claim(folder / f"{view}.parquet", force) for view in VIEWS}
    with connect(trace.folder, VIEWS) as connection:
        for view, file in files.items():
            connection.table(view).write_parquet(str(file.absolute()), compression="zstd")
    return list(files.values())
