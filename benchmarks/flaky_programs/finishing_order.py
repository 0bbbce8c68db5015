"""task-order: results are kept in the order in which tasks of random length finish."""

import asyncio
import random

pages = []


async def fetch(number):
    await asyncio.sleep(number / 100 + random.uniform(0, 0.03))
    pages.append(number)  # cause


async def main():
    await asyncio.gather(fetch(1), fetch(2))


asyncio.run(main())
assert pages == [1, 2]
