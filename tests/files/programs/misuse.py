import gc, os, select, ssl, warnings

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

os.environ["SSLKEYLOGFILE"] = "keys.txt"
print(ssl.create_default_context().keylog_filename, tag)
