"""timing: adding one to the hour fails late in the evening."""

import time
from datetime import UTC, datetime

began = time.monotonic()
now = datetime.now(UTC)  # cause
reminder = now.replace(hour=now.hour + 1)
print(reminder, time.monotonic() - began)
