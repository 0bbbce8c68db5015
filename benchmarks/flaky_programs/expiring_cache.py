"""race: two threads expire the same entry. Modelled on tkem/cachetools#115."""

from concurrent.futures import ThreadPoolExecutor

entries = {f"key{n}": n for n in range(6)}


def is_stale(age):
    return age > 2


def expire():
    for key, age in list(entries.items()):  # cause
        if is_stale(age):
            del entries[key]  # cause


with ThreadPoolExecutor(2) as pool:
    for job in [pool.submit(expire), pool.submit(expire)]:
        job.result()
