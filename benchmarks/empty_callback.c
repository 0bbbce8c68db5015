/* A sys.monitoring callback that does nothing: the least that any recorder of blocks can cost.
 *
 * It has a vectorcall slot of its own, because a builtin function would add a recursion check to each event.
 */
#include <Python.h>
#include <stddef.h>

typedef struct {
    PyObject_HEAD
    vectorcallfunc call;
} Callback;

static PyObject *
nothing(PyObject *self, PyObject *const *arguments, size_t count, PyObject *names)
{
    Py_RETURN_NONE;
}

static PyTypeObject CallbackType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "empty_callback.Callback",
    .tp_basicsize = sizeof(Callback),
    .tp_vectorcall_offset = offsetof(Callback, call),
    .tp_call = PyVectorcall_Call,
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "empty_callback", .m_size = -1};

PyMODINIT_FUNC
PyInit_empty_callback(void)
{
    if (PyType_Ready(&CallbackType) < 0) {
        return NULL;
    }
    Callback *callback = PyObject_New(Callback, &CallbackType);
    if (callback == NULL) {
        return NULL;
    }
    callback->call = nothing;
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && PyModule_AddObjectRef(module, "callback", (PyObject *)callback) < 0) {
        Py_CLEAR(module);
    }
    Py_DECREF(callback);
    return module;
}
