/* Records the objects that a block changed, by evaluating again the expressions that its stores and calls went through. */
#include "native.h"

static PyObject *evaluate_path(Frame *frame, Node *node, PyObject **nearest);

/* The value of an expression, borrowed. Where that is out of reach, NULL, and `nearest` is the last object on the way. */
HOT PyObject *evaluate(Frame *frame, Node *node, PyObject **nearest)
{
    return node->kind == NODE_LOCAL ? local_value(frame, node->number) : evaluate_path(frame, node, nearest);
}

/* What a name that is not a local stands for, borrowed. */
PyObject *global_value(Frame *frame, Node *name)
{
    PyObject *own = frame->frame->f_locals ? own_namespace(frame) : NULL, *builtins = frame->frame->f_builtins;
    PyObject *value = own ? named_item(own, name->object, &name->hint) : NULL;
    if (!value) value = named_item(frame->frame->f_globals, name->object, &name->hint);
    return value || !PyDict_Check(builtins) ? value : named_item(builtins, name->object, &name->hint);
}

static int calculate(Frame *frame, Node *node, Py_ssize_t *index);

HOT int index_of(Frame *frame, Node *node, Py_ssize_t *index)
{
    if (!node) return 0;
    if (node->kind == NODE_ARITHMETIC) return calculate(frame, node, index);
    PyObject *nearest, *value = node->kind == NODE_CONST ? node->object : evaluate(frame, node, &nearest);
    return value && is_small_int(value) ? *index = small_int(value), 1 : 0;
}

