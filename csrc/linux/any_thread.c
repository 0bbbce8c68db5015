/* Runs a Python handler for a call that native code makes, on whichever thread makes it.
 * The handler gets the GIL but not the run lock, so the call leaves no mark on the recorded order of threads. */
#include "linux/libc_calls.h"

#include <dlfcn.h>
#include <link.h>
#include <ucontext.h>

#include "linux/process.h"

#define LENDING_SIGNAL (SIGRTMAX - 2)
#define PATIENCE_NS 10000000 /* twice the time after which a thread that runs Python gives the GIL up */
#define LINGER_NS 2000000

typedef struct {
    uintptr_t start, end;
} Span;

int is_rerun;

static PyObject *handler;
static enum { IDLE, SERVING, CLOSED } stage;
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
static void *current_caller;
static int askers;
static Span interpreter, recorder_code, c_library;
static THREAD_LOCAL int is_inside;
static THREAD_LOCAL int waiting_timer; /* its id plus one */

static int within(Span span, const void *address) { return (uintptr_t)address - span.start < span.end - span.start; }

/* Widens a span of one address to the code segment that holds it. */
static int find_segment(struct dl_phdr_info *object, size_t size, void *data)
{
    for (int i = 0; i < object->dlpi_phnum; i++) {
        uintptr_t start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
        Span segment = {start, start + object->dlpi_phdr[i].p_memsz};
        if (object->dlpi_phdr[i].p_type == PT_LOAD && within(segment, (void *)((Span *)data)->start))
            return *(Span *)data = segment, 1;
    }
    return 0;
}

static Span code_around(void *function)
{
    Span span = {(uintptr_t)function};
    return dl_iterate_phdr(find_segment, &span) ? span : (Span){0};
}

/* Lending the GIL. A library may keep the GIL while it waits for its own worker, which now needs the GIL for a handler.
 * So a thread that has waited too long interrupts the holder, which gives the GIL up where it stands, and keeps the run lock. */

/* Whether the interpreter and the allocator are in a consistent state at the interrupted instruction. */
static int may_lend_at(ucontext_t *context)
{
#ifdef __x86_64__
    const uint8_t *at = (void *)context->uc_mcontext.gregs[REG_RIP], call[] = {0x0f, 0x05};
    long result = context->uc_mcontext.gregs[REG_RAX], number = result;
#else
    const uint8_t *at = (void *)context->uc_mcontext.pc, call[] = {0x01, 0x00, 0x00, 0xd4};
    long result = (long)context->uc_mcontext.regs[0], number = (long)context->uc_mcontext.regs[8];
#endif
    if (!within(c_library, at)) return !within(interpreter, at) && !within(recorder_code, at);
    if (!memcmp(at, call, sizeof call)) return number == SYS_futex || number == SYS_read; /* about to be restarted */
    int is_yielding = (uintptr_t)at - (uintptr_t)sched_yield < 32;
    return is_yielding || (result == -EINTR && !memcmp(at - sizeof call, call, sizeof call));
}

static void lend_gil(void)
{
    PyThreadState *state = PyEval_SaveThread();
    for (uint64_t last_asked = now_ns(); now_ns() - last_asked < LINGER_NS;) {
        if (__atomic_load_n(&askers, __ATOMIC_RELAXED)) last_asked = now_ns();
        nanosleep(&(struct timespec){0, 200000}, NULL);
    }
    PyEval_RestoreThread(state);
}

static void on_lending_signal(int number, siginfo_t *info, void *context)
{
    int saved = errno;
    if (waiting_timer) {
        Thread *running = holder;
        if (running && running != this_thread && running->state && !running->ending && running->state->_status.active)
            syscall(SYS_tgkill, getpid(), running->state->native_thread_id, number);
        syscall(SYS_timer_settime, waiting_timer - 1, 0, &(struct itimerspec){.it_value.tv_nsec = PATIENCE_NS}, NULL);
    } else if (askers && in_program() && !is_inside && PyThreadState_GetUnchecked() && may_lend_at(context)) {
        lend_gil();
    }
    errno = saved;
}

