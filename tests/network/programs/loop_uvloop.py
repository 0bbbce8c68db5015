import asyncio
import os
import random
import signal
import socket

import uvloop


async def shout(reader, writer):
    while line := await reader.readline():
        writer.write(line.upper())
    writer.close()


async def talk(opening, word):
    reader, writer = await opening
    writer.writelines([word, b"\n"])
    reply = await reader.readline()
    writer.close()
    await writer.wait_closed()
    return reply


class Mailbox(asyncio.DatagramProtocol):
    def __init__(self):
        self.letters = asyncio.Queue()

    def datagram_received(self, data, address):
        self.letters.put_nowait((data, address[0]))


async def main():
    loop = asyncio.get_running_loop()
    print(type(loop).__module__)
    async with await asyncio.start_server(shout, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        print(await asyncio.gather(*(talk(asyncio.open_connection("localhost", port), word) for word in (b"a", b"b"))))
    async with await asyncio.start_unix_server(shout, "local.sock"):
        print(await talk(asyncio.open_unix_connection("local.sock"), b"c"))
    try:
        await asyncio.open_connection("127.0.0.1", port)
    except ConnectionRefusedError:
        print("refused")

    transport, mailbox = await loop.create_datagram_endpoint(Mailbox, local_addr=("127.0.0.1", 0))
    transport.sendto(b"letter", transport.get_extra_info("sockname"))
    print(await mailbox.letters.get())
    transport.close()

    print((await loop.getaddrinfo("localhost", 80, family=socket.AF_INET, type=socket.SOCK_STREAM))[0][4])
    print(await asyncio.gather(*(asyncio.to_thread(pow, 2, n) for n in range(3))))
    began = loop.time()
    await asyncio.sleep(0.02)
    print(loop.time() - began > 0.015, random.random())
    told = asyncio.Event()
    loop.add_signal_handler(signal.SIGUSR1, told.set)
    os.kill(os.getpid(), signal.SIGUSR1)
    await told.wait()


detour = False
print("begun")  # fork here
if detour:
    open(__file__).close()
uvloop.run(main())
