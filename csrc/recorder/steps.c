/* Holds the callbacks' rare paths: logging a stack again, changing threads, catching up, starting and stopping. */
#include "steps.h"

static Thread nobody;

Recorder recorder = {.quick = &nobody, .step = -1, .alarm = INT64_MAX, .stop = INT64_MAX, .limit = INT64_MAX};
PyObject *DISABLE;

uint32_t first_chunk;
long coarse_time;
Frame *lately_suspended[256]; /* by the address of the interpreter's frame; a Frame's memory is never freed */

static int64_t logged_time;

int code_line(Frame *frame) { return Py_MAX(frame->code->instructions[position_of(frame)].line, 0); }

COLD void log_time(void)
{
    int64_t time = (int64_t)(now_ns() - events.started) / 1000000;
    uint8_t record[18];
    if (time > logged_time) sink_append(STREAM_TIMES, record, put_uint(put_uint(record, recorder.step + 1), logged_time = time) - record);
}

void cut_afresh(Frame *frame)
{
    int position = position_of(frame);
    if (recorder.token) {
        Block *closed = closed_block(frame->code, recorder.open, position, END_DURING);
        Exits *exits = recorder.open->exits;
        if (frame->pinned < 0) exits->cut_address = frame_address(frame->frame), exits->cut = closed, exits->cut_position = position;
        close_step(frame, closed);
    }
    frame->start = position;
    frame->called = 0;
}

/* The frame of the running generator, if it has yielded before. */
Frame *take_suspended(Thread *thread)
{
    PyObject *generator = frame_generator(*current_frame_of(thread->state));
    Entry *entry = generator ? entry_find(object_block(generator)) : NULL;
    Frame *frame = entry && entry->role == ROLE_GENERATOR ? entry->data : NULL;
    if (!frame || !frame->is_suspended) return NULL;
    frame->is_suspended = 0;
    return frame;
}

/* Enter the running frame in the middle of an instruction. */
int push_at(Thread *thread, Code *code, Frame *frame, int start)
{
    return begin_step(push(thread, *current_frame_of(thread->state), code, frame, start), start, ENTRY_CONTINUES);
}

void put_frame(int op, Frame *frame)
{
    Code *code = frame->code;
    if (!knows_globals(frame)) code->globals = namespace_of(frame->frame->f_globals);
    uint32_t globals = code->globals->id;
    if (code->object->co_flags & CO_OPTIMIZED) code->operands_size = put_uint(put_uint(code->operands, code->id), globals) - code->operands;
    sink.cursor = put_uint(put_uint(put_op(op), frame->code->id), globals);
    if (op != OP_CALL) sink.cursor = put_uint(sink.cursor, frame->call);
    if (op == OP_FRAME) sink.cursor = put_int(sink.cursor, code_line(frame));
    PyObject *own = frame->code->object->co_flags & CO_OPTIMIZED ? NULL : own_namespace(frame);
    if (own) {
        uint32_t id = namespace_of(own)->id;
        sink.cursor = put_uint(put_op(OP_SCOPE), id);
    }
}

/* The frames of a thread, outermost first and ending with NULL, for the caller to free. */
static Frame **stack_of(Thread *thread)
{
    size_t depth = 0;
    for (Frame *frame = thread->top; frame; frame = frame->parent) depth++;
    Frame **stack = allocate((depth + 1) * sizeof *stack);
    for (Frame *frame = thread->top; frame; frame = frame->parent) stack[--depth] = frame;
    return stack;
}

static void restate_stack(Thread *thread)
{
    sink.cursor = put_uint(put_op(OP_THREAD), thread->number);
    Frame **stack = stack_of(thread);
    for (Frame **frame = stack; *frame; frame++) {
        put_frame(OP_FRAME, *frame);
        restate_locals(*frame);
    }
    free(stack);
}

static void restate_threads(void)
{
    /* At exit the interpreter frees the frames of daemon threads without a word. */
    for (Thread *thread = threads; thread && !Py_IsFinalizing(); thread = thread->next)
        if (thread->top && thread != recorder.thread) restate_stack(thread);
    restate_stack(recorder.thread);
    sink.full = Py_MAX(sink.full, sink.cursor + (sink.cursor - sink.base)); /* however deep the stacks are */
}

COLD void next_chunk(void)
{
    publish();
    sink_next_chunk(recorder.step + 1);
    restate_threads();
}

void recorder_set(Thread *thread, int stepping)
{
    recorder.thread = thread, recorder.stepping = stepping;
    recorder.quick = stepping && thread && !thread->foreign ? thread : &nobody;
}

void recorder_set_alarm(void) { recorder.alarm = Py_MIN(recorder.stop, recorder.limit); }

COLD int sound_alarm(Frame *frame)
{
    if (recorder.step >= recorder.limit) return run_service("out_of_steps", "()");
    PyObject *callback = recorder.on_stop, *object = frame_object(recorder.thread, frame->frame);
    recorder.on_stop = NULL;
    recorder.stop = INT64_MAX;
    recorder_set_alarm();
    frame->pinned = frame->start;
    PyObject *result = callback ? run_in_runtime(callback, &object, 1, NULL) : Py_NewRef(Py_None);
    Py_XDECREF(callback);
    Py_DECREF(object);
    if (!result) return -1;
    frame->pinned = -1;
    Py_DECREF(result);
    return 0;
}

/* Make this thread's stack the current one in the log. */
int recorder_enter(Thread *thread)
{
    if (hooks_active && !thread->foreign && thread != holder) run_lock_take(thread);
    if (thread == recorder.thread || !recorder.stepping) return 0;
    if (recorder.thread->top && !Py_IsFinalizing()) cut_step(recorder.thread->top);
    recorder.token = NULL;
    recorder_set(thread, 1);
    sink.cursor = put_uint(put_op(OP_THREAD), thread->number);
    return continue_step(thread);
}