static PyGILState_STATE take_gil(void)
{
    sigset_t ours, before;
    int timer = -1;
    sigemptyset(&ours);
    sigaddset(&ours, LENDING_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &ours, &before);
    signal_timer_start(&timer, LENDING_SIGNAL, PATIENCE_NS);
    waiting_timer = timer + 1;
    pthread_sigmask(SIG_UNBLOCK, &ours, NULL);
    PyGILState_STATE state = PyGILState_Ensure();
    signal_timer_delete(timer);
    waiting_timer = 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return state;
}

/* Asking */

/* The interpreter's own calls are inputs already, except on the threads that native code made. */
int is_served(void *caller)
{
    Thread *thread = this_thread;
    if (stage == IDLE || is_inside || (thread && thread->runtime)) return 0;
    return !thread || thread->foreign || !within(interpreter, caller);
}

/* Whether the process is too far into its exit for this thread to run Python. */
int is_closed(void) { return stage == CLOSED || (Py_IsFinalizing() && this_thread != main_thread); }

static int call_handler(long *result, const char *operation, PyObject *arguments)
{
    Thread visitor = {.foreign = 1};
    if (!this_thread) this_thread = &visitor;
    PyObject *name = PyUnicode_FromString(operation);
    PyObject *given[] = {name, arguments, this_thread->foreign ? Py_True : Py_False};
    PyObject *answer = name && arguments ? run_in_runtime(handler, given, 3, NULL) : NULL;
    if (this_thread == &visitor) this_thread = NULL;
    int answered = answer && answer != Py_None;
    if (answered) *result = PyLong_AsLong(answer);
    Py_XDECREF(answer);
    Py_XDECREF(arguments);
    Py_XDECREF(name);
    return answered;
}

/* Returns whether the handler answered. Like a system call, the handler reports failure by a negative errno. */
int ask(long *result, void *caller, const char *operation, const char *format, ...)
{
    if (stage == IDLE || is_inside || is_closed()) return 0;
    int saved = errno, answered = 0, has_gil = PyThreadState_GetUnchecked() != NULL;
    if (has_gil && PyInterpreterState_Get() != PyInterpreterState_Main()) return 0;
    is_inside = 1;
    __atomic_add_fetch(&askers, 1, __ATOMIC_RELAXED);
    if (!has_gil) {
        pthread_mutex_lock(&one_at_a_time);
    } else if (pthread_mutex_trylock(&one_at_a_time)) {
        Py_BEGIN_ALLOW_THREADS pthread_mutex_lock(&one_at_a_time);
        Py_END_ALLOW_THREADS
    }
    if (!is_closed()) {
        PyGILState_STATE state = has_gil ? PyGILState_Ensure() : take_gil();
        PyObject *pending = PyErr_GetRaisedException();
        va_list values;
        va_start(values, format);
        current_caller = caller;
        answered = call_handler(result, operation, Py_VaBuildValue(format, values));
        va_end(values);
        PyErr_SetRaisedException(pending);
        PyGILState_Release(state);
    }
    pthread_mutex_unlock(&one_at_a_time);
    __atomic_sub_fetch(&askers, 1, __ATOMIC_RELAXED);
    is_inside = 0;
    errno = answered && *result < 0 ? (int)-*result : saved;
    if (answered && *result < 0) *result = -1;
    return answered;
}

/* The module's functions */

/* The child of a native library's own `fork` has no usable interpreter. The runtime starts again in its own children. */
static void after_fork(void)
{
    stage = IDLE, askers = 0;
    pthread_mutex_init(&one_at_a_time, NULL);
}

static PyObject *stop_serving(PyObject *self, PyObject *ignored)
{
    stage = CLOSED;
    return Py_None;
}

