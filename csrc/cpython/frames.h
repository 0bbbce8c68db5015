/* Declares the functions that change a running frame, or tell which frame made an object.
 * `_frames.pyi` describes each of them. */
#include <Python.h>

PyObject *frames_peek(PyObject *frame, int slot, PyObject *empty);
PyObject *frames_exchange(PyObject *frame, int slot, PyObject *value);
PyObject *frames_namespace(PyObject *frame);
PyObject *frames_slot_names(PyObject *code);
PyObject *frames_opcodes(void);
PyObject *frames_stand_in(PyObject *outcome, int raises);
void frames_substitute(PyObject *name, PyObject *choose);
void allocations_trace(PyObject *files, PyObject *builtins);
PyObject *allocations_site(PyObject *object);
