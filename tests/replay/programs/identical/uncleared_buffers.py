import io


class Source(io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        buffer[:2] = b"ok"
        return 2


for size in (0, 64, 1000, 8192):
    print(Source().read(size) if size else io.BufferedReader(Source()).read(6))
try:
    io.RawIOBase().read(1)
except NotImplementedError:
    print("abstract")
