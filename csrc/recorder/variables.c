/* Records what a block changed. Locals are compared with copies of their last values, objects are checked where the
 * block's bytecode may have changed them, and a dict watcher reports the globals. */
#include "native.h"

#define NAMESPACE_MOST 4096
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

HOT uint8_t *put_numbered(uint8_t *p, int op, int number)
{
    *p = (uint8_t)op;
    return put_uint(p + 1, (unsigned)number);
}

/* Tells whether the shadow was something else. */
HOT int cast_shadow(Shadow *shadow, unsigned kind, uint64_t bits)
{
    int differs = shadow->kind != kind || shadow->bits != bits;
    *shadow = (Shadow){bits, kind};
    return differs;
}

APART static void record_other(Shadow *shadow, int slot, PyObject *value)
{
    uint32_t id = value ? meet_object(value) : 0;
    uint8_t *start = room(), *bytes = put_numbered(start, OP_LOCAL, slot);
    if (id) {
        if (cast_shadow(shadow, SHADOW_OBJECT, id)) sink.cursor = put_reference(bytes, id);
    } else {
        sink.cursor = bytes;
        put_uncommon(value);
        uint64_t bits = likely(sink.cursor > bytes) ? checksum(bytes, sink.cursor - bytes) : 0;
        if (!cast_shadow(shadow, value ? SHADOW_OTHER : SHADOW_UNBOUND, bits)) sink.cursor = start;
    }
    settle();
}

HOT void record_value(Shadow *shadow, int slot, PyObject *value)
{
    uint8_t *p = room();
    uint32_t id;
    if (is_small_int(value)) {
        int64_t number = small_int(value), delta = number - (int64_t)shadow->bits;
        int was_int = shadow->kind == SHADOW_INT;
        if (!cast_shadow(shadow, SHADOW_INT, (uint64_t)number)) return;
        sink.cursor = was_int ? put_int(put_numbered(p, OP_LOCAL_DELTA, slot), delta) : put_int(put_numbered(p, OP_LOCAL, slot), number);
    } else if (PyFloat_CheckExact(value)) {
        uint64_t bits;
        memcpy(&bits, &((PyFloatObject *)value)->ob_fval, 8);
        if (cast_shadow(shadow, SHADOW_FLOAT, bits)) sink.cursor = put_64(put_numbered(p, OP_LOCAL, slot), 0xcb, bits);
    } else if ((id = recent_id(value))) {
        if (cast_shadow(shadow, SHADOW_OBJECT, id)) sink.cursor = put_reference(put_numbered(p, OP_LOCAL, slot), id);
    } else if (value == Py_None || PyBool_Check(value)) {
        uint8_t byte = value == Py_None ? 0xc0 : 0xc2 + (value == Py_True);
        if (cast_shadow(shadow, SHADOW_CONSTANT, byte)) *(p = put_numbered(p, OP_LOCAL, slot)) = byte, sink.cursor = p + 1;
    } else {
        record_other(shadow, slot, value);
    }
}

HOT void record_local(Frame *frame, int slot)
{
    PyObject *value = local_value(frame, slot);
    Shadow *shadow = &frame->shadows[slot];
    if (likely(value)) record_value(shadow, slot, value);
    else if (shadow->kind != SHADOW_UNBOUND) record_other(shadow, slot, NULL);
}

void record_locals(Frame *frame)
{
    for (int slot = 0; slot < frame->code->slot_count; slot++) record_local(frame, slot);
}

