"""Threads that race on a counter, and meet through a queue, a condition and waits that may time out."""

import queue
import random
import threading
import time

count = 0
jobs = queue.Queue(2)
finished = threading.Condition()
order = []


def add(value):
    return value + 1


def work(name):
    global count
    while (job := jobs.get()) is not None:
        for _ in range(job):
            count = add(count)
        with finished:
            order.append((name, count))
            finished.notify()


def tick():
    while True:
        time.sleep(random.random() / 200)
        order.append("tick")


threading.Thread(target=tick, daemon=True).start()
workers = [threading.Thread(target=work, args=(name,)) for name in "abc"]
for worker in workers:
    worker.start()
for _ in range(9):
    jobs.put(random.randrange(20_000, 60_000))
    with finished:
        order.append(finished.wait(0.002))
for _ in workers:
    jobs.put(None)
for worker in workers:
    worker.join()
print(count, order)
