"""The simulated network, driven in this process by made-up inputs and a fake clock."""

import errno
import socket

import pytest

from replaytrace.runtime.capture.network.endpoints import Endpoint, TlsSession
from replaytrace.runtime.core import errors
from replaytrace.runtime.core.journal import Input
from replaytrace.runtime.simulate.network.context import Context
from replaytrace.runtime.simulate.network.sockets import SimulatedNetwork
from replaytrace.wire import network
from replaytrace.wire.traffic import Traffic

TCP, UDP = (socket.AF_INET, socket.SOCK_STREAM, 0), (socket.AF_INET, socket.SOCK_DGRAM, 0)
SERVER, HERE, CLIENT = ("192.0.2.1", 80), ("127.0.0.1", 8000), ("192.0.2.2", 40000)


class Inconclusive(Exception):
    pass


class Fork:
    """Its clock jumps to the end of each wait, as the scheduler's does when every thread is waiting."""

    micros = position = 0
    live = False

    def inconclusive(self, message):
        raise Inconclusive(message)

    def wait(self, ready, timeout, real_time=False):
        if not ready():
            assert timeout is not None, "the wait would never end"
            self.micros += round(timeout * 1e6)
        return bool(ready())


class Log:
    """Writes the inputs of a parent recording, in the shapes of docs/format.md."""

    def __init__(self):
        self.inputs, self.time, self.run = [], 0, Fork()

    def add(self, name, key, result=None, sent=None, after=0):
        self.time += after
        failed = isinstance(result, Exception)
        logged = errors.encode(result) if failed else result
        self.inputs.append(Input(len(self.inputs), name, key, sent, not failed, logged, self.time))

    def open(self, number, shape=TCP):
        self.add(network.OPEN, shape, (shape, (number, 3)))

    def connect(self, number, to=SERVER, result=None):
        self.open(number)
        self.add(network.CONNECT, (number, "", to, None), result)

    def listen(self, number):
        self.open(number)
        self.add(network.BIND, (number, "", HERE), HERE)
        self.add(network.LISTEN, (number, "", 5))

    def send(self, number, data, to=None):
        self.add(network.SEND, (number, "", 0, to), len(data), data)

    def recv(self, number, data, after=0):
        self.add(network.RECV, (number, "", 4096, 0, None), data, after=after)

    def fork(self, position=0, open_sockets=(), edited=None):
        """Return the network of a fork that replayed the inputs before `position`."""
        self.run.position = position
        context = Context(self.run, self.run.wait)
        return SimulatedNetwork(Traffic(self.inputs), context, open_sockets, edited or {})


def get(path, header="Accept: */*"):
    return f"GET {path} HTTP/1.1\r\nHost: shop\r\n{header}\r\n\r\n".encode()


def ok(body):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


def dial(net, to=SERVER):
    end = Endpoint(net.new_number(), TCP)
    net.connect(end, to, None, True)
    return end


def read(net, end, timeout=None):
    return net.receive(end, 4096, 0, timeout)[0]


def ask(net, end, request, timeout=None):
    net.send(end, request, None)
    return read(net, end, timeout)


@pytest.fixture
def log():
    return Log()


@pytest.fixture
def shop(log):
    """One connection with three requests, each answered after half a second."""
    log.connect(0)
    for path, body in (("/a", b"first"), ("/b", b"other"), ("/a", b"second")):
        log.send(0, get(path))
        log.recv(0, ok(body), after=500_000)
    return log


def test_replies_are_found_by_request_and_the_last_one_repeats(shop):
    net = shop.fork()
    end = dial(net)
    replies = [ask(net, end, get(path)) for path in ("/b", "/a", "/a", "/a")]
    assert replies == [ok(b"other"), ok(b"first"), ok(b"second"), ok(b"second")]


def test_a_reply_takes_its_recorded_time(shop):
    net = shop.fork()
    end = dial(net)
    with pytest.raises(BlockingIOError):
        ask(net, end, get("/a"), timeout=0)
    with pytest.raises(TimeoutError):
        read(net, end, timeout=0.2)
    assert read(net, end) == ok(b"first")
    assert shop.run.micros == pytest.approx(500_000, abs=5)


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (get("/c"), "no reply to GET http://shop/c: it has no request for that method and address"),
        (get("/a", "Accept: text/html"), "differs in the header accept"),
    ],
)
def test_an_unrecorded_request_is_inconclusive(shop, sent, reason):
    net = shop.fork()
    with pytest.raises(Inconclusive, match=reason):
        ask(net, dial(net), sent)


