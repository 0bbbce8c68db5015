/* Makes object addresses and identity hashes the same in a rerun as in the recording.
 * Addresses from id() and from default reprs are inputs: real while recording, and read from the log in a rerun.
 * Hashes are too frequent to log, so in every mode they come from the recording's seed instead of the address. */
#include "native.h"

#define POINTER_TAG 0
#define COUNTERS 4096
#define FRESH_ADDRESSES 0x5a0000000000ULL

static uint64_t hash_seed;
static uint32_t counters[2][COUNTERS];

/* Objects are numbered by kind, so that one more hash in a rerun's imports disturbs no other kind,
 * and the runtime numbers its own apart. */
Py_hash_t identity_hash(PyObject *object)
{
    Entry *entry = entry_of(object);
    if (likely(entry->hash)) return entry->hash;
    int is_type = PyType_Check(object), ours = !in_program();
    const char *name = (is_type ? (PyTypeObject *)object : Py_TYPE(object))->tp_name;
    uint64_t kind = mix(checksum((const uint8_t *)name, strlen(name)), is_type);
    int is_unique = is_type ? !(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE) : _Py_IsImmortal(object);
    uint64_t number = is_unique ? 0 : (uint64_t)++counters[ours][kind % COUNTERS] << 1 | ours;
    entry->hash = (uint32_t)(mix(mix(hash_seed, kind), number) >> 16);
    return entry->hash ? entry->hash : (entry->hash = 1);
}

static Py_hash_t builtin_hash(PyObject *object)
{
    PyCFunctionObject *function = (PyCFunctionObject *)object;
    const char *name = function->m_ml->ml_name;
    Py_hash_t owner = function->m_self && !PyModule_Check(function->m_self) ? identity_hash(function->m_self) : 0;
    return (Py_hash_t)(mix(checksum((const uint8_t *)name, strlen(name)), hash_seed + owner) >> 2);
}

static Py_hash_t method_hash(PyObject *object)
{
    Py_hash_t function = PyObject_Hash(PyMethod_GET_FUNCTION(object));
    return function == -1 ? -1 : (Py_hash_t)(mix(identity_hash(PyMethod_GET_SELF(object)), function) >> 2);
}

typedef struct {
    PyObject_HEAD
    PyObject *descriptor, *self;
} MethodWrapper;

static PyTypeObject *method_wrapper_type;
static hashfunc float_hash;

static Py_hash_t method_wrapper_hash(PyObject *object)
{
    MethodWrapper *wrapper = (MethodWrapper *)object;
    return (Py_hash_t)(mix(identity_hash(wrapper->self), PyObject_Hash(PyDescr_NAME(wrapper->descriptor))) >> 2);
}

static Py_hash_t float_or_nan_hash(PyObject *object) { return isnan(PyFloat_AS_DOUBLE(object)) ? identity_hash(object) : float_hash(object); }

/* The hashes that format 1 left to addresses. A context cannot be rehashed, so a variable that is set keeps its hash. */
static int replace_later_hashes(void)
{
    PyObject *context = PyContext_CopyCurrent(), *variables = context ? PySequence_List(context) : NULL;
    PyObject *wrapper = variables ? PyObject_GetAttrString(Py_None, "__eq__") : NULL;
    for (Py_ssize_t i = 0; wrapper && i < PyList_GET_SIZE(variables); i++) {
        uint64_t hash = PyObject_Hash(PyList_GET_ITEM(variables, i));
        entry_of(PyList_GET_ITEM(variables, i))->hash = (uint32_t)(hash ^ hash >> 32);
    }
    Py_XDECREF(context);
    Py_XDECREF(variables);
    if (!wrapper) return -1;
    float_hash = PyFloat_Type.tp_hash;
    slot_swap(method_wrapper_type = Py_TYPE(wrapper), offsetof(PyTypeObject, tp_hash), "__hash__", method_wrapper_hash);
    slot_swap(&PyContextVar_Type, offsetof(PyTypeObject, tp_hash), "__hash__", identity_hash);
    slot_swap(&PyFloat_Type, offsetof(PyTypeObject, tp_hash), "__hash__", float_or_nan_hash);
    return succeeded(wrapper);
}

/* Tables that were filled before the hashes changed */

static int gather_untracked(PyObject *object, void *list)
{
    if ((PyDict_CheckExact(object) || PyTuple_CheckExact(object)) && !PyObject_GC_IsTracked(object)) return PyList_Append(list, object);
    return 0;
}

