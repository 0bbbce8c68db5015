import ctypes, gc, importlib, os, select, ssl, threading, uuid, warnings

warnings.simplefilter("always")
warnings.showwarning = lambda message, kind, *rest: print(kind.__name__, str(message)[:25])


def attempt(function, *args, **kwargs):
    try:
        print(function(*args, **kwargs))
    except Exception as error:
        print(type(error).__name__)


class NoPath:
    __fspath__ = None


attempt(os.stat, NoPath())
attempt(os.fsync, False)
attempt(os.fsync, "0")
with open("tag.txt", "r+") as file:
    attempt(os.ftruncate, file, 0)
    attempt(os.fsync, file)
attempt(select.select, [], [], [], "0")
attempt(os.sched_getparam, 0)
attempt(os.posix_spawn, "/bin/true", ["true"], {}, file_actions=[()])

print(len(list(os.scandir("data"))))
entries = os.scandir("data")
next(entries)
del entries
gc.collect()

# A copy that fails or stops short leaves the rest to be read.
with open("input.txt", "rb", 0) as source, open("tag.txt", "rb", 0) as unwritable:
    attempt(os.sendfile, unwritable.fileno(), source.fileno(), None, 100)
    print(source.read(6))

# A package that the program makes is not there before it does.
os.mkdir("plugins")
with open("plugins/extra.py", "w") as file:
    file.write(f"value = {tag!r}")
importlib.invalidate_caches()
print(importlib.import_module("plugins.extra").value)


def rename():
    libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(16)
    libc.pthread_setname_np.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
    libc.pthread_setname_np(threading.get_ident(), tag.encode())
    libc.pthread_getname_np(ctypes.c_ulong(threading.get_ident()), name, 16)
    print(name.value)


thread = threading.Thread(target=rename)
thread.start()
thread.join()

print(uuid.uuid1().is_safe)
os.environ["SSLKEYLOGFILE"] = "keys.txt"
print(ssl.create_default_context().keylog_filename, tag)
