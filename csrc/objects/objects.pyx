"""Makes and fills objects of CPython's own types, so that a replayed object has the type of the recorded one."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy, memset

cdef extern from "cpython/layout.h":
    int objects_set_member(object target, type owner, str name, object value) except -1
    int objects_set_block_size(object file, type owner, long size) except -1
    int objects_swap_setter(object descriptor, object callback) except -1
    void objects_write_unraisable(object error, object culprit, object message)
    object objects_new_entry(type owner, object name, object path, int kind, unsigned long long inode)
    object objects_entry_status(object entry, int follow, object status)
    int objects_on_dealloc(type owner, object callback) except -1

cdef extern from "linux/memory.h":
    int objects_guard(char *address, size_t length, object callback) except -1
    int objects_admit(char *address, size_t length, int writable) except -1
    void objects_unguard(char *address)
    int objects_make_private(char *address, size_t length) except -1

cdef extern from "linux/spawn.h":
    int objects_spawn_detached(char **argv, int first, int second, int third) except -1

cdef extern from "Python.h":
    object PyMemoryView_FromMemory(char *address, Py_ssize_t length, int flags)
    enum: PyBUF_WRITE

cdef extern from *:
    "extern char **environ;"
    char **environ

cdef extern from "<poll.h>":
    cdef struct pollfd:
        int fd
        short events
        short revents
    int poll(pollfd *fds, unsigned long count, int timeout)
    enum: POLLIN, POLLOUT


def set_member(target, type owner, str name, value):
    objects_set_member(target, owner, name, value)


def set_block_size(file, type owner, long size):
    objects_set_block_size(file, owner, size)


def swap_setter(descriptor, tuple callback):
    objects_swap_setter(descriptor, callback)


def new_entry(type owner, name, path, int kind, unsigned long long inode):
    return objects_new_entry(owner, name, path, kind, inode)


def entry_status(entry, bint follow, status=None):
    return objects_entry_status(entry, follow, status)


def on_dealloc(type owner, tuple callback):
    objects_on_dealloc(owner, callback)


def forget_on_dealloc(type owner, dict table):
    objects_on_dealloc(owner, table)


def ready(int fd, bint writing):
    cdef pollfd wanted
    wanted.fd = fd
    wanted.events = POLLOUT if writing else POLLIN
    return poll(&wanted, 1, 0) > 0


def spawn_detached(list command, int first, int second, int third):
    cdef char *argv[8]
    if not 0 < len(command) < 8:
        raise ValueError("the command must have from one to seven words")
    for index in range(len(command)):
        argv[index] = <bytes?>command[index]
    argv[len(command)] = NULL
    objects_spawn_detached(argv, first, second, third)


def environment():
    cdef Py_ssize_t count = 0
    while environ != NULL and environ[count] != NULL:
        count += 1
    return [<bytes>environ[index] for index in range(count)]


def buffer_address(target):
    cdef Py_buffer view
    PyObject_GetBuffer(target, &view, PyBUF_SIMPLE)
    address = <size_t>view.buf
    PyBuffer_Release(&view)
    return address


def zero_start(target, Py_ssize_t items):
    cdef Py_buffer view
    cdef Py_ssize_t offset, rest, index
    cdef int axis
    PyObject_GetBuffer(target, &view, PyBUF_STRIDES | PyBUF_WRITABLE)
    if view.itemsize:
        # The first items in C order, wherever the strides put them.
        for index in range(min(items, view.len // view.itemsize)):
            offset, rest = 0, index
            for axis in range(view.ndim - 1, -1, -1):
                offset += rest % view.shape[axis] * view.strides[axis]
                rest //= view.shape[axis]
            memset(<char *>view.buf + offset, 0, view.itemsize)
    PyBuffer_Release(&view)


def write_unraisable(error, culprit, str message):
    # The first entry is the runtime's frame that caught it.
    objects_write_unraisable(error.with_traceback(error.__traceback__.tb_next), culprit, message)


def memory(size_t address, Py_ssize_t length):
    return PyMemoryView_FromMemory(<char *>address, length, PyBUF_WRITE)


def read(size_t address, Py_ssize_t size):
    return (<char *>address)[:size] if size else b""


def write(size_t address, bytes data):
    if data:
        memcpy(<void *>address, <const char *>data, len(data))
    return len(data)


# Both take the machine to be little-endian.
def read_int(size_t address, int size=4):
    cdef long long value = 0
    memcpy(&value, <void *>address, size)
    return <long long>(<unsigned long long>value << 64 - 8 * size) >> 64 - 8 * size


def write_int(size_t address, long long value, int size=4):
    memcpy(<void *>address, &value, size)


def guard(size_t address, size_t length, list known, bint writable, tuple callback):
    objects_guard(<char *>address, length, callback)
    for offset, size in known:
        objects_admit(<char *>address + <size_t>offset, size, writable)


def unguard(size_t address):
    objects_unguard(<char *>address)


def make_private(size_t address, size_t length):
    objects_make_private(<char *>address, length)
