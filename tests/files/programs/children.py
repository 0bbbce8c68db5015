import asyncio, os, signal, subprocess, sys, time

heard = []
signal.signal(signal.SIGCHLD, lambda *args: heard.append(tag))
child = subprocess.Popen(["sleep", "0.1"])
while not heard:
    time.sleep(0.01)
print(child.wait(), heard)
child = subprocess.Popen(["sleep", "60"])
child.terminate()
print(child.wait())
time.sleep(0.05)
print(heard)
signal.signal(signal.SIGCHLD, signal.SIG_DFL)

child = subprocess.Popen(["sleep", "60"])
if hasattr(signal, "pidfd_send_signal"):  # It depends on the headers that Python was built with.
    signal.pidfd_send_signal(os.pidfd_open(child.pid), signal.SIGKILL)
else:
    child.kill()
print(child.wait())

show = [sys.executable, "-c", "import os; print(os.getenv('FRUIT'))"]
print(subprocess.check_output(show, preexec_fn=lambda: os.putenv("FRUIT", "pear")))



def is_open(fd):
    try:
        return bool(os.fstat(fd))
    except OSError:
        return False


# The recorder's own descriptors for the children's output lie just below this number.
print([fd for fd in range(1010, 1024) if is_open(fd)])

subprocess.run("mkdir made && echo 5 > made/number", shell=True)
with open("made/number") as file:
    print(file.read())


async def main():
    told = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, told.set)
    os.kill(os.getpid(), signal.SIGTERM)
    print(await told.wait())


asyncio.run(main())
