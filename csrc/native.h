/* What the parts of the recorder share. docs/architecture.md explains the design, docs/format.md the bytes. */
#ifndef RT_NATIVE_H
#define RT_NATIVE_H

#include "compat.h"

#include <pthread.h>
#include <semaphore.h>

#include "checksum.h"
#include "native_pack.h"

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define COLD __attribute__((noinline, cold))
#define HOT static inline __attribute__((always_inline))
#define APART __attribute__((noinline)) /* so that its caller saves no registers for it */

#pragma GCC visibility push(hidden)

/* native_sink.c: the log */

enum { STREAM_STEPS, STREAM_DEFINITIONS, STREAM_EVENTS, STREAM_IDENTITIES, STREAM_TIMES, STREAM_END };

typedef struct {
    uint64_t offset, length, first_step, end_step, chunks, spare[3];
} TailSlot;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Buffer;

/* The open chunk of steps. The recorder writes at `cursor`, and starts a new chunk once it passes `full`. */
typedef struct {
    uint8_t *cursor, *base, *limit, *full;
    volatile TailSlot *slot;
    uint32_t number; /* of this chunk, from 1 */
} StepSink;

extern StepSink sink;

int sink_open(const char *prefix, uint64_t max_size, int keep_steps);
void sink_detach(void);
void sink_close(void);
void sink_append(int stream, const uint8_t *data, size_t size);
void sink_next_chunk(int64_t first_step);
void sink_allow(ptrdiff_t size);
void sink_extend(void);
uint8_t *buffer_room(Buffer *buffer, size_t size);
uint8_t *begin_definition(size_t most);
void end_definition(uint8_t *end);
void *allocate(size_t size);

/* The cursor, with room for any one value that is not nested. */
static inline uint8_t *room(void)
{
    if (unlikely(sink.cursor > sink.limit)) sink_extend();
    return sink.cursor;
}

enum {
    OP_LOCAL = -1, OP_LOCAL_DELTA = -2, OP_CALL = -3, OP_RETURN = -4, OP_YIELD = -5, OP_RESUME = -6, OP_UNWIND = -7,
    OP_RAISE = -8, OP_OBJECT = -9, OP_MUTATED = -10, OP_ATTRIBUTE = -11, OP_ITEM = -12, OP_AT = -13, OP_NAME = -14,
    OP_NAME_DELTA = -15, OP_SCOPE = -16, OP_THREAD = -17, OP_FRAME = -18, OP_RESTATE = -19,
};

static inline uint8_t *put_op(int op)
{
    uint8_t *p = room();
    *p = (uint8_t)op;
    return p + 1;
}

/* native_entries.c: what we know of a live object, kept beside it and dropped when it dies */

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

extern uint32_t **entry_pages[];
extern Entry *entry_slabs[];
extern uint32_t entry_count;

static inline Entry *entry_at(uint32_t index) { return &entry_slabs[index >> 12][index & 4095]; }

static inline uint32_t *entry_cell(uintptr_t key)
{
    uint32_t **pages = entry_pages[key >> 30 & 0x3ffff];
    uint32_t *page = pages ? pages[key >> 14 & 0xffff] : NULL;
    return page ? &page[key >> 4 & 1023] : NULL;
}

