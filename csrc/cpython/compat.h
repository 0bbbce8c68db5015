/* The one place in C that knows how CPython 3.12 to 3.15 differ. */
#ifndef RT_COMPAT_H
#define RT_COMPAT_H

#include <Python.h>

#define RT_313 (PY_VERSION_HEX >= 0x030D0000)
#define RT_314 (PY_VERSION_HEX >= 0x030E0000)
#define RT_315 (PY_VERSION_HEX >= 0x030F0000)

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#define Py_BUILD_CORE 1
#undef _PyGC_FINALIZED
#undef _PyObject_LookupSpecial
#include <internal/pycore_frame.h>
#if RT_314
#include <internal/pycore_interpframe.h>
#endif
#include <internal/pycore_code.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_object.h>
#if RT_315
#include <internal/pycore_opcode_utils.h>
#endif
#undef Py_BUILD_CORE
#pragma GCC diagnostic pop
#include <opcode.h>

#if !RT_313
#define Py_IsFinalizing _Py_IsFinalizing
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif
#if !RT_315
#define PyAnyDict_Check PyDict_Check
#endif

/* Frames. Positions are counted in code units, which are two bytes each. */

typedef _PyInterpreterFrame PyFrame;

static inline PyFrame **current_frame_of(PyThreadState *state)
{
#if RT_313
    return &state->current_frame;
#else
    return &state->cframe->current_frame;
#endif
}

static inline PyCodeObject *frame_code(PyFrame *frame)
{
#if RT_313
    return _PyFrame_GetCode(frame);
#else
    return frame->f_code;
#endif
}

/* In 3.12 this may point into the inline cache of a call. */
static inline int frame_position(PyFrame *frame) { return _PyInterpreterFrame_LASTI(frame); }

/* The same place as an address, which is cheaper to get. */
static inline const void *frame_address(PyFrame *frame)
{
#if RT_313
    return frame->instr_ptr;
#else
    return frame->prev_instr;
#endif
}

static inline PyObject *frame_slot(PyFrame *frame, int slot)
{
#if RT_314
    return (PyObject *)(frame->localsplus[slot].bits & ~(uintptr_t)1);
#else
    return frame->localsplus[slot];
#endif
}

/* As frame_slot, but a new reference, and for the value stack too: since 3.15 a loop keeps a bare index there. */
static inline PyObject *frame_read_slot(PyFrame *frame, int slot)
{
#if RT_315
    if (PyStackRef_IsTaggedInt(frame->localsplus[slot])) return PyLong_FromSsize_t(PyStackRef_UntagInt(frame->localsplus[slot]));
#endif
    return Py_XNewRef(frame_slot(frame, slot));
}

static inline PyFrame *frame_of(PyFrameObject *object) { return object->f_frame; }

static inline PyObject *frame_generator(PyFrame *frame)
{
    if (frame->owner != FRAME_OWNED_BY_GENERATOR) return NULL;
    return (PyObject *)((char *)frame - offsetof(PyGenObject, gi_iframe));
}

static inline int slot_is_cell(PyCodeObject *code, int slot)
{
    return (PyBytes_AS_STRING(code->co_localspluskinds)[slot] & (CO_FAST_CELL | CO_FAST_FREE)) != 0;
}

/* An int that is known to be small and not negative. */
static inline uint32_t small_natural(PyObject *number) { return ((PyLongObject *)number)->long_value.ob_digit[0]; }

/* Where the allocator's block of an object starts. */
static inline uintptr_t object_block(PyObject *object)
{
    unsigned long flags = Py_TYPE(object)->tp_flags;
    return (uintptr_t)object - (flags & Py_TPFLAGS_HAVE_GC ? 16 : 0) - (flags & Py_TPFLAGS_PREHEADER ? 16 : 0);
}

/* An instance's attributes, without making it grow a dict: either inline values or a dict, or neither. */

static inline PyDictValues *inline_values(PyObject *object)
{
#if RT_313
    if (!(Py_TYPE(object)->tp_flags & Py_TPFLAGS_INLINE_VALUES)) return NULL;
    PyDictValues *values = _PyObject_InlineValues(object);
    return values->valid ? values : NULL;
#else
    if (!(Py_TYPE(object)->tp_flags & Py_TPFLAGS_MANAGED_DICT)) return NULL;
    PyDictOrValues either = *_PyObject_DictOrValuesPointer(object);
    return _PyDictOrValues_IsValues(either) ? _PyDictOrValues_GetValues(either) : NULL;
#endif
}

static inline PyObject *instance_dict(PyObject *object)
{
    if (Py_TYPE(object)->tp_flags & Py_TPFLAGS_MANAGED_DICT) {
#if RT_313
        return (PyObject *)_PyObject_GetManagedDict(object);
#else
        return inline_values(object) ? NULL : _PyObject_DictOrValuesPointer(object)->dict;
#endif
    }
    PyObject **dict = _PyObject_GetDictPtr(object);
    return dict ? *dict : NULL;
}

static inline int values_count(PyDictValues *values)
{
#if RT_313
    return values->size;
#else
    return ((uint8_t *)values)[-2];
#endif
}

/* The index of the n-th attribute that was set. */
static inline int values_order(PyDictValues *values, int n)
{
#if RT_313
    return get_insertion_order_array(values)[n];
#else
    return ((uint8_t *)values)[-3 - n];
#endif
}

static inline PyDictKeysObject *shared_keys(PyObject *object)
{
    return ((PyHeapTypeObject *)Py_TYPE(object))->ht_cached_keys;
}

