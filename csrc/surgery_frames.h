/* Changing a running frame, which Python itself offers no way to do. `_surgery.pyi` describes each function. */
#include <Python.h>

PyObject *surgery_peek(PyObject *frame, int slot, PyObject *empty);
PyObject *surgery_exchange(PyObject *frame, int slot, PyObject *value);
PyObject *surgery_namespace(PyObject *frame);
PyObject *surgery_slot_names(PyObject *code);
PyObject *surgery_opcodes(void);
PyObject *surgery_stand_in(PyObject *outcome, int raises);
void surgery_substitute(PyObject *name, PyObject *choose);
void surgery_die_after(double seconds);
