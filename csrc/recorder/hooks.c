/* Intercepts a builtin by replacing the C function behind it, so that the builtin keeps its identity and earlier
 * imports of it are intercepted too. Also hides the runtime's own frames from the program. */
#include "native.h"

#include <signal.h>

#define HEADROOM 100 /* frames that the runtime may use past the program's recursion limit */

/* Calling conventions beside the METH_ ones. */
enum { SLOT_INIT = 1 << 20, SLOT_NEW = 1 << 21, SLOT_UNARY = 1 << 22 };

int hooks_active;
PyObject *services;

static Hook hooks[1024];
static size_t hook_count;
static int passing_through;
static PyObject *streams[2]; /* borrowed, and only ever compared */

/* Runtime mode */

typedef struct {
    Thread *thread;
    int runtime;
} Crossing;

static int depth_of(PyThreadState *state) { return state->py_recursion_limit - state->py_recursion_remaining; }

static Crossing enter_runtime(void)
{
    Thread *thread = this_thread && !this_thread->foreign ? this_thread : thread_adopt();
    PyThreadState *state = PyThreadState_Get();
    Crossing crossing = {thread, thread->runtime};
    if (!thread->runtime) {
        thread->program_frame = *current_frame_of(state);
        thread->program_depth = depth_of(state);
    }
    thread->runtime++;
    state->tracing++;
    state->py_recursion_remaining += HEADROOM;
    return crossing;
}

void strip_runtime_frames(PyObject *error)
{
    PyObject *builtins = PyDict_GetItemString(services, "builtins"), *native = PyDict_GetItemString(services, "globals");
    for (PyObject **link = &((PyBaseExceptionObject *)error)->traceback; *link && PyTraceBack_Check(*link);) {
        PyTracebackObject *entry = (PyTracebackObject *)*link;
        PyObject *entry_builtins = PyFrame_GetBuiltins(entry->tb_frame), *globals = PyFrame_GetGlobals(entry->tb_frame);
        if (entry_builtins == builtins || globals == native) Py_SETREF(*link, Py_XNewRef(entry->tb_next));
        else link = (PyObject **)&entry->tb_next;
        Py_DECREF(entry_builtins);
        Py_DECREF(globals);
    }
}

static PyObject *leave_runtime(Crossing crossing, PyObject *result)
{
    PyThreadState *state = PyThreadState_Get();
    if (!result && !crossing.runtime && !PyDict_GetItemString(services, "show_frames")) {
        PyObject *error = PyErr_GetRaisedException();
        strip_runtime_frames(error);
        PyErr_SetRaisedException(error);
    }
    state->py_recursion_remaining -= HEADROOM;
    state->tracing--;
    crossing.thread->runtime = crossing.runtime;
    return result;
}

PyObject *run_in_runtime(PyObject *function, PyObject *const *args, size_t count, PyObject *names)
{
    Crossing crossing = enter_runtime();
    return leave_runtime(crossing, PyObject_Vectorcall(function, args, count, names));
}

PyObject *call_service(const char *name, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *args = Py_VaBuildValue(format, values);
    va_end(values);
    if (!args) return NULL;
    PyObject *result = run_in_runtime(PyDict_GetItemString(services, name), &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args), NULL);
    Py_DECREF(args);
    return result;
}

static PyObject *run_hidden(PyObject *function, PyObject *const *args, size_t count, PyObject *names)
{
    Thread *thread = this_thread;
    if (!thread || !thread->runtime) return PyObject_Vectorcall(function, args, count, names);
    PyFrame **current = current_frame_of(PyThreadState_Get()), *ours = *current;
    *current = thread->program_frame;
    PyObject *result = PyObject_Vectorcall(function, args, count, names);
    *current = ours;
    return result;
}

PyObject *run_in_program(PyObject *function, PyObject *const *args, size_t count, PyObject *names)
{
    Thread *thread = this_thread;
    if (!thread || !thread->runtime) return PyObject_Vectorcall(function, args, count, names);
    PyThreadState *state = PyThreadState_Get();
    PyFrame **current = current_frame_of(state), *ours = *current, *theirs = thread->program_frame;
    int runtime = thread->runtime, tracing = state->tracing;
    int blocked = thread->blocked, depth = thread->program_depth, shift = depth_of(state) - depth;
    if (blocked) run_lock_take(thread);
    *current = theirs;
    state->py_recursion_remaining += shift;
    thread->runtime = thread->blocked = state->tracing = 0;
    PyObject *result = PyObject_Vectorcall(function, args, count, names);
    state->tracing = tracing;
    state->py_recursion_remaining -= shift;
    *current = ours;
    thread->runtime = runtime;
    thread->program_frame = theirs;
    thread->program_depth = depth;
    if ((thread->blocked = blocked)) run_lock_release(thread);
    return result;
}

