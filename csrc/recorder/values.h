/* Declares how the recorder reads and writes objects, types and values. A part of native.h. */

/* entries.c: what we know of a live object, kept beside it and dropped when it dies */

enum { ROLE_NONE, ROLE_TYPE, ROLE_GENERATOR };

typedef struct {
    union {
        uint64_t print; /* a container's last description, as a checksum; 0 if it has changed since */
        int64_t origin; /* an exception's first step, plus 1 */
        uint64_t name;  /* a string's name id, plus 1 */
        void *data;     /* by role */
    };
    uint64_t alias; /* the address that a rerun shows for it */
    uint32_t hash, id, chunk;
    uint16_t epoch;
    uint8_t depth, role;
} Entry;

/* For 16 kB of addresses. Every object that dies is looked up, and the bits answer that without leaving the cache. */
typedef struct {
    uint64_t used[16];
    uint32_t cells[1024];
} EntryPage;

extern EntryPage **entry_pages[];
extern Entry *entry_slabs[];
extern uint32_t entry_count;

static inline Entry *entry_at(uint32_t index) { return &entry_slabs[index >> 12][index & 4095]; }

static inline EntryPage *entry_page(uintptr_t key)
{
    EntryPage **pages = entry_pages[key >> 30 & 0x3ffff];
    return pages ? pages[key >> 14 & 0xffff] : NULL;
}

static inline Entry *entry_find(uintptr_t key)
{
    EntryPage *page = entry_page(key);
    uint32_t index = page ? page->cells[key >> 4 & 1023] : 0;
    return index ? entry_at(index) : NULL;
}

Entry *entry_add(uintptr_t key);
void entry_drop(uintptr_t key);
void entries_start(void);

static inline Entry *entry_of(PyObject *object)
{
    uintptr_t key = object_block(object);
    Entry *entry = entry_find(key);
    return likely(entry) ? entry : entry_add(key);
}

/* types.c: how each type is read, without running the program's code */

typedef enum {
    SHAPE_LIST, SHAPE_SET, SHAPE_DEQUE, SHAPE_DICT, SHAPE_BYTEARRAY, SHAPE_ARRAY, SHAPE_DESCRIBED, SHAPE_INSTANCE,
    SHAPE_DATACLASS, SHAPE_ENUM, /* these have an identity, and the rest have none */
    SHAPE_TUPLE, SHAPE_FROZENSET, SHAPE_FROZENDICT, SHAPE_SLICE, SHAPE_EXCEPTION, SHAPE_SCALAR, SHAPE_PACKED, SHAPE_TEXT,
    SHAPE_NAMED, SHAPE_OPAQUE, SHAPE_PLAIN,
} Shape;

#define HAS_IDENTITY(shape) ((shape) <= SHAPE_ENUM)
#define HAS_ATTRIBUTES(shape) ((shape) >= SHAPE_INSTANCE && (shape) <= SHAPE_ENUM)

typedef struct {
    PyTypeObject *type, *base; /* `base` is the C type whose own functions read it */
    uint32_t id;
    Shape shape;
    PyObject *extra; /* the C descriptor of a deque's maxlen or a defaultdict's factory, which a repr shows */
    int member_count;
    uint32_t key_names[SHARED_KEYS_MAX_SIZE + 2]; /* the id, plus 1, of each attribute that its instances keep inline */
    struct { Py_ssize_t offset; PyObject *name; uint32_t id; } members[]; /* as `key_names` */
} Type;

extern Type *type_cache[1024];
Type *type_learn(PyTypeObject *type);
void type_forget(Type *type);
uint32_t name_id(PyObject *name);
PyObject *find_attribute(PyObject *object, Type *type, PyObject *name, int *hint);
PyObject *named_item(PyObject *dict, PyObject *name, int *hint);
PyObject *dict_lookup(PyObject *dict, PyObject *key, Py_hash_t hash);
PyObject *dict_item(PyObject *dict, PyObject *key);
uint8_t *put_text(uint8_t *p, PyObject *text, Py_ssize_t length);

#define TEXT_ROOM(text) (4 * PyUnicode_GET_LENGTH(text) + 5)
#define put_whole_text(p, text) put_text(p, text, PyUnicode_GET_LENGTH(text))

static inline Type *type_of(PyObject *object)
{
    Type *type = type_cache[(uintptr_t)Py_TYPE(object) >> 4 & 1023];
    return likely(type && type->type == Py_TYPE(object)) ? type : type_learn(Py_TYPE(object));
}

/* A stored attribute, borrowed. `hint` remembers where it was found last. */
HOT PyObject *attribute_of(PyObject *object, Type *type, PyObject *name, int *hint)
{
    PyDictValues *values = inline_values(object);
    if (values) {
        PyDictKeysObject *keys = shared_keys(object);
        if (likely(*hint < keys->dk_nentries && DK_UNICODE_ENTRIES(keys)[*hint].me_key == name)) return values->values[*hint];
    } else if (*hint < type->member_count && type->members[*hint].name == name) {
        return *(PyObject **)((char *)object + type->members[*hint].offset);
    }
    return find_attribute(object, type, name, hint);
}

static inline int is_small_int(PyObject *value)
{
    return Py_IS_TYPE(value, &PyLong_Type) && PyUnstable_Long_IsCompact((PyLongObject *)value);
}