/* The start of OrderedDict's private layout, which its iterator cannot stand in for: that hashes the keys. */
typedef struct OrderedNode {
    PyObject *key;
    Py_hash_t hash;
    struct OrderedNode *next;
} OrderedNode;

static inline OrderedNode *ordered_first(PyObject *dict) { return *(OrderedNode **)((PyDictObject *)dict + 1); }

static inline void forget_cached_hash(PyObject *object)
{
    if (PyWeakref_CheckRef(object) && ((PyWeakReference *)object)->wr_object != Py_None)
        ((PyWeakReference *)object)->hash = -1;
    else if (PyFrozenSet_Check(object))
        ((PySetObject *)object)->hash = -1;
#if RT_314
    else if (PyTuple_Check(object) && PyTuple_GET_SIZE(object))
        ((PyTupleObject *)object)->ob_hash = -1;
#endif
#if RT_315
    else if (PyFrozenDict_Check(object))
        ((PyFrozenDictObject *)object)->ma_hash = -1;
#endif
}

/* Before 3.14 a deallocator guards against deep nesting only while it is the one in its type's slot. */
#if RT_314
#define GUARDED_DEALLOC(object, wrapper, original) original(object)
#else
#define GUARDED_DEALLOC(object, wrapper, original) \
    PyObject_GC_UnTrack(object);                   \
    Py_TRASHCAN_BEGIN(object, wrapper) original(object); Py_TRASHCAN_END
#endif

/* Bytecode. An opcode that a version lacks gets a number that no instruction has. */

#if RT_313
#define KW_NAMES 1000
#else
#define CALL_KW 1001
#undef LOAD_FAST_LOAD_FAST
#define LOAD_FAST_LOAD_FAST 1002
#undef STORE_FAST_LOAD_FAST
#define STORE_FAST_LOAD_FAST 1003
#undef STORE_FAST_STORE_FAST
#define STORE_FAST_STORE_FAST 1004
#endif
#if RT_314
#define BINARY_SUBSCR 1005
#define RETURN_CONST 1006
#define CALL_EX_OPERANDS(arg) 2
#else
#define LOAD_FAST_BORROW 1007
#define LOAD_FAST_BORROW_LOAD_FAST_BORROW 1008
#define LOAD_SMALL_INT 1009
#define LOAD_COMMON_CONSTANT 1013
#define NOT_TAKEN 1010
#define POP_ITER 1011
#define NB_SUBSCR 1012
#define CALL_EX_OPERANDS(arg) (1 + ((arg) & 1))
#endif
#if RT_315
#define GET_YIELD_FROM_ITER 1014
#define NEW_HARMLESS_FUNCTIONS "frozendict "
#else
#define NEW_HARMLESS_FUNCTIONS ""
#endif

/* What LOAD_COMMON_CONSTANT loads, if it is a literal of the source and not a builtin. Each is immortal. */
static inline PyObject *common_literal(int arg)
{
#if RT_315
    switch (arg) {
    case CONSTANT_NONE: return Py_None;
    case CONSTANT_TRUE: return Py_True;
    case CONSTANT_FALSE: return Py_False;
    case CONSTANT_EMPTY_STR: return Py_GetConstantBorrowed(Py_CONSTANT_EMPTY_STR);
    case CONSTANT_MINUS_ONE: return PyLong_FromLong(-1);
    }
#endif
    return NULL;
}

/* Writing to frames, for forks. Slots count the locals first and then the value stack. */

#if RT_314
/* Returns a new reference to what the slot held, or NULL. */
static inline PyObject *frame_exchange_slot(PyFrame *frame, int slot, PyObject *value)
{
    PyCodeObject *code = _PyFrame_GetCode(frame);
    _PyStackRef held = frame->localsplus[slot];
    frame->localsplus[slot] = PyStackRef_FromPyObjectNew(value);
    if (PyStackRef_IsNull(held)) return NULL;
    PyObject *old = PyStackRef_AsPyObjectSteal(held);
    if (slot >= code->co_nlocalsplus) return old;
    /* The value stack may have borrowed the local, and then it must never be freed. */
    for (_PyStackRef *entry = frame->localsplus + code->co_nlocalsplus; entry < frame->stackpointer; entry++)
        if ((entry->bits & ~(uintptr_t)3) == (uintptr_t)old) return Py_NewRef(old);
    return old;
}

static inline void frame_exchange_code(PyFrame *frame, PyCodeObject *code, int index)
{
    _PyStackRef old = frame->f_executable;
    frame->f_executable = PyStackRef_FromPyObjectNew((PyObject *)code);
    frame->instr_ptr = _PyCode_CODE(code) + index;
    PyStackRef_CLOSE(old);
}
#else
static inline PyObject *frame_exchange_slot(PyFrame *frame, int slot, PyObject *value)
{
    PyObject *old = frame->localsplus[slot];
    frame->localsplus[slot] = Py_NewRef(value);
    return old;
}

static inline void frame_exchange_code(PyFrame *frame, PyCodeObject *code, int index)
{
#if RT_313
    frame->instr_ptr = _PyCode_CODE(code) + index;
    Py_SETREF(frame->f_executable, Py_NewRef(code));
#else
    frame->prev_instr = _PyCode_CODE(code) + index;
    Py_SETREF(frame->f_code, (PyCodeObject *)Py_NewRef(code));
#endif
}
#endif

/* The descriptor of an `_io.FileIO`, or -1 once it is closed. It is the first field of that private struct. */
static inline int raw_file_descriptor(PyObject *file) { return *(int *)(file + 1); }

#endif
