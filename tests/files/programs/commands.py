import asyncio, os, subprocess, sys

print(tag, subprocess.run("echo out; echo err >&2; exit 3", shell=True, capture_output=True, text=True), flush=True)
print(subprocess.run(["tr", "a-z", "A-Z"], input=b"quiet " * 20000, stdout=subprocess.PIPE).stdout[-12:], flush=True)
subprocess.run(["echo", "inherited"])
print("between", flush=True)
print(os.system("echo system; echo made > by_child.txt; exit 2"), open("by_child.txt").read(), flush=True)
print(subprocess.call([sys.executable, "-c", "print('python child')"]), flush=True)
print(os.waitpid(os.posix_spawnp("echo", ["echo", "spawned"], os.environ), 0)[1], flush=True)
with open("shared.txt", "w+") as shared:
    subprocess.run(["echo", "into a file"], stdout=shared)
    shared.seek(0)
    print(shared.read())
try:
    subprocess.run(["no-such-command"])
except FileNotFoundError as error:
    print(error)
try:
    subprocess.run(["sleep", "60"], timeout=0.05)
except subprocess.TimeoutExpired as error:
    print(type(error).__name__)


async def main():
    child = await asyncio.create_subprocess_exec("echo", "async", stdout=subprocess.PIPE)
    print(await child.communicate(), child.returncode, flush=True)


sys.stdout.flush()
reading, writing = os.pipe()
pid = os.fork()
if not pid:
    os.write(writing, b"from the child")
    print("forked child", flush=True)
    os._exit(4)
os.close(writing)
print(open(reading).read(), os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
# Last, because a fork warns while the thread that waited for this child is still ending.
asyncio.run(main())
