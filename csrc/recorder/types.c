/* Classifies types by how their instances are read, and reads attributes and dict items without running the program's code. */
#include "native.h"

#include <structmember.h>

Type *type_cache[1024];

static uint32_t type_count;
static PyObject *names; /* text -> id */

static const char *const SHAPE_NAMES[] = {
    "list", "set", "deque", "dict", "bytearray", "array", "described", "instance", "dataclass", "enum",
    "tuple", "frozenset", "frozendict", "slice", "exception", "scalar", "packed", "text", "named", "opaque",
};

/* Bases that decide a shape. A class written in Python is named with its top-level package. */
static const struct {
    const char *package, *name;
    Shape shape;
} KNOWN_BASES[] = {
    {"enum", "Enum", SHAPE_ENUM},
    {"pandas", "DataFrame", SHAPE_DESCRIBED},
    {"pandas", "Series", SHAPE_DESCRIBED},
    {NULL, "collections.deque", SHAPE_DEQUE},
    {NULL, "numpy.ndarray", SHAPE_ARRAY},
    {NULL, "array.array", SHAPE_ARRAY},
    {NULL, "numpy.number", SHAPE_PACKED},
    {NULL, "numpy.bool", SHAPE_PACKED},
    {NULL, "numpy.bool_", SHAPE_PACKED},
    {NULL, "numpy.datetime64", SHAPE_TEXT},
    {NULL, "numpy.timedelta64", SHAPE_TEXT},
    {NULL, "decimal.Decimal", SHAPE_TEXT},
    {NULL, "datetime.datetime", SHAPE_TEXT},
    {NULL, "datetime.date", SHAPE_TEXT},
    {NULL, "datetime.time", SHAPE_TEXT},
    {NULL, "datetime.timedelta", SHAPE_TEXT},
    {NULL, "datetime.timezone", SHAPE_TEXT},
    {NULL, "zoneinfo.ZoneInfo", SHAPE_TEXT},
    {NULL, "complex", SHAPE_TEXT},
    {NULL, "range", SHAPE_TEXT},
    {NULL, "ellipsis", SHAPE_TEXT},
    {NULL, "NotImplementedType", SHAPE_TEXT},
    {NULL, "lazy_import", SHAPE_TEXT},
    {NULL, "sentinel", SHAPE_TEXT},
    {NULL, "slice", SHAPE_SLICE},
    {NULL, "list", SHAPE_LIST},
    {NULL, "set", SHAPE_SET},
    {NULL, "dict", SHAPE_DICT},
    {NULL, "bytearray", SHAPE_BYTEARRAY},
    {NULL, "tuple", SHAPE_TUPLE},
    {NULL, "frozenset", SHAPE_FROZENSET},
    {NULL, "frozendict", SHAPE_FROZENDICT},
    {NULL, "BaseException", SHAPE_EXCEPTION},
    {NULL, "int", SHAPE_SCALAR},
    {NULL, "float", SHAPE_SCALAR},
    {NULL, "str", SHAPE_SCALAR},
    {NULL, "bytes", SHAPE_SCALAR},
    {NULL, "type", SHAPE_NAMED},
    {NULL, "function", SHAPE_NAMED},
    {NULL, "method", SHAPE_NAMED},
    {NULL, "builtin_function_or_method", SHAPE_NAMED},
    {NULL, "module", SHAPE_NAMED},
    {NULL, "generator", SHAPE_NAMED},
    {NULL, "coroutine", SHAPE_NAMED},
    {NULL, "async_generator", SHAPE_NAMED},
};

/* The first `length` characters as UTF-8, with lone surrogates let through. */
uint8_t *put_text(uint8_t *p, PyObject *text, Py_ssize_t length)
{
    if (PyUnicode_IS_ASCII(text)) return put_str(p, PyUnicode_DATA(text), (size_t)length);
    uint8_t *out = p + 5;
    for (Py_ssize_t i = 0; i < length; i++) {
        Py_UCS4 c = PyUnicode_READ_CHAR(text, i);
        int more = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
        *out++ = (uint8_t)(more ? 0xff80 >> more | c >> 6 * more : c);
        while (more--) *out++ = 0x80 | (c >> 6 * more & 0x3f);
    }
    put_32(p, 0xdb, (uint32_t)(out - p - 5));
    return out;
}

