/* Lets a rerun find libraries under their recorded paths, when this machine has them in other folders.
 * Tracebacks and `__file__` then read as they did. The C library's functions that read by path get the real path. */
#include "native.h"

#include <dlfcn.h>

typedef long (*Function)(const char *, const char *, long, long, long, long);

static struct {
    char *recorded, *real;
} *folders; /* the longest recorded path first */
static Py_ssize_t folder_count;

static const char *real_path(const char *path)
{
    static __thread char *buffer;
    for (Py_ssize_t i = 0; path && i < folder_count; i++) {
        size_t length = strlen(folders[i].recorded);
        if (strncmp(path, folders[i].recorded, length) || (path[length] && path[length] != '/')) continue;
        if (!buffer) buffer = allocate(2 * PATH_MAX);
        snprintf(buffer, 2 * PATH_MAX, "%s%s", folders[i].real, path + length);
        return buffer;
    }
    return path;
}

/* Each function, and which of its arguments is the path. */
#define FUNCTIONS(m)                                                                                               \
    m(open, 0) m(open64, 0) m(__open_2, 0) m(__open64_2, 0) m(openat, 1) m(openat64, 1) m(fopen, 0) m(fopen64, 0) \
    m(stat, 0) m(stat64, 0) m(lstat, 0) m(lstat64, 0) m(fstatat, 1) m(fstatat64, 1) m(statx, 1)                    \
    m(__xstat, 1) m(__xstat64, 1) m(__lxstat, 1) m(__lxstat64, 1) m(__fxstatat, 2) m(__fxstatat64, 2)              \
    m(access, 0) m(faccessat, 1) m(opendir, 0) m(readlink, 0) m(readlinkat, 1) m(dlopen, 0)

/* The original is the last call, so that dlopen still sees which library called it and searches that one's folders. */
#define DEFINE(name, at)                                                                                 \
    static Function original_##name;                                                                     \
    static long relocated_##name(const char *a, const char *b, long c, long d, long e, long f)           \
    {                                                                                                    \
        return original_##name(at == 0 ? real_path(a) : a, at == 1 ? real_path(b) : b,                   \
                               at == 2 ? (long)real_path((const char *)c) : c, d, e, f);                 \
    }
FUNCTIONS(DEFINE)

#define OUR_LIBRARY linkage_library_at((void *)real_path)

/* A call that leads to one of our stand-ins stays so: those reach the C library through our own table. */
static void *choose(const char *wanted, void **place, int imported, void *is_our_table)
{
#define CHOOSE(name, at) \
    if (!strcmp(wanted, #name) && (is_our_table || strcmp(linkage_library_at(*place), OUR_LIBRARY))) \
        return (original_##name = (Function)dlsym(RTLD_DEFAULT, #name)) ? (void *)relocated_##name : NULL;
    if (imported) {
        FUNCTIONS(CHOOSE)
    }
    return NULL;
}

void relocate_library(const char *library) { linkage_patch(library, choose, NULL); }

/* `pairs` is a list of (recorded, real), both bytes. This covers the interpreter, be it the program or a library. */
void relocate_folders(PyObject *pairs)
{
    folders = allocate(PyList_GET_SIZE(pairs) * sizeof *folders);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(pairs); i++) {
        folders[i].recorded = strdup(PyBytes_AS_STRING(PyTuple_GET_ITEM(PyList_GET_ITEM(pairs, i), 0)));
        folders[i].real = strdup(PyBytes_AS_STRING(PyTuple_GET_ITEM(PyList_GET_ITEM(pairs, i), 1)));
    }
    folder_count = PyList_GET_SIZE(pairs);
    linkage_patch(OUR_LIBRARY, choose, &folders);
    relocate_library("");
    relocate_library(linkage_library_at((void *)Py_Initialize));
}
