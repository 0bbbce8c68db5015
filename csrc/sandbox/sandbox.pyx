"""Asks the kernel to stop this process and its children from changing anything outside themselves."""

cdef extern from "linux/sandbox.h":
    int sandbox_restrict_files(const char **paths, int writable, int count)
    int sandbox_restrict_calls(int signals_scoped, void (*on_refusal)(const char *) noexcept)

from libc.stdlib cimport free, malloc

cdef object listener


def restrict_files(list writable, list readable):
    cdef bytes path
    cdef const char **paths = <const char **>malloc((len(writable) + len(readable) + 1) * sizeof(char *))
    if paths == NULL:
        raise MemoryError
    try:
        for index, path in enumerate(writable + readable):
            paths[index] = path
        return sandbox_restrict_files(paths, len(writable), len(writable) + len(readable))
    finally:
        free(paths)


cdef void refused(const char *what) noexcept with gil:
    listener(what.decode())


def restrict_calls(bint signals_scoped, on_refusal):
    global listener
    listener = on_refusal
    if on_refusal is None:
        return sandbox_restrict_calls(signals_scoped, NULL)
    return sandbox_restrict_calls(signals_scoped, refused)
