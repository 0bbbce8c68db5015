"""Keeps proposed patches, and the user's decisions on them, in a recording's `assistant` folder."""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from replaytrace.assistant.patches import Patch, PatchLimits, read_patch
from replaytrace.assistant.subject import Subject
from replaytrace.assistant.user_tests import patched_on_disk
from replaytrace.errors import ReplaytraceError
from replaytrace.query import changes
from replaytrace.query.library import ASSISTANT, DECISIONS, HOME, PROPOSAL
from replaytrace.query.text import short_path

DIAGNOSIS = "diagnosis.json"
_REGRESSION = "regression.py"
_UNLIMITED = PatchLimits(lines=10**9, files=10**9, tests=True)


@dataclass(frozen=True)
class Decision:
    """The user's acceptance or rejection of a patch."""

    decision: Literal["accepted", "rejected"]
    reason: str
    diff: str
    fingerprint: str
    time: float


def folder(subject: Subject) -> Path:
    """The folder, inside the recording, that holds the assistant's files."""
    return Path(subject.origin.folder, ASSISTANT)


def fork_place(subject: Subject) -> str | None:
    """Choose a folder for a fork beside its parent in `.replaytrace`, or return None for the default place."""
    home = Path(subject.origin.folder).parent
    return str(home / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}") if home.name == HOME else None


def keep_patch(subject: Subject, patch: Patch) -> changes.Patch:
    """Save a patch, so that the command that repeats its fork can name a file. Return it as a change."""
    diff = patch.diff
    path = _write(subject, f"{hashlib.sha256(diff.encode()).hexdigest()[:8]}.patch", diff)
    return changes.Patch(diff, short_path(str(path)))


def propose(subject: Subject, patch: Patch, test: str | None) -> tuple[Path, Path | None]:
    """Make this the patch that `accept` and `reject` are about."""
    (folder(subject) / _REGRESSION).unlink(missing_ok=True)
    return _write(subject, PROPOSAL, patch.diff), _write(subject, _REGRESSION, test) if test else None


def keep_diagnosis(subject: Subject, parts: Iterable[tuple[str, str]]) -> None:
    """Save the latest report for the recording's web page. A recording that cannot be written to keeps none."""
    with suppress(OSError):
        _write(subject, DIAGNOSIS, json.dumps(list(parts)))


def withdraw(subject: Subject) -> None:
    """Drop the patch that is waiting for a decision, if there is one."""
    (folder(subject) / PROPOSAL).unlink(missing_ok=True)


def accept(subject: Subject, reason: str = "") -> list[Path]:
    """Apply the proposed patch to the user's files, and add its regression test. Gives the files written."""
    patch = _proposed(subject)
    contents = {Path(edit.old.path): patched_on_disk(edit.old.path, edit.diff()) for edit in patch.edits}
    test = folder(subject) / _REGRESSION
    if test.is_file():
        contents[_test_place(subject, patch)] = test.read_bytes()
    for path, data in contents.items():
        path.write_bytes(data)
    _decide(subject, "accepted", reason, patch)
    return list(contents)


def reject(subject: Subject, reason: str) -> None:
    """Turn the proposed patch down, and keep the reason for the next diagnosis."""
    _decide(subject, "rejected", reason, _proposed(subject))


def decisions(subject: Subject) -> list[Decision]:
    """Read the decisions made so far, oldest first."""
    path = folder(subject) / DECISIONS
    try:
        return [Decision(**json.loads(line)) for line in path.read_text("utf-8").splitlines() if line.strip()]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError):
        raise ReplaytraceError(f"{short_path(str(path))} is damaged. Repair it, or delete it to start again.") from None


def _proposed(subject: Subject) -> Patch:
    try:
        diff = (folder(subject) / PROPOSAL).read_bytes().decode(errors="replace")
    except FileNotFoundError:
        command = subject.command("diagnose", "--fix")
        raise ReplaytraceError(f"No patch is waiting for a decision. Get one with `{command}`.") from None
    return read_patch(diff, subject.sources, str, _UNLIMITED)


def _decide(subject: Subject, decision: Literal["accepted", "rejected"], reason: str, patch: Patch) -> None:
    made = Decision(decision, reason, patch.diff, patch.fingerprint, time.time())
    with (folder(subject) / DECISIONS).open("a", encoding="utf-8") as file:
        file.write(json.dumps(asdict(made)) + "\n")
    withdraw(subject)


def _test_place(subject: Subject, patch: Patch) -> Path:
    """Beside the recorded tests if there are any, and else beside the patched file. It never replaces a file."""
    patched = Path(patch.edits[0].old.path)
    tests = (Path(one.path).parent for one in subject.sources if one.is_test and not one.path.endswith("conftest.py"))
    home = next((one for one in tests if one.is_dir()), patched.parent)
    names = (f"test_{patched.stem.strip('_')}_regression{f'_{n}' if n > 1 else ''}.py" for n in range(1, 10**6))
    return next(home / name for name in names if not os.path.lexists(home / name))


def _write(subject: Subject, name: str, text: str) -> Path:
    folder(subject).mkdir(mode=0o700, exist_ok=True)
    path = folder(subject) / name
    path.unlink(missing_ok=True)
    path.write_bytes(text.encode(errors="backslashreplace"))
    return path
