import asyncio
import types


def count(limit):
    total = 0
    for number in range(limit):
        if number % 2:
            total += number
    return total


code = count.__code__
print(types.FunctionType(code.replace(co_firstlineno=100_000), globals())(5))
print(types.FunctionType(code.replace(co_varnames=("limit", "not a name", "\udc80")), globals())(5))

# More than 256 locals and constants, and jumps too far for one byte.
lines = [f"        v{n} = {n}.5" for n in range(400)]
source = "\n".join(["def wide():", "    for _ in range(2):", *lines, "    return v0 + v399", "print(wide())"])
exec(compile(source, __file__, "exec"))


async def numbers():
    for number in range(3):
        await asyncio.sleep(0)
        yield number


class Managed:
    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        return True


async def main():
    print([number async for number in numbers()])
    async with Managed():
        async for number in numbers():
            raise KeyError(number)
    try:
        raise ExceptionGroup("two", [KeyError(1), ValueError(2)])
    except* KeyError:
        print("key")
    except* ValueError:
        print("value")


asyncio.run(main())
type Pair[T] = tuple[T, T]


class Stack[T]:
    squares = [n * n for n in range(3)]

    def top[U](self, default: U) -> T | U:
        return default


print(Pair.__value__, Stack.squares, Stack().top(1), Stack.top.__annotations__)
