/* Writes values and describes objects, at a cost that does not depend on their size. */
#include "native.h"

#define _PY_DATETIME_IMPL /* the layouts alone, without the API table */
#include <datetime.h>

#define ATTRIBUTES 32
#define CHARACTERS (unlikely(recorder.followed) ? 1000 : 120) /* four bytes of each must fit in `room` */
#define BIG_BITS 2048
#define TUPLE_ITEMS 64   /* in one value, however they nest */
#define TABLE_SLOTS 256  /* a table that was once large may be nearly empty */
#define PENDING 64
#define RESCAN_CREDIT 100000

enum { VALUE_OBJECT, VALUE_UNBOUND, VALUE_CUT, VALUE_BIG, VALUE_PARTS };

uint16_t epoch;
uint64_t view;
int pending_count;
uint32_t object_count;
Recent recent_objects[1024];

static struct {
    PyObject *object;
    Entry *entry;
    int levels;
} pending[PENDING];
static int levels_below = LEVELS; /* for objects met now */
static int parts_left;
static int rescanning;
static int64_t rescan_credit = RESCAN_CREDIT, rescan_step;

static void put_other(PyObject *value);

static inline uint8_t *put_tag(uint8_t *p, int fields, int tag)
{
    p[0] = 0x90 | (uint8_t)fields;
    p[1] = (uint8_t)tag;
    return p + 2;
}

static void put_string(PyObject *text)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(text);
    uint8_t *p = room();
    if (length > CHARACTERS) p = put_uint(put_tag(p, 3, VALUE_CUT), length);
    sink.cursor = put_text(p, text, Py_MIN(length, CHARACTERS));
}

static void put_bytes(PyObject *bytes)
{
    Py_ssize_t length = PyBytes_GET_SIZE(bytes);
    uint8_t *p = room();
    if (length > CHARACTERS) p = put_uint(put_tag(p, 3, VALUE_CUT), length);
    sink.cursor = put_bin(p, PyBytes_AS_STRING(bytes), Py_MIN(length, CHARACTERS));
}

static void put_integer(PyObject *value)
{
    const _PyLongValue *number = &((PyLongObject *)value)->long_value;
    size_t digits = number->lv_tag >> _PyLong_NON_SIZE_BITS;
    int negative = (number->lv_tag & _PyLong_SIGN_MASK) == 2;
    uint64_t bits = digits ? (digits - 1) * PyLong_SHIFT + 32 - __builtin_clz(number->ob_digit[digits - 1]) : 0;
    if (bits < 64) {
        int64_t magnitude = 0;
        while (digits--) magnitude = magnitude << PyLong_SHIFT | number->ob_digit[digits];
        sink.cursor = put_int(room(), negative ? -magnitude : magnitude);
        return;
    }
    uint8_t bytes[BIG_BITS / 8 + 8], *end = bytes;
    uint64_t carry = 0;
    for (size_t i = 0, held = 0; bits <= BIG_BITS && i < digits; i++) {
        carry |= (uint64_t)number->ob_digit[i] << held;
        for (held += PyLong_SHIFT; held >= 8; held -= 8, carry >>= 8) *end++ = (uint8_t)carry;
    }
    *end = (uint8_t)carry;
    uint8_t *p = put_tag(room(), 4, VALUE_BIG);
    *p++ = negative ? 0xc3 : 0xc2;
    sink.cursor = put_bin(put_uint(p, bits), bytes, bits <= BIG_BITS ? (bits + 7) / 8 : 0);
}

static void put_scalar(PyObject *value)
{
    if (PyUnicode_Check(value)) put_string(value);
    else if (PyLong_Check(value)) put_integer(value);
    else if (PyBytes_Check(value)) put_bytes(value);
    else sink.cursor = put_double(room(), PyFloat_AS_DOUBLE(value));
}

