import fcntl, glob, io, os, shutil, stat, sys, tempfile
from pathlib import Path


def attempt(function, *args):
    try:
        print(function(*args))
    except (OSError, ValueError, TypeError) as error:
        print(type(error).__name__, error)


print(input(), sys.stdin.read(3), sys.stdin.isatty())
with open("input.txt", "rb") as file:
    print(type(file.raw), file.read(7), file.seek(-10, 2), file.read(), os.pread(file.fileno(), 6, 7))
with open("input.txt", "r+") as file:
    file.write(tag)
    file.truncate(12)
print(Path("input.txt").read_text(), os.path.getsize("input.txt"))
for _ in range(2):
    with open("log.txt", "a") as log:
        print(log.tell(), log.write(tag))

print(sorted((e.name, e.is_dir(), e.is_file(), e.is_symlink(), isinstance(e, os.DirEntry)) for e in os.scandir("data")))
print(sorted(e.stat().st_size for e in os.scandir(b"data") if e.is_file()), os.readlink("data/link.csv"))
print(sorted(glob.glob("data/**/*.csv", recursive=True)), os.path.exists(f"data/{tag}.csv"))
shutil.copytree("data", f"copy{tag}", symlinks=True)
os.rename(f"copy{tag}/deep", f"copy{tag}/moved")
print(sorted((top, sorted(names)) for top, _, names in os.walk(f"copy{tag}")), open(f"copy{tag}/link.csv").read())
attempt(os.rmdir, f"copy{tag}")
shutil.rmtree(f"copy{tag}")
attempt(os.stat, f"copy{tag}/a.csv")
attempt(open, "data")
attempt(open, "log.txt/x")
attempt(open, "log.txt", "x")
attempt(open, "log\0.txt")
attempt(os.stat, None)
attempt(os.mkdir, "data")
attempt(os.rename, "data/none", "data/other")
attempt(os.read, 77, 1)
attempt(io.FileIO("log.txt").write, b"x")

folder = os.open("data", os.O_RDONLY)
fd = os.open("made", os.O_RDWR | os.O_CREAT, 0o640, dir_fd=folder)
twin = os.dup(fd)
os.writev(fd, [tag.encode(), b"-one"])
os.write(twin, b"-two")
fcntl.flock(fd, fcntl.LOCK_EX)
os.chmod("data/made", 0o600)
os.utime("data/made", (5, 6.5))
status = os.stat("made", dir_fd=folder)
print(stat.filemode(status.st_mode), status.st_size, status.st_mtime, status[8], type(status))
os.chdir("data")
print(open("made").read(), os.path.basename(os.getcwd()), open("../log.txt").read())
os.chdir("..")

with tempfile.TemporaryDirectory() as place, tempfile.TemporaryFile() as nameless:
    nameless.write(tag.encode() * 5)
    nameless.seek(1)
    with tempfile.NamedTemporaryFile("w", dir=place) as named:
        print(tag, file=named, flush=True)
        print(nameless.read(), open(named.name).read(), len(os.listdir(place)))
    saved = os.dup(1)
    sys.stdout.flush()
    os.dup2(nameless.fileno(), 1)
    print("captured", tag, flush=True)
    os.dup2(saved, 1)
    nameless.seek(0)
    os.write(saved, nameless.read())

reading, writing = os.pipe()
os.write(writing, tag.encode() * 3)
os.close(writing)
print(os.read(reading, 2), open(reading).read(), open(os.devnull, "w").write(tag))
