import mmap, re

with open("input.txt", "r+b") as file:
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        print(len(view), view.readline(), re.search(rb"line 19\d\d", view)[0])
    with mmap.mmap(file.fileno(), 0) as view:
        view[:1] = tag.encode()
print(open("input.txt").readline())
scratch = mmap.mmap(-1, 10)
scratch.write(tag.encode())
print(scratch[:3])
