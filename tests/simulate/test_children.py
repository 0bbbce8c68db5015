"""A simulated child repeats its recorded behaviour only if the fork treats it as the parent did."""

import os
import signal

import pytest

from replaytrace.runtime.capture.files.pipes import Pipe
from replaytrace.wire import files, processes
from tests.simulate.recordings import Inconclusive, Recording

KEY = (("tr", "a-z", "A-Z", "words.txt"), "/app")
OURS = ("pipe 5", "pipe 6")


@pytest.fixture
def parent():
    parent = Recording()
    parent.add(processes.SPAWN, KEY, (77, None, ("pipe 1", "pipe 2")))
    parent.add(files.PIPE_WRITE, ("pipe 1",), 5, b"hello")
    parent.add(files.PIPE_READ, ("pipe 2", 100), b"HELLO")
    parent.add(processes.WAIT, ("waitpid", 77, os.WNOHANG), (0, 0, None))
    parent.add(processes.WAIT, ("waitpid", 77, 0), (77, 256, None))
    parent.pipes.update({label: Pipe(label) for label in OURS})
    return parent


@pytest.fixture
def children(parent):
    children = parent.children()
    assert children.start(processes.SPAWN, KEY, None, OURS, None) == (77, None, OURS)
    return children


def send(parent, children, data):
    parent.pipes[OURS[0]].written += children.far_end(OURS[0]).write(data)


def test_output_comes_only_after_the_input_that_preceded_it(parent, children):
    output = children.far_end(OURS[1])
    send(parent, children, b"hel")
    assert not output.readable() and not children.has_ended(77)
    send(parent, children, b"lo")
    assert output.readable()
    assert [output.read(2), output.read(100)] == [b"HE", b"LLO"]
    with pytest.raises(Inconclusive, match="reads further"):
        output.read(1)


def test_a_child_takes_as_many_polls_as_it_did_and_is_reaped_once(parent, children):
    send(parent, children, b"hello")
    assert [children.wait("waitpid", 77, os.WNOHANG) for _ in range(2)] == [(0, 0, None), (77, 256, None)]
    assert children.all_reaped(5)
    with pytest.raises(ChildProcessError):
        children.wait("waitpid", 77, 0)


def test_other_input_makes_the_output_and_the_outcome_unknown(parent, children):
    send(parent, children, b"howdy")
    with pytest.raises(Inconclusive, match="its answer is not known"):
        children.far_end(OURS[1]).read(100)
    with pytest.raises(Inconclusive, match="its outcome is not known"):
        children.wait("waitpid", 77, 0)


def test_a_kill_that_the_parent_did_not_send_ends_the_child(parent, children):
    children.kill(77, signal.SIGWINCH, None)
    assert not children.has_ended(77)
    children.kill(77, signal.SIGTERM, None)
    assert children.wait("waitpid", 77, 0) == (77, signal.SIGTERM, None)
    assert parent.killed == 1


@pytest.mark.parametrize(
    ("key", "environment", "changed", "message"),
    [
        ((("ls",), "/app"), None, [], "runs `ls`, which the recording does not hold"),
        (KEY, {"LANG": "C"}, [], "with other environment variables"),
        (KEY, None, ["/app/words.txt"], "on /app/words.txt, which it has changed"),
    ],
)
def test_a_start_that_differs_is_inconclusive(parent, key, environment, changed, message):
    parent.changed = changed
    with pytest.raises(Inconclusive, match=message):
        parent.children().start(processes.SPAWN, key, environment, OURS, None)
