/* The parts of objects.pyx that change how memory is mapped. */
#include <Python.h>
#include <signal.h>
#include <sys/mman.h>

#define GUARDS 1024
static struct {
    char *start, *end;
} guarded[GUARDS];
static PyObject *guard_callback;
static struct sigaction unguarded_action;

static int objects_failed(int result) {
    if (result) PyErr_SetFromErrno(PyExc_OSError);
    return result ? -1 : 0;
}

/* The fault comes from a plain read or copy in this thread, so it is safe to run Python and end the process. */
static void objects_fault(int number, siginfo_t *info, void *context) {
    for (int i = 0; i < GUARDS; i++) {
        if ((char *)info->si_addr < guarded[i].start || (char *)info->si_addr >= guarded[i].end) continue;
        PyGILState_Ensure();
        PyObject_CallOneArg(PyTuple_GET_ITEM(guard_callback, 0), PyTuple_GET_ITEM(guard_callback, 1));
    }
    sigaction(SIGSEGV, &unguarded_action, NULL);
}

static int objects_guard(char *address, size_t length, PyObject *callback) {
    struct sigaction action = {.sa_sigaction = objects_fault, .sa_flags = SA_SIGINFO}, previous;
    if (objects_failed(sigaction(SIGSEGV, &action, &previous))) return -1;
    if (previous.sa_sigaction != objects_fault) unguarded_action = previous;
    Py_XSETREF(guard_callback, Py_NewRef(callback));
    for (int i = 0; i < GUARDS; i++) {
        if (guarded[i].start) continue;
        guarded[i].start = address;
        guarded[i].end = address + length;
        break;
    }
    return objects_failed(mprotect(address, length, PROT_NONE));
}

static int objects_admit(char *address, size_t length, int writable) {
    return objects_failed(mprotect(address, length, writable ? PROT_READ | PROT_WRITE : PROT_READ));
}

static void objects_unguard(char *address) {
    for (int i = 0; i < GUARDS; i++)
        if (guarded[i].start == address) guarded[i].start = guarded[i].end = NULL;
}

static int objects_make_private(char *address, size_t length) {
    char *copy = PyMem_RawMalloc(length);
    if (!copy) return PyErr_NoMemory(), -1;
    memcpy(copy, address, length);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    int failed = objects_failed(mmap(address, length, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED);
    if (!failed) memcpy(address, copy, length);
    PyMem_RawFree(copy);
    return failed;
}
