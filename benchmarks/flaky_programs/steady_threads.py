"""none: an off-by-one in a program with threads, draws and a clock."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

began = time.time()
numbers = [random.randint(1, 9) for _ in range(8)]
with ThreadPoolExecutor(2) as pool:
    total = sum(pool.map(lambda n: n, numbers[1:]))
took = time.time() - began
assert total == sum(numbers), took
