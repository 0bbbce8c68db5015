/* Decides once for each code object whether it is recorded, and turns on the events that it needs. */
#include "native.h"

static Code *no_codes[1];
static size_t count;

Code **code_table = no_codes;
size_t code_mask;

static void insert(Code *code)
{
    if (4 * (count + 1) > code_mask) {
        Code **old = code_table;
        size_t size = code_mask + 1;
        code_mask = Py_MAX(2 * size, 256) - 1;
        code_table = allocate((code_mask + 1) * sizeof *code_table);
        for (size_t i = 0; i < size; i++)
            if (old[i]) *code_place((PyObject *)old[i]->object) = old[i];
        if (old != no_codes) free(old);
    }
    *code_place((PyObject *)code->object) = code;
    count++;
}

static void define(Code *code)
{
    PyCodeObject *object = code->object;
    PyObject *names = object->co_localsplusnames;
    size_t most = 64 + TEXT_ROOM(object->co_filename) + TEXT_ROOM(object->co_qualname);
    for (int i = 0; i < code->slot_count; i++) most += TEXT_ROOM(PyTuple_GET_ITEM(names, i));
    uint8_t *p = put_uint(put_uint(put_array(begin_definition(most), 8), 0), code->id);
    p = put_whole_text(put_whole_text(p, object->co_filename), object->co_qualname);
    p = put_uint(put_int(p, object->co_firstlineno), object->co_flags);
    p = put_uint(p, object->co_argcount + object->co_kwonlyargcount + !!(object->co_flags & CO_VARARGS)
                        + !!(object->co_flags & CO_VARKEYWORDS));
    p = put_array(p, code->slot_count);
    for (int i = 0; i < code->slot_count; i++) p = put_whole_text(p, PyTuple_GET_ITEM(names, i));
    end_definition(p);
}

int code_instrument(Code *code)
{
    int active = recorder.stepping || events.counting;
    if (active && !code->instructions) code_analyse(code);
    int lines = recorder.stepping && (recorder.lines || code->has_splits);
    return run_service("instrument", "(Oiiii)", code->object, active, recorder.stepping, lines, code->watcher != NULL);
}

int codes_instrument_all(void)
{
    for (size_t i = 0; i <= code_mask; i++)
        if (code_table[i] && code_instrument(code_table[i]) < 0) return -1;
    return 0;
}

PyObject *codes_list(void)
{
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i <= code_mask; i++)
        if (code_table[i]) PyList_SET_ITEM(list, code_table[i]->id, Py_NewRef(code_table[i]->object));
    return list;
}

static Code *code_new(PyCodeObject *object)
{
    Code *code = allocate(sizeof *code);
    *code = (Code){.object = (PyCodeObject *)Py_NewRef(object), .id = (uint32_t)count, .slot_count = object->co_nlocalsplus};
    code->has_cells = object->co_ncellvars || object->co_nfreevars;
    code->is_initializer = !PyUnicode_CompareWithASCIIString(object->co_name, "__init__");
    insert(code);
    define(code);
    return code;
}

/* For a code object that is starting and is not known: `found` stays NULL unless it is to be recorded. */
int code_meet(Thread *thread, PyObject *object, Code **found)
{
    PyCodeObject *code = (PyCodeObject *)object;
    PyObject *libraries = PyDict_GetItemString(services, "library_files");
    if (PyUnicode_CompareWithASCIIString(code->co_name, "<module>") && PySet_Contains(libraries, code->co_filename) > 0)
        return 0;
    PyFrame *frame = *current_frame_of(thread->state), *caller = frame->previous;
    while (caller && _PyFrame_IsIncomplete(caller)) caller = caller->previous;
    int from_recorded = caller && code_find((PyObject *)frame_code(caller));
    PyObject *verdict = call_service("judge", "(Oi)", object, from_recorded);
    if (!verdict) return -1;
    Py_DECREF(verdict);
    if (verdict != Py_True) return 0;
    return code_include(object, found);
}

int code_include(PyObject *object, Code **found)
{
    if (!(*found = code_find(object))) *found = code_new((PyCodeObject *)object);
    return code_instrument(*found) < 0 ? -1 : run_service("code_added", "(OIO)", object, (*found)->id, text_starting());
}