static uint32_t find_name(PyObject *name)
{
    Entry *entry = entry_of(name);
    if (likely(entry->name)) return (uint32_t)entry->name - 1;
    if (!names) names = PyDict_New();
    PyObject *known = PyDict_GetItem(names, name);
    uint32_t id = (uint32_t)(known ? PyLong_AsLong(known) : PyDict_GET_SIZE(names));
    if (!known) {
        PyObject *number = PyLong_FromLong(id);
        if (!number || PyDict_SetItem(names, name, number) < 0) Py_FatalError("replaytrace ran out of memory");
        Py_DECREF(number);
        uint8_t *p = put_uint(put_uint(put_array(begin_definition(16 + TEXT_ROOM(name)), 3), 3), id);
        end_definition(put_whole_text(p, name));
    }
    entry->name = id + 1;
    return id;
}

uint32_t name_id(PyObject *name)
{
    static struct { PyObject *name; uint32_t id; } recent[512];
    size_t place = (uintptr_t)name >> 4 & 511;
    if (unlikely(recent[place].name != name)) {
        recent[place].id = find_name(name);
        Py_XSETREF(recent[place].name, Py_NewRef(name));
    }
    return recent[place].id;
}

static PyObject *class_attribute(PyTypeObject *type, const char *name)
{
    for (Py_ssize_t i = 0; type->tp_mro && i < PyTuple_GET_SIZE(type->tp_mro); i++) {
        PyObject *dict = PyType_GetDict((PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i));
        PyObject *value = dict ? PyDict_GetItemString(dict, name) : NULL;
        Py_XDECREF(dict);
        if (value) return value;
    }
    return NULL;
}

static PyObject *module_of(PyTypeObject *type)
{
    PyObject *module = type->tp_flags & Py_TPFLAGS_HEAPTYPE ? PyDict_GetItemString(type->tp_dict, "__module__") : NULL;
    return module && PyUnicode_CheckExact(module) && PyUnicode_IS_ASCII(module) ? module : NULL;
}

static int is_known_base(PyTypeObject *type, const char *package, const char *name)
{
    if (strcmp(type->tp_name, name)) return 0;
    if (!package) return !(type->tp_flags & Py_TPFLAGS_HEAPTYPE) || strchr(name, '.');
    PyObject *module = module_of(type);
    const char *text = module ? PyUnicode_DATA(module) : "";
    return !strncmp(text, package, strlen(package)) && strchr(".", text[strlen(package)]);
}

static void choose_shape(Type *info)
{
    PyTypeObject *type = info->type;
    if (type == &PyLong_Type || type == &PyFloat_Type || type == &PyUnicode_Type || type == &PyBytes_Type
        || type == &PyBool_Type || type == Py_TYPE(Py_None)) {
        info->shape = SHAPE_PLAIN;
        return;
    }
    for (size_t k = 0; type->tp_mro && k < Py_ARRAY_LENGTH(KNOWN_BASES); k++) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->tp_mro); i++) {
            PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);
            if (!is_known_base(base, KNOWN_BASES[k].package, KNOWN_BASES[k].name)) continue;
            Shape shape = KNOWN_BASES[k].shape;
            /* A subclass could answer with code of its own; numpy's time spans count as numbers but have no buffer. */
            if (shape == SHAPE_DESCRIBED && base != type) continue;
            if (shape == SHAPE_PACKED && (type->tp_flags & Py_TPFLAGS_HEAPTYPE || strstr(type->tp_name, "delta"))) continue;
            info->shape = shape;
            info->base = shape == SHAPE_PACKED ? type : base;
            for (PyTypeObject *t = type; t; t = t->tp_base) {
                if (is_known_base(t, NULL, "collections.deque")) info->extra = class_attribute(t, "maxlen");
                if (is_known_base(t, NULL, "collections.defaultdict")) info->extra = class_attribute(t, "default_factory");
            }
            return;
        }
    }
    int has_attributes = info->member_count || type->tp_dictoffset || type->tp_flags & Py_TPFLAGS_MANAGED_DICT;
    info->shape = !has_attributes                                   ? SHAPE_OPAQUE
                  : class_attribute(type, "__dataclass_fields__") ? SHAPE_DATACLASS
                                                                  : SHAPE_INSTANCE;
}

