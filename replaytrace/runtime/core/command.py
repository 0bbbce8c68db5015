"""Python's command line: taking it apart, and putting the runtime in front of the program.

Both the engine and a traced process that starts a Python child use this.
"""

from __future__ import annotations

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from replaytrace.wire.job import Job

BOOT = __file__.rpartition("/core/")[0] + "/boot.py"


class Command:
    """`kind` is "script", "module" or "code"; or None for what runs no program of its own, such as a prompt."""

    def __init__(self, arguments: list[str]) -> None:
        self.flags: list[str] = []
        self.kind: str | None = None
        self.target = ""
        rest = list(arguments)
        while rest and self.kind is None and rest[0].startswith("-") and rest[0] != "-":
            word = rest.pop(0)
            if word == "--":
                break
            if word.startswith("--"):
                self.flags += [word, rest.pop(0)] if word == "--check-hash-based-pycs" and rest else ["-h"]
            else:
                self._read_letters(word[1:], rest)
        if self.kind is None and rest:
            self.kind, self.target = "script", rest.pop(0)
        if {"-h", "-?", "-V", "-i"} & set(self.flags):
            self.kind = None
        self.rest = rest

    def _read_letters(self, letters: str, rest: list[str]) -> None:
        for index, letter in enumerate(letters):
            if letter not in "cmWX":
                self.flags.append("-" + letter)
                continue
            value = letters[index + 1 :] or (rest.pop(0) if rest else None)
            if value is None:
                self.flags.append("-h")
            elif letter in "WX":
                self.flags.append(f"-{letter}{value}")
            else:
                self.kind, self.target = "code" if letter == "c" else "module", value
            return

    @property
    def ignores_environment(self) -> bool:
        return "-E" in self.flags or "-I" in self.flags

    def start(self, executable: str, environ: dict[str, str], seed: int) -> tuple[list[str], dict[str, str]]:
        """The command line up to the job, and its environment.

        Only the environment can set the hash seed, so -E and -I give way to an environment without PYTHON variables.
        The runner then puts the real one back.
        """
        flags = [flag for flag in self.flags if flag not in ("-E", "-I", "-R")] + ["-s", "-P"] * ("-I" in self.flags)
        kept = {k: v for k, v in environ.items() if not (self.ignores_environment and k.startswith("PYTHON"))}
        return [executable, *flags, BOOT], {**kept, "PYTHONHASHSEED": str(seed)}


def recording_command(
    executable: str, arguments: list[str], environ: dict[str, str], job: Job, entropy: bytes
) -> tuple[list[str], dict[str, str]]:
    """How to start `executable arguments` so that it is recorded. `entropy` is four random bytes."""
    command = Command(arguments)
    chosen = "" if command.ignores_environment else environ.get("PYTHONHASHSEED", "")
    seed = int(chosen) if chosen.isdecimal() else int.from_bytes(entropy) or 1
    argv, changed = command.start(executable, environ, seed)
    restore = {k: environ.get(k) for k in {*environ, *changed} if environ.get(k) != changed.get(k)}
    job = {**job, "seed": seed, "restore": restore}
    return [*argv, marshal.dumps({**job}).hex(), *arguments], changed


def interpreter_of(first_line: bytes) -> list[str] | None:
    """The Python command that a script's first two lines name, or None if it is no Python script."""
    lines = first_line.decode("utf-8", "surrogateescape").splitlines()
    if not lines or not lines[0].startswith("#!"):
        return None
    words = lines[0][2:].split()
    if words == ["/bin/sh"] and lines[1:] and lines[1].startswith("'''exec' "):
        # What installers write when the interpreter's path is long or has spaces.
        words = [lines[1][len("'''exec' ") :].partition(' "$0"')[0].strip("'\"")]
    if words and words[0].endswith("/env"):
        words = [word for word in words[1:] if word != "-S"]
    return words if words and words[0].rpartition("/")[2].startswith("python") else None
