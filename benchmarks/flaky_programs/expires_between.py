"""timing: an entry expires between a check and a read. Modelled on carta/flipper-client#32."""

import time


class Cache:
    def __init__(self):
        self.value, self.expires = "on", time.monotonic() + 0.03

    def has(self):
        return time.monotonic() < self.expires  # cause

    def get(self):
        if time.monotonic() >= self.expires:  # cause
            raise KeyError("flag")
        return self.value


cache = Cache()
if cache.has():
    print(cache.get())
