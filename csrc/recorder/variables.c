/* Records what a block changed. Locals are compared with copies of their last values, and a dict watcher reports
 * the globals. effects.c checks the objects. */
#include "locals.h"

#define NAMESPACE_MOST 4096
/* Every chunk restates the namespaces that it uses, and their text compresses far worse than steps do. So a chunk grows
 * by this many bytes for each one restated, but not so far that finding a moment in it gets slow. */
#define RESTATED_SHARE 32
#define CHUNK_SIZE_USUAL_MOST (2 << 20)
#define FLOOD (4 << 20) /* library code can assign globals without end while one step lasts */

/* Set by the interpreter and the import system, and not the same in every environment. */
static const char *const UNRECORDED[] = {
    "__builtins__", "__spec__", "__loader__", "__cached__", "__file__", "__path__", "__package__", "__name__", "__doc__",
    "__warningregistry__", "__module__", "__qualname__", "__classcell__", "__classdictcell__", "__firstlineno__",
    "__static_attributes__", "__annotations__", "__annotate__", "__annotate_func__", "__conditional_annotations__",
};

static int watcher;
static uint32_t namespace_count;
uint64_t cell_stores; /* by any block: only then can a frame's cells have changed behind its back */

/* `value` is NULL if the local is unbound. */
static void record_other(Shadow *shadow, int slot, PyObject *value)
{
    if (!value && shadow->kind == SHADOW_UNBOUND) return;
    uint64_t reference = value ? meet_object(value) : 0;
    uint8_t *start = room(), *bytes = put_numbered(start, OP_LOCAL, slot);
    if (reference) {
        if (cast_shadow(shadow, SHADOW_OBJECT, reference, 0)) sink.cursor = put_reference(bytes, reference);
    } else {
        sink.cursor = bytes;
        put_uncommon(value);
        uint64_t bits = likely(sink.cursor > bytes) ? fingerprint(bytes, sink.cursor) : 0;
        if (!cast_shadow(shadow, value ? SHADOW_OTHER : SHADOW_UNBOUND, bits, 0)) sink.cursor = start;
    }
    settle();
}

APART static void record_local(Frame *frame, int slot)
{
    PyObject *value = local_value(frame, slot);
    uint8_t *end = value ? put_local(room(), &frame->shadows[slot], slot, value, 0) : NULL;
    if (end) sink.cursor = end;
    else record_other(&frame->shadows[slot], slot, value);
}

/* For a value that `put_local` did not take. `p` stands for the cursor, and the new one is returned. */
APART static uint8_t *record_declined(uint8_t *p, Frame *frame, int slot, PyObject *value)
{
    sink.cursor = p;
    if (value && (PyCell_Check(value) || p > sink.limit)) record_local(frame, slot);
    else record_other(&frame->shadows[slot], slot, value);
    return room();
}

uint8_t *record_new_local(uint8_t *p, Frame *frame, int slot, PyObject *value)
{
    frame->shadows[slot].kind = SHADOW_UNBOUND;
    return record_declined(p, frame, slot, value);
}

void record_locals(Frame *frame)
{
    for (int slot = 0; slot < frame->code->slot_count; slot++) record_local(frame, slot);
}

void record_afresh(Frame *frame)
{
    frame->cells_seen = cell_stores;
    for (int slot = 0; slot < frame->code->slot_count; slot++) frame->shadows[slot].kind = SHADOW_UNBOUND;
    record_locals(frame);
}

void record_cells(Frame *frame)
{
    frame->cells_seen = cell_stores;
    for (int slot = 0; slot < frame->code->slot_count; slot++)
        if (slot_is_cell(frame->code->object, slot)) record_local(frame, slot);
}

static void put_restating(int on) { sink.cursor = put_uint(put_op(OP_RESTATE), on); }

void restate_locals(Frame *frame)
{
    frame->chunk = sink.number;
    uint8_t *start = room();
    put_restating(1);
    record_afresh(frame);
    put_restating(0);
    sink_allow(3 * (sink.cursor - start));
}