static inline Entry *entry_find(uintptr_t key)
{
    uint32_t *cell = entry_cell(key);
    return cell && *cell ? entry_at(*cell) : NULL;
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

/* native_types.c: how each type is read, without running the program's code */

typedef enum {
    SHAPE_LIST, SHAPE_SET, SHAPE_DEQUE, SHAPE_DICT, SHAPE_BYTEARRAY, SHAPE_ARRAY, SHAPE_DESCRIBED, SHAPE_INSTANCE,
    SHAPE_DATACLASS, SHAPE_ENUM, /* these have an identity, and the rest have none */
    SHAPE_TUPLE, SHAPE_FROZENSET, SHAPE_SLICE, SHAPE_EXCEPTION, SHAPE_SCALAR, SHAPE_PACKED, SHAPE_TEXT, SHAPE_NAMED,
    SHAPE_OPAQUE, SHAPE_PLAIN,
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
    struct { Py_ssize_t offset; PyObject *name; } members[];
} Type;

extern Type *type_cache[1024];
Type *type_learn(PyTypeObject *type);
void type_forget(Type *type);
uint32_t name_id(PyObject *name);
PyObject *attribute_of(PyObject *object, Type *type, PyObject *name, int *hint);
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

static inline int is_small_int(PyObject *value)
{
    return Py_IS_TYPE(value, &PyLong_Type) && PyUnstable_Long_IsCompact((PyLongObject *)value);
}

static inline Py_ssize_t small_int(PyObject *value) { return PyUnstable_Long_CompactValue((PyLongObject *)value); }

/* native_values.c: values and objects */

typedef enum { LOOK_SEEN, LOOK_MAYBE, LOOK_CHANGED } Look;

extern uint16_t epoch; /* moves on whenever library code may have changed objects behind our back */
extern int pending_count;
extern uint32_t object_count;
void put_uncommon(PyObject *value);
void describe_pending(int budget);
void look_at(PyObject *object, Look look, int deep);
void rescan_begin(void);
void rescan(PyObject *value);

#define LEVELS 3 /* how far below a variable its objects are described */
#define OBJECTS_PER_VALUE 20

/* Objects met lately. One that has died fails the test, because its entry was cleared or has another id by now. */
typedef struct {
    PyObject *object;
    Entry *entry;
    uint32_t id;
} Recent;

extern Recent recent_objects[1024];

HOT Recent *recent_place(PyObject *object) { return &recent_objects[(uintptr_t)object >> 4 & 1023]; }

/* The entry of an object that this chunk describes, if it is at hand. */
HOT Entry *recent_entry(PyObject *object)
{
    Recent *recent = recent_place(object);
    return recent->object == object && recent->entry->id == recent->id && recent->entry->chunk == sink.number ? recent->entry : NULL;
}

/* The id of an object that needs no describing, if it is at hand, or 0. */
HOT uint32_t recent_id(PyObject *object)
{
    Entry *entry = recent_entry(object);
    return entry && entry->epoch == epoch && entry->depth == LEVELS ? entry->id : 0;
}

uint32_t meet_object(PyObject *object);

static inline uint8_t *put_reference(uint8_t *p, uint32_t id)
{
    p[0] = 0x92, p[1] = 0;
    return put_uint(p + 2, id);
}

/* Writes the value if it is of a kind that most are. */
HOT int put_common(PyObject *value)
{
    if (unlikely(!value)) return 0;
    uint8_t *p = room();
    uint32_t id;
    if (is_small_int(value)) p = put_int(p, small_int(value));
    else if (PyFloat_CheckExact(value)) p = put_double(p, PyFloat_AS_DOUBLE(value));
    else if (value == Py_None) *p++ = 0xc0;
    else if (PyBool_Check(value)) *p++ = 0xc2 + (value == Py_True);
    else if ((id = recent_id(value)) || (id = meet_object(value))) p = put_reference(p, id);
    else return 0;
    sink.cursor = p;
    return 1;
}

HOT void put_value(PyObject *value)
{
    if (!put_common(value)) put_uncommon(value);
}

/* Describe the objects that the values just written refer to. */
static inline void settle(void)
{
    if (pending_count) describe_pending(OBJECTS_PER_VALUE);
}

/* native_bytecode.c and native_blocks.c: what each block can do */

typedef enum { NODE_LOCAL, NODE_NAME, NODE_CONST, NODE_ATTRIBUTE, NODE_ITEM, NODE_SUM, NODE_INSIDE } NodeKind;

/* An expression that can be evaluated again, after the block, without running anything. */
typedef struct Node {
    NodeKind kind;
    int number; /* a slot, what a sum adds, or the position plus 1 of the call that gave it */
    int depth, hint;
    PyObject *object; /* a name or a constant */
    struct Node *owner, *key;
} Node;

typedef enum {
    EFFECT_ATTRIBUTE, EFFECT_ITEM, EFFECT_APPEND, EFFECT_CHANGE, EFFECT_METHOD, EFFECT_QUERY, EFFECT_ARGUMENT,
    EFFECT_CALLEE, EFFECT_IN_PLACE,
} EffectKind;

typedef struct Effect {
    EffectKind kind;
    int in_place, line;
    uint32_t name; /* the id of the attribute, plus 1, once it is needed */
    Node *target;
    Node *callee; /* of the call that has this effect only if it runs code which is not recorded */
    struct Effect *next;
} Effect;

enum { FLOW_NEXT, FLOW_JUMP, FLOW_SEND, FLOW_BRANCH, FLOW_LOOP, FLOW_LOUD_JUMP, FLOW_YIELD, FLOW_EXIT };
enum { MARK_TICK = 1, MARK_SPLIT = 2, MARK_BRANCH = 4, MARK_CALL = 8, MARK_IN_PLACE = 16, MARK_TARGET = 32,
       MARK_TICK_HERE = 64, MARK_RESUME = 128, MARK_RESULT_USED = 256 };

typedef struct Block Block;

/* One for each code unit. Caches and argument prefixes belong to the instruction that `first` names. */
typedef struct {
    int first, next, target, line, stores[2];
    uint8_t opcode, flow;
    uint16_t marks;
    int arg;
    Effect *effects;
    Block *open[3]; /* the open blocks that start here, by entry */
} Instruction;

enum { ENTRY_CONTINUES = 1, ENTRY_NEW_LINE = 2 };
enum { END_NATURAL, END_AFTER, END_DURING, END_BEFORE, END_OPEN };
#define BLOCK_KEY(end, how, entry) ((uint32_t)(end) << 5 | (how) << 2 | (entry))

/* A branch that has been taken from an open block before: how the block ends, and which begins. */
typedef struct {
    int from, to, ticks;
    Block *closed, *next;
} Edge;

enum { WORK_SLOTS = 1, WORK_CELLS = 2, WORK_EFFECTS = 4 };

struct Block {
    uint32_t key;
    uint8_t token[8]; /* five count */
    uint8_t stores_cell, work;
    int start, entry;
    int last, slot_count, effect_count, call_effects; /* the first `call_effects` are those of the call it continues */
    Block *next, *closed; /* an open block lists the ways in which it has ended */
    int *slots; /* each is slot * 2, plus 1 after an operator that may work in place */
    Effect **effects;
    Edge edges[];
};

typedef struct Frame Frame;

typedef struct {
    uint32_t id, chunk;
    PyObject *dict;
} Namespace;

typedef struct {
    PyCodeObject *object;
    uint32_t id;
    int size, slot_count, has_cells, has_splits, is_initializer;
    Instruction *instructions;
    Frame *spare;
    Namespace *globals;
    uint8_t operands[16], operands_size; /* its id and theirs, ready to write; only for a function */
    PyObject *watcher;
} Code;

void code_analyse(Code *code);
Block *block_make(Block **list, Code *code, int start, uint32_t key);

HOT Block *open_block(Code *code, int start, int entry)
{
    Block **known = &code->instructions[start].open[entry];
    return likely(*known) ? *known : block_make(known, code, start, BLOCK_KEY(0, END_OPEN, entry));
}

HOT Block *closed_block(Code *code, Block *open, int end, int how)
{
    uint32_t key = BLOCK_KEY(end, how, open->entry);
    for (Block *block = open->closed; block; block = block->next)
        if (likely(block->key == key)) return block;
    return block_make(&open->closed, code, open->start, key);
}

/* native_variables.c: locals, globals and mutations */

typedef struct {
    uint64_t bits;
    enum { SHADOW_UNBOUND, SHADOW_INT, SHADOW_FLOAT, SHADOW_CONSTANT, SHADOW_OBJECT, SHADOW_OTHER } kind;
} Shadow;

struct Frame {
    Code *code;
    PyFrame *frame;
    Frame *parent;
    int start, entry;
    int pinned; /* where it stands while a callback runs other code, or -1: the frame itself may not say */
    int called; /* the call that it waits in went straight to recorded code */
    uint32_t chunk;
    uint64_t cells_seen; /* `cell_stores` when its cells were last compared */
    PyObject *result; /* what that call returned, which may be dead by now: see result_of */
    uintptr_t result_block;
    uint32_t result_id;
    int64_t call;
    Shadow shadows[];
};

static inline PyObject *local_value(Frame *frame, int slot)
{
    PyObject *value = frame_slot(frame->frame, slot);
    if (value && unlikely(PyCell_Check(value)) && slot_is_cell(frame->code->object, slot))
        return PyCell_GET(value);
    return value;
}

extern uint64_t cell_stores;
void record_slots(Frame *frame, Block *block);
void record_effects(Frame *frame, Block *block);
void record_locals(Frame *frame);
void record_afresh(Frame *frame);
void record_cells(Frame *frame);
void restate_locals(Frame *frame);
void rescan_variables(Frame *frame);
Namespace *namespace_of(PyObject *dict);
PyObject *own_namespace(Frame *frame);
void variables_start(void);

/* native_threads.c: one thread runs at a time */

typedef struct Thread {
    PyThreadState *state;
    Frame *top;
    int runtime;           /* how many times over it is in runtime mode */
    PyFrame *program_frame; /* where it left the program */
    int program_depth;
    int ending; /* its state is about to be freed */
    int number, foreign, queued, blocked, no_preemption;
    unsigned long ident;
    uint64_t inputs;
    clockid_t cpu_clock;
    void *parked_on, *exit_address; /* what it waits for, and what its end releases */
    uint64_t parked_since, looks_at; /* its place among those parked, or 0 once woken; when its wait for the baton ends */
    sem_t wake;
    pthread_cond_t turn;
    struct Thread *next, *next_queued;
} Thread;

extern __thread Thread *this_thread __attribute__((tls_model("initial-exec")));
extern Thread *threads, *main_thread, *volatile holder;
extern int parked_count;
extern uint64_t releases, switch_interval;

Thread *thread_adopt(void);
Thread *thread_numbered(int number);
void threads_start(void);
void threads_after_fork(void);
int thread_new(void);
void baton_release(Thread *thread);
void baton_take(Thread *thread);
void baton_pass(Thread *thread, Thread *next);
void baton_offer(Thread *thread);
int baton_wanted(void);
void baton_wait(Thread *thread);
void thread_bind(Thread *thread);
void thread_abandon(Thread *thread);
int thread_park(void *address, double timeout);
void threads_wake(void *address);
void threads_wake_one(void *address);
void follow_native_code(void);
uint64_t now_ns(void);
uint64_t chaos_random(void);

/* native_events.c: inputs, and the points at which threads switch, signals arrive and garbage is collected */

enum { RECORDING, FOLLOWING, IMPROVISING };
enum { EVENT_INPUT, EVENT_SWITCH, EVENT_SIGNAL, EVENT_COLLECT, EVENT_NOTE, EVENT_NONE };

typedef struct {
    int64_t ticks;
    volatile int64_t alarm; /* a tick at or past this needs attention */
    volatile int *young;    /* the collector's count of young objects */
    int young_limit, mode, counting, chaos;
    uint64_t seed, started;
    int kind; /* of the event that a rerun expects next */
    int64_t due, operand; /* for an input, the operand is its time */
    const uint8_t *cursor, *after, *end;
} Events;

extern Events events;
void events_follow(const uint8_t *data, size_t size);
void events_advance(void);
void events_set_mode(int mode);
void log_event(int kind, int operand);
void log_note(const char *name, const uint8_t *payload, size_t size);
void log_input(int64_t micros, const uint8_t *fields, size_t size);
int run_until_input(Thread *thread);
int attend(Thread *thread, int anywhere);
int deliver_signal(Thread *thread, int number);
int deliver_pending_signal(Thread *thread);
int signal_arrived(int number);
int find_young_count(int threshold);

HOT int next_tick_is_quiet(Thread *thread)
{
    return thread == holder && events.ticks + 1 < events.alarm && *events.young <= events.young_limit;
}

/* Count one, and tell whether `attend` must be called. */
static inline int tick(Thread *thread)
{
    return thread != holder || ++events.ticks >= events.alarm || *events.young > events.young_limit;
}

/* native_callbacks.c, native_steps.c and native_scope.c: from events to steps */

typedef struct {
    int64_t step, alarm, stop, limit; /* `alarm` is the earlier of the other two */
    Thread *thread;                   /* whose stack is current in the log */
    uint8_t *token;                   /* of the open step, or NULL */
    Block *open;
    int stepping, lines;
    PyObject *on_stop;
} Recorder;

extern Recorder recorder;
extern PyObject *DISABLE;
extern PyMethodDef step_callbacks[], hook_functions[], thread_functions[];

/* Keyed by identity, because code objects of different files can compare equal. They are kept alive. */
extern Code **code_table;
extern size_t code_mask;

HOT Code **code_place(PyObject *object)
{
    size_t i = (uintptr_t)object * 0x9E3779B97F4A7C15ULL >> 32 & code_mask;
    while (code_table[i] && (PyObject *)code_table[i]->object != object) i = (i + 1) & code_mask;
    return &code_table[i];
}

HOT Code *code_find(PyObject *object) { return *code_place(object); }

int code_meet(Thread *thread, PyObject *object, Code **found);
int code_include(PyObject *object, Code **found);
int code_instrument(Code *code);
int codes_instrument_all(void);
int recorder_enter(Thread *thread);
void recorder_restart(int from_zero);
void recorder_set_alarm(void);
void recorder_refresh(void);
void recorder_join(PyFrameObject *frame);
void recorder_stop(void);
void callback_shorten(PyObject *callback);
void frame_free(Frame *frame);
int code_line(Frame *frame);

/* native_hooks.c: swapped functions and runtime mode */

typedef struct Hook Hook;
typedef void *(*AnyFunction)(void *, void *, void *, void *, void *);
typedef void *(*NativeHandler)(Hook *, void *, void *, void *, void *, void *);

struct Hook {
    AnyFunction original;
    NativeHandler native;
    PyObject *real, *handler, *extra;
    int flags, is_method;
};

extern int hooks_active;
extern PyObject *services; /* the runtime's Python side, by name */

Hook *hook_swap(PyObject *owner, const char *name, PyObject *handler, NativeHandler native);
void strip_runtime_frames(PyObject *error);
void slot_swap(PyTypeObject *type, size_t offset, const char *name, void *replacement);
PyObject *run_in_runtime(PyObject *function, PyObject *const *args, size_t count, PyObject *names);
PyObject *run_in_program(PyObject *function, PyObject *const *args, size_t count, PyObject *names);
PyObject *call_service(const char *name, const char *format, ...);

static inline int succeeded(PyObject *result)
{
    Py_XDECREF(result);
    return result ? 0 : -1;
}

#define run_service(...) succeeded(call_service(__VA_ARGS__))

PyObject *frame_object(Thread *thread, PyFrame *frame);
PyObject *codes_list(void);
void set_streams(PyObject *out, PyObject *err);
void leave_boot(void);
void exit_program(int status, int interrupted);
int swap_natively(PyObject *owner, const char *name, const char *kind, PyObject *handler);

static inline int in_program(void)
{
    Thread *thread = this_thread;
    return hooks_active && thread && !thread->runtime && !thread->foreign;
}

/* native_identity.c: hashes and addresses */

int identity_start(uint64_t seed, PyObject *objects);
void identity_follow(const uint8_t *data, size_t size);
void identity_diverge(void);
void identity_restart(void);
void *shown_id(Hook *hook, void *a, void *b, void *c, void *d, void *e);
void *shown_repr(Hook *hook, void *a, void *b, void *c, void *d, void *e);
Py_hash_t identity_hash(PyObject *object);

const uint8_t *read_int(const uint8_t *p, int64_t *value);

#pragma GCC visibility pop

#endif
