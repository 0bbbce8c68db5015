import re
import signal


def expired(number, frame):
    raise TimeoutError


signal.signal(signal.SIGALRM, expired)
for attempt in range(2):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        re.match(r"(x+)+y", "x" * 50)
    except TimeoutError:
        print("gave up", attempt)