static inline void wish_described(PyObject *object, Entry *entry)
{
    /* Only a variable's own object is checked again after library code ran; a rescan checks all that is on show. */
    int is_stale = entry->epoch != epoch && (rescanning || levels_below == LEVELS);
    int wanted = entry->chunk == sink.number ? entry->depth < levels_below || is_stale : levels_below > 0;
    if (!wanted || pending_count == PENDING) return;
    pending[pending_count].object = object;
    pending[pending_count].entry = entry;
    pending[pending_count++].levels = Py_MAX(levels_below, 1);
}

/* Puts an object that has an identity at hand, with its id. */
HOT Recent *identify(PyObject *object)
{
    Entry *entry = entry_of(object);
    uint64_t id = entry->id ? entry->id : (entry->id = ++object_count);
    uint64_t packed = id < 128     ? id | 3ULL << 40
                      : id < 65536 ? 0xcd | (uint64_t)__builtin_bswap16((uint16_t)id) << 8 | 5ULL << 40
                                   : 0xce | (uint64_t)__builtin_bswap32((uint32_t)id) << 8 | 7ULL << 40;
    Recent *recent = recent_place(object);
    *recent = (Recent){object, entry, 0, 0x92 | VALUE_OBJECT << 8 | packed << 16};
    return recent;
}

HOT uint64_t meet(PyObject *object)
{
    Recent *recent = recent_place(object);
    if (recent->object != object || recent->entry->chunk != sink.number) {
        if (!HAS_IDENTITY(type_of(object)->shape)) return 0;
        if (recent->object != object) identify(object);
    }
    Entry *entry = recent->entry;
    if (entry->chunk != sink.number || entry->epoch != epoch || entry->depth < LEVELS) wish_described(object, entry);
    else recent->view = view;
    return recent->reference;
}

/* The reference to a value that has an identity, or 0. `settle` then describes it, if that is needed. */
uint64_t meet_object(PyObject *object) { return meet(object); }

/* For a value that `put_common` did not take. */
APART static uint8_t *put_declined(uint8_t *p, PyObject *value)
{
    sink.cursor = p;
    uint64_t reference = value ? meet(value) : 0;
    if (reference) return put_reference(room(), reference);
    put_other(value);
    return room();
}

/* Writes a value at `p`, which stands for the cursor, and returns the new cursor. There must be room for a common one.
 * After any other, there is room for a whole preview of those again. */
HOT uint8_t *put_nested(uint8_t *p, PyObject *value)
{
    uint8_t *end = likely(value) ? put_common(p, value) : NULL;
    return likely(end) ? end : put_declined(p, value);
}

static void put_each(PyObject *const *items, Py_ssize_t count)
{
    uint8_t *p = room();
    for (PyObject *const *end = items + count; items < end; items++) p = put_nested(p, *items);
    sink.cursor = p;
}

static void begin_parts(Type *type, Py_ssize_t length, Py_ssize_t count)
{
    sink.cursor = put_array(put_uint(put_uint(put_tag(room(), 4, VALUE_PARTS), type->id), length), count);
}

static void put_parts(Type *type, Py_ssize_t length, PyObject *const *items, Py_ssize_t count)
{
    count = Py_MIN(Py_MIN(count, ITEMS), parts_left);
    parts_left -= (int)count;
    begin_parts(type, length, count);
    put_each(items, count);
}

static int set_items(PyObject *object, PyObject **items)
{
    PySetObject *set = (PySetObject *)object;
    int count = 0;
    for (Py_ssize_t i = 0; i <= set->mask && i < TABLE_SLOTS && count < ITEMS; i++)
        if (set->table[i].key && set->table[i].hash != -1) items[count++] = set->table[i].key;
    return count;
}

