import asyncio
import gc


class Node:
    def __init__(self):
        self.items = ["leaked"]


async def main():
    kept = [Node(), Node()]
    print(sum(type(thing) is Node for thing in gc.get_objects()))
    print(sum(type(thing) is asyncio.Task for thing in gc.get_objects()))
    print(any(thing is kept[0].items for thing in gc.get_objects()))


asyncio.run(main())
