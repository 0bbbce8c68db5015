import contextvars
import ctypes
from xml.etree import ElementTree

import numpy.random


class Handle(ctypes.c_int):
    pass


thing = object()
print("~", thing.__eq__, hash(thing.__eq__), ElementTree.Element("a"), Handle(1))
print("~", numpy.random.default_rng)  # a type of an extension module, whose repr is written in C
print("~", {float("nan"), 1.5, 2.5, 3.5}, hash(float("nan")))
print(hash(thing.__eq__) == hash(thing.__eq__), hash(2.0), hex(id(thing)) in repr(thing.__eq__))
for name in "abcdefgh":
    contextvars.ContextVar(name).set(1)
print("~", [variable.name for variable in contextvars.copy_context()])
