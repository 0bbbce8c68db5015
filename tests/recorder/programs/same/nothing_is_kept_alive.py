import gc
import sys
import weakref


class Thing:
    def __init__(self, name):
        self.name = name

    def __del__(self):
        print("freed", self.name)


class Failure(Exception):
    def __del__(self):
        print("freed the exception")


def returned():
    return Thing("result")


def raises(argument):
    raise Failure(Thing("in the exception"))


def suspended():
    held = Thing("in a generator")
    yield Thing("yielded")


def main():
    returned()
    print("after the call")
    try:
        raises(Thing("argument"))
    except Failure:
        pass
    print("after the handler")
    generator = suspended()
    next(generator)
    del generator
    box = {"key": [Thing("nested")]}
    box["key"].clear()
    print("after clear")
    items = [object()]
    for _ in range(2):
        print(sys.getrefcount(items[0]), weakref.getweakrefcount(Thing), len(gc.get_referrers(items[0])))

    class Local:
        pass

    instance, alive = Local(), weakref.ref(Local)
    del instance, Local
    gc.collect()
    print("class freed:", alive() is None)
    data = bytearray(b"abc")
    for _ in range(2):
        data.extend(b"a buffer that is still exported could not grow")


main()
shared = Thing("global")
shared = None
print("end")
