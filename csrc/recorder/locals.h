/* Writes the locals that hold common values. These are inlined into the callbacks, and call nothing.
 * They give up at any other value, and variables.c goes on from there. */
#ifndef RT_NATIVE_LOCALS_H
#define RT_NATIVE_LOCALS_H

#include "native.h"

/* Tells whether the shadow was something else. That of a new frame is not read. */
HOT int cast_shadow(Shadow *shadow, unsigned kind, uint64_t bits, int is_new)
{
    if (!is_new && shadow->bits == bits && shadow->kind == kind) return 0;
    shadow->bits = bits, shadow->kind = kind;
    return 1;
}

/* As `put_common`, for a local: writes nothing if its shadow is the same. */
HOT uint8_t *put_local(uint8_t *p, Shadow *shadow, int slot, PyObject *value, int is_new)
{
    uint64_t bits;
    if (is_small_int(value)) {
        int64_t number = small_int(value), delta = number - (int64_t)shadow->bits;
        if (is_new || shadow->kind != SHADOW_INT) {
            cast_shadow(shadow, SHADOW_INT, (uint64_t)number, 1);
            return put_int(put_numbered(p, OP_LOCAL, slot), number);
        }
        shadow->bits = (uint64_t)number;
        return delta ? put_int(put_numbered(p, OP_LOCAL_DELTA, slot), delta) : p;
    }
    if (PyFloat_CheckExact(value)) {
        memcpy(&bits, &((PyFloatObject *)value)->ob_fval, 8);
        return cast_shadow(shadow, SHADOW_FLOAT, bits, is_new) ? put_64(put_numbered(p, OP_LOCAL, slot), 0xcb, bits) : p;
    }
    if (needs_no_describing(recent_place(value), value)) {
        bits = recent_place(value)->reference;
        return cast_shadow(shadow, SHADOW_OBJECT, bits, is_new) ? put_reference(put_numbered(p, OP_LOCAL, slot), bits) : p;
    }
    if (value == Py_None || PyBool_Check(value)) {
        bits = value == Py_None ? 0xc0 : 0xc2 + (value == Py_True);
        if (cast_shadow(shadow, SHADOW_CONSTANT, bits, is_new)) p = put_numbered(p, OP_LOCAL, slot), *p++ = (uint8_t)bits;
        return p;
    }
    if (!is_short_text(value)) return NULL;
    uint8_t *bytes = put_numbered(p, OP_LOCAL, slot), *end = put_short_text(bytes, value);
    return cast_shadow(shadow, SHADOW_OTHER, fingerprint(bytes, end), is_new) ? end : p;
}

/* Writes all the locals of a frame with few slots. There must be room. */
HOT void put_few_afresh(uint8_t *p, Frame *frame)
{
    PyFrame *real = frame->frame;
    frame->cells_seen = cell_stores;
    for (size_t slot = 0, count = (size_t)frame->code->slot_count; slot < count; slot++) {
        PyObject *value = frame_slot(real, (int)slot);
        ASSUME(slot < FEW_SLOTS);
        if (!value) {
            frame->shadows[slot].kind = SHADOW_UNBOUND;
            continue;
        }
        uint8_t *end = put_local(p, &frame->shadows[slot], (int)slot, value, 1);
        p = likely(end) ? end : record_new_local(p, frame, (int)slot, value);
    }
    sink.cursor = p;
}

/* Writes the locals that a block stored, in a frame with few slots. There must be room. If it gives up, it moves the
 * cursor and returns NULL. It is safe to begin again then, as the shadows say what has been written. */
HOT uint8_t *put_few_stored(uint8_t *p, Frame *frame, Block *block)
{
    PyFrame *real = frame->frame;
    int *next = block->slots, stored = *next;
    do {
        size_t slot = (unsigned)stored >> 1;
        ASSUME(slot < FEW_SLOTS);
        PyObject *value = frame_slot(real, (int)slot);
        int is_plain = value && (!(stored & 1) || PyLong_CheckExact(value) || PyFloat_CheckExact(value));
        uint8_t *end = likely(is_plain) ? put_local(p, &frame->shadows[slot], (int)slot, value, 0) : NULL;
        if (unlikely(!end)) return sink.cursor = p, NULL;
        p = end;
    } while ((stored = *++next) >= 0);
    return p;
}

#endif
