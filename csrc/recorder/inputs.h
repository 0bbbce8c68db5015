/* What the shortcuts of inputs.c and traffic.c share. */
#ifndef RT_INPUTS_H
#define RT_INPUTS_H

#include "native.h"

#define HANDLER(name) void *name(Hook *hook, void *a, void *b, void *c, void *d, void *e)
#define IN_PYTHON() hook_call_python(hook, a, b, c, d, e)
#define EXTRA(index) PyTuple_GET_ITEM(hook->extra, index)

/* The attribute of one of the runtime's objects, borrowed from it. `name` caches the interned text. */
static inline PyObject *attribute(PyObject *owner, PyObject **name, const char *text)
{
    if (!*name) *name = PyUnicode_InternFromString(text);
    PyObject *value = PyObject_GetAttr(owner, *name);
    if (!value) PyErr_Clear();
    Py_XDECREF(value);
    return value;
}

#define ATTRIBUTE(owner, name) attribute(owner, &name##_name, #name)

static inline PyObject *entry_for(PyObject *dict, PyObject *new_key)
{
    PyObject *found = new_key ? PyDict_GetItem(dict, new_key) : (PyErr_Clear(), NULL);
    Py_XDECREF(new_key);
    return found;
}

/* In runtime mode, so that the thread keeps the run lock when the function releases the GIL. */
static inline PyObject *perform(Hook *hook, void *a, void *b, void *c, void *d, void *e)
{
    Thread *thread = this_thread;
    thread->runtime = 1;
    PyObject *result = hook->original(a, b, c, d, e);
    thread->runtime = 0;
    return result;
}

/* Nothing was sent, and the call succeeded. */
static inline uint8_t *put_success(uint8_t *p) { return p[0] = 0xc0, p[1] = 0xc3, p + 2; }

/* The safepoint that follows every input. */
static inline PyObject *finish(Hook *hook, PyObject *result)
{
    if (result && safepoint(this_thread) && attend(this_thread, !hook->is_method) < 0) Py_CLEAR(result);
    return result;
}

static inline long small_integer(PyObject *value)
{
    int overflow;
    return PyLong_CheckExact(value) ? PyLong_AsLongAndOverflow(value, &overflow) : -1;
}

#endif
