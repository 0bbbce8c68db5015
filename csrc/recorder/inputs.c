/* Logs the most frequent inputs of a recording without entering Python: clock readings, reads of files, and rows from
 * SQLite. Each handler writes the very bytes that its counterpart in capture/ would, and leaves every unusual case to
 * that one. `hook->extra` has what the counterpart gave to `journal.swap`. */
#include "inputs.h"

#define SHORT_READ 256          /* `_INLINE_READ` in handles.py */
#define LONGEST_READ (1 << 20)  /* `SNAPSHOT_LIMIT` there */

static PyObject *request_name, *snapshot_name, *shared_name, *offset_name, *closed_name, *callbacks_name;

/* Begins an input with its packed request, and leaves room for `more` bytes. */
static uint8_t *begin(PyObject *request, size_t more)
{
    if (this_thread->top && recorder_enter(this_thread) < 0) return NULL;
    size_t size = PyBytes_GET_SIZE(request);
    return (uint8_t *)memcpy(begin_input(-1, size + more), PyBytes_AS_STRING(request), size) + size;
}

/* Clocks. The extra is the packed name and key. */

HANDLER(log_clock)
{
    PyObject *reading = hook->flags == METH_NOARGS && hook_may_log() ? hook->original(a, b, c, d, e) : Py_None;
    if (!reading) PyErr_Clear();
    if (!reading || reading == Py_None) return IN_PYTHON();
    uint8_t *p = begin(hook->extra, 0);
    if (!p) return Py_DECREF(reading), NULL;
    p = put_success(p);
    end_input(PyFloat_CheckExact(reading) ? put_double(p, PyFloat_AS_DOUBLE(reading)) : put_int(p, PyLong_AsLongLong(reading)));
    return finish(hook, reading);
}

/* Files. The extra is the table of descriptors. */

/* The `File` behind a descriptor, if a read of this size is logged as the bytes themselves. */
static PyObject *plain_file(Hook *hook, long fd, Py_ssize_t size)
{
    PyObject *file = size > 0 && size <= LONGEST_READ ? entry_for(hook->extra, PyLong_FromLong(fd)) : NULL;
    PyObject *request = file ? ATTRIBUTE(file, request) : NULL;
    if (!request || !PyBytes_CheckExact(request) || ATTRIBUTE(file, shared) != Py_None) return NULL;
    return size <= SHORT_READ || ATTRIBUTE(file, snapshot) == Py_None ? Py_NewRef(file) : NULL;
}

/* `into` is the buffer that the function fills, or NULL if it returns the bytes. */
static void *read_file(Hook *hook, long fd, Py_ssize_t size, const void *into, void *a, void *b, void *c, void *d, void *e)
{
    PyObject *file = plain_file(hook, fd, size), *result = file ? perform(hook, a, b, c, d, e) : NULL;
    if (!result || result == Py_None) { /* A read that failed has changed nothing, and can be tried again. */
        PyErr_Clear();
        Py_XDECREF(file);
        return IN_PYTHON();
    }
    size_t length = into ? PyLong_AsSize_t(result) : (size_t)PyBytes_GET_SIZE(result);
    uint8_t *p = begin(ATTRIBUTE(file, request), Py_MIN(length, LONG_INPUT));
    if (p) end_input_with(put_success(put_int(p, size)), into ? into : PyBytes_AS_STRING(result), length);
    PyObject *offset = p ? PyLong_FromLongLong(PyLong_AsLongLong(ATTRIBUTE(file, offset)) + (long long)length) : NULL;
    if (!offset || PyObject_SetAttr(file, offset_name, offset) < 0) Py_CLEAR(result);
    Py_XDECREF(offset);
    Py_DECREF(file);
    return finish(hook, result);
}

/* `os.read`, and `FileIO.read`. */
HANDLER(log_read)
{
    Arguments given = arguments_of(hook, &b, c, d, e);
    if (!hook_may_log() || given.names || given.count != 2 - hook->is_method) return IN_PYTHON();
    long fd = hook->is_method ? raw_file_descriptor(a) : small_integer(given.values[0]);
    return read_file(hook, fd, small_integer(given.values[given.count - 1]), NULL, a, b, c, d, e);
}

/* `FileIO.readinto`, by which a buffered file reads. The function itself refuses a view that it cannot fill. */
HANDLER(log_read_into)
{
    Arguments given = arguments_of(hook, &b, c, d, e);
    if (!hook_may_log() || given.names || given.count != 1 || !PyMemoryView_Check(given.values[0])) return IN_PYTHON();
    Py_buffer *view = PyMemoryView_GET_BUFFER(given.values[0]);
    return read_file(hook, raw_file_descriptor(a), view->len, view->buf, a, b, c, d, e);
}

