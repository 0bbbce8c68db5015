/* Notes the source that the program gives to exec, eval and compile.
 * The hooks are plain C because these builtins read the calling frame, so no frame of ours may come between. */
#include "native.h"

typedef PyObject *(*WithKeywords)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
typedef PyObject *(*WithoutKeywords)(PyObject *, PyObject *const *, Py_ssize_t);

static PyMethodDef real_exec, real_eval, real_compile;
static _Thread_local PyObject *starting; /* borrowed from the call of exec or eval whose code is about to start */

static PyObject *call_real(PyMethodDef *real, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    void (*function)(void) = (void (*)(void))real->ml_meth;
    return real->ml_flags & METH_KEYWORDS ? ((WithKeywords)function)(self, args, count, names) : ((WithoutKeywords)function)(self, args, count);
}

static PyObject *run_text(PyMethodDef *real, PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    starting = count ? args[0] : NULL;
    PyObject *result = call_real(real, self, args, count, names);
    starting = NULL;
    return result;
}

static PyObject *on_exec(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return run_text(&real_exec, self, args, count, names);
}

static PyObject *on_eval(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    return run_text(&real_eval, self, args, count, names);
}

static PyObject *on_eval_without_keywords(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    return run_text(&real_eval, self, args, count, NULL);
}

static PyObject *on_compile(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *code = call_real(&real_compile, self, args, count, names);
    PyFrame *caller = *current_frame_of(PyThreadState_Get());
    int is_users = code && count && PyCode_Check(code) && caller && code_find((PyObject *)frame_code(caller));
    if (is_users && run_service("compiled", "(OO)", code, args[0]) < 0) Py_CLEAR(code);
    return code;
}

static void hook(PyObject *builtins, const char *name, PyMethodDef *real, WithKeywords with, WithoutKeywords without)
{
    PyObject *function = PyDict_GetItemString(PyModule_GetDict(builtins), name);
    if (real->ml_meth || !function || !PyCFunction_Check(function)) return;
    PyMethodDef *definition = ((PyCFunctionObject *)function)->m_ml;
    *real = *definition;
    if (real->ml_flags == (METH_FASTCALL | METH_KEYWORDS)) definition->ml_meth = (PyCFunction)(void (*)(void))with;
    else if (real->ml_flags == METH_FASTCALL && without) definition->ml_meth = (PyCFunction)(void (*)(void))without;
}

void texts_start(PyObject *builtins)
{
    hook(builtins, "exec", &real_exec, on_exec, NULL);
    hook(builtins, "eval", &real_eval, on_eval, on_eval_without_keywords);
    hook(builtins, "compile", &real_compile, on_compile, NULL);
}

/* What was given to the exec or eval whose code is starting, or None. It is told only once. */
PyObject *text_starting(void)
{
    PyObject *given = starting ? starting : Py_None;
    starting = NULL;
    return given;
}
