"""The names and shapes of the network's inputs: sockets, TLS, name look-ups and polling.

docs/format.md specifies every key and result. `traffic` reads these inputs back as streams of bytes.
"""

from __future__ import annotations

from replaytrace.wire.records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOCKET, TLS, DNS, POLL = "socket", "tls", "dns", "poll"
TRAFFIC_KINDS = (SOCKET, TLS)  # the kinds of input that carry bytes to and from a peer
PAIR_LABEL = "socket pair"

OPEN, ADOPT, PAIR, DUP, CLOSE = "socket.open", "socket.adopt", "socket.pair", "socket.dup", "socket.close"
CONNECT, CONNECT_EX, SHUTDOWN = "socket.connect", "socket.connect_ex", "socket.shutdown"
BIND, LISTEN, ACCEPT = "socket.bind", "socket.listen", "socket.accept"
GETSOCKNAME, GETPEERNAME = "socket.getsockname", "socket.getpeername"
GETSOCKOPT, SETSOCKOPT = "socket.getsockopt", "socket.setsockopt"
NONCE = "socket.nonce"
SEND, SENDMSG, SEND_SEALED = "socket.send", "socket.sendmsg", "socket.send_sealed"
RECV, RECVFROM, RECVMSG, RECV_SEALED = "socket.recv", "socket.recvfrom", "socket.recvmsg", "socket.recv_sealed"

TLS_OPEN, TLS_HANDSHAKE, TLS_SHUTDOWN = "tls.open", "tls.handshake", "tls.shutdown"
TLS_READ, TLS_WRITE, TLS_QUERY = "tls.read", "tls.write", "tls.query"
TLS_BIO_READ, TLS_BIO_PENDING, TLS_BIO_EOF = "tls.bio_read", "tls.bio_pending", "tls.bio_eof"
TLS_LOAD, TLS_FACT, TLS_KEY_LOG = "tls.load", "tls.fact", "tls.key_log"
READS = (RECV, RECVFROM, RECVMSG, RECV_SEALED, TLS_READ)

POLL_SELECT, POLL_POLL, EPOLL_CREATE, EPOLL_POLL = "poll.select", "poll.poll", "poll.create", "poll.epoll"
EPOLL_REGISTER, EPOLL_MODIFY, EPOLL_UNREGISTER = "poll.register", "poll.modify", "poll.unregister"
EVENTFD_CREATE = "poll.eventfd"

# Look-ups that may ask a name server, and those that read only this machine's own tables.
GETADDRINFO = "dns.getaddrinfo"
REMOTE_LOOK_UPS = (
    GETADDRINFO,
    "dns.getnameinfo",
    "dns.gethostbyname",
    "dns.gethostbyname_ex",
    "dns.gethostbyaddr",
)
LOCAL_LOOK_UPS = (
    "dns.gethostname",
    "dns.getservbyname",
    "dns.getservbyport",
    "dns.getprotobyname",
    "dns.if_nameindex",
    "dns.if_nametoindex",
    "dns.if_indextoname",
)
SETHOSTNAME = "dns.sethostname"


class SocketKey(Record):
    """The first two fields of the key of a call on a socket or a TLS session. No number is used twice."""

    number: int
    label: str


class Shape(Record):
    """The three arguments that make a socket. `kind` is its type, such as SOCK_STREAM."""

    family: int
    kind: int
    proto: int


class Terms(Record):
    """The settings that decide whether a TLS handshake succeeds. `loaded` has the key of each `tls.load` so far."""

    server_side: bool
    hostname: str | None
    verify_mode: int
    check_hostname: bool
    loaded: tuple[Any, ...]

    def same_peer(self, other: Terms) -> bool:
        """Whether both sessions take the same side and name the same host."""
        return self[:2] == other[:2]


def operation(name: str) -> str:
    """Return an input's name without its kind, which for most inputs is the name of the call."""
    return name.partition(".")[2]


def label(address: object) -> str:
    """Format a socket address for people, as in `127.0.0.1:80`."""
    if isinstance(address, tuple) and len(address) >= 2:
        return f"[{address[0]}]:{address[1]}" if ":" in str(address[0]) else f"{address[0]}:{address[1]}"
    return address if isinstance(address, str) else repr(address)