/* The `__slots__` of every class, from the oldest. With `info` NULL, only counts them. */
static int collect_members(PyTypeObject *type, Type *info)
{
    int count = type->tp_base ? collect_members(type->tp_base, info) : 0;
    if (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE) || !((PyHeapTypeObject *)type)->ht_slots) return count;
    for (PyMemberDef *member = type->tp_members; member && member->name; member++) {
        if (member->type != T_OBJECT_EX) continue;
        if (info) {
            info->members[count].offset = member->offset;
            info->members[count].name = PyUnicode_InternFromString(member->name);
        }
        count++;
    }
    return count;
}

/* Field names as a new list. A dataclass leaves out those that its own repr does. */
static PyObject *field_names(Type *info)
{
    PyObject *list = PyList_New(0), *name, *field;
    if (info->shape == SHAPE_TUPLE) {
        PyObject *fields = class_attribute(info->type, "_fields");
        if (!fields) fields = class_attribute(info->type, "__match_args__");
        for (Py_ssize_t i = 0; fields && PyTuple_Check(fields) && i < PyTuple_GET_SIZE(fields); i++)
            if (PyUnicode_Check(name = PyTuple_GET_ITEM(fields, i))) PyList_Append(list, name);
    } else if (info->shape == SHAPE_DATACLASS) {
        PyObject *fields = class_attribute(info->type, "__dataclass_fields__"), *repr = PyUnicode_InternFromString("repr");
        int hint = 0;
        for (Py_ssize_t at = 0; PyDict_Check(fields) && PyDict_Next(fields, &at, &name, &field);)
            if (PyUnicode_Check(name) && attribute_of(field, type_of(field), repr, &hint) != Py_False)
                PyList_Append(list, name);
        Py_DECREF(repr);
    }
    return list;
}

static void define(Type *info)
{
    PyTypeObject *type = info->type;
    PyObject *fields = field_names(info), *name = PyType_GetQualName(type), *module = module_of(type);
    const char *dot = strrchr(type->tp_name, '.');
    size_t most = 64 + strlen(type->tp_name) + TEXT_ROOM(name) + (module ? TEXT_ROOM(module) : 0);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(fields); i++) most += TEXT_ROOM(PyList_GET_ITEM(fields, i));
    info->id = type_count++;
    uint8_t *p = put_uint(put_uint(put_array(begin_definition(most), 6), 2), info->id);
    p = module ? put_whole_text(p, module) : dot ? put_str(p, type->tp_name, dot - type->tp_name) : put_str(p, "builtins", 8);
    const char *shape = !info->extra ? SHAPE_NAMES[info->shape] : info->shape == SHAPE_DICT ? "defaultdict" : "bounded";
    p = put_str(put_whole_text(p, name), shape, strlen(shape));
    p = put_array(p, PyList_GET_SIZE(fields));
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(fields); i++) p = put_whole_text(p, PyList_GET_ITEM(fields, i));
    end_definition(p);
    Py_DECREF(fields);
    Py_DECREF(name);
}

Type *type_learn(PyTypeObject *type)
{
    Entry *entry = entry_of((PyObject *)type);
    if (entry->role != ROLE_TYPE) {
        PyObject *error = PyErr_GetRaisedException();
        int members = collect_members(type, NULL);
        Type *info = allocate(sizeof(Type) + members * sizeof info->members[0]);
        info->type = type;
        info->member_count = collect_members(type, info);
        choose_shape(info);
        entry->role = ROLE_TYPE;
        entry->data = info;
        if (info->shape != SHAPE_PLAIN) define(info);
        PyErr_SetRaisedException(error);
    }
    return type_cache[(uintptr_t)type >> 4 & 1023] = entry->data;
}

void type_forget(Type *info)
{
    Type **cached = &type_cache[(uintptr_t)info->type >> 4 & 1023];
    if (*cached == info) *cached = NULL;
    for (int i = 0; i < info->member_count; i++) Py_DECREF(info->members[i].name);
    free(info);
}

/* Whether hashing and comparing this value runs only the interpreter's own code. */
static int is_plain_key(PyObject *key, int levels)
{
    if (!PyTuple_CheckExact(key)) return type_of(key)->shape == SHAPE_PLAIN;
    if (!levels || PyTuple_GET_SIZE(key) > 8) return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
        if (!is_plain_key(PyTuple_GET_ITEM(key, i), levels - 1)) return 0;
    return 1;
}

