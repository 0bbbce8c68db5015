"""A timer's signals, which land in a busy loop, in a sleep and in a blocked read."""

import signal
import socket
import time

spins = 0
seen = []


def note(number, frame):
    seen.append(spins)


def interrupt(number, frame):
    raise InterruptedError(time.monotonic())


signal.signal(signal.SIGALRM, note)
signal.setitimer(signal.ITIMER_REAL, 0.003, 0.003)
while len(seen) < 8:
    spins += 1
time.sleep(0.01)
signal.setitimer(signal.ITIMER_REAL, 0)

left, right = socket.socketpair()
signal.signal(signal.SIGALRM, interrupt)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    right.recv(1)
except InterruptedError as error:
    print(seen, error)
