"""A made-up recording, for running the simulators without a traced process."""

from replaytrace.runtime.core import errors
from replaytrace.runtime.core.journal import Input
from replaytrace.runtime.simulate.children import SimulatedChildren
from replaytrace.runtime.simulate.filesystem.simulator import SimulatedFileSystem, Start
from replaytrace.wire import files
from replaytrace.wire.status import REGULAR

USER = 1000
NOW = 5_000_000_000


class Inconclusive(BaseException):
    """The simulator gave up, which in a traced process ends the fork."""


class Recording:
    """The parent's inputs, and the simulators of a fork that has replayed the first `position` of them."""

    live = False

    def __init__(self):
        self.inputs = []
        self.position = 0
        self.pipes = {}
        self.changed = []
        self.killed = 0

    def add(self, name, key, result=None, sent=None):
        ok = not isinstance(result, Exception)
        self.inputs.append(Input(len(self.inputs), name, key, sent, ok, result if ok else errors.encode(result), 0))

    def add_open(self, path, content, flags=0, existed=True, size=None):
        self.add(files.OPEN, (path, flags, 0), (3, status(len(content) if size is None else size), content, existed, 0))

    def recorded(self, name=""):
        return [each for each in self.inputs if name in ("", each.name, each.name.partition(".")[0])]

    def recorded_answer(self, name, key):
        for each in self.recorded(name):
            if each.key == key:
                return each.value()
        self.inconclusive(f"no answer to {name}")

    def inconclusive(self, message):
        raise Inconclusive(message)

    def wait(self, ready, timeout):
        assert ready() or timeout is not None, "the fork would wait for ever"
        return bool(ready())

    def children(self):
        def on_killed():
            self.killed += 1

        return SimulatedChildren(self, self.wait, self.pipes, lambda until: self.changed, on_killed)

    def file_system(self, children=None):
        start = Start("/app", 1_000, USER, USER, {}, {})
        return SimulatedFileSystem(self, lambda: NOW, start, children or self.children(), lambda: 0o022)


def status(size, mode=REGULAR | 0o644):
    return (mode, 7, 1, 1, USER, USER, size, 1, 1, 1, 4096, 8, 0)
