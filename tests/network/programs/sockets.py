"""Every way to use a socket within one process. With `detour`, a fork must improvise all of it."""
import array, asyncio, errno, os, secrets, select, selectors, socket, ssl, stat, threading

token = secrets.token_hex(4).encode()


def attempt(action, *arguments):
    try:
        return action(*arguments)
    except (OSError, TypeError, ValueError) as error:
        return f"{type(error).__name__}: {error}"


def shout(listener):
    connection, _ = listener.accept()
    with connection:
        while data := connection.recv(100):
            connection.sendall(data.upper())


def stream(family, address):
    with socket.socket(family) as listener, socket.socket(family) as client:
        listener.bind(address)
        listener.listen()
        thread = threading.Thread(target=shout, args=(listener,))
        thread.start()
        client.connect(listener.getsockname())
        client.sendall(b"abc" + token)
        print("peek", client.recv(1, socket.MSG_PEEK), client.recv(11, socket.MSG_WAITALL))
        client.settimeout(0.05)
        print("silence", attempt(client.recv, 1))
        client.settimeout(30)
        client.send(memoryview(b"xyz")[1:])
        buffer = bytearray(4)
        print("into", client.recv_into(buffer), buffer, client.getpeername() == listener.getsockname())
        client.shutdown(socket.SHUT_WR)
        print("end", client.recv(1))
        thread.join()
        return listener.getsockname()


def datagrams():
    with socket.socket(type=socket.SOCK_DGRAM) as server, socket.socket(type=socket.SOCK_DGRAM) as client:
        server.bind(("127.0.0.1", 0))
        client.sendto(token, server.getsockname())
        client.sendto(b"second", server.getsockname())
        data, sender = server.recvfrom(4)
        server.sendto(data + server.recv(100), sender)
        buffer = bytearray(10)
        print("udp", client.recvfrom_into(buffer) == (10, server.getsockname()), buffer)


def descriptors():
    left, right = socket.socketpair()
    inner, outer = socket.socketpair()
    reader, writer = os.pipe()
    socket.send_fds(left, [b"two"], [outer.fileno(), reader])
    outer.close()
    os.close(reader)
    data, (first, second), _, _ = socket.recv_fds(right, 10, 2)
    os.write(writer, token)
    with socket.socket(fileno=first) as passed, passed.dup() as copy:
        inner.sendmsg([b"ab", b"cd"])
        parts = [bytearray(1), bytearray(3)]
        print("passed", data, copy.recvmsg_into(parts)[0], parts, os.read(second, 100), passed.family)
    os.write(left.fileno(), b"by number")
    print("os", os.read(right.fileno(), 100))
    del left
    print("dropped", right.recv(1))


def polling():
    left, right = socket.socketpair()
    for kind in (selectors.SelectSelector, selectors.PollSelector, selectors.EpollSelector):
        with kind() as selector:
            selector.register(right, selectors.EVENT_READ, "right")
            before = selector.select(0.01)
            left.send(b"x")
            print(kind.__name__, before, [key.data for key, _ in selector.select(30)], right.recv(1))
    print("select", select.select([right], [left], [], 0) == ([], [left], []))
    with select.epoll() as epoll:
        epoll.register(left, select.EPOLLOUT | select.EPOLLONESHOT)
        print("once", len(epoll.poll(0)), len(epoll.poll(0)), attempt(epoll.register, left))
    right.setblocking(False)
    print("errors", attempt(right.recv, 1), attempt(left.send, "text"), attempt(right.recv, -1), os.get_blocking(right.fileno()))
    left.close()
    print("closed", attempt(left.recv, 1), attempt(right.send, b"x"))


async def event_loop():
    serving, asking = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context(cafile="cert.pem")
    serving.load_cert_chain("cert.pem", "key.pem")

    async def answer(reader, writer):
        writer.write((await reader.readline()).upper() * 5000)
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=serving) as server:
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=asking)
        writer.write(token + b"\n")
        data = await reader.read()
        print("tls", len(data), data[:9], writer.get_extra_info("peercert")["subject"])
        writer.close()
    print("executor", await asyncio.to_thread(pow, 2, 10))
    try:
        await asyncio.wait_for(asyncio.sleep(1000), 0.01)
    except TimeoutError:
        print("timer")


def main():
    detour = False
    if detour:  # fork here
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_UDP).close()
    gone = stream(socket.AF_INET, ("127.0.0.1", 0))
    print("refused", attempt(socket.create_connection, gone))
    stream(socket.AF_UNIX, b"\0replaytrace-test-" + token)
    stream(socket.AF_UNIX, "test.sock")
    print("file", stat.S_ISSOCK(os.stat("test.sock").st_mode), os.unlink("test.sock"))
    datagrams()
    descriptors()
    polling()
    asyncio.run(event_loop())
    print("names", socket.gethostname(), socket.gethostbyname("localhost"), attempt(socket.getservbyname, "none"))


main()