static int rehash_dict(PyObject *dict)
{
    if (DK_IS_UNICODE(((PyDictObject *)dict)->ma_keys)) return 0;
    PyObject *items = PyDict_Items(dict);
    int ordered = PyODict_Check(dict), status = items ? 0 : -1;
    if (ordered) status |= succeeded(PyObject_CallMethod((PyObject *)&PyODict_Type, "clear", "(O)", dict));
    else PyDict_Clear(dict);
    for (Py_ssize_t i = 0; !status && i < PyList_GET_SIZE(items); i++) {
        PyObject *key = PyTuple_GET_ITEM(PyList_GET_ITEM(items, i), 0), *value = PyTuple_GET_ITEM(PyList_GET_ITEM(items, i), 1);
        status = ordered ? PyODict_SetItem(dict, key, value) : PyDict_SetItem(dict, key, value);
    }
    Py_XDECREF(items);
    return status;
}

static int by_hash(const void *left, const void *right)
{
    Py_hash_t a = PyObject_Hash(*(PyObject *const *)left), b = PyObject_Hash(*(PyObject *const *)right);
    return (a > b) - (a < b);
}

/* The items go back in sorted, or the old order would leak into the new wherever two collide. */
static int rehash_set(PyObject *set)
{
    PySetObject *table = (PySetObject *)set;
    int stale = 0;
    for (Py_ssize_t i = 0; i <= table->mask; i++)
        stale |= table->table[i].key && table->table[i].hash != -1 && table->table[i].hash != PyObject_Hash(table->table[i].key);
    if (!stale) return 0;
    PyTypeObject *type = Py_TYPE(set);
    Py_SET_TYPE(set, &PySet_Type);
    PyObject *items = PySequence_List(set);
    int status = items ? PySet_Clear(set) : -1;
    if (!status) qsort(((PyListObject *)items)->ob_item, PyList_GET_SIZE(items), sizeof(PyObject *), by_hash);
    for (Py_ssize_t i = 0; !status && i < PyList_GET_SIZE(items); i++) status = PySet_Add(set, PyList_GET_ITEM(items, i));
    Py_SET_TYPE(set, type);
    Py_XDECREF(items);
    return status;
}

/* `objects` lists all that the collector tracks. */
int identity_start(uint64_t seed, PyObject *objects, int format)
{
    hash_seed = seed;
    if (format >= 2 && replace_later_hashes() < 0) return -1;
    slot_swap(&PyBaseObject_Type, offsetof(PyTypeObject, tp_hash), "__hash__", identity_hash);
    slot_swap(&PyCFunction_Type, offsetof(PyTypeObject, tp_hash), "__hash__", builtin_hash);
    slot_swap(&PyMethod_Type, offsetof(PyTypeObject, tp_hash), "__hash__", method_hash);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(objects); i++) {
        PyObject *object = PyList_GET_ITEM(objects, i);
        forget_cached_hash(object);
        if (object != objects && Py_TYPE(object)->tp_traverse(object, gather_untracked, objects) < 0) return -1;
    }
    for (int frozen = 1; frozen >= 0; frozen--) { /* a frozen set may be a key of the others */
        for (Py_ssize_t i = 0; i < PyList_GET_SIZE(objects); i++) {
            PyObject *object = PyList_GET_ITEM(objects, i);
            if (frozen ? PyFrozenSet_Check(object) && rehash_set(object) < 0
                       : (PySet_Check(object) && rehash_set(object) < 0) || (PyDict_Check(object) && rehash_dict(object) < 0))
                return -1;
        }
    }
    return 0;
}

/* Addresses */

static const uint8_t *recorded, *recorded_end;
static uint64_t last_recorded, last_logged, fresh = FRESH_ADDRESSES;
static int is_rerun;
static PyObject *holders; /* once a fork has diverged: each shown address -> the entry that had it last */

void identity_follow(const uint8_t *data, size_t size)
{
    recorded = data;
    recorded_end = data + size;
    last_recorded = 0;
    is_rerun = 1;
}

void identity_restart(void) { last_logged = 0; }

static void hold(Entry *entry)
{
    PyObject *address = PyLong_FromUnsignedLongLong(entry->alias), *place = PyLong_FromVoidPtr(entry);
    if (!address || !place || PyDict_SetItem(holders, address, place) < 0) Py_FatalError("replaytrace ran out of memory");
    Py_DECREF(address);
    Py_DECREF(place);
}

static int is_held(uint64_t alias)
{
    PyObject *address = PyLong_FromUnsignedLongLong(alias), *place = PyDict_GetItem(holders, address);
    Py_DECREF(address);
    return place && ((Entry *)PyLong_AsVoidPtr(place))->alias == alias;
}

