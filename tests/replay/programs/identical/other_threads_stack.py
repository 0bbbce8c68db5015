import queue
import sys
import threading
import time
import traceback


def nap():
    time.sleep(600)


for target, innermost in ((queue.Queue().get, "wait"), (nap, "nap")):
    worker = threading.Thread(target=target, daemon=True)
    worker.start()
    for attempt in range(200):
        time.sleep(0.01)
        names = [entry.name for entry in traceback.extract_stack(sys._current_frames()[worker.ident])]
        if names[-1] == innermost:
            break
    print(names)