static inline Py_ssize_t small_int(PyObject *value) { return PyUnstable_Long_CompactValue((PyLongObject *)value); }

/* values.c: values and objects */

typedef enum { LOOK_SEEN, LOOK_MAYBE, LOOK_CHANGED } Look;

extern uint16_t epoch; /* moves on whenever library code may have changed objects behind our back */
extern int pending_count;
extern uint32_t object_count;
void put_value(PyObject *value);
void put_uncommon(PyObject *value);
void put_settled(PyObject *value); /* and describe the objects that it refers to */
void describe_pending(int budget);
void look_at(PyObject *object, Look look, int deep);
void rescan_begin(void);
void rescan(PyObject *value);

#define ITEMS 16 /* of a container's preview */
#define LEVELS 3 /* how far below a variable its objects are described */
#define OBJECTS_PER_VALUE 20

/* Objects met lately. One that dies is taken out. */
typedef struct {
    PyObject *object;
    Entry *entry;
    uint64_t view;      /* the last in which it needed no describing */
    uint64_t reference; /* to it, ready to write. The last byte is the length */
} Recent;

extern Recent recent_objects[1024];

/* The chunk and the epoch in one word. A description holds for as long as it stays the same. */
extern uint64_t view;

HOT void renew_view(void) { view = (uint64_t)sink.number << 16 | epoch; }
HOT void next_epoch(void) { epoch++, renew_view(); }

HOT Recent *recent_place(PyObject *object) { return &recent_objects[(uintptr_t)object >> 4 & 1023]; }

/* The entry of an object that this chunk describes, if it is at hand. */
HOT Entry *recent_entry(PyObject *object)
{
    Recent *recent = recent_place(object);
    return recent->object == object && recent->entry->chunk == sink.number ? recent->entry : NULL;
}

HOT int needs_no_describing(Recent *recent, PyObject *object) { return recent->object == object && recent->view == view; }

uint64_t meet_object(PyObject *object);

HOT uint8_t *put_numbered(uint8_t *p, int op, int number)
{
    *p = (uint8_t)op;
    return put_uint(p + 1, (unsigned)number);
}

HOT uint8_t *put_reference(uint8_t *p, uint64_t reference)
{
    memcpy(p, &reference, 8);
    return p + (reference >> 56);
}

/* The id alone. */
HOT uint8_t *put_id(uint8_t *p, uint64_t reference) { return put_reference(p, (reference << 8 >> 24) | ((reference >> 56) - 2) << 56); }

HOT int is_short_text(PyObject *value)
{
    return PyUnicode_CheckExact(value) && PyUnicode_IS_COMPACT_ASCII(value) && PyUnicode_GET_LENGTH(value) < 32;
}

/* Calling memcpy would make every caller save its registers. */
HOT uint8_t *put_short_text(uint8_t *p, PyObject *text)
{
    size_t size = (size_t)PyUnicode_GET_LENGTH(text);
    const uint8_t *from = (const uint8_t *)((PyASCIIObject *)text + 1);
    *p++ = 0xa0 | (uint8_t)size;
    if (size >= 16) memcpy(p, from, 16), memcpy(p + size - 16, from + size - 16, 16);
    else if (size >= 8) memcpy(p, from, 8), memcpy(p + size - 8, from + size - 8, 8);
    else if (size >= 4) memcpy(p, from, 4), memcpy(p + size - 4, from + size - 4, 4);
    else if (size) p[0] = from[0], p[size / 2] = from[size / 2], p[size - 1] = from[size - 1];
    return p + size;
}

/* Writes at most 32 bytes, if the value is of a kind that most are and needs no describing. Otherwise returns NULL.
 * The place is passed along because the compiler must take `sink.cursor` to change with every byte that is written. */
HOT uint8_t *put_common(uint8_t *p, PyObject *value)
{
    Recent *recent = recent_place(value);
    if (is_small_int(value)) return put_int(p, small_int(value));
    if (PyFloat_CheckExact(value)) return put_double(p, PyFloat_AS_DOUBLE(value));
    if (needs_no_describing(recent, value)) return put_reference(p, recent->reference);
    if (value == Py_None) return *p = 0xc0, p + 1;
    if (PyBool_Check(value)) return *p = 0xc2 + (value == Py_True), p + 1;
    return is_short_text(value) ? put_short_text(p, value) : NULL;
}

/* Tells whether two pieces of the open chunk are equal. It is faster than `checksum`, and clears what follows `end`. */
HOT uint64_t fingerprint(const uint8_t *p, uint8_t *end)
{
    uint64_t sum = (uint64_t)(end - p), word[2];
    for (memset(end, 0, 16); p < end; p += 16) {
        memcpy(word, p, 16);
        __uint128_t product = (__uint128_t)(word[0] ^ 0xC13FA9A902A6328FULL) * (word[1] ^ sum ^ 0x91E10DA5C79E7B1DULL);
        sum = sum * 0x9E3779B97F4A7C15ULL + ((uint64_t)product ^ (uint64_t)(product >> 64));
    }
    return sum;
}

/* Describe the objects that the values just written refer to. */
static inline void settle(void)
{
    if (pending_count) describe_pending(OBJECTS_PER_VALUE);
}
