"""Asks the kernel to stop this process and its children from changing anything outside themselves."""

cdef extern from "linux/sandbox.h":
    int sandbox_restrict_files(const char **folders, int count)
    int sandbox_restrict_calls(int signals_scoped)

from libc.stdlib cimport free, malloc


def restrict_files(list folders):
    """Allow writing only beneath these folders (bytes). Returns Landlock's version, or a negative errno."""
    cdef bytes folder
    cdef const char **names = <const char **>malloc((len(folders) + 1) * sizeof(char *))
    if names == NULL:
        raise MemoryError
    try:
        for index, folder in enumerate(folders):
            names[index] = folder
        return sandbox_restrict_files(names, len(folders))
    finally:
        free(names)


def restrict_calls(bint signals_scoped):
    """Refuse the system calls that reach outside. Returns 0, or a negative errno."""
    return sandbox_restrict_calls(signals_scoped)
