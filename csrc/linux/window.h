/* A read-only map of a part of a file, which moves forwards without a descriptor: the program may close any. */
#ifndef RT_WINDOW_H
#define RT_WINDOW_H

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define WINDOW_SIZE ((size_t)2 << 20)
#define WINDOW_ALIGNMENT ((size_t)64 << 10) /* a multiple of every page size */

/* Returns -1 and sets errno if it fails. */
static inline int window_open(Window *window, const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return -1;
    size_t size = 0;
    void *base = MAP_FAILED;
    if (!fstat(fd, &status)) {
        size = Py_MIN((size_t)status.st_size, WINDOW_SIZE);
        base = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    }
    close(fd);
    if (base == MAP_FAILED) return -1;
    *window = (Window){.base = base, .at = base, .size = size, .total = (uint64_t)status.st_size};
    return 0;
}

static inline void window_close(Window *window)
{
    if (window->size) munmap((void *)window->base, window->size);
    *window = (Window){0};
}

/* Drop what lies before `at`, and take in more of the file. */
static inline void window_slide(Window *window)
{
    size_t used = (size_t)(window->at - window->base), dropped = used & ~(WINDOW_ALIGNMENT - 1), kept = window->size - dropped;
    if (dropped) munmap((void *)window->base, dropped);
    window->offset += dropped;
    window->size = Py_MIN(kept + Py_MAX(WINDOW_SIZE, kept / 2), window->total - window->offset);
    window->base = mremap((void *)(window->base + dropped), kept, window->size, MREMAP_MAYMOVE);
    if (window->base == MAP_FAILED) Py_FatalError("replaytrace ran out of memory");
    window->at = window->base + (used - dropped);
}

#endif