static int dict_items(PyObject *object, PyObject **items)
{
    PyDictObject *dict = (PyDictObject *)object;
    PyObject *key, *value;
    int count = 0;
    if (!PyDict_CheckExact(object) && PyODict_Check(object)) {
        for (OrderedNode *node = ordered_first(object); node && count < 2 * ITEMS; node = node->next) {
            if (!(value = dict_lookup(object, node->key, node->hash))) break;
            items[count++] = node->key, items[count++] = value;
        }
    } else if (dict->ma_values) {
        for (Py_ssize_t at = 0; count < 2 * ITEMS && PyDict_Next(object, &at, &key, &value);)
            items[count++] = key, items[count++] = value;
    } else {
        PyDictKeysObject *keys = dict->ma_keys;
        PyObject **pair = DK_IS_UNICODE(keys) ? &DK_UNICODE_ENTRIES(keys)->me_key : &DK_ENTRIES(keys)->me_key;
        size_t stride = (DK_IS_UNICODE(keys) ? sizeof(PyDictUnicodeEntry) : sizeof(PyDictKeyEntry)) / sizeof *pair;
        for (Py_ssize_t left = Py_MIN(keys->dk_nentries, TABLE_SLOTS); left-- && count < 2 * ITEMS; pair += stride)
            if (pair[1]) items[count++] = pair[0], items[count++] = pair[1];
    }
    return count;
}

static void put_pairs(PyObject *value, Type *type)
{
    PyObject *items[2 * ITEMS];
    int found = dict_items(value, items), count = Py_MIN(found, parts_left & ~1);
    parts_left -= count;
    begin_parts(type, PyDict_GET_SIZE(value), count);
    put_each(items, count);
}

/* A time's repr asks its time zone for a repr, and that may be the program's. */
static int has_foreign_zone(PyObject *value, Type *type)
{
    const char *name = type->base->tp_name;
    PyObject *zone = !strcmp(name, "datetime.datetime") ? PyDateTime_DATE_GET_TZINFO(value)
                     : !strcmp(name, "datetime.time")   ? PyDateTime_TIME_GET_TZINFO(value)
                                                        : Py_None;
    if (zone == Py_None) return 0;
    return type_of(zone)->shape != SHAPE_TEXT || type_of(zone)->base != Py_TYPE(zone);
}

static void put_new_text(PyObject *text, Py_ssize_t most)
{
    if (text && PyUnicode_Check(text)) sink.cursor = put_text(room(), text, Py_MIN(PyUnicode_GET_LENGTH(text), most));
    else sink.cursor = put_str(room(), "?", 1);
    Py_XDECREF(text);
}

static void put_repr(PyObject *value, Type *type)
{
    PyObject *error = PyErr_GetRaisedException();
    PyObject *text = has_foreign_zone(value, type) ? NULL : type->base->tp_repr(value);
    begin_parts(type, 1, text != NULL);
    if (text) put_string(text);
    Py_XDECREF(text);
    PyErr_SetRaisedException(error);
}

static void put_name(PyObject *value)
{
    PyObject *name = NULL;
    const char *text = "?";
    if (PyMethod_Check(value)) value = PyMethod_GET_FUNCTION(value);
    if (PyFunction_Check(value)) name = ((PyFunctionObject *)value)->func_qualname;
    else if (PyCFunction_Check(value)) text = ((PyCFunctionObject *)value)->m_ml->ml_name;
    else if (PyType_Check(value)) text = ((PyTypeObject *)value)->tp_name;
    else if (PyModule_Check(value)) name = PyDict_GetItemString(PyModule_GetDict(value), "__name__");
    else if (PyGen_CheckExact(value) || PyCoro_CheckExact(value) || PyAsyncGen_CheckExact(value))
        name = ((PyGenObject *)value)->gi_qualname;
    if (name && PyUnicode_Check(name)) put_string(name);
    else sink.cursor = put_str(room(), text, strnlen(text, 1024));
}

/* Asks the C type itself, so that a subclass's `__buffer__` does not run. */
static int get_buffer(PyObject *object, Type *type, Py_buffer *view, int flags)
{
    PyObject *error = PyErr_GetRaisedException();
    int found = type->base->tp_as_buffer && type->base->tp_as_buffer->bf_getbuffer(object, view, flags) == 0;
    PyErr_SetRaisedException(error);
    return found;
}