/* SQLite. The extra has these. The last four are the descriptors of attributes, which a subclass cannot override. */

enum { CURSORS, BUSY, LOG_FAILURE, CONNECTION, ROW_FACTORY, ROW_COUNT, TEXT_FACTORY };
enum { LINK, NUMBER, REQUEST, THREAD }; /* an entry of `cursors` */

/* Neither fails on an object that has been used. */
static PyObject *get(PyObject *descriptor, PyObject *owner) { return Py_TYPE(descriptor)->tp_descr_get(descriptor, owner, NULL); }
static void set(PyObject *descriptor, PyObject *owner, PyObject *value) { Py_TYPE(descriptor)->tp_descr_set(descriptor, owner, value); }

/* The packed name and key of a cursor's next row, unless the program's code may run while it is fetched. */
static PyObject *row_request(Hook *hook, PyObject *cursor)
{
    PyObject *known = PySet_GET_SIZE(EXTRA(BUSY)) ? NULL : entry_for(EXTRA(CURSORS), PyLong_FromVoidPtr(cursor));
    if (!known || small_integer(PyTuple_GET_ITEM(known, THREAD)) != this_thread->number) return NULL;
    PyObject *link = PyTuple_GET_ITEM(known, LINK);
    if (ATTRIBUTE(link, closed) != Py_False || PyDict_GET_SIZE(ATTRIBUTE(link, callbacks))) return NULL;
    PyObject *connection = get(EXTRA(CONNECTION), cursor), *text_factory = get(EXTRA(TEXT_FACTORY), connection);
    int gives_str = text_factory == (PyObject *)&PyUnicode_Type;
    Py_DECREF(connection);
    Py_DECREF(text_factory);
    return gives_str ? Py_NewRef(PyTuple_GET_ITEM(known, REQUEST)) : NULL;
}

static size_t room_for(PyObject *row)
{
    size_t size = 16;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(row); i++) {
        PyObject *value = PyTuple_GET_ITEM(row, i);
        size += PyUnicode_CheckExact(value) ? TEXT_ROOM(value) : 16 + (PyBytes_CheckExact(value) ? PyBytes_GET_SIZE(value) : 0);
    }
    return size;
}

static uint8_t *put_row(uint8_t *p, PyObject *row)
{
    p = put_array(p, PyTuple_GET_SIZE(row));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(row); i++) {
        PyObject *value = PyTuple_GET_ITEM(row, i);
        if (PyLong_CheckExact(value)) p = put_int(p, PyLong_AsLongLong(value));
        else if (PyFloat_CheckExact(value)) p = put_double(p, PyFloat_AS_DOUBLE(value));
        else if (PyUnicode_CheckExact(value)) p = put_whole_text(p, value);
        else if (PyBytes_CheckExact(value)) p = put_bin(p, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value));
        else *p++ = 0xc0;
    }
    return p;
}

/* A fetch cannot be tried again, so its error is logged as it is. */
static void log_failure(Hook *hook, PyObject *request)
{
    PyObject *args[] = {request, PyErr_GetRaisedException()};
    if (succeeded(run_in_runtime(EXTRA(LOG_FAILURE), args, 2, NULL)) < 0) Py_DECREF(args[1]);
    else PyErr_SetRaisedException(args[1]);
}

/* A cursor's `__next__`, which gives NULL at the end, and `fetchone`, which gives None. */
HANDLER(log_row)
{
    PyObject *request = hook_may_log() ? row_request(hook, a) : NULL;
    if (!request) return IN_PYTHON();
    PyObject *factory = get(EXTRA(ROW_FACTORY), a);
    if (factory != Py_None) set(EXTRA(ROW_FACTORY), a, Py_None);
    PyObject *row = perform(hook, a, b, c, d, e);
    if (factory != Py_None) set(EXTRA(ROW_FACTORY), a, factory);
    int has_row = row && row != Py_None;
    uint8_t *p = NULL;
    if (PyErr_Occurred()) log_failure(hook, request);
    else p = begin(request, has_row ? room_for(row) : 0);
    if (p) {
        PyObject *count = get(EXTRA(ROW_COUNT), a);
        p = put_array(put_int(put_array(put_success(p), 2), PyLong_AsLong(count)), has_row);
        end_input(has_row ? put_row(p, row) : p);
        Py_DECREF(count);
    }
    if (!p) Py_CLEAR(row);
    else if (has_row && factory != Py_None) Py_SETREF(row, PyObject_CallFunctionObjArgs(factory, a, row, NULL));
    Py_DECREF(request);
    Py_DECREF(factory);
    return finish(hook, row);
}
