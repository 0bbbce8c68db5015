"""Tasks whose order depends on timers, an executor, a loopback server and a signal."""

import asyncio
import random
import signal
import time

order = []


async def answer(reader, writer):
    line = await reader.readline()
    await asyncio.sleep(random.random() / 100)
    writer.write(line.upper())
    writer.close()


async def ask(address, name):
    await asyncio.to_thread(time.sleep, random.random() / 100)
    reader, writer = await asyncio.open_connection(*address)
    writer.write(f"{name}\n".encode())
    try:
        order.append(await asyncio.wait_for(reader.readline(), 0.008))
    except TimeoutError:
        order.append(f"{name} late")
    writer.close()


async def main():
    rang = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGALRM, lambda: (order.append("alarm"), rang.set()))
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        await asyncio.gather(rang.wait(), *(ask(server.sockets[0].getsockname(), name) for name in "abcdefgh"))
        await asyncio.sleep(0.02)
    print(order)


asyncio.run(main())