static void release_buffer(PyObject *object, Type *type, Py_buffer *view)
{
    if (type->base->tp_as_buffer->bf_releasebuffer) type->base->tp_as_buffer->bf_releasebuffer(object, view);
    Py_XDECREF(view->obj);
}

/* Pointers, padding and long doubles hold bytes that differ from run to run. */
static const char *stable_format(Py_buffer *view)
{
    const char *format = view->format ? view->format : "";
    return strlen(format) <= 8 && !strpbrk(format, "OTPgx") && view->itemsize <= 128 ? format : "";
}

static void put_packed(PyObject *value, Type *type)
{
    Py_buffer view;
    if (!get_buffer(value, type, &view, PyBUF_RECORDS_RO)) return begin_parts(type, 2, 0);
    const char *format = stable_format(&view);
    begin_parts(type, 2, *format ? 2 : 0);
    if (*format) sink.cursor = put_bin(put_str(room(), format, strlen(format)), view.buf, view.itemsize);
    release_buffer(value, type, &view);
}

static void put_other(PyObject *value)
{
    PyObject *items[ITEMS];
    if (!value) return (void)(sink.cursor = put_tag(room(), 1, VALUE_UNBOUND));
    Type *type = type_of(value);
    switch (type->shape) {
    case SHAPE_PLAIN:
        return put_scalar(value);
    case SHAPE_TUPLE:
        return put_parts(type, PyTuple_GET_SIZE(value), &PyTuple_GET_ITEM(value, 0), PyTuple_GET_SIZE(value));
    case SHAPE_FROZENSET:
        return put_parts(type, PySet_GET_SIZE(value), items, set_items(value, items));
    case SHAPE_FROZENDICT:
        return put_pairs(value, type);
    case SHAPE_SLICE:
        return put_parts(type, 3, &((PySliceObject *)value)->start, 3);
    case SHAPE_EXCEPTION: {
        PyObject *args = ((PyBaseExceptionObject *)value)->args;
        if (!args || !PyTuple_Check(args)) return begin_parts(type, 0, 0);
        return put_parts(type, PyTuple_GET_SIZE(args), &PyTuple_GET_ITEM(args, 0), PyTuple_GET_SIZE(args));
    }
    case SHAPE_SCALAR:
        begin_parts(type, 1, 1);
        return put_scalar(value);
    case SHAPE_PACKED:
        return put_packed(value, type);
    case SHAPE_TEXT:
        return put_repr(value, type);
    case SHAPE_NAMED:
        begin_parts(type, 1, 1);
        return put_name(value);
    default:
        return begin_parts(type, 0, 0);
    }
}

void put_value(PyObject *value)
{
    parts_left = TUPLE_ITEMS;
    sink.cursor = put_nested(room(), value);
}

void put_settled(PyObject *value)
{
    put_value(value);
    settle();
}

void put_uncommon(PyObject *value)
{
    parts_left = TUPLE_ITEMS;
    put_other(value);
}

static inline void put_sizes(Py_ssize_t length, Py_ssize_t count) { sink.cursor = put_uint(put_uint(room(), length), count); }

static void put_items(Py_ssize_t length, PyObject *const *items, Py_ssize_t count)
{
    put_sizes(length, count);
    put_each(items, count);
}

static void put_collection(PyObject *object, Type *type, Py_ssize_t length, PyObject *const *items, Py_ssize_t count)
{
    if (!type->extra) return put_items(length, items, count);
    PyObject *extra = Py_TYPE(type->extra)->tp_descr_get(type->extra, object, NULL);
    put_sizes(length, count + 1);
    put_each(&extra, 1);
    Py_XDECREF(extra);
    put_each(items, count);
}

