"""task-order: two tasks each create the pool. Modelled on aio-libs/aiocache#222."""

import asyncio

created = []


class Backend:
    pool = None

    async def connect(self):
        if self.pool is None:  # cause
            await asyncio.sleep(0.004)
            created.append(object())
            self.pool = created[-1]  # cause


async def request(backend, delay):
    await asyncio.sleep(delay)
    await backend.connect()


async def main():
    backend = Backend()
    await asyncio.gather(request(backend, 0.001), request(backend, 0.008))
    assert len(created) == 1


asyncio.run(main())