static inline Py_ssize_t index_at(PyDictKeysObject *keys, size_t i)
{
    const void *indices = keys->dk_indices;
    int bits = DK_LOG_SIZE(keys);
    return bits < 8    ? ((const int8_t *)indices)[i]
           : bits < 16 ? ((const int16_t *)indices)[i]
           : bits < 32 ? ((const int32_t *)indices)[i]
                       : ((const int64_t *)indices)[i];
}

/* CPython's own probing, but an `__eq__` of the program is never asked. Returns the entry's index, or -1. */
static inline Py_ssize_t dict_index(PyDictKeysObject *keys, PyObject *key, Py_hash_t hash)
{
    if (DK_IS_UNICODE(keys) && !PyUnicode_CheckExact(key)) return -1;
    size_t mask = ((size_t)1 << DK_LOG_SIZE(keys)) - 1, perturb = (size_t)hash;
    for (size_t i = perturb & mask;; perturb >>= 5, i = (i * 5 + perturb + 1) & mask) {
        Py_ssize_t index = index_at(keys, i);
        if (index == DKIX_EMPTY) return -1;
        if (index < 0) continue;
        PyObject *other = DK_IS_UNICODE(keys) ? DK_UNICODE_ENTRIES(keys)[index].me_key : DK_ENTRIES(keys)[index].me_key;
        if (other == key) return index;
        if (hash == (DK_IS_UNICODE(keys) ? ((PyASCIIObject *)other)->hash : DK_ENTRIES(keys)[index].me_hash)
            && Py_TYPE(key) == Py_TYPE(other) && is_plain_key(key, 2) && is_plain_key(other, 2)
            && PyObject_RichCompareBool(key, other, Py_EQ) > 0)
            return index;
    }
}

static inline PyObject *value_at(PyDictObject *dict, Py_ssize_t index)
{
    PyDictKeysObject *keys = dict->ma_keys;
    return index < 0             ? NULL
           : dict->ma_values     ? dict->ma_values->values[index]
           : DK_IS_UNICODE(keys) ? DK_UNICODE_ENTRIES(keys)[index].me_value
                                 : DK_ENTRIES(keys)[index].me_value;
}

PyObject *dict_lookup(PyObject *dict, PyObject *key, Py_hash_t hash)
{
    return value_at((PyDictObject *)dict, dict_index(((PyDictObject *)dict)->ma_keys, key, hash));
}

/* The item under a name from the code, borrowed. `hint` remembers where it was found last. */
PyObject *named_item(PyObject *dict, PyObject *name, int *hint)
{
    PyDictKeysObject *keys = ((PyDictObject *)dict)->ma_keys;
    if (DK_IS_UNICODE(keys) && *hint < keys->dk_nentries && DK_UNICODE_ENTRIES(keys)[*hint].me_key == name)
        return value_at((PyDictObject *)dict, *hint);
    Py_hash_t hash = ((PyASCIIObject *)name)->hash;
    Py_ssize_t index = dict_index(keys, name, hash != -1 ? hash : PyObject_Hash(name));
    if (index >= 0) *hint = (int)(index & INT_MAX);
    return value_at((PyDictObject *)dict, index);
}

PyObject *dict_item(PyObject *dict, PyObject *key)
{
    if (is_small_int(key) && small_int(key) != -1) return dict_lookup(dict, key, small_int(key));
    if (is_plain_key(key, 2)) return dict_lookup(dict, key, PyObject_Hash(key));
    Entry *entry = Py_TYPE(key)->tp_hash == identity_hash ? entry_find(object_block(key)) : NULL;
    return entry && entry->hash ? dict_lookup(dict, key, entry->hash) : NULL;
}

/* As `attribute_of`, when its hint is wrong. */
PyObject *find_attribute(PyObject *object, Type *type, PyObject *name, int *hint)
{
    PyDictValues *values = inline_values(object);
    if (values) {
        PyDictKeysObject *keys = shared_keys(object);
        PyDictUnicodeEntry *entries = DK_UNICODE_ENTRIES(keys);
        for (int i = 0; i < keys->dk_nentries; i++)
            if (entries[i].me_key == name) return values->values[*hint = i];
    }
    for (int i = 0; i < type->member_count; i++)
        if (type->members[i].name == name) return *(PyObject **)((char *)object + type->members[*hint = i].offset);
    PyObject *dict = values ? NULL : instance_dict(object);
    return dict && PyDict_Check(dict) ? named_item(dict, name, hint) : NULL;
}