/* A wrapped Python function may have been called by the runtime, and must then stay out of the recording. */
static PyObject *run_as_caller(PyObject *function, PyObject *const *args, size_t count, PyObject *names)
{
    return (this_thread->runtime > 1 ? run_hidden : run_in_program)(function, args, count, names);
}

/* Call a swapped function as the program, which matters if it calls back into it, without being sent to its handler. */
static PyObject *run_original(PyObject *function, PyObject *const *args, size_t count, PyObject *names)
{
    passing_through = 1;
    PyObject *result = run_in_program(function, args, count, names);
    passing_through = 0;
    return result;
}

static PyObject *run_blocking(PyObject *function, PyObject *const *args, size_t count, PyObject *names)
{
    Thread *thread = this_thread;
    if (!hooks_active || !thread || thread->foreign || thread->blocked) return run_hidden(function, args, count, names);
    if (deliver_pending_signal(thread) < 0) return NULL;
    run_lock_release(thread);
    thread->blocked = 1;
    PyObject *result = run_hidden(function, args, count, names);
    thread->blocked = 0;
    run_lock_claim(thread);
    return result;
}

/* A frame object for one of this thread's frames; with NULL, for the program's innermost. None if there is none. */
PyObject *frame_object(Thread *thread, PyFrame *frame)
{
    PyFrame **current = current_frame_of(PyThreadState_Get()), *ours = *current;
    *current = frame ? frame : thread && thread->runtime ? thread->program_frame : ours;
    PyObject *object = (PyObject *)PyThreadState_GetFrame(PyThreadState_Get());
    *current = ours;
    return object ? object : Py_NewRef(Py_None);
}

/* From here on the program seems to have been called by the interpreter itself. */
void leave_boot(void)
{
    this_thread->program_frame = NULL;
    this_thread->program_depth = 0;
}

void exit_program(int status, int interrupted)
{
    PyThreadState *state = PyThreadState_Get();
    *current_frame_of(state) = NULL;
    state->py_recursion_remaining = state->py_recursion_limit;
    this_thread->runtime = state->tracing = 0;
    if (Py_FinalizeEx() < 0) status = 120;
    if (interrupted) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
    exit(status);
}