PyObject *own_namespace(Frame *frame)
{
    PyObject *locals = frame->frame->f_locals;
    return !(frame->code->object->co_flags & CO_OPTIMIZED) && locals && PyDict_Check(locals) ? locals : NULL;
}

APART static uint8_t *record_in_place(uint8_t *p, Frame *frame, int slot)
{
    PyObject *value = local_value(frame, slot);
    sink.cursor = p;
    if (value) look_at(value, LOOK_CHANGED, 0);
    return sink.cursor;
}

APART static void record_slots(Frame *frame, Block *block)
{
    PyFrame *real = frame->frame;
    uint8_t *p = sink.cursor;
    for (int *next = block->slots; *next >= 0; next++) {
        int slot = *next >> 1;
        PyObject *value = frame_slot(real, slot);
        if (*next & 1 && value && !PyLong_CheckExact(value) && !PyFloat_CheckExact(value)) p = record_in_place(p, frame, slot);
        uint8_t *end = likely(value && p <= sink.limit) ? put_local(p, &frame->shadows[slot], slot, value, 0) : NULL;
        p = likely(end) ? end : record_declined(p, frame, slot, value);
    }
    sink.cursor = p;
}

static int slot_named(Frame *frame, PyObject *name)
{
    for (int slot = 0; slot < frame->code->slot_count; slot++)
        if (!PyUnicode_Compare(PyTuple_GET_ITEM(frame->code->object->co_localsplusnames, slot), name)) return slot;
    return -1;
}

/* Check the followed variables, whatever the block seems to have changed. A library or a view may have changed them. */
COLD static void record_followed(Frame *frame, Block *block)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(recorder.followed); i++) {
        PyObject *name = PyTuple_GET_ITEM(recorder.followed, i);
        int slot = slot_named(frame, name);
        /* A new value may differ from the old one only past its preview, so every store is written. */
        for (int k = 0; k < block->slot_count; k++)
            if (block->slots[k] >> 1 == slot && frame->shadows[slot].kind == SHADOW_OTHER) frame->shadows[slot].bits = 0;
        PyObject *value = slot >= 0 ? local_value(frame, slot) : global_value(frame, &(Node){NODE_NAME, .object = name});
        if (!value || type_of(value)->shape >= SHAPE_SCALAR) continue;
        rescan_begin();
        rescan(value);
    }
}

void record_few_stored(Frame *frame, Block *block)
{
    uint8_t *end = likely(sink.cursor <= sink.limit) ? put_few_stored(sink.cursor, frame, block) : NULL;
    if (likely(end)) sink.cursor = end;
    else record_slots(frame, block);
}

/* The variables that a block which has just ended may have changed. */
void record_variables(Frame *frame, Block *block)
{
    int work = block->work;
    if (unlikely(work & WORK_FOLLOWED)) record_followed(frame, block);
    if (work & WORK_SLOTS) (work & WORK_MANY_SLOTS ? record_slots : record_few_stored)(frame, block);
    if (work & WORK_CELLS) {
        if (frame->cells_seen != cell_stores) record_cells(frame);
        frame->cells_seen = cell_stores += block->stores_cell;
    }
}

/* Record what a fork assigned: a variable, or else a part of `owner`. To check more would show changes by libraries
 * which the parent's log lacks, and those would look like divergences. */
void record_assigned(PyObject *name, PyObject *owner)
{
    Frame *top = this_thread && this_thread == recorder.thread ? this_thread->top : NULL;
    if (!top) return;
    int slot = PyUnicode_Check(name) ? slot_named(top, name) : -1;
    if (slot >= 0) record_local(top, slot);
    look_at(owner, LOOK_CHANGED, 0);
}

/* Namespaces */

static int is_recorded_name(PyObject *name)
{
    if (!PyUnicode_CheckExact(name)) return 0;
    const char *text = PyUnicode_DATA(name);
    if (likely(!PyUnicode_IS_ASCII(name) || text[0] != '_' || text[1] != '_')) return 1;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(UNRECORDED); i++)
        if (!strcmp(text, UNRECORDED[i])) return 0;
    return 1;
}