void identity_diverge(void)
{
    if (holders) return;
    holders = PyDict_New();
    for (uint32_t i = 1; i < entry_count; i++)
        if (entry_at(i)->alias) hold(entry_at(i));
}

static uint64_t next_recorded(int64_t tag)
{
    int64_t found, difference;
    if (recorded >= recorded_end) return 0;
    const uint8_t *rest = read_int(recorded, &found);
    if (found != tag) return 0;
    recorded = read_int(rest, &difference);
    return last_recorded += (uint64_t)difference;
}

/* A run that has left the recording still keeps id()'s promise: constant for an object, and different between two. */
static uint64_t rerun_address(PyObject *object, int64_t tag)
{
    uint64_t address = next_recorded(tag);
    Entry *entry = entry_of(object);
    if (!address) identity_diverge();
    if (!holders) return entry->alias = address;
    if (!entry->alias) {
        while (!address || is_held(address)) address = fresh += 16;
        entry->alias = address;
        hold(entry);
    }
    return entry->alias;
}

static uint64_t log_address(int64_t tag, uint64_t address)
{
    uint8_t record[18];
    sink_append(STREAM_IDENTITIES, record, put_int(put_int(record, tag), (int64_t)(address - last_logged)) - record);
    return last_logged = address;
}

static uint64_t shown_address(PyObject *object)
{
    const char *name = Py_TYPE(object)->tp_name;
    size_t length = strlen(name);
    int64_t tag = length ? (name[0] + 7 * name[length - 1] + 31 * length) & 127 : 0;
    return log_address(tag, is_rerun ? rerun_address(object, tag) : (uintptr_t)object);
}

void *shown_id(Hook *hook, void *module, void *object, void *c, void *d, void *e)
{
    PyObject *real = hook->original(module, object, c, d, e);
    uint64_t address = real && in_program() ? shown_address(object) : (uintptr_t)object;
    if (address != (uintptr_t)object) Py_SETREF(real, PyLong_FromUnsignedLongLong(address));
    return real;
}

static PyObject *replace_address(PyObject *text, PyObject *object)
{
    PyObject *real = text && object ? PyUnicode_FromFormat("%p", object) : NULL;
    if (real && PyUnicode_Contains(text, real) > 0) {
        PyObject *shown = PyUnicode_FromFormat("%p", (void *)(uintptr_t)shown_address(object));
        Py_SETREF(text, shown ? PyUnicode_Replace(text, real, shown, -1) : NULL);
        Py_XDECREF(shown);
    }
    Py_XDECREF(real);
    return text;
}

void *shown_repr(Hook *hook, void *self, void *b, void *c, void *d, void *e)
{
    PyObject *object = self, *text = hook->original(self, b, c, d, e);
    if (!in_program()) return text;
    PyObject *related = PyCFunction_Check(object) ? ((PyCFunctionObject *)object)->m_self
                        : PyWeakref_Check(object) ? ((PyWeakReference *)object)->wr_object
                        : PyCell_Check(object)    ? PyCell_GET(object)
                        : Py_IS_TYPE(object, method_wrapper_type) ? ((MethodWrapper *)object)->self
                                                  : NULL;
    return replace_address(replace_address(text, object), related);
}

/* Stands in for PyUnicode_FromFormat in extension modules. What they print with %p need not be an object. */
PyObject *format_with_shown_addresses(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *text = PyUnicode_FromFormatV(format, values);
    va_end(values);
    if (!text || !in_program() || !strstr(format, "%p")) return text;
    PyObject *bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    Py_DECREF(text);
    if (!bytes) return NULL;
    const char *from = PyBytes_AS_STRING(bytes), *end = from + PyBytes_GET_SIZE(bytes);
    char *shown = allocate(2 * (end - from) + 1), *to = shown;
    while (from < end) {
        size_t digits = from[0] == '0' && from[1] == 'x' ? strspn(from + 2, "0123456789abcdef") : 0;
        if (digits < 7 || digits > 12 || from[2] == '0') {
            *to++ = *from++;
            continue;
        }
        uint64_t address = is_rerun ? next_recorded(POINTER_TAG) : 0;
        to += sprintf(to, "0x%llx", (unsigned long long)log_address(POINTER_TAG, address ? address : strtoull(from, NULL, 16)));
        from += 2 + digits;
    }
    text = PyUnicode_DecodeUTF8(shown, to - shown, "surrogatepass");
    free(shown);
    Py_DECREF(bytes);
    return text;
}