static void put_attributes(PyObject *object, Type *type)
{
    PyObject *values[ATTRIBUTES], *name, *value;
    uint32_t names[ATTRIBUTES];
    Py_ssize_t length = 0;
    int count = 0;
    for (int i = 0; i < type->member_count; i++) {
        if (!(value = *(PyObject **)((char *)object + type->members[i].offset))) continue;
        if (length++ >= ATTRIBUTES) continue;
        if (!type->members[i].id) type->members[i].id = name_id(type->members[i].name) + 1;
        names[count] = type->members[i].id - 1, values[count++] = value;
    }
    PyDictValues *inlined = inline_values(object);
    PyObject *dict = inlined ? NULL : instance_dict(object);
    if (inlined) {
        PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(shared_keys(object));
        length += values_count(inlined);
        for (int i = 0; i < values_count(inlined) && count < ATTRIBUTES; i++) {
            int index = values_order(inlined, i);
            if (!type->key_names[index]) type->key_names[index] = name_id(entries[index].me_key) + 1;
            names[count] = type->key_names[index] - 1, values[count++] = inlined->values[index];
        }
    } else if (dict && PyDict_Check(dict)) {
        length += PyDict_GET_SIZE(dict);
        for (Py_ssize_t at = 0; count < ATTRIBUTES && at < TABLE_SLOTS && PyDict_Next(dict, &at, &name, &value);)
            if (PyUnicode_CheckExact(name)) names[count] = name_id(name), values[count++] = value;
    }
    put_sizes(length, 2 * count);
    uint8_t *p = sink.cursor;
    for (int i = 0; i < count; i++) p = put_nested(put_uint(p, names[i]), values[i]);
    sink.cursor = p;
}

static void put_array_items(PyObject *object, Type *type)
{
    Py_buffer view;
    if (!get_buffer(object, type, &view, PyBUF_RECORDS_RO)) return put_sizes(1, 0);
    Py_ssize_t length = view.itemsize ? view.len / view.itemsize : 0;
    const char *format = stable_format(&view);
    uint8_t bytes[ITEMS * 128], *end = bytes;
    for (Py_ssize_t n = 0; *format && n < length && n < ITEMS; n++, end += view.itemsize) {
        const char *item = view.buf;
        Py_ssize_t rest = n;
        for (int axis = view.ndim - 1; axis >= 0 && rest; rest /= view.shape[axis--])
            item += rest % view.shape[axis] * view.strides[axis];
        memcpy(end, item, view.itemsize);
    }
    put_sizes(length, 3);
    sink.cursor = put_str(room(), format, strlen(format));
    begin_parts(type_learn(&PyTuple_Type), view.ndim, view.ndim);
    for (int axis = 0; axis < view.ndim; axis++) sink.cursor = put_uint(room(), view.shape[axis]);
    sink.cursor = put_bin(room(), bytes, end - bytes);
    release_buffer(object, type, &view);
}

static void put_contents(PyObject *object, Type *type)
{
    PyObject *items[2 * ITEMS];
    Py_ssize_t length, count;
    parts_left = TUPLE_ITEMS;
    switch (type->shape) {
    case SHAPE_LIST:
        length = PyList_GET_SIZE(object);
        return put_items(length, ((PyListObject *)object)->ob_item, Py_MIN(length, ITEMS));
    case SHAPE_SET:
        return put_items(PySet_GET_SIZE(object), items, set_items(object, items));
    case SHAPE_DICT:
        return put_collection(object, type, PyDict_GET_SIZE(object), items, dict_items(object, items));
    case SHAPE_DEQUE:
        length = Py_SIZE(object);
        for (count = 0; count < length && count < ITEMS; count++)
            Py_DECREF(items[count] = type->base->tp_as_sequence->sq_item(object, count));
        return put_collection(object, type, length, items, count);
    case SHAPE_BYTEARRAY:
        put_sizes(length = PyByteArray_GET_SIZE(object), 1);
        sink.cursor = put_bin(room(), PyByteArray_AS_STRING(object), Py_MIN(length, CHARACTERS));
        return;
    case SHAPE_ARRAY:
        return put_array_items(object, type);
    case SHAPE_DESCRIBED: {
        PyObject *error = PyErr_GetRaisedException();
        put_sizes(1, 1);
        int was_collecting = PyGC_Disable(); /* a finalizer must not run in the middle of a record */
        put_new_text(call_service("describe", "(O)", object), 1000);
        if (was_collecting) PyGC_Enable();
        return PyErr_SetRaisedException(error);
    }
    default:
        return put_attributes(object, type);
    }
}

