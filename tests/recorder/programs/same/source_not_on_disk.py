import collections
import linecache
import marshal
import types

exec("def made(n):\n    return [n * i for i in range(3)]\nprint(made(2))")
exec(compile("total = 0\nfor i in range(3):\n    total += i\nprint(total)", "templates/page.html", "exec"), {})

cell = "def cell(x):\n    return x + 1\nprint(cell(1))\n"
linecache.cache["<cell-1>"] = len(cell), None, cell.splitlines(True), "<cell-1>"
exec(compile(cell, "<cell-1>", "exec"))
exec(marshal.loads(marshal.dumps(compile("print('unmarshalled')", "nul\udc80.py", "exec"))))


class Namespace(collections.UserDict):
    def __setitem__(self, name, value):
        print("set", name)
        super().__setitem__(name, value)


exec(compile("x = 1\nif x:\n    y = x + 1", __file__, "exec"), {}, Namespace())


def twin():
    return "the same code in another file"


for name in "one.py", "two.py":
    print(types.FunctionType(twin.__code__.replace(co_filename=name), {})())
