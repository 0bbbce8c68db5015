/* The parts of objects.pyx that reach into CPython's structures. */
#include <Python.h>
#include <sys/stat.h>

static int objects_check(PyObject *target, PyTypeObject *owner) {
    if (PyObject_TypeCheck(target, owner)) return 0;
    PyErr_Format(PyExc_TypeError, "expected %s", owner->tp_name);
    return -1;
}

static int objects_set_member(PyObject *target, PyTypeObject *owner, PyObject *name, PyObject *value) {
    const char *wanted = PyUnicode_AsUTF8(name);
    if (!wanted || objects_check(target, owner)) return -1;
    for (PyMemberDef *member = owner->tp_members; member && member->name; member++) {
        if (strcmp(member->name, wanted)) continue;
        if (member->type == Py_T_STRING) {
            const char *text = PyUnicode_AsUTF8(value);
            char *copy = text ? PyMem_Malloc(strlen(text) + 1) : NULL;
            if (!copy) return text ? (PyErr_NoMemory(), -1) : -1;
            char **place = (char **)((char *)target + member->offset);
            PyMem_Free(*place);
            *place = strcpy(copy, text);
            return 0;
        }
        PyMemberDef writable = *member;
        writable.flags &= ~Py_READONLY;
        return PyMember_SetOne((char *)target, &writable, value);
    }
    PyErr_SetObject(PyExc_AttributeError, name);
    return -1;
}

static int objects_set_block_size(PyObject *file, PyTypeObject *owner, long size) {
    if (objects_check(file, owner)) return -1;
    for (PyMemberDef *member = owner->tp_members; member && member->name; member++) {
        if (strcmp(member->name, "_blksize")) continue;
        *(unsigned int *)((char *)file + member->offset) = (unsigned int)size;
        return 0;
    }
    /* Where it is no member, FileIO keeps the whole status, just before its list of weak references. */
    struct stat *status = *(struct stat **)((char *)file + owner->tp_weaklistoffset - sizeof(void *));
    if (status) status->st_blksize = size;
    return 0;
}

static int objects_call_setter(PyObject *self, PyObject *value, void *callback) {
    if (!value) return PyErr_SetString(PyExc_AttributeError, "cannot delete attribute"), -1;
    PyObject *result = PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(callback, 0), PyTuple_GET_ITEM(callback, 1), self,
                                                    value, NULL);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* The type gets a new descriptor with the same getter, so that the old one still does the real thing. */
static int objects_swap_setter(PyObject *old, PyObject *callback) {
    if (objects_check(old, &PyGetSetDescr_Type)) return -1;
    PyGetSetDef *definition = PyMem_RawMalloc(sizeof *definition);
    if (!definition) return PyErr_NoMemory(), -1;
    *definition = *((PyGetSetDescrObject *)old)->d_getset;
    definition->set = objects_call_setter;
    definition->closure = Py_NewRef(callback);
    PyTypeObject *owner = PyDescr_TYPE(old);
    PyObject *made = PyDescr_NewGetSet(owner, definition), *attributes = PyType_GetDict(owner);
    int result = made ? PyDict_SetItem(attributes, PyDescr_NAME(old), made) : -1;
    Py_XDECREF(made);
    Py_DECREF(attributes);
    PyType_Modified(owner);
    return result;
}

static void objects_write_unraisable(PyObject *error, PyObject *culprit, PyObject *message) {
    PyErr_SetRaisedException(Py_NewRef(error));
#if PY_VERSION_HEX >= 0x030E0000
    PyErr_FormatUnraisable("%U %R", message, culprit);
#else
    PyErr_WriteUnraisable(culprit);
#endif
}

/* os.DirEntry, which Python cannot construct. */
typedef struct {
    PyObject_HEAD
    PyObject *name, *path, *stat, *lstat;
    unsigned char kind;
    ino_t inode;
    int folder;
} Entry;

static int objects_check_entry(PyTypeObject *owner) {
    if (owner->tp_basicsize == sizeof(Entry) && strstr(owner->tp_name, "DirEntry")) return 0;
    PyErr_SetString(PyExc_TypeError, "os.DirEntry has a layout that replaytrace does not know");
    return -1;
}

static PyObject *objects_new_entry(PyTypeObject *owner, PyObject *name, PyObject *path, int kind, uint64_t inode) {
    Entry *entry = objects_check_entry(owner) ? NULL : (Entry *)owner->tp_alloc(owner, 0);
    if (!entry) return NULL;
    entry->name = Py_NewRef(name);
    entry->path = Py_NewRef(path);
    entry->kind = (unsigned char)kind;
    entry->inode = inode;
    entry->folder = -1;
    return (PyObject *)entry;
}

static PyObject *objects_entry_status(PyObject *entry, int follow, PyObject *status) {
    if (objects_check_entry(Py_TYPE(entry))) return NULL;
    PyObject **place = follow ? &((Entry *)entry)->stat : &((Entry *)entry)->lstat;
    if (status != Py_None) Py_XSETREF(*place, Py_NewRef(status));
    return Py_NewRef(*place ? *place : Py_None);
}

/* Types that have no weak references, or clear them too late, tell us of an instance's end this way. */
static struct {
    PyTypeObject *owner;
    destructor original;
    PyObject *callback;
} watched[32];
static int watched_count;

static void objects_dealloc(PyObject *self) {
    int i = 0;
    while (!PyObject_TypeCheck(self, watched[i].owner)) i++;
    /* The collector must not meet an object with no references while the callback runs. */
    int tracked = PyObject_GC_IsTracked(self);
    if (tracked) PyObject_GC_UnTrack(self);
    PyObject *pending = PyErr_GetRaisedException();
    PyObject *callback = watched[i].callback;
    if (!PyDict_Check(callback)) {
        Py_XDECREF(PyObject_CallFunction(PyTuple_GET_ITEM(callback, 0), "ON", PyTuple_GET_ITEM(callback, 1),
                                         PyLong_FromVoidPtr(self)));
    } else if (PyDict_GET_SIZE(callback)) {
        Py_XDECREF(PyObject_CallMethod(callback, "pop", "NO", PyLong_FromVoidPtr(self), Py_None));
    }
    PyErr_Clear();
    PyErr_SetRaisedException(pending);
    if (tracked) PyObject_GC_Track(self);
    watched[i].original(self);
}

static int objects_on_dealloc(PyTypeObject *owner, PyObject *callback) {
    if (owner->tp_dealloc == objects_dealloc || watched_count == (int)(sizeof watched / sizeof *watched)) return 0;
    watched[watched_count].owner = (PyTypeObject *)Py_NewRef(owner);
    watched[watched_count].original = owner->tp_dealloc;
    watched[watched_count++].callback = Py_NewRef(callback);
    owner->tp_dealloc = objects_dealloc;
    return 0;
}
