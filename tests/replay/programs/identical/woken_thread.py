import os
import sys
import threading
import time

sys.setswitchinterval(1000)  # so the worker runs only where the main thread gives up the GIL
go, done = threading.Event(), []
worker = threading.Thread(target=lambda: done.append(go.wait()))
worker.start()
time.sleep(0.01)
go.set()
deadline = time.monotonic() + 60
while not done and time.monotonic() < deadline:
    os.stat(".")
print(done)