/* Write the object out, and take that back if the chunk already says the same. */
static void describe(PyObject *object, Entry *entry, Type *type, Look look, int levels)
{
    uint8_t *start = room(), *contents = put_uint(put_uint(start + 1, entry->id), type->id);
    int described = entry->chunk == sink.number;
    entry->depth = (uint8_t)(described ? Py_MAX(entry->depth, levels) : levels);
    entry->chunk = sink.number;
    entry->epoch = epoch;
    if (entry->depth == LEVELS && recent_place(object)->object == object) recent_place(object)->view = view;
    sink.cursor = contents;
    levels_below = levels - 1;
    put_contents(object, type);
    levels_below = LEVELS;
    if (unlikely(sink.cursor < contents)) return; /* the sink gave up and went back to its start */
    uint64_t print = fingerprint(contents, sink.cursor) | 1;
    int differs = entry->print ? entry->print != print : look != LOOK_SEEN && described;
    if (described && print == entry->print && look != LOOK_CHANGED) sink.cursor = start;
    else *start = (uint8_t)(differs || look == LOOK_CHANGED ? OP_MUTATED : OP_OBJECT);
    entry->print = print;
}

/* Withdraw what the chunk says of an object that we cannot afford to check. */
static void mark_unknown(PyObject *object, Entry *entry)
{
    sink.cursor = put_uint(put_uint(put_op(OP_OBJECT), entry->id), type_of(object)->id);
    put_sizes(1, 0);
    entry->chunk = 0;
    recent_place(object)->view = 0;
}

void describe_pending(int budget)
{
    for (int i = 0; i < pending_count; i++) {
        PyObject *object = pending[i].object;
        Entry *entry = pending[i].entry;
        int described = entry->chunk == sink.number;
        if (described && entry->epoch == epoch && entry->depth >= pending[i].levels) continue;
        if (budget-- > 0) describe(object, entry, type_of(object), LOOK_SEEN, pending[i].levels);
        else if (rescanning && described) mark_unknown(object, entry);
        else if (!rescanning) break;
    }
    pending_count = 0;
}

/* Check an object that a block may have changed; with `deep`, the objects that it holds as well. */
void look_at(PyObject *object, Look look, int deep)
{
    Type *type = type_of(object);
    if (!HAS_IDENTITY(type->shape)) return;
    if (deep) next_epoch();
    rescanning = deep;
    Recent *recent = recent_place(object);
    describe(object, (recent->object == object ? recent : identify(object))->entry, type, look, LEVELS);
    rescanning = 0;
    if (pending_count) describe_pending(OBJECTS_PER_VALUE);
}

/* Rescans earn their cost from the steps between them, so a loop that raises all the time stays cheap. */
void rescan_begin(void)
{
    rescan_credit = Py_MIN(RESCAN_CREDIT, rescan_credit + Py_MAX(recorder.step - rescan_step, 0) / 2);
    if (recorder.followed) rescan_credit = RESCAN_CREDIT;
    rescan_step = recorder.step;
    next_epoch();
}

void rescan(PyObject *value)
{
    uint8_t *start = room();
    rescanning = 1;
    put_value(value);
    sink.cursor = Py_MIN(start, sink.cursor);
    describe_pending(rescan_credit > 0 ? PENDING : 0);
    rescan_credit -= (sink.cursor - start) / 64 + 1;
    rescanning = 0;
}
