"""random: a token that happens to begin with a digit is no identifier."""

import random
import uuid

jitter = random.random()
table = uuid.uuid4().hex[:8]  # cause
assert table.isidentifier(), jitter
