import asyncio
import sys
import time

import zmq
import zmq.asyncio

ADDRESS = f"tcp://{sys.argv[1]}"
context = zmq.Context()

if sys.argv[2:]:
    server = context.socket(zmq.ROUTER)
    server.bind(ADDRESS)
    while True:
        frames = server.recv_multipart()
        if frames[-1] != b"ignored":
            server.send_multipart([*frames, b"%d" % time.time_ns()])


async def concurrent():
    with zmq.asyncio.Context() as other, other.socket(zmq.DEALER) as dealer:
        dealer.connect(ADDRESS)
        for word in (b"c", b"d"):
            await dealer.send(word)
            print(await dealer.recv_multipart())


detour, names = False, [b"bolt", b"nut"]
print("begun")  # fork here
if detour:
    open(__file__).close()
with context.socket(zmq.REQ) as asker:
    asker.linger = 0
    asker.connect(ADDRESS)
    for name in names:
        asker.send(name)
        print(asker.poll(60_000), asker.recv_multipart())
    asker.send(bytes(100_000), copy=False)
    print([len(frame) for frame in asker.recv_multipart(copy=False)])
    asker.send(b"ignored")
    asker.rcvtimeo = 20
    try:
        asker.recv()
    except zmq.Again as error:
        print(error)
asyncio.run(concurrent())
context.term()