#define FORWARDER(name, runner)                                                                          \
    static PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)      \
    {                                                                                                    \
        if (count < 1) return PyErr_Format(PyExc_TypeError, #name "() needs a function");                \
        return runner(args[0], args + 1, count - 1, names);                                              \
    }
FORWARDER(blocking, run_blocking)
FORWARDER(call_hidden, run_hidden)
FORWARDER(call_program, run_in_program)
FORWARDER(call_caller, run_as_caller)
FORWARDER(call_original, run_original)
FORWARDER(call_runtime, run_in_runtime)

static PyObject *print_error(PyObject *self, PyObject *error)
{
    strip_runtime_frames(error);
    PyErr_SetRaisedException(Py_NewRef(error));
    PyErr_Print();
    return Py_None;
}

/* A copy of a builtin that keeps its present C function. Libraries such as time-machine replace that function as we do. */
static PyObject *pinned(PyObject *self, PyObject *builtin)
{
    int is_class_method = Py_IS_TYPE(builtin, &PyClassMethodDescr_Type);
    if (!is_class_method && !PyCFunction_CheckExact(builtin)) return Py_NewRef(builtin);
    PyCFunctionObject *function = (PyCFunctionObject *)builtin;
    PyMethodDef *copy = allocate(sizeof *copy);
    *copy = is_class_method ? *((PyMethodDescrObject *)builtin)->d_method : *function->m_ml;
    return is_class_method ? PyDescr_NewClassMethod(PyDescr_TYPE(builtin), copy) : PyCFunction_NewEx(copy, function->m_self, function->m_module);
}

#define FORWARD(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL | METH_KEYWORDS, NULL}

/* Plain C functions: Cython's would add entries of their own to the tracebacks that pass through. */
PyMethodDef hook_functions[] = {
    FORWARD(blocking), FORWARD(call_hidden), FORWARD(call_program), FORWARD(call_caller),
    FORWARD(call_original), FORWARD(call_runtime),
    {"print_error", print_error, METH_O, NULL}, {"pinned", pinned, METH_O, NULL}, {NULL},
};

/* Dispatch. Every calling convention passes at most five words, so one signature serves them all. */

Arguments arguments_of(Hook *hook, void **b, void *c, void *d, void *e)
{
    int flags = hook->flags;
    if (flags & METH_METHOD) return (Arguments){c, PyVectorcall_NARGS((size_t)d), e};
    if (flags & METH_FASTCALL) return (Arguments){*b, (Py_ssize_t)c, flags & METH_KEYWORDS ? d : NULL};
    if (flags & METH_O) return (Arguments){(PyObject **)b, 1};
    if (flags & (METH_NOARGS | SLOT_UNARY)) return (Arguments){NULL, 0};
    PyObject *tuple = *b;
    return (Arguments){&PyTuple_GET_ITEM(tuple, 0), PyTuple_GET_SIZE(tuple), NULL,
                       flags & (METH_KEYWORDS | SLOT_INIT | SLOT_NEW) ? c : NULL};
}

/* Whether the handler failed before it began, and if so clears that error. */
static int arguments_misfit(void)
{
    PyObject *error = PyErr_GetRaisedException();
    int misfit = Py_IS_TYPE(error, (PyTypeObject *)PyExc_TypeError) && !((PyBaseExceptionObject *)error)->traceback;
    if (misfit) Py_DECREF(error);
    else PyErr_SetRaisedException(error);
    return misfit;
}

/* The safepoint after a function's input that failed, as `stat` does for a missing file: another thread may make it now. */
static void attend_after_failure(Thread *thread)
{
    if (!events.counting || recorder.format_1 || !PyErr_ExceptionMatches(PyExc_OSError) || !safepoint(thread)) return;
    PyObject *error = PyErr_GetRaisedException();
    if (attend(thread, 1) < 0) Py_DECREF(error);
    else PyErr_SetRaisedException(error);
}

static void *run_handler(Hook *hook, void *a, void *b, void *c, void *d, void *e)
{
    Arguments given = arguments_of(hook, &b, c, d, e);
    Py_ssize_t total = given.count + (given.names ? PyTuple_GET_SIZE(given.names) : 0), lead = 1 + hook->is_method;
    PyObject *few[16], **all = total + lead <= 16 ? few : allocate((total + lead) * sizeof *all);
    all[0] = hook->real;
    all[1] = a;
    for (Py_ssize_t i = 0; i < total; i++) all[lead + i] = given.values[i];
    Thread *thread = this_thread;
    if (unlikely(thread != holder)) run_lock_take(thread);
    uint64_t inputs = thread->inputs;
    Crossing crossing = enter_runtime();
    PyObject *result = given.keywords ? PyObject_VectorcallDict(hook->handler, all, lead + given.count, given.keywords)
                                      : PyObject_Vectorcall(hook->handler, all, lead + given.count, given.names);
    int misfits = !result && arguments_misfit();
    leave_runtime(crossing, misfits ? Py_None : result);
    if (all != few) free(all);
    if (misfits) return hook->original(a, b, c, d, e); /* for its own error message */
    if (!result && thread->inputs != inputs && !hook->is_method) attend_after_failure(thread);
    /* A method may have been called from C with a lock held, as files are by their buffers: only signals run there. */
    if (result && thread->inputs != inputs && safepoint(thread) && attend(thread, !hook->is_method) < 0) Py_CLEAR(result);
    if (!(hook->flags & SLOT_INIT)) return result;
    Py_XDECREF(result);
    return (void *)(intptr_t)(result ? 0 : -1);
}

/* Swapped functions are shared by all interpreters of the process, but the handlers belong to the first. */
static inline int is_intercepting(void) { return in_program() && PyInterpreterState_Get() == PyInterpreterState_Main(); }

/* Whether a handler in C may log this call as an input by itself. */
int hook_may_log(void) { return !passing_through && is_intercepting() && events.mode == RECORDING && this_thread == holder; }

void *hook_call_python(Hook *hook, void *a, void *b, void *c, void *d, void *e)
{
    if (!passing_through && is_intercepting()) return run_handler(hook, a, b, c, d, e);
    passing_through = 0;
    return hook->original(a, b, c, d, e);
}

__attribute__((noinline)) static void *dispatch(void *a, void *b, void *c, void *d, void *e, Hook *hook)
{
    return (hook->native ? hook->native : hook_call_python)(hook, a, b, c, d, e);
}

#define STUB(n) static void *stub_##n(void *a, void *b, void *c, void *d, void *e) { return dispatch(a, b, c, d, e, &hooks[0x##n]); }
#define NAME(n) stub_##n,
#define ALL(m) PAGE_OF_STUBS(m, 0) PAGE_OF_STUBS(m, 1) PAGE_OF_STUBS(m, 2) PAGE_OF_STUBS(m, 3)
ALL(STUB)
static const AnyFunction stubs[] = {ALL(NAME)};

static void replace_slot(PyTypeObject *type, size_t offset, const char *name, void *old, void *replacement)
{
    void **slot = (void **)((char *)type + offset);
    if (*slot == old) *slot = replacement;
    PyObject *dict = PyType_GetDict(type), *wrapper = dict ? PyDict_GetItemString(dict, name) : NULL;
    if (wrapper && Py_IS_TYPE(wrapper, &PyWrapperDescr_Type) && ((PyWrapperDescrObject *)wrapper)->d_wrapped == old)
        ((PyWrapperDescrObject *)wrapper)->d_wrapped = replacement;
    Py_XDECREF(dict);
    PyObject *heirs = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "(O)", type);
    for (Py_ssize_t i = 0; heirs && i < PyList_GET_SIZE(heirs); i++)
        replace_slot((PyTypeObject *)PyList_GET_ITEM(heirs, i), offset, name, old, replacement);
    Py_XDECREF(heirs);
}

