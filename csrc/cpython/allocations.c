/* Remembers the instruction that made each object, for `heap`.
 * tracemalloc would look up a line in every frame at every allocation, which makes a replay many times slower. */
#include "compat.h"
#include "frames.h"

#define FRAMES_SEARCHED 20 /* enough to get from deep in a library back to the user's line */

/* A new object at a dead one's address takes its place, so deaths need no watching. */
typedef struct {
    uintptr_t block;
    PyCodeObject *code; /* kept alive for good */
    int position;
} Allocation;

static Allocation *table;
static size_t mask, count;
static PyObject *user_files, *our_builtins;

static Allocation *place_of(uintptr_t block)
{
    size_t i = block * 0x9E3779B97F4A7C15ULL >> 32 & mask;
    while (table[i].block && table[i].block != block) i = (i + 1) & mask;
    return &table[i];
}

static void grow(void)
{
    Allocation *old = table;
    size_t size = old ? mask + 1 : 0;
    mask = Py_MAX(2 * size, 1 << 16) - 1;
    if (!(table = calloc(mask + 1, sizeof *table))) Py_FatalError("replaytrace ran out of memory");
    for (size_t i = 0; i < size; i++)
        if (old[i].block) *place_of(old[i].block) = old[i];
    free(old);
}

/* The innermost frame of the user's code or, if none is near, of a library. */
static PyFrame *blamed_frame(void)
{
    PyThreadState *state = PyThreadState_GetUnchecked();
    PyFrame *library = NULL, *frame = state ? *current_frame_of(state) : NULL;
    for (int left = FRAMES_SEARCHED; frame && left; frame = frame->previous) {
        if (_PyFrame_IsIncomplete(frame) || frame->f_builtins == our_builtins) continue;
        PyObject *file = frame_code(frame)->co_filename;
        if (PyUnicode_CheckExact(file) && PySet_Contains(user_files, file) > 0) return frame;
        if (!library) library = frame;
        left--;
    }
    return library;
}

static void note(uintptr_t block)
{
    if (3 * count >= 2 * mask) grow();
    PyFrame *frame = blamed_frame();
    Allocation *place = place_of(block);
    count += !place->block;
    *place = (Allocation){block};
    if (!frame) return;
    place->code = (PyCodeObject *)Py_NewRef(frame_code(frame));
    place->position = frame_position(frame);
}

#if RT_313

static int on_reference(PyObject *object, PyRefTracerEvent event, void *unused)
{
    if (event == PyRefTracer_CREATE) note(object_block(object));
    return 0;
}

static void watch(void) { PyRefTracer_SetTracer(on_reference, NULL); }

/* There is one tracer for the process, and the program may have started tracemalloc. */
static int is_watching(void) { return PyRefTracer_GetTracer(&(void *){NULL}) == on_reference; }

#else

/* 3.12 has no tracer of new objects. Its allocator tells of them, once the free lists that go around it are shut. */

static PyMemAllocatorEx allocator;
static size_t calls;
static PyTypeObject *const POOLED[] = {&PyList_Type, &PyDict_Type, &PyTuple_Type, &PyFloat_Type};
static PyTypeObject unpooled[Py_ARRAY_LENGTH(POOLED)]; /* copies, as a free list takes only the type itself */

static void *noted(void *block)
{
    /* Arithmetic frees floats past their type, and only a free list that looks full refuses those. */
    PyInterpreterState_Main()->float_state = (struct _Py_float_state){.numfree = PyFloat_MAXFREELIST};
    calls++;
    if (block) note((uintptr_t)block);
    return block;
}

static void *on_malloc(void *context, size_t size) { return noted(allocator.malloc(context, size)); }
static void *on_calloc(void *context, size_t items, size_t size) { return noted(allocator.calloc(context, items, size)); }
static void *on_realloc(void *context, void *block, size_t size) { return noted(allocator.realloc(context, block, size)); }

static void free_unpooled(PyObject *object)
{
    int kind = PyList_Check(object) ? 0 : PyDict_Check(object) ? 1 : PyTuple_Check(object) ? 2 : 3;
    if (Py_IS_TYPE(object, POOLED[kind])) Py_SET_TYPE(object, &unpooled[kind]);
    unpooled[kind].tp_dealloc(object);
}

static void watch(void)
{
    for (size_t i = 0; i < Py_ARRAY_LENGTH(POOLED); i++) {
        unpooled[i] = *POOLED[i];
        POOLED[i]->tp_dealloc = free_unpooled;
    }
    PyInterpreterState *interpreter = PyInterpreterState_Main();
    interpreter->list.numfree = interpreter->dict_state.numfree = 0;
    interpreter->tuple = (struct _Py_tuple_state){0};
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &allocator);
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &(PyMemAllocatorEx){allocator.ctx, on_malloc, on_calloc, on_realloc, allocator.free});
}

/* tracemalloc, if the program started it before this and has stopped it, has put the allocator of that time back. */
static int is_watching(void)
{
    size_t before = calls;
    PyObject_Free(PyObject_Malloc(1));
    return calls != before;
}

#endif

void allocations_trace(PyObject *files, PyObject *builtins)
{
    user_files = Py_NewRef(files);
    our_builtins = Py_NewRef(builtins);
    grow();
    watch();
}

PyObject *allocations_site(PyObject *object)
{
    Allocation found = is_watching() ? *place_of(object_block(object)) : (Allocation){0};
    if (!found.code) Py_RETURN_NONE;
    return Py_BuildValue("Oi", found.code, found.position * 2);
}
