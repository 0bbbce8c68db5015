import ctypes
import sys

seen = 0
for module in list(sys.modules.values()):  # as freezegun does
    for name in dir(module):
        value = getattr(module, name, None)
        seen += 1
print("~", seen)
fill = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)(ctypes._memset_addr)
buffer = ctypes.create_string_buffer(3)
fill(buffer, 65, 2)
print(buffer.value, hasattr(ctypes, "absent"))
