import _thread
import ctypes


def work(name):
    total = 0
    for number in range(100):
        total += number
    print(name, total)


done = _thread.allocate_lock()
done.acquire()
_thread.start_new_thread(lambda: (work("bare thread"), done.release()), ())
done.acquire()

libc = ctypes.CDLL(None)
callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(lambda _: work("pthread"))
for _ in range(2):
    thread = ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, callback, None)
    libc.pthread_join(thread, None)
