"""none: a wrong key in a program with tasks and a set."""

import asyncio

prices = {}


async def fetch(name):
    await asyncio.sleep(0.001 * len(name))
    prices[name] = len(name)


async def main():
    await asyncio.gather(*(fetch(name) for name in {"tea", "milk"}))
    print(prices["Tea"])


asyncio.run(main())