/* In the type, its `__name__` wrapper, and every subclass that inherited it. */
void slot_swap(PyTypeObject *type, size_t offset, const char *name, void *replacement)
{
    replace_slot(type, offset, name, *(void **)((char *)type + offset), replacement);
}

static const struct {
    const char *name;
    size_t offset;
    int flags;
} SLOTS[] = {
    {"__init__", offsetof(PyTypeObject, tp_init), SLOT_INIT},
    {"__new__", offsetof(PyTypeObject, tp_new), SLOT_NEW},
    {"__next__", offsetof(PyTypeObject, tp_iternext), SLOT_UNARY},
    {"__repr__", offsetof(PyTypeObject, tp_repr), SLOT_UNARY},
};

/* Where the C function behind `made->real` is kept, and how it is called. `slot` is set if that is in the type. */
static AnyFunction *locate(PyObject *owner, const char *name, Hook *made, int *slot)
{
    PyObject *real = made->real;
    for (size_t i = 0; made->is_method && i < Py_ARRAY_LENGTH(SLOTS); i++) {
        if (strcmp(name, SLOTS[i].name)) continue;
        made->flags = SLOTS[*slot = (int)i].flags;
        return (AnyFunction *)((char *)owner + SLOTS[i].offset);
    }
    if (Py_IS_TYPE(real, &PyGetSetDescr_Type)) {
        made->flags = SLOT_UNARY;
        Py_SETREF(made->real, PyObject_GetAttrString(real, "__get__"));
        return (AnyFunction *)&((PyGetSetDescrObject *)real)->d_getset->get;
    }
    int is_descriptor = Py_IS_TYPE(real, &PyMethodDescr_Type) || Py_IS_TYPE(real, &PyClassMethodDescr_Type);
    PyMethodDef *method = is_descriptor ? ((PyMethodDescrObject *)real)->d_method
                          : PyCFunction_Check(real) ? ((PyCFunctionObject *)real)->m_ml : NULL;
    if (!method) return NULL;
    made->flags = method->ml_flags;
    made->is_method = is_descriptor;
    return (AnyFunction *)&method->ml_meth;
}

Hook *hook_swap(PyObject *owner, const char *name, PyObject *handler, NativeHandler native)
{
    Hook made = {.native = native, .is_method = PyType_Check(owner)};
    PyObject *key = PyUnicode_FromString(name);
    made.real = made.is_method && strcmp(name, "__new__") ? Py_XNewRef(_PyType_Lookup((PyTypeObject *)owner, key)) : NULL;
    if (!made.real) made.real = PyObject_GetAttr(owner, key);
    Py_DECREF(key);
    if (!made.real) return NULL;
    int slot = -1;
    AnyFunction *place = locate(owner, name, &made, &slot);
    if (!place || hook_count == Py_ARRAY_LENGTH(hooks)) {
        PyErr_Format(PyExc_TypeError, "cannot swap %s of %R: %s", name, owner, place ? "too many" : "not a C function");
        return NULL;
    }
    /* A module that is imported afresh shares its C functions with the old one, and those are swapped already. */
    size_t index = slot < 0 ? 0 : hook_count;
    while (index < hook_count && stubs[index] != *place) index++;
    made.original = index < hook_count ? hooks[index].original : *place;
    made.handler = Py_XNewRef(handler);
    hooks[index] = made;
    hook_count += index == hook_count;
    if (slot < 0) *place = stubs[index];
    else slot_swap((PyTypeObject *)owner, SLOTS[slot].offset, name, stubs[index]);
    if (slot < 0 && !(hooks[index].real = pinned(NULL, made.real))) return NULL;
    if (made.flags & (SLOT_INIT | SLOT_NEW)) ((PyTypeObject *)owner)->tp_vectorcall = NULL;
    return &hooks[index];
}

