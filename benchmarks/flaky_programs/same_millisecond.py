"""timing: two ids that are made from the clock are equal."""

import time


def new_id():
    return int(time.time() * 100)  # cause


first = new_id()
second = new_id()
assert first != second