static PyObject *serve_libc(PyObject *self, PyObject *args)
{
    PyObject *function, *folders;
    if (!PyArg_ParseTuple(args, "OO!p", &function, &PyTuple_Type, &folders, &is_rerun)) return NULL;
    if (!handler) {
        machine_folders = allocate((PyTuple_GET_SIZE(folders) + 1) * sizeof *machine_folders);
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(folders); i++)
            if (!(machine_folders[i] = PyBytes_AsString(Py_NewRef(PyTuple_GET_ITEM(folders, i))))) return NULL;
        interpreter = code_around(PyEval_SaveThread), recorder_code = code_around(ask);
        c_library = code_around(dlsym(RTLD_NEXT, "sched_yield"));
        sigaction(LENDING_SIGNAL, &(struct sigaction){.sa_sigaction = on_lending_signal, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
        pthread_atfork(NULL, NULL, after_fork);
        handler = Py_NewRef(function);
    }
    stage = SERVING;
    return Py_None;
}

static void *find_in(const StandIn *table, const char *name)
{
    while (table->name && (table->name[0] != name[0] || strcmp(table->name, name))) table++;
    return table->function;
}

/* Serves ctypes, cffi and Rust, which look functions up by name. The C library tells by the return address who is
 * asking, so every other look-up must leave through a tail call. */
__attribute__((optimize("O2"), no_sanitize("address", "undefined"))) static void *our_dlsym(void *library, const char *name)
{
    void *ours = find_in(file_stand_ins, name) ?: find_in(other_stand_ins, name);
    void *usual = ours && library != RTLD_NEXT ? dlsym(RTLD_DEFAULT, name) : NULL;
    return usual && usual == dlsym(library, name) ? ours : dlsym(library, name);
}

static void *choose(const char *name, void **place, int imported, void *everything)
{
    if (!imported || !*place) return NULL;
    if (!everything) return find_in(file_stand_ins, name);
    return !strcmp(name, "dlsym") ? (void *)our_dlsym : find_in(file_stand_ins, name) ?: find_in(other_stand_ins, name);
}

static int name_holder(struct dl_phdr_info *object, size_t size, void *data)
{
    Span span = {*(uintptr_t *)data};
    return find_segment(object, size, &span) && (*(const char **)data = object->dlpi_name);
}

/* `dladdr` would wait for the linker's lock, which a thread that waits for a handler may hold. */
static const char *library_at(void *address) { return dl_iterate_phdr(name_holder, &address) ? address : ""; }

static PyObject *redirect_libc(PyObject *self, PyObject *args)
{
    const char *library;
    int everything;
    if (!PyArg_ParseTuple(args, "yp", &library, &everything)) return NULL;
    linkage_patch(*library ? library : library_at((void *)interpreter.start), choose, everything ? &everything : NULL);
    return Py_None;
}

static PyObject *libc_caller(PyObject *self, PyObject *ignored) { return PyUnicode_DecodeFSDefault(library_at(current_caller)); }

static PyObject *mark_descriptor(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    size_t fd = count == 2 ? (size_t)PyLong_AsLong(args[0]) : SIZE_MAX;
    if (fd < sizeof descriptor_kinds) descriptor_kinds[fd] = (uint8_t)PyLong_AsLong(args[1]);
    return PyErr_Occurred() ? NULL : Py_None;
}

static PyObject *checksum_of(PyObject *self, PyObject *data)
{
    const char *bytes = PyBytes_AsString(data);
    return bytes ? PyLong_FromUnsignedLongLong(checksum((const uint8_t *)bytes, PyBytes_GET_SIZE(data))) : NULL;
}

static PyObject *input_count(PyObject *self, PyObject *ignored) { return PyLong_FromUnsignedLongLong(events.inputs); }

static PyObject *generator(PyObject *self, PyObject *ignored) { return PyLong_FromVoidPtr((void *)openssl_generator); }

PyMethodDef libc_functions[] = {
    {"openssl_generator", generator, METH_NOARGS, NULL},
    {"serve_libc", serve_libc, METH_VARARGS, NULL},
    {"stop_serving_libc", stop_serving, METH_NOARGS, NULL},
    {"redirect_libc", redirect_libc, METH_VARARGS, NULL},
    {"libc_caller", libc_caller, METH_NOARGS, NULL},
    {"mark_descriptor", (PyCFunction)(void (*)(void))mark_descriptor, METH_FASTCALL, NULL},
    {"checksum", checksum_of, METH_O, NULL},
    {"input_count", input_count, METH_NOARGS, NULL},
    {NULL},
};
