/* Sends chosen calls of a native library to handlers in Python, and lets those handlers call C functions.
 * runtime/core/linkage.py explains the signatures. Arguments are integers and pointers, so one C type serves all. */
#include "native.h"

#define MOST 8 /* arguments */
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h

typedef long (*Function)(WORDS);

typedef struct {
    Function original;
    PyObject *handler, *real;
    const char *signature;
    CallShortcut shortcut;
    PyObject *extra;
} Redirect;

static Redirect redirects[512];
static size_t redirect_count;
static __thread int last_errno;
static __thread void *call_site;

/* Calling C */

static int word_of(PyObject *value, long *word)
{
    *word = value == Py_None           ? 0
            : PyBytes_Check(value)     ? (long)PyBytes_AS_STRING(value)
            : PyByteArray_Check(value) ? (long)PyByteArray_AS_STRING(value)
                                       : (long)PyLong_AsUnsignedLongMask(value);
    return *word == -1 && PyErr_Occurred() ? -1 : 0;
}

static PyObject *value_of(long word, char kind)
{
    if (kind == 's') return word ? PyBytes_FromString((char *)word) : Py_NewRef(Py_None);
    return PyLong_FromLong(kind == 'i' || kind == 'n' ? (int)word : word);
}

/* Its `self` is (address, kind of result). */
static PyObject *call_function(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    Function function = (Function)PyLong_AsVoidPtr(PyTuple_GET_ITEM(self, 0));
    char kind = (char)PyLong_AsLong(PyTuple_GET_ITEM(self, 1));
    long w[MOST] = {0}, result;
    if (count > MOST) return PyErr_Format(PyExc_TypeError, "a C function takes at most %d arguments", MOST);
    for (Py_ssize_t i = 0; i < count; i++)
        if (word_of(args[i], &w[i]) < 0) return NULL;
    Py_BEGIN_ALLOW_THREADS
    errno = last_errno;
    result = function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]);
    last_errno = errno;
    Py_END_ALLOW_THREADS
    if (!(kind == 'i' && (int)result == -1) && !(kind == 'l' && result == -1)) return value_of(result, kind);
    int number = last_errno;
    if (number == EINTR && PyErr_CheckSignals() < 0) return NULL;
    PyObject *error = PyObject_CallFunction(PyExc_OSError, "is", number, strerror(number));
    if (error) PyErr_SetRaisedException(error);
    return NULL;
}

static PyObject *callable_of(void *address, char kind)
{
    static PyMethodDef definition = {"c_function", (PyCFunction)(void (*)(void))call_function, METH_FASTCALL, NULL};
    PyObject *self = Py_BuildValue("(Ni)", PyLong_FromVoidPtr(address), kind);
    PyObject *callable = self ? PyCFunction_New(&definition, self) : NULL;
    Py_XDECREF(self);
    return callable;
}

/* Being called from C */

/* An exception that C has no code for, such as the KeyboardInterrupt of a signal's handler, interrupts the call. It is
 * raised when the library next checks for signals, or when the program's Python runs again. */
static PyObject *postponed;
static int is_scheduled;

static int raise_postponed(void)
{
    if (!postponed || !in_program() || this_thread != main_thread) return 0;
    PyErr_SetRaisedException(postponed);
    postponed = NULL;
    return -1;
}

static int raise_when_scheduled(void *ignored) { return is_scheduled = 0, raise_postponed(); }

static int check_signals(void) { return raise_postponed() < 0 ? -1 : PyErr_CheckSignals(); }

/* Turn the handler's exception into errno. */
static void fail(void)
{
    PyObject *error = PyErr_GetRaisedException();
    PyObject *number = PyErr_GivenExceptionMatches(error, PyExc_OSError) ? ((PyOSErrorObject *)error)->myerrno : NULL;
    int has_code = number && PyLong_Check(number);
    /* A library repeats an interrupted call, so a handler that keeps failing must get another code. */
    last_errno = has_code ? (int)PyLong_AsLong(number) : postponed ? EIO : EINTR;
    if (has_code || postponed) Py_DECREF(error);
    else postponed = error;
}

