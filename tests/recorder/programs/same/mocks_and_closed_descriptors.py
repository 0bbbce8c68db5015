import os
import sys
from unittest import mock


def busy():
    total = 0
    for number in range(300_000):
        total += number * number
    return total


with mock.patch("builtins.open"), mock.patch("os.write"), mock.patch("os.stat"), mock.patch("builtins.len"):
    total = busy()
print(total)
os.closerange(3, 65536)
print([os.open(os.devnull, os.O_RDONLY) for _ in range(3)])
os.chdir("/")
print(busy(), flush=True)
os.execv(sys.executable, [sys.executable, "-c", "print('after exec'); raise SystemExit(4)"])