/* Handlers in C, for calls too frequent for Python */

#define NATIVE(name) static void *name(Hook *hook, void *a, void *b, void *c, void *d, void *e)

/* A free lock is simply taken: that depends on the order of threads alone, which is recorded anyway. */
NATIVE(acquire)
{
    if (!is_intercepting()) return hook->original(a, b, c, d, e);
    Thread *thread = this_thread;
    Arguments given = arguments_of(hook, &b, c, d, e);
    if (thread == holder && !given.names && !given.keywords
        && (!given.count || (given.count == 1 && PyBool_Check(given.values[0])))) {
        thread->runtime = 1;
        PyObject *args[] = {a, Py_False}, *taken = PyObject_Vectorcall(hook->extra, args, 2, NULL);
        thread->runtime = 0;
        if (taken != Py_False || (given.count && given.values[0] == Py_False)) return taken;
    }
    return run_handler(hook, a, b, c, d, e);
}

NATIVE(finish)
{
    void *result = hook->original(a, b, c, d, e);
    note_release(a, 1);
    if (parked_count) threads_wake(a);
    return result;
}

NATIVE(release)
{
    void *result = hook->original(a, b, c, d, e);
    note_release(a, 0);
    if (parked_count) threads_wake_one(a);
    return result;
}

NATIVE(hold)
{
    void *result = hook->original(a, b, c, d, e);
    if (result && this_thread) this_thread->no_preemption++;
    return result;
}

NATIVE(unhold)
{
    void *result = hook->original(a, b, c, d, e);
    if (result && this_thread && this_thread->no_preemption) this_thread->no_preemption--;
    return result;
}

NATIVE(unhooked) { return hook->original(a, b, c, d, e); }

NATIVE(ident) { return this_thread && this_thread->ident ? PyLong_FromUnsignedLong(this_thread->ident) : hook->original(a, b, c, d, e); }

NATIVE(print)
{
    static Buffer note;
    PyObject *text = (a == streams[0] || a == streams[1]) && in_program() ? b : NULL;
    if (text && PyUnicode_Check(text) && PyUnicode_GET_LENGTH(text)) {
        if (this_thread->top && recorder_enter(this_thread) < 0) return NULL;
        uint8_t *p = put_uint(put_array(buffer_room(&note, 8 + TEXT_ROOM(text)), 2), a == streams[0] ? 1 : 2);
        log_note("print", note.data, put_whole_text(p, text) - note.data);
    }
    return hook->original(a, b, c, d, e);
}

void set_streams(PyObject *out, PyObject *err) { streams[0] = out, streams[1] = err; }

int swap_natively(PyObject *owner, const char *name, const char *kind, PyObject *handler, PyObject *extra)
{
    static const struct {
        const char *kind;
        NativeHandler handler;
    } KINDS[] = {{"acquire", acquire}, {"release", release}, {"finish", finish}, {"hold", hold}, {"unhold", unhold},
                 {"ident", ident}, {"print", print}, {"id", shown_id}, {"repr", shown_repr}, {"unhooked", unhooked},
                 {"clock", log_clock}, {"read", log_read}, {"read_into", log_read_into}, {"row", log_row}};
    NativeHandler native = traffic_handler(kind);
    for (size_t i = 0; i < Py_ARRAY_LENGTH(KINDS); i++)
        if (!strcmp(kind, KINDS[i].kind)) native = KINDS[i].handler;
    if (native) {
        Hook *hook = hook_swap(owner, name, handler, native);
        if (hook) hook->extra = hook->native == acquire ? PyObject_GetAttrString(owner, "acquire") : Py_NewRef(extra);
        return hook && !PyErr_Occurred() ? 0 : -1;
    }
    PyErr_Format(PyExc_ValueError, "no native handler is called %s", kind);
    return -1;
}