/* Returns whether the handler answered. */
static int ask_handler(Redirect *redirect, PyObject *real, const long *words, long *result)
{
    const char *kinds = strchr(redirect->signature, ':') + 1;
    PyObject *args[1 + MOST] = {real}, *pending = PyErr_GetRaisedException();
    size_t count = 0;
    while (kinds[count] && (args[1 + count] = value_of(words[count], kinds[count]))) count++;
    PyObject *answer = kinds[count] ? NULL : run_in_runtime(redirect->handler, args, 1 + count, NULL);
    int answered = answer != Py_None;
    if (!answer || word_of(answer, result) < 0) fail(), *result = redirect->signature[0] == 'p' ? 0 : -1;
    Py_XDECREF(answer);
    while (count) Py_DECREF(args[count--]);
    if (pending) PyErr_SetRaisedException(pending);
    return answered;
}

static __thread long made_result;
static __thread int made_errno;

static long repeat_outcome(WORDS) { return errno = made_errno, made_result; }

/* Returns whether the shortcut or the handler answered. */
static int serve(Redirect *redirect, const long *words, long *result)
{
    int may_log = redirect->shortcut && !PyErr_Occurred() && hook_may_log(), answered = 1;
    int outcome = may_log ? redirect->shortcut(redirect->extra, redirect->original, words, result) : CALL_LEFT;
    if (outcome == CALL_LEFT) answered = ask_handler(redirect, redirect->real, words, result);
    else if (outcome == CALL_MADE) {
        made_result = *result, made_errno = errno;
        PyObject *real = callable_of(repeat_outcome, redirect->signature[0]);
        if (real) ask_handler(redirect, real, words, result);
        Py_XDECREF(real);
    }
    if (may_log && PyErr_Occurred()) fail(), *result = -1;
    if (postponed && !is_scheduled) is_scheduled = Py_AddPendingCall(raise_when_scheduled, NULL) == 0;
    return answered;
}

__attribute__((noinline)) static long dispatch(WORDS, Redirect *redirect, void *site)
{
    Thread *thread = this_thread;
    if (!in_program() || !PyGILState_GetThisThreadState()) return redirect->original(a, b, c, d, e, f, g, h);
    long result;
    last_errno = errno, call_site = site;
    PyGILState_STATE state = PyGILState_Ensure();
    run_lock_take(thread);
    int answered = serve(redirect, (long[]){a, b, c, d, e, f, g, h}, &result);
    if (state == PyGILState_UNLOCKED && redirect->signature[1] != '!') run_lock_release(thread);
    PyGILState_Release(state);
    errno = last_errno;
    return answered ? result : redirect->original(a, b, c, d, e, f, g, h);
}

#define STUB(n) static long stub_##n(WORDS) { return dispatch(a, b, c, d, e, f, g, h, &redirects[0x##n], __builtin_return_address(0)); }
#define NAME(n) stub_##n,
PAGE_OF_STUBS(STUB, 0) PAGE_OF_STUBS(STUB, 1)
static const Function stubs[] = {PAGE_OF_STUBS(NAME, 0) PAGE_OF_STUBS(NAME, 1)};

/* Patching */

typedef struct {
    const char *library;
    PyObject *targets;
} Request;

/* `target` is (signature, handler), perhaps with a shortcut's name and its extra.
 * Libraries that call the same function share one stub. */