void record_afresh(Frame *frame)
{
    PyFrame *real = frame->frame;
    frame->cells_seen = cell_stores;
    for (int slot = 0, count = frame->code->slot_count; slot < count; slot++) {
        Shadow *shadow = &frame->shadows[slot];
        PyObject *value = frame_slot(real, slot);
        if (value && unlikely(PyCell_Check(value))) value = local_value(frame, slot);
        shadow->kind = SHADOW_UNBOUND;
        if (value) record_value(shadow, slot, value);
    }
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

/* Effects */

PyObject *own_namespace(Frame *frame)
{
    PyObject *locals = frame->frame->f_locals;
    return !(frame->code->object->co_flags & CO_OPTIMIZED) && locals && PyDict_Check(locals) ? locals : NULL;
}

static PyObject *evaluate(Frame *frame, Node *node, PyObject **nearest);

/* Every number on the way fits 32 bits, so nothing overflows. */
static int evaluate_index(Frame *frame, Node *node, Py_ssize_t *index)
{
    if (!node || node->kind != NODE_ARITHMETIC) {
        PyObject *nearest, *value = !node ? NULL : node->kind == NODE_LOCAL ? local_value(frame, node->number) : evaluate(frame, node, &nearest);
        return value && is_small_int(value) ? *index = small_int(value), 1 : 0;
    }
    Py_ssize_t left, right;
    if (!evaluate_index(frame, node->owner, &left) || !evaluate_index(frame, node->key, &right)) return 0;
    switch (node->number) {
    case NB_ADD: *index = left + right; break;
    case NB_SUBTRACT: *index = left - right; break;
    case NB_MULTIPLY: *index = left * right; break;
    case NB_AND: *index = left & right; break;
    default:
        if (right <= 0) return 0;
        Py_ssize_t rest = (left % right + right) % right;
        *index = node->number == NB_REMAINDER ? rest : (left - rest) / right;
    }
    return *index == (int32_t)*index;
}

static PyObject *sequence_item(Frame *frame, PyObject *sequence, Node *key, Py_ssize_t *index)
{
    if (!evaluate_index(frame, key, index)) return NULL;
    if (*index < 0) *index += Py_SIZE(sequence);
    return *index >= 0 && *index < Py_SIZE(sequence) ? PySequence_Fast_ITEMS(sequence)[*index] : NULL;
}

static PyObject *mapping_item(Frame *frame, PyObject *dict, Node *node, PyObject **key)
{
    PyObject *nearest;
    *key = node ? evaluate(frame, node, &nearest) : NULL;
    return *key ? dict_item(dict, *key) : NULL;
}

/* What the recorded call at that position just returned, if it still lives. */
static PyObject *result_of(Frame *frame, int position)
{
    if (!frame->called || !frame->result || !(frame->entry & ENTRY_CONTINUES) || frame->start != position) return NULL;
    Entry *entry = entry_find(frame->result_block);
    return entry && entry->id == frame->result_id ? frame->result : NULL;
}

/* The value of an expression, borrowed. Where that is out of reach, NULL, and `nearest` is the last object on the way. */
static PyObject *evaluate(Frame *frame, Node *node, PyObject **nearest)
{
    PyObject *owner, *value = NULL;
    Py_ssize_t index;
    switch (node->kind) {
    case NODE_LOCAL:
        return local_value(frame, node->number);
    case NODE_CONST:
        return node->object;
    case NODE_NAME:
        if ((owner = own_namespace(frame))) value = dict_item(owner, node->object);
        if (!value) value = dict_lookup(frame->frame->f_globals, node->object, PyObject_Hash(node->object));
        return value || !PyDict_Check(frame->frame->f_builtins) ? value : dict_item(frame->frame->f_builtins, node->object);
    case NODE_ARITHMETIC:
        return NULL;
    default:
        if (node->kind == NODE_INSIDE && (value = result_of(frame, node->number - 1))) return value;
        if (!node->owner || !(owner = evaluate(frame, node->owner, nearest))) return NULL;
    }
    *nearest = owner;
    if (node->kind == NODE_ATTRIBUTE) {
        Type *type = type_of(owner);
        if (PyType_Check(owner)) return _PyType_Lookup((PyTypeObject *)owner, node->object);
        if (type->shape != SHAPE_PLAIN) value = attribute_of(owner, type, node->object, &node->hint);
        if (value) return value;
        value = _PyType_Lookup(Py_TYPE(owner), node->object); /* a class attribute, unless it is a property */
        return value && !Py_TYPE(value)->tp_descr_get ? value : NULL;
    }
    if (node->kind != NODE_ITEM) return NULL;
    if (PyList_Check(owner) || PyTuple_Check(owner)) return sequence_item(frame, owner, node->key, &index);
    if (!PyAnyDict_Check(owner)) return NULL;
    value = mapping_item(frame, owner, node->key, &value);
    if (!PyDict_CheckExact(owner)) look_at(owner, LOOK_MAYBE, 0); /* a defaultdict grows when it is read */
    return value;
}

/* The entry of an object that can be updated piece by piece, because this chunk describes it. */
static inline Entry *described_entry(PyObject *object)
{
    Entry *entry = recent_entry(object);
    if (!entry && (!(entry = entry_find(object_block(object))) || entry->chunk != sink.number)) return NULL;
    entry->print = 0;
    return entry;
}

static inline void finish_store(Effect *effect, PyObject *value)
{
    put_value(value);
    settle();
    if (effect->in_place) look_at(value, LOOK_CHANGED, 0);
}

static int store_attribute(Effect *effect, PyObject *owner)
{
    Type *type = type_of(owner);
    PyObject *name = effect->target->object; /* none after setattr() */
    PyObject *value = name && HAS_ATTRIBUTES(type->shape) ? attribute_of(owner, type, name, &effect->target->hint) : NULL;
    Entry *entry = value ? described_entry(owner) : NULL;
    if (!entry) return 0;
    if (unlikely(!effect->name)) effect->name = name_id(name) + 1;
    sink.cursor = put_uint(put_uint(put_op(OP_ATTRIBUTE), entry->id), effect->name - 1);
    finish_store(effect, value);
    return 1;
}

/* Writes the item, unless it is among the first `skipped`. */
static int store_item(Frame *frame, Effect *effect, PyObject *owner, Py_ssize_t skipped)
{
    PyObject *key = NULL, *value = NULL;
    Py_ssize_t index = 0;
    if (effect->kind == EFFECT_APPEND) value = Py_SIZE(owner) ? PyList_GET_ITEM(owner, index = Py_SIZE(owner) - 1) : NULL;
    else if (PyList_CheckExact(owner)) value = sequence_item(frame, owner, effect->target->key, &index);
    else if (PyDict_CheckExact(owner)) value = mapping_item(frame, owner, effect->target->key, &key);
    Entry *entry = value && (key ? PyDict_GET_SIZE(owner) > skipped : index >= skipped) ? described_entry(owner) : NULL;
    if (!entry) return 0;
    sink.cursor = put_uint(put_uint(put_op(OP_ITEM), entry->id), key ? PyDict_GET_SIZE(owner) : Py_SIZE(owner));
    if (key) put_value(key);
    else sink.cursor = put_uint(sink.cursor, index);
    finish_store(effect, value);
    return 1;
}

/* Library code written in Python can reach further than the objects that it was handed. */
static int runs_library_code(PyObject *callee)
{
    if (PyFunction_Check(callee)) return !code_find(PyFunction_GET_CODE(callee));
    if (!PyType_Check(callee)) return !PyCFunction_Check(callee);
    PyTypeObject *type = (PyTypeObject *)callee;
    return type->tp_flags & Py_TPFLAGS_HEAPTYPE && type->tp_init != type->tp_base->tp_init;
}

static void after_call(PyObject *callee)
{
    PyObject *self = !callee                     ? NULL
                     : PyCFunction_Check(callee) ? PyCFunction_GET_SELF(callee)
                     : PyMethod_Check(callee)    ? PyMethod_GET_SELF(callee)
                                                 : NULL;
    if (!callee || runs_library_code(callee)) epoch++;
    if (self) look_at(self, LOOK_MAYBE, PyMethod_Check(callee));
}

/* The function or C method that a call ran, or NULL if that cannot be told any more. */
static PyObject *function_called(Frame *frame, Block *block, Node *callee)
{
    Node *root = callee->owner ? callee->owner : callee;
    for (int i = 0; root->kind == NODE_LOCAL && i < block->slot_count; i++)
        if (block->slots[i] >> 1 == root->number) return NULL;
    PyObject *nearest, *function = evaluate(frame, callee, &nearest);
    if (root == callee) return function && PyMethod_Check(function) ? PyMethod_GET_FUNCTION(function) : function;
    PyObject *owner = function ? NULL : evaluate(frame, root, &nearest); /* an attribute is not as lasting as a method */
    return owner && Py_TYPE(owner)->tp_getattro == PyObject_GenericGetAttr ? _PyType_Lookup(Py_TYPE(owner), callee->object) : NULL;
}

/* A C method of an object that holds no other, such as a StringIO, has nothing deeper to change. */
static int stays_shallow(PyObject *function, PyObject *object)
{
    if (!function || !Py_IS_TYPE(function, &PyMethodDescr_Type) || type_of(object)->member_count || inline_values(object)) return 0;
    PyObject *dict = instance_dict(object);
    return !dict || (PyDict_Check(dict) && !PyDict_GET_SIZE(dict));
}

/* Whether a property or `__setattr__` took the store, and so may have changed more. */
static int runs_a_setter(Frame *frame, Node *target, PyObject *object)
{
    PyObject *nearest, *name = target->key ? evaluate(frame, target->key, &nearest) : target->object;
    if (!name || !PyUnicode_CheckExact(name) || Py_TYPE(object)->tp_setattro != PyObject_GenericSetAttr) return 1;
    PyObject *found = _PyType_Lookup(Py_TYPE(object), name);
    return found && Py_TYPE(found)->tp_descr_set && !Py_IS_TYPE(found, &PyMemberDescr_Type);
}

COLD static void look_at_argument(Frame *frame, Node *node)
{
    PyObject *nearest, *object = evaluate(frame, node, &nearest);
    if (object) look_at(object, LOOK_MAYBE, HAS_ATTRIBUTES(type_of(object)->shape));
}

typedef enum { KEY_UNKNOWN, KEY_UNSURE, KEY_KNOWN } Key;

static inline void apply(Frame *frame, Effect *effect, PyObject *function, Key key)
{
    int stores_into = effect->kind <= EFFECT_ITEM;
    Node *node = stores_into ? effect->target->owner : effect->target;
    PyObject *nearest = NULL;
    PyObject *object = !node ? NULL : node->kind == NODE_LOCAL ? local_value(frame, node->number) : evaluate(frame, node, &nearest);
    if (effect->kind == EFFECT_CALLEE) return after_call(object);
    if (!object) {
        if (nearest && effect->kind != EFFECT_QUERY && effect->kind != EFFECT_ARGUMENT) look_at(nearest, LOOK_MAYBE, 1);
        return;
    }
    if (effect->kind == EFFECT_ATTRIBUTE && store_attribute(effect, object)) return;
    if (key == KEY_KNOWN && (effect->kind == EFFECT_ITEM || PyList_CheckExact(object)) && store_item(frame, effect, object, 0)) return;
    /* The item's value is true even if it was another that changed, and the preview then shows that one. */
    if (key == KEY_UNSURE && store_item(frame, effect, object, ITEMS)) return look_at(object, LOOK_SEEN, 0);
    Shape shape = type_of(object)->shape;
    if (unlikely(shape == SHAPE_NAMED))
        for (Effect *given = effect->arguments; given; given = given->next) look_at_argument(frame, given->target);
    if (!HAS_IDENTITY(shape) || (effect->kind == EFFECT_QUERY && !HAS_ATTRIBUTES(shape))) return;
    int is_sure = stores_into || effect->kind == EFFECT_CHANGE || effect->kind == EFFECT_IN_PLACE;
    int deep = HAS_ATTRIBUTES(shape)
               && (effect->kind == EFFECT_ATTRIBUTE ? runs_a_setter(frame, effect->target, object) : !stays_shallow(function, object));
    look_at(object, is_sure ? LOOK_CHANGED : LOOK_MAYBE, deep);
}

/* An append stands for the list's last item only if nothing else in the block can have moved the items. */
static int appends_alone(Block *block, Effect *append)
{
    for (int i = 0; i < block->effect_count; i++) {
        Effect *other = block->effects[i];
        if (other != append && other->kind >= EFFECT_APPEND && other->kind != EFFECT_QUERY) return 0;
    }
    return 1;
}

static inline Key key_of(Block *block, int number)
{
    Effect *effect = block->effects[number];
    if (effect->kind == EFFECT_ITEM)
        return number >= 64 ? KEY_UNSURE : block->lost_keys >> number & 1 ? KEY_UNKNOWN : block->unsure_keys >> number & 1 ? KEY_UNSURE : KEY_KNOWN;
    return effect->kind == EFFECT_APPEND && block->effect_count < 16 && appends_alone(block, effect) ? KEY_KNOWN : KEY_UNKNOWN;
}

void record_effects(Frame *frame, Block *block)
{
    Node *callee = NULL;
    PyObject *function = NULL;
    for (int i = frame->called ? block->call_effects : 0; i < block->effect_count; i++) {
        Effect *effect = block->effects[i];
        uint8_t *start = room(), *after = sink.cursor = put_numbered(start, OP_AT, i);
        if (effect->callee != callee) function = (callee = effect->callee) ? function_called(frame, block, callee) : NULL;
        /* Recorded code says for itself what it changed, also where no frame came straight from ours: `f(*args)`, a generator. */
        if (!function || !PyFunction_Check(function) || !code_find(PyFunction_GET_CODE(function)))
            apply(frame, effect, function, key_of(block, i));
        if (sink.cursor == after) sink.cursor = start;
    }
}

void record_slots(Frame *frame, Block *block)
{
    for (int *next = block->slots, left = block->slot_count; left--; next++) {
        int slot = *next >> 1;
        if (*next & 1) {
            PyObject *value = local_value(frame, slot);
            if (value && !is_small_int(value) && !PyFloat_CheckExact(value)) look_at(value, LOOK_CHANGED, 0);
        }
        record_local(frame, slot);
    }
}

static int slot_named(Frame *frame, PyObject *name)
{
    for (int slot = 0; slot < frame->code->slot_count; slot++)
        if (!PyUnicode_Compare(PyTuple_GET_ITEM(frame->code->object->co_localsplusnames, slot), name)) return slot;
    return -1;
}

/* Check the followed variables, whatever the block seems to have changed. A library or a view may have changed them. */
COLD void record_followed(Frame *frame, Block *block)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(recorder.followed); i++) {
        PyObject *nearest, *name = PyTuple_GET_ITEM(recorder.followed, i);
        int slot = slot_named(frame, name);
        /* A new value may differ from the old one only past its preview, so every store is written. */
        for (int k = 0; k < block->slot_count; k++)
            if (block->slots[k] >> 1 == slot && frame->shadows[slot].kind == SHADOW_OTHER) frame->shadows[slot].bits = 0;
        PyObject *value = slot >= 0 ? local_value(frame, slot) : evaluate(frame, &(Node){NODE_NAME, .object = name}, &nearest);
        if (!value || type_of(value)->shape >= SHAPE_SCALAR) continue;
        rescan_begin();
        rescan(value);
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
        put_value(value);
        settle();
    }
    put_restating(0);
    sink_allow(sink.cursor - start);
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
    put_value(value);
    settle();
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
