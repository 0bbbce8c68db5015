import os
import threading
import warnings


def fork():
    pid = os.fork()
    if not pid:
        os._exit(0)
    os.waitpid(pid, 0)


with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    fork()
    print(len(caught))
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    fork()
    print([(one.category.__name__, one.lineno, f"pid={os.getpid()}" in str(one.message)) for one in caught])
    print(warnings.filters[0])