static void *stub_for(PyObject *target, Function original)
{
    PyObject *handler, *extra = NULL;
    const char *signature, *shortcut = "";
    if (!PyArg_ParseTuple(target, "sO|sO", &signature, &handler, &shortcut, &extra)) return NULL;
    size_t i = 0;
    while (i < redirect_count && (redirects[i].handler != handler || redirects[i].original != original)) i++;
    if (i < redirect_count) return stubs[i];
    if (i == Py_ARRAY_LENGTH(redirects) || !strchr(signature, ':') || strlen(strchr(signature, ':')) > 1 + MOST)
        return PyErr_Format(PyExc_ValueError, "cannot redirect a call with the signature %s", signature);
    PyObject *real = callable_of(original, signature[0]);
    if (!real) return NULL;
    Py_INCREF(target); /* which owns the signature and the handler */
    redirects[redirect_count++] = (Redirect){original, handler, real, signature, traffic_shortcut(shortcut), extra};
    return stubs[i];
}

static void *choose(const char *name, void **place, int imported, void *data)
{
    Request *request = data;
    if (name[0] == 'P' && !strcmp(name, "PyErr_CheckSignals")) return check_signals;
    int is_mangled = name[0] == '_' && (name[1] == 'Z' || name[1] == 'R');
    PyObject *target = is_mangled || PyErr_Occurred() || !*place ? NULL : PyDict_GetItemString(request->targets, name);
    if (!target) return NULL;
    if (PyLong_Check(target)) return imported ? PyLong_AsVoidPtr(target) : NULL;
    /* Until its first call, the place of a lazily bound import leads back into the library. */
    int is_unbound = imported && !strcmp(linkage_library_at(*place), request->library);
    void *original = is_unbound ? linkage_find(request->library, name) : *place;
    return original ? stub_for(target, (Function)original) : NULL;
}

static PyObject *redirect_calls(PyObject *self, PyObject *args)
{
    PyObject *library, *targets;
    if (!PyArg_ParseTuple(args, "O&O!", PyUnicode_FSConverter, &library, &PyDict_Type, &targets)) return NULL;
    linkage_patch(PyBytes_AS_STRING(library), choose, &(Request){PyBytes_AS_STRING(library), targets});
    Py_DECREF(library);
    return PyErr_Occurred() ? NULL : Py_None;
}

static PyObject *c_function(PyObject *self, PyObject *args)
{
    PyObject *library, *wanted;
    int kind;
    if (!PyArg_ParseTuple(args, "O&OC", PyUnicode_FSConverter, &library, &wanted, &kind)) return NULL;
    const char *name = PyUnicode_Check(wanted) ? PyUnicode_AsUTF8(wanted) : NULL;
    void *address = name ? linkage_find(PyBytes_AS_STRING(library), name) : PyLong_AsVoidPtr(wanted);
    Py_DECREF(library);
    return address ? callable_of(address, (char)kind) : PyErr_Format(PyExc_LookupError, "there is no C function %R", wanted);
}

static PyObject *new_libraries(PyObject *self, PyObject *ignored)
{
    static LibraryWalk walk;
    return linkage_new_libraries(&walk);
}

static PyObject *calling_library(PyObject *self, PyObject *ignored) { return PyUnicode_DecodeFSDefault(linkage_library_at(call_site)); }

static PyObject *c_string(PyObject *self, PyObject *address)
{
    long word;
    return word_of(address, &word) < 0 ? NULL : value_of(word, 's');
}

static PyObject *get_errno(PyObject *self, PyObject *ignored) { return PyLong_FromLong(last_errno); }

static PyObject *set_errno(PyObject *self, PyObject *number)
{
    last_errno = (int)PyLong_AsLong(number);
    return PyErr_Occurred() ? NULL : Py_None;
}

PyMethodDef redirect_functions[] = {
    {"redirect_calls", redirect_calls, METH_VARARGS, NULL},
    {"c_function", c_function, METH_VARARGS, NULL},
    {"c_string", c_string, METH_O, NULL},
    {"new_libraries", new_libraries, METH_NOARGS, NULL},
    {"calling_library", calling_library, METH_NOARGS, NULL},
    {"get_errno", get_errno, METH_NOARGS, NULL},
    {"set_errno", set_errno, METH_O, NULL},
    {NULL},
};