def test_an_unrecorded_server_is_inconclusive(shop):
    with pytest.raises(Inconclusive, match=r"no connection to 192\.0\.2\.9:80"):
        dial(shop.fork(), ("192.0.2.9", 80))


def test_an_open_connection_resumes_with_the_unread_reply(shop):
    end = Endpoint(0, TCP)
    net = shop.fork(position=3, open_sockets=[end])
    assert read(net, end) == ok(b"first")
    assert ask(net, end, get("/a")) == ok(b"second")
    assert net.getpeername(end) == SERVER


def test_an_edited_reply_replaces_the_recorded_one(shop):
    net = shop.fork(edited={(0, 1): ok(b"edited")})
    assert ask(net, dial(net), get("/b")) == ok(b"edited")


def test_a_recorded_refusal_is_raised_again(log):
    log.connect(0, result=ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused"))
    with pytest.raises(ConnectionRefusedError):
        dial(log.fork())


def test_waiting_longer_than_the_parent_did_is_inconclusive(log):
    log.connect(0)
    log.send(0, get("/slow"))
    log.recv(0, TimeoutError("timed out"), after=1_000_000)
    net = log.fork()
    end = dial(net)
    with pytest.raises(TimeoutError):
        ask(net, end, get("/slow"), timeout=1)
    with pytest.raises(Inconclusive, match="this fork waits longer"):
        read(net, end)


def test_another_protocol_is_matched_however_the_request_is_split(log):
    log.connect(0)
    log.recv(0, b"hello\n")
    log.send(0, b"ping\n")
    log.recv(0, b"pong\n")
    log.recv(0, b"")
    net = log.fork()
    end = dial(net)
    assert read(net, end) == b"hello\n"
    net.send(end, b"pi", None)
    assert ask(net, end, b"ng\n") == b"pong\n"
    assert read(net, end) == b""


def test_a_recorded_client_waits_for_each_answer(log):
    log.listen(0)
    log.add(network.ACCEPT, (0, "", None), (1, 4, CLIENT))
    for path in ("/a", "/b"):
        log.recv(1, get(path))
        log.send(1, ok(b"recorded"))
    listener = Endpoint(0, TCP)
    net = log.fork(position=3, open_sockets=[listener])
    number, address = net.accept(listener, None)
    end = Endpoint(number, TCP)
    assert (address, read(net, end)) == (CLIENT, get("/a"))
    assert not net.readable(end)
    assert ask(net, end, ok(b"a new answer")) == get("/b")


def test_a_connection_within_the_process_keeps_unread_data_and_carries_new_data(log):
    log.listen(0)
    log.connect(1, HERE)
    log.add(network.ACCEPT, (0, "", None), (2, 5, ("127.0.0.1", 40000)))
    log.send(1, b"one two")
    log.recv(2, b"one ")
    client, served = Endpoint(1, TCP), Endpoint(2, TCP)
    net = log.fork(len(log.inputs), [Endpoint(0, TCP), client, served])
    net.send(client, b" three", None)
    net.close(client)
    assert [read(net, served), read(net, served)] == [b"two three", b""]
    with pytest.raises(BrokenPipeError):
        net.send(served, b"late", None)


def test_a_datagram_gets_its_recorded_reply(log):
    log.open(0, UDP)
    log.send(0, b"time?", SERVER)
    log.add(network.RECVFROM, (0, "", 512, 0, None), (b"noon", SERVER))
    net = log.fork()
    end = Endpoint(net.new_number(), UDP)
    net.send(end, b"time?", SERVER)
    assert net.receive(end, 512, 0, None)[:2] == (b"noon", SERVER)
    net.send(end, b"date?", SERVER)
    with pytest.raises(Inconclusive, match="no reply"):
        read(net, end)


def test_a_tls_handshake_is_known_only_under_the_recorded_terms(log):
    terms = network.Terms(False, "shop", 2, True, ())
    log.connect(0)
    log.add(network.TLS_OPEN, (0, "", *terms), 1)
    log.add(network.TLS_HANDSHAKE, (1, ""))
    log.add(network.TLS_WRITE, (1, ""), len(get("/a")), get("/a"))
    log.add(network.TLS_READ, (1, "", 4096, 0, None), ok(b"secret"))
    net = log.fork()
    tls = net.start_tls(TlsSession(net.new_number(), terms, dial(net)))
    tls.write(None, get("/a"))
    assert tls.read(None, 4096, None) == ok(b"secret")
    other = network.Terms(False, "elsewhere", 2, True, ())
    with pytest.raises(Inconclusive, match="no TLS handshake with elsewhere"):
        net.start_tls(TlsSession(net.new_number(), other, dial(net))).handshake(None)
