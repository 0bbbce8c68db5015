"""race: two threads each make the folder that they found missing."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor


def save(folder, name):
    if not os.path.exists(folder):  # cause
        os.mkdir(folder)  # cause
    return os.path.join(folder, name)


with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(2) as pool:
    print(len(list(pool.map(save, [f"{root}/out"] * 2, "ab"))))
