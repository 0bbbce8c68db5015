/* Reads and changes the slots of a running frame, through CPython's private structures. */
#include "cpython/compat.h"
#include "cpython/frames.h"

static PyFrame *frame_with(PyObject *object, int slot)
{
    if (!PyFrame_Check(object)) {
        PyErr_SetString(PyExc_TypeError, "not a frame");
        return NULL;
    }
    PyCodeObject *code = PyFrame_GetCode((PyFrameObject *)object);
    int slots = code->co_nlocalsplus + code->co_stacksize;
    Py_DECREF(code);
    if (slot < -1 || slot >= slots) {
        PyErr_SetString(PyExc_IndexError, "the frame has no such slot");
        return NULL;
    }
    return frame_of((PyFrameObject *)object);
}

PyObject *frames_peek(PyObject *object, int slot, PyObject *empty)
{
    PyFrame *frame = frame_with(object, slot < 0 ? -2 : slot);
    if (!frame) return NULL;
    PyObject *value = frame_read_slot(frame, slot);
    return value ? value : Py_NewRef(empty);
}

PyObject *frames_exchange(PyObject *object, int slot, PyObject *value)
{
    PyFrame *frame = frame_with(object, slot < 0 ? -2 : slot);
    if (!frame) return NULL;
    PyObject *old = frame_exchange_slot(frame, slot, value);
    return old ? old : Py_NewRef(Py_None);
}

PyObject *frames_namespace(PyObject *object)
{
    PyFrame *frame = frame_with(object, -1);
    if (!frame) return NULL;
    return Py_NewRef(frame->f_locals ? frame->f_locals : Py_None);
}

PyObject *frames_slot_names(PyObject *code)
{
    if (!PyCode_Check(code)) return PyErr_Format(PyExc_TypeError, "not a code object");
    return Py_NewRef(((PyCodeObject *)code)->co_localsplusnames);
}

/* The traced process may not import `dis`, so the few opcodes that frame editing needs come from the headers. */
#define OP(name) {#name, name}
static const struct {
    const char *name;
    int number;
} OPCODES[] = {
    OP(CALL), OP(CALL_FUNCTION_EX), OP(EXTENDED_ARG), OP(FOR_ITER), OP(GET_AWAITABLE), OP(JUMP_BACKWARD),
    OP(JUMP_BACKWARD_NO_INTERRUPT), OP(JUMP_FORWARD), OP(LOAD_CONST), OP(NOP), OP(POP_JUMP_IF_FALSE),
    OP(POP_JUMP_IF_NONE), OP(POP_JUMP_IF_NOT_NONE), OP(POP_JUMP_IF_TRUE), OP(POP_TOP), OP(RAISE_VARARGS),
    OP(RERAISE), OP(RESUME), OP(RETURN_GENERATOR), OP(RETURN_VALUE), OP(SEND), OP(CALL_KW),
    OP(NOT_TAKEN), OP(RETURN_CONST),
};

PyObject *frames_opcodes(void)
{
    PyObject *table = PyDict_New();
    for (size_t index = 0; table && index < Py_ARRAY_LENGTH(OPCODES); index++) {
        PyObject *number = PyLong_FromLong(OPCODES[index].number);
        if (!number || PyDict_SetItemString(table, OPCODES[index].name, number) < 0) Py_CLEAR(table);
        Py_XDECREF(number);
    }
    return table;
}

/* These are written in C so that no frame of ours shows in the program's traceback. */
static PyObject *give(PyObject *outcome, PyObject *args, PyObject *kwargs) { return Py_NewRef(outcome); }

static PyObject *throw(PyObject *outcome, PyObject *args, PyObject *kwargs)
{
    PyErr_SetObject((PyObject *)Py_TYPE(outcome), outcome);
    return NULL;
}

PyObject *frames_stand_in(PyObject *outcome, int raises)
{
    static PyMethodDef methods[] = {
        {"replaced_call", _PyCFunction_CAST(give), METH_VARARGS | METH_KEYWORDS, NULL},
        {"replaced_call", _PyCFunction_CAST(throw), METH_VARARGS | METH_KEYWORDS, NULL},
    };
    return PyCFunction_New(&methods[raises != 0], outcome);
}

static PyObject *wanted_name, *chooser;
static _PyFrameEvalFunction previous_evaluator;

static void offer(PyThreadState *thread, PyFrame *frame)
{
    PyCodeObject *code = (PyCodeObject *)PyUnstable_InterpreterFrame_GetCode(frame);
    int index = frame_position(frame);
    int suspends = code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
    int in_generator = frame->owner == FRAME_OWNED_BY_GENERATOR;
    int begins = index <= code->_co_firsttraceable && in_generator == (suspends != 0);
    if (begins && PyUnicode_Compare(code->co_qualname, wanted_name) == 0) {
        PyObject *choose = Py_NewRef(chooser);
        PyObject *stub = PyObject_CallOneArg(choose, (PyObject *)code);
        Py_DECREF(choose);
        if (!stub) PyErr_WriteUnraisable(NULL);
        else if (PyCode_Check(stub) && ((PyCodeObject *)stub)->co_nlocalsplus == code->co_nlocalsplus) {
            /* A function that only returns a constant has no value stack. A chunk always has a word to spare. */
            if (!code->co_stacksize && !in_generator) thread->datastack_top++;
            frame_exchange_code(frame, (PyCodeObject *)stub, index);
        }
        Py_XDECREF(stub);
    }
    Py_DECREF(code);
}

static PyObject *evaluate_frame(PyThreadState *thread, PyFrame *frame, int throwing)
{
    if (chooser && !throwing) offer(thread, frame);
    return previous_evaluator(thread, frame, throwing);
}

void frames_substitute(PyObject *name, PyObject *choose)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    int wanted = choose != Py_None;
    if (wanted && !chooser) {
        previous_evaluator = _PyInterpreterState_GetEvalFrameFunc(interpreter);
        _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate_frame);
    } else if (!wanted && chooser) {
        _PyInterpreterState_SetEvalFrameFunc(interpreter, previous_evaluator);
    }
    Py_XSETREF(wanted_name, Py_NewRef(name));
    Py_XSETREF(chooser, wanted ? Py_NewRef(choose) : NULL);
}