static void put_name_head(int op, Namespace *namespace, PyObject *name, int line)
{
    uint32_t id = name_id(name);
    sink.cursor = put_int(put_uint(put_uint(put_op(op), namespace->id), id), line);
}

static void restate_namespace(Namespace *namespace)
{
    PyObject *name, *value;
    uint8_t *start = room();
    namespace->chunk = sink.number;
    put_restating(1);
    for (Py_ssize_t at = 0; at < NAMESPACE_MOST && PyDict_Next(namespace->dict, &at, &name, &value);) {
        if (!is_recorded_name(name)) continue;
        put_name_head(OP_NAME, namespace, name, 0);
        put_settled(value);
    }
    put_restating(0);
    ptrdiff_t size = sink.cursor - start, spare = sink.base + CHUNK_SIZE_USUAL_MOST - sink.full;
    sink_allow(recorder.format_1 ? size : Py_MAX(size, Py_MIN(RESTATED_SHARE * size, spare)));
}

/* The entry is keyed by the dict's own address, which lies inside its block, so it is apart from the dict's entry. */
Namespace *namespace_of(PyObject *dict)
{
    Entry *entry = entry_find((uintptr_t)dict);
    if (!entry) {
        Namespace *made = allocate(sizeof *made);
        *made = (Namespace){.id = namespace_count++, .dict = dict};
        (entry = entry_add((uintptr_t)dict))->data = made;
        PyDict_Watch(watcher, dict);
    }
    Namespace *namespace = entry->data;
    if (namespace->chunk != sink.number) restate_namespace(namespace);
    return namespace;
}

/* Called just before the dict changes. */
static int on_namespace_event(PyDict_WatchEvent event, PyObject *dict, PyObject *name, PyObject *value)
{
    Entry *entry = entry_find((uintptr_t)dict);
    if (!entry) return 0;
    Namespace *namespace = entry->data;
    if (event == PyDict_EVENT_DEALLOCATED) {
        namespace->dict = NULL; /* a Code may still point here */
        entry_drop((uintptr_t)dict);
        return 0;
    }
    Thread *thread = this_thread;
    if (!recorder.stepping || !thread || Py_IsFinalizing()) return 0;
    if (event == PyDict_EVENT_CLONED || event == PyDict_EVENT_CLEARED || sink.cursor - sink.full > FLOOD) {
        namespace->chunk = 0;
        return 0;
    }
    if (!is_recorded_name(name)) return 0;
    if (unlikely(thread != recorder.thread) && thread->top && recorder_enter(thread) < 0) PyErr_Clear();
    if (namespace->chunk != sink.number) restate_namespace(namespace);
    int line = thread->top ? code_line(thread->top) : 0;
    PyObject *old = value && is_small_int(value) && PyDict_GET_SIZE(dict) < NAMESPACE_MOST / 2 ? dict_item(dict, name) : NULL;
    if (old && is_small_int(old)) {
        if (small_int(old) == small_int(value)) return 0;
        put_name_head(OP_NAME_DELTA, namespace, name, line);
        sink.cursor = put_int(sink.cursor, small_int(value) - small_int(old));
        return 0;
    }
    put_name_head(OP_NAME, namespace, name, line);
    put_settled(value);
    return 0;
}

void rescan_variables(Frame *frame)
{
    PyObject *name, *value, *own = own_namespace(frame);
    rescan_begin();
    for (int slot = 0; slot < frame->code->slot_count; slot++)
        if ((value = local_value(frame, slot)) && type_of(value)->shape != SHAPE_PLAIN) rescan(value);
    for (Py_ssize_t at = 0; own && at < NAMESPACE_MOST && PyDict_Next(own, &at, &name, &value);)
        if (is_recorded_name(name) && type_of(value)->shape < SHAPE_SCALAR) rescan(value);
}

void variables_start(void)
{
    static int started;
    if (!started++) watcher = PyDict_AddWatcher(on_namespace_event);
}
