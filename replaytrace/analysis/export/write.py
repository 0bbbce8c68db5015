"""Chooses the format of an export, and writes its files."""

from __future__ import annotations

import os
from pathlib import Path

from replaytrace.analysis.export import mermaid, perfetto, regression
from replaytrace.analysis.export.files import claim, write_text
from replaytrace.analysis.export.result import Exported, format_of
from replaytrace.errors import ReplaytraceError
from replaytrace.log.bundle import write_bundle
from replaytrace.log.named_values import named_values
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
    format = format_of(target, format, at, limit)
    call = None if at is None else trace.call(trace.step(trace.resolve(at).step).call_id)
    masker = Masker(trace.start.get("environ") or {}, os.environ)
    masker.learn_named(named_values(trace))
    notices: list[str] = []
    files = [target]
    if format == "parquet":
        files = _write_parquet(trace, target, force)
        notices.append("The tables hold the run's values and inputs as they were: secrets are not masked.")
    elif format == "bundle":
        write_bundle(trace.folder, claim(target, force))
        notices.append(f"{target} {SECRETS}")
    elif format == "perfetto":
        write_text(claim(target, force), perfetto.lines(trace, masker, limit, notices))
    elif format == "mermaid":
        write_text(claim(target, force), mermaid.lines(trace, masker, call, limit, notices))
    elif format == "html":
        raise ValueError("replaytrace.pages.export writes the web page")
    elif call is not None:
        test = regression.for_call(trace, call, target, notices)
        if call.ok and trace.failure:
            notices.append("The test expects what the call did in a run that failed. Check that this is right.")
        if masker.text(test) != test:
            notices.append(f"{target} seems to hold a secret among the recorded values. Read it before you commit it.")
        write_text(claim(target, force), [test])
    else:
        files.append(bundle := target.with_suffix(".rtz"))
        if bundle == target:
            raise ReplaytraceError(f"A test is a Python file. Name it like -o test_{target.stem}.py.")
        claim(bundle, force)
        write_text(claim(target, force), [regression.for_run(trace, target, bundle)])
        write_bundle(trace.folder, bundle)
        notices.append(f"The test replays {bundle}, which {SECRETS}")
    return Exported(format, tuple(map(str, files)), tuple(notices))


def _write_parquet(trace: Trace, folder: Path, force: bool) -> list[Path]:
    from replaytrace.store.index import VIEWS, connect

    if folder.exists() and not folder.is_dir():
        raise ReplaytraceError(f"{folder} is a file. Parquet takes a folder, with one file for each view.")
    files = {view: claim(folder / f"{view}.parquet", force) for view in VIEWS}
    with connect(trace.folder, VIEWS) as connection:
        for view, file in files.items():
            connection.table(view).write_parquet(str(file.absolute()), compression="zstd")
    return list(files.values())
