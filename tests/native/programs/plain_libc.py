"""Any other library: the C library's own functions, through ctypes."""

import ctypes
import os
import sys
from pathlib import Path

if sys.argv[1:]:
    for name, amount in (("a", "4"), ("b", "2"), ("c", "1")):
        Path(f"data/{name}.txt").write_text(amount)
    os.symlink("a.txt", "data/link")
    sys.exit()

factor = 1
libc = ctypes.CDLL(None, use_errno=True)
libc.fopen.restype = ctypes.c_void_p
libc.realpath.restype = libc.getcwd.restype = libc.mkdtemp.restype = ctypes.c_char_p
room = ctypes.create_string_buffer(4096)


class Found(ctypes.Structure):
    _fields_ = (("count", ctypes.c_size_t), ("paths", ctypes.POINTER(ctypes.c_char_p)), ("rest", ctypes.c_char * 64))


def number_in(path):
    fd = libc.open(path, os.O_RDONLY)
    size = libc.read(fd, room, 10)
    libc.close(fd)
    return int(room.raw[:size])


found = Found()
libc.glob(b"data/*.txt", 0, None, ctypes.byref(found))
total = sum(map(number_in, found.paths[: found.count]))
print(libc.open(b"data/missing", os.O_RDONLY), ctypes.get_errno(), libc.access(b"data/a.txt", os.R_OK))
print(libc.realpath(b"data/link", room) == os.path.abspath("data/a.txt").encode(), libc.getcwd(room, 4096))
folder = libc.mkdtemp(pattern := ctypes.create_string_buffer(b"data/tmpXXXXXX"))
stream = ctypes.c_void_p(libc.fopen(folder + b"/draft", b"w"))
libc.fputs(str(total * factor).encode(), stream)
libc.fclose(stream)
print(libc.rename(folder + b"/draft", b"data/total"), libc.rmdir(folder), libc.unlink(b"data/b.txt"))
print(sorted(os.listdir("data")))
print("total", Path("data/total").read_text())
