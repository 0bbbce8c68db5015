"""timing: a second ends between two readings. Modelled on PennyDreadfulMTG/Penny-Dreadful-Tools#4692."""

import time
from datetime import UTC, datetime


def stamp():
    return f"{datetime.now(UTC):%H:%M:%S}"  # cause


written = stamp()
time.sleep(0.2)
assert written == f"{datetime.now(UTC):%H:%M:%S}"  # cause
