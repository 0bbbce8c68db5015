"""Runs many experiments on one replay: each is a copy of the process, made just before its change."""

from __future__ import annotations

from posix import waitpid, waitstatus_to_exitcode

from replaytrace.runtime import _frames, _native, actions
from replaytrace.runtime.actions import stops
from replaytrace.runtime.core import blobs, session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    from replaytrace.wire.actions import Sweep, SweepFork


def install(action: Sweep) -> None:
    """Stop at each experiment's step, and start the experiment there in a copy of the process."""
    experiments = action["experiments"][::-1]
    running: dict[int, str] = {}

    def reap() -> None:
        pid, status = waitpid(-1, 0)
        if pid in running:
            blobs.append_file(action["progress"], f"{running.pop(pid)} {waitstatus_to_exitcode(status)}\n".encode())

    def arrive(frame: FrameType) -> None:
        while experiments and experiments[-1]["step"] == _native.step():
            experiment = experiments.pop()
            while len(running) >= action["workers"]:
                reap()
            pid = session.checkpoint(experiment["name"])
            if pid == 0:
                _become(experiment)
                return
            running[pid] = experiment["name"]
        if experiments:
            stops.at(experiments[-1]["step"], None, arrive)
            return
        while running:
            reap()
        session.stop("done", "the sweep is over")

    stops.at(experiments[-1]["step"], None, arrive)


def _become(experiment: SweepFork) -> None:
    _frames.die_after(experiment["timeout"])
    _native.limit_steps(experiment["max_steps"])
    for action in experiment["actions"]:
        actions.start(action)
