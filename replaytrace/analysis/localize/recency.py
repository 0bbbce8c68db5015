"""Asks git which lines changed lately. Where there is a history, new code is the likelier cause of a new failure."""

import difflib
import os
import re
import subprocess

from replaytrace.analysis.why.syntax import Source

_COMMITS = 10
_DECAY = 0.6
_SECONDS = 3
_BLAMED = re.compile(r"^([0-9a-f]{40,64}) \d+ \d+.*\n(?:[^\t].*\n)*\t(.*)", re.MULTILINE)


def recent_lines(source: Source) -> dict[int, tuple[float, str]]:
    """Return the recorded lines that are uncommitted or from the last few commits, with a weight up to 1 and a phrase.

    Empty if the file is in no repository here, or if all its lines are equally new.
    """
    folder, name = os.path.split(source.file)
    commits = _git(folder, "rev-list", f"--max-count={_COMMITS}", "--min-parents=1", "HEAD")
    blame = None if commits is None else _git(folder, "blame", "--porcelain", "--no-textconv", "HEAD", "--", name)
    if commits is None or not blame:
        return {}
    ages = {commit: age for age, commit in enumerate(commits.split(), 1)}
    blamed = _BLAMED.findall(blame)
    # The recorded source is compared here, as git would run the repository's filters on a working file.
    recorded = [line.strip() for line in source.lines]
    matcher = difflib.SequenceMatcher(None, [text.strip() for _, text in blamed], recorded)
    found = dict.fromkeys(range(1, len(recorded) + 1), (1.0, "it has a change that is not committed"))
    for old, new, size in matcher.get_matching_blocks():
        for line, (commit, _) in enumerate(blamed[old : old + size], new + 1):
            del found[line]
            if commit in ages:
                found[line] = _DECAY ** ages[commit], f"commit {commit[:7]} changed it lately"
    return {} if len(found) == len(recorded) and len(set(found.values())) == 1 else found


def _git(folder: str, *words: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *words],
            cwd=folder,
            env=os.environ | {"GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")