/* Greenlets swap stacks without an event. A frame that was swapped out is logged as yielding, and is kept under the
 * address of the interpreter's frame until that runs again. */
static void park(Thread *thread)
{
    Frame *frame = thread->top;
    cut_step(frame);
    sink.cursor = put_op(OP_YIELD);
    *sink.cursor++ = 0xc0; /* None */
    thread->top = frame->parent;
    Entry *entry = entry_find((uintptr_t)frame->frame);
    (entry ? entry : entry_add((uintptr_t)frame->frame))->data = frame;
}

static Frame *parked(PyFrame *real)
{
    Entry *entry = entry_find((uintptr_t)real);
    Frame *frame = entry && !entry->id ? entry->data : NULL;
    return frame && frame->frame == real && frame->code->object == frame_code(real) ? frame : NULL;
}

/* Make the log's stack that of the running greenlet. Returns 1 if its innermost frame is now the top one. */
static int switch_greenlet(Thread *thread, PyFrame **current)
{
    PyFrame *running = *current;
    Frame *known = NULL;
    size_t count = 0;
    for (PyFrame *real = running; real && !known; real = real->previous) {
        if (parked(real)) count++;
        else if (real == running || !_PyFrame_IsIncomplete(real))
            for (known = thread->top; known && (known->frame != real || known->code->object != frame_code(real));) known = known->parent;
    }
    if (!count && !(known && known->frame == running)) return 0;
    /* The hub, which runs no recorded code, has no caller of its own: the outermost frame stays as one. */
    while (thread->top && thread->top != known && (known || thread->top->parent)) park(thread);
    if (!count) return continue_step(thread) < 0 ? -1 : 1;
    if (!recorder.token && continue_step(thread) < 0) return -1;
    Frame **resumed = allocate(count * sizeof *resumed);
    PyFrame *real = running;
    for (size_t i = 0; i < count; real = real->previous)
        if ((resumed[i] = parked(real))) entry_drop((uintptr_t)real), i++;
    int status = 0;
    while (count-- && status == 0) {
        *current = resumed[count]->frame;
        status = push_at(thread, resumed[count]->code, resumed[count], resumed[count]->start);
    }
    *current = running;
    free(resumed);
    return status < 0 ? -1 : thread->top->frame == running;
}

/* The running frame is not the top one: another thread ran, or greenlets swapped stacks, or its start went unseen.
 * Returns 1 if the top frame is now the running one, 0 if that is not recorded, and -1 on an exception. */
COLD int catch_up(Thread *thread, PyObject *object, int position)
{
    Code *code = code_find(object);
    if (!code || !recorder.stepping) return 0;
    if (recorder_enter(thread) < 0) return -1;
    PyFrame *current = *current_frame_of(thread->state);
    Frame *known = thread->top;
    if (!recorder.format_1 && !(known && known->frame == current) && PyDict_GetItemString(PyImport_GetModuleDict(), "greenlet")) {
        int found = switch_greenlet(thread, current_frame_of(thread->state));
        if (found) return found;
        known = thread->top;
    }
    while (known && (known->frame != current || known->code != code)) known = known->parent;
    if (!known) return push_at(thread, code, take_suspended(thread), code->instructions[position].first) < 0 ? -1 : 1;
    while (thread->top != known) {
        end_step(thread->top, thread->top->start, END_DURING);
        if (pop(thread, OP_UNWIND, NULL, 1) < 0) return -1;
    }
    return 1;
}

/* A new log has been opened. A child of os.fork counts its steps from zero, and the frames it inherits are its first
 * calls; a checkpoint goes on where it was. */
void recorder_restart(int from_zero)
{
    Thread *thread = running_thread();
    recorder_set(thread, recorder.stepping);
    static uint8_t nowhere[5];
    if (!from_zero) {
        if (recorder.token) recorder.token = nowhere;
        return restate_threads();
    }
    recorder.token = NULL;
    recorder.step = -1;
    first_chunk = sink.number;
    logged_time = 0;
    sink.cursor = put_uint(put_op(OP_THREAD), thread->number);
    Frame **stack = stack_of(thread);
    for (Frame **frame = stack; *frame; frame++) {
        int position = position_of(*frame);
        put_call(*frame);
        open_step(*frame, open_block((*frame)->code, position, ENTRY_CONTINUES));
        if (frame[1]) cut_step(*frame);
    }
    free(stack);
}

/* Start recording in the middle of a frame, whose code is included. It is in a call that will return to it. */
void recorder_join(PyFrameObject *object)
{
    Thread *thread = running_thread();
    PyFrame **current = current_frame_of(thread->state), *ours = *current, *frame = *current = frame_of(object);
    catch_up(thread, (PyObject *)frame_code(frame), frame_position(frame));
    *current = ours;
}

/* Stop while frames still run. They are forgotten, because nothing will tell us when they end. */
void recorder_stop(void)
{
    if (recorder.thread->top) cut_step(recorder.thread->top);
    publish();
    recorder_set(recorder.thread, 0);
    for (Thread *thread = threads; thread; thread = thread->next) {
        for (Frame *frame = thread->top; frame; frame = thread->top) {
            thread->top = frame->parent;
            frame_free(frame);
        }
    }
}

void recorder_refresh(void)
{
    Frame *top = this_thread ? this_thread->top : NULL;
    if (!top || this_thread != recorder.thread) return;
    record_locals(top);
    for (Frame *frame = top; frame; frame = frame->parent) rescan_variables(frame);
    publish();
}