/* Every number on the way fits 32 bits, so nothing overflows. */
static int calculate(Frame *frame, Node *node, Py_ssize_t *index)
{
    Py_ssize_t left, right;
    if (!index_of(frame, node->owner, &left) || !index_of(frame, node->key, &right)) return 0;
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

HOT PyObject *sequence_item(Frame *frame, PyObject *sequence, Node *key, Py_ssize_t *index)
{
    if (!index_of(frame, key, index)) return NULL;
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

static PyObject *evaluate_path(Frame *frame, Node *node, PyObject **nearest)
{
    PyObject *owner, *value = NULL;
    Py_ssize_t index;
    switch (node->kind) {
    case NODE_CONST:
        return node->object;
    case NODE_NAME:
        return global_value(frame, node);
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

HOT void finish_store(uint8_t *p, Effect *effect, PyObject *value)
{
    uint8_t *end = put_common(p, value);
    sink.cursor = likely(end) ? end : p;
    if (unlikely(!end)) put_value(value);
    settle();
    if (effect->in_place && !PyLong_CheckExact(value) && !PyFloat_CheckExact(value)) look_at(value, LOOK_CHANGED, 0);
}

/* A type's shared keys only grow, and any other change to it gives it a new version. */
HOT void remember_place(Effect *effect, PyObject *owner, Type *type)
{
    int hint = effect->target->hint, is_inline = !type->member_count && inline_values(owner);
    int is_member = !Py_TYPE(owner)->tp_dictoffset && !(Py_TYPE(owner)->tp_flags & Py_TPFLAGS_MANAGED_DICT);
    effect->type_version = (is_inline || is_member) && Py_TYPE(owner)->tp_version_tag ? Py_TYPE(owner)->tp_version_tag + 1ULL : 0;
    effect->slot = effect->target->owner->number;
    effect->index = hint;
    effect->offset = is_member ? (int)type->members[hint].offset : 0;
}

HOT int store_attribute(Effect *effect, PyObject *owner)
{
    Type *type = type_of(owner);
    PyObject *name = effect->target->object; /* none after setattr() */
    PyObject *value = name && HAS_ATTRIBUTES(type->shape) ? attribute_of(owner, type, name, &effect->target->hint) : NULL;
    Entry *entry = value ? described_entry(owner) : NULL;
    if (!entry) return 0;
    if (unlikely(!effect->name)) effect->name = name_id(name) + 1;
    if (effect->target->owner->kind == NODE_LOCAL) remember_place(effect, owner, type);
    finish_store(put_uint(put_uint(put_op(OP_ATTRIBUTE), entry->id), effect->name - 1), effect, value);
    return 1;
}

/* Writes the item, unless it is among the first `skipped`. */
HOT int store_item(Frame *frame, Effect *effect, PyObject *owner, Py_ssize_t skipped)
{
    PyObject *key = NULL, *value = NULL;
    Py_ssize_t index = 0;
    if (effect->kind == EFFECT_APPEND) value = Py_SIZE(owner) ? PyList_GET_ITEM(owner, index = Py_SIZE(owner) - 1) : NULL;
    else if (PyList_CheckExact(owner)) value = sequence_item(frame, owner, effect->target->key, &index);
    else if (PyDict_CheckExact(owner)) value = mapping_item(frame, owner, effect->target->key, &key);
    Entry *entry = value && (key ? PyDict_GET_SIZE(owner) > skipped : index >= skipped) ? described_entry(owner) : NULL;
    if (!entry) return 0;
    uint8_t *p = put_uint(put_uint(put_op(OP_ITEM), entry->id), key ? PyDict_GET_SIZE(owner) : Py_SIZE(owner));
    if (key) sink.cursor = p, put_value(key);
    finish_store(key ? room() : put_uint(p, index), effect, value);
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
    if (!callee || runs_library_code(callee)) next_epoch();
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

/* The effect could not be written as one attribute or item. */
APART static void look_after(Frame *frame, Effect *effect, PyObject *object, PyObject *function, Key key)
{
    /* The item's value is true even if it was another that changed, and the preview then shows that one. */
    if (key == KEY_UNSURE && store_item(frame, effect, object, ITEMS)) return look_at(object, LOOK_SEEN, 0);
    Shape shape = type_of(object)->shape;
    if (unlikely(shape == SHAPE_NAMED))
        for (Effect *given = effect->arguments; given; given = given->next) look_at_argument(frame, given->target);
    if (!HAS_IDENTITY(shape) || (effect->kind == EFFECT_QUERY && !HAS_ATTRIBUTES(shape))) return;
    int is_sure = effect->kind <= EFFECT_ITEM || effect->kind == EFFECT_CHANGE || effect->kind == EFFECT_IN_PLACE;
    int deep = HAS_ATTRIBUTES(shape)
               && (effect->kind == EFFECT_ATTRIBUTE ? runs_a_setter(frame, effect->target, object) : !stays_shallow(function, object));
    look_at(object, is_sure ? LOOK_CHANGED : LOOK_MAYBE, deep);
}

HOT void apply(Frame *frame, Effect *effect, PyObject *function, Key key)
{
    EffectKind kind = effect->kind;
    Node *node = kind <= EFFECT_ITEM ? effect->target->owner : effect->target;
    PyObject *nearest = NULL, *object = node ? evaluate(frame, node, &nearest) : NULL;
    if (kind == EFFECT_CALLEE) return after_call(object);
    if (!object) {
        if (nearest && kind != EFFECT_QUERY && kind != EFFECT_ARGUMENT) look_at(nearest, LOOK_MAYBE, 1);
        return;
    }
    if (kind == EFFECT_ATTRIBUTE && store_attribute(effect, object)) return;
    if (key == KEY_KNOWN && (kind == EFFECT_ITEM || PyList_CheckExact(object)) && store_item(frame, effect, object, 0)) return;
    if (!PyLong_CheckExact(object) && !PyFloat_CheckExact(object) && !PyUnicode_CheckExact(object)) look_after(frame, effect, object, function, key);
}

/* The usual stores, `local.name = value` and a local list's `[index] = value` or `append`, where all is at hand.
 * These write what `apply` would, or return NULL. */

HOT uint8_t *put_stored(uint8_t *p, Effect *effect, Recent *owner, PyObject *value)
{
    if (effect->in_place && !PyLong_CheckExact(value) && !PyFloat_CheckExact(value)) return NULL;
    owner->entry->print = 0;
    return put_common(p, value);
}

HOT uint8_t *put_usual_attribute(uint8_t *p, PyFrame *real, Effect *effect)
{
    PyObject *owner = frame_slot(real, effect->slot), *value;
    if (!owner || Py_TYPE(owner)->tp_version_tag + 1ULL != effect->type_version || !recent_entry(owner)) return NULL;
    if (effect->offset) {
        value = *(PyObject **)((char *)owner + effect->offset);
    } else {
        PyDictValues *values = inline_values(owner);
        value = values ? values->values[effect->index] : NULL;
    }
    if (!value) return NULL;
    *p = (uint8_t)OP_ATTRIBUTE;
    return put_stored(put_uint(put_id(p + 1, recent_place(owner)->reference), effect->name - 1), effect, recent_place(owner), value);
}

HOT uint8_t *put_usual_item(uint8_t *p, PyFrame *real, Effect *effect)
{
    int appends = effect->kind == EFFECT_APPEND;
    Node *node = appends ? effect->target : effect->target->owner, *key = effect->target->key;
    PyObject *owner = node->kind == NODE_LOCAL ? frame_slot(real, node->number) : NULL;
    if (!owner || !PyList_CheckExact(owner) || !recent_entry(owner)) return NULL;
    PyObject *number = !key ? NULL : key->kind == NODE_LOCAL ? frame_slot(real, key->number) : key->kind == NODE_CONST ? key->object : NULL;
    size_t length = (size_t)Py_SIZE(owner), index = appends ? length - 1 : number && is_small_int(number) ? (size_t)small_int(number) : length;
    PyObject *value = index < length ? PyList_GET_ITEM(owner, index) : NULL;
    if (!value) return NULL;
    *p = (uint8_t)OP_ITEM;
    return put_stored(put_uint(put_uint(put_id(p + 1, recent_place(owner)->reference), length), index), effect, recent_place(owner), value);
}

HOT uint8_t *put_usual(uint8_t *p, PyFrame *real, Block *block, int number)
{
    Effect *effect = block->effects[number];
    if (unlikely(p > sink.limit)) return NULL;
    if (effect->type_version) return put_usual_attribute(put_numbered(p, OP_AT, number), real, effect);
    return block->keys[number] == KEY_KNOWN && !effect->callee ? put_usual_item(put_numbered(p, OP_AT, number), real, effect) : NULL;
}

/* Whether a call was only handed a number or a string, or only found its function in a module. */
HOT int is_idle(Frame *frame, Effect *effect)
{
    if (effect->kind < EFFECT_METHOD || effect->kind > EFFECT_ARGUMENT || effect->target->kind > NODE_NAME) return 0;
    PyObject *value = effect->target->kind == NODE_NAME ? global_value(frame, effect->target) : local_value(frame, effect->target->number);
    if (!value || PyLong_CheckExact(value) || PyFloat_CheckExact(value) || PyUnicode_CheckExact(value)) return 1;
    return PyModule_CheckExact(value) && effect->kind == EFFECT_METHOD && !effect->arguments && type_of(value);
}

APART static void apply_from(Frame *frame, Block *block, int first)
{
    Node *callee = NULL;
    PyObject *function = NULL;
    int is_recorded = 0;
    for (int i = first; i < block->effect_count; i++) {
        Effect *effect = block->effects[i];
        uint8_t *end = i > first ? put_usual(sink.cursor, frame->frame, block, i) : NULL;
        if (end) {
            sink.cursor = end;
            continue;
        }
        if (is_idle(frame, effect)) continue;
        uint8_t *start = room(), *after = sink.cursor = put_numbered(start, OP_AT, i);
        if (effect->callee != callee) {
            function = (callee = effect->callee) ? function_called(frame, block, callee) : NULL;
            is_recorded = function && PyFunction_Check(function) && code_find(PyFunction_GET_CODE(function));
        }
        /* Recorded code says for itself what it changed, also where no frame came straight from ours: `f(*args)`, a generator. */
        if (!is_recorded) apply(frame, effect, function, block->keys[i]);
        if (sink.cursor == after) sink.cursor = start;
    }
}

void record_effects(Frame *frame, Block *block)
{
    uint8_t *p = sink.cursor, *end;
    int i = frame->called ? block->call_effects : 0;
    while (i < block->effect_count && (end = put_usual(p, frame->frame, block, i))) p = end, i++;
    sink.cursor = p;
    if (i < block->effect_count) apply_from(frame, block, i);
}
