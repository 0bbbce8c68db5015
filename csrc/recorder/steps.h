/* Holds the small operations that run at every step and call. They are inlined, as a function call would double their cost. */
#ifndef RT_NATIVE_STEPS_H
#define RT_NATIVE_STEPS_H

#include "locals.h"

#pragma GCC visibility push(hidden)

extern uint32_t first_chunk; /* of this process's own log */
extern long coarse_time;
extern Frame *lately_suspended[256];

void log_time(void);
void put_frame(int op, Frame *frame);
void next_chunk(void);
void cut_afresh(Frame *frame);
int push_at(Thread *thread, Code *code, Frame *frame, int start);
Frame *take_suspended(Thread *thread);
int sound_alarm(Frame *frame);
int catch_up(Thread *thread, PyObject *object, int position);

#pragma GCC visibility pop

HOT int position_of(Frame *frame)
{
    int position = frame->pinned >= 0 ? frame->pinned : frame_position(frame->frame);
    if (unlikely(position < 0 || position >= frame->code->size)) return frame->start;
    Instruction *at = &frame->code->instructions[position];
    return at->marks & MARK_RESUME ? frame->start : at->first;
}

HOT void note_time(void)
{
    static struct timespec now; /* on the stack, it would cost every call a canary */
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (likely(now.tv_nsec == coarse_time)) return;
    coarse_time = now.tv_nsec;
    log_time();
}

HOT void publish_up_to(uint8_t *cursor, int64_t step)
{
    volatile TailSlot *slot = sink.slot;
    uint64_t length = (uint64_t)(cursor - sink.base);
    __atomic_signal_fence(__ATOMIC_RELEASE);
    slot->length = length;
    slot->end_step = (uint64_t)step + 1;
}

HOT void publish(void) { publish_up_to(sink.cursor, recorder.step); }

HOT void make_way(void)
{
    if (unlikely(sink.cursor > sink.full)) next_chunk();
}

/* The token first names an open block, which is what a crash leaves. The step's end puts the real one there. */
HOT void open_step_at(uint8_t *token, Frame *frame, Block *open)
{
    int start = open->start, entry = open->entry;
    frame->start = start, frame->entry = entry;
    memcpy(token, open->token, sizeof open->token);
    recorder.open = open;
    recorder.token = token;
    publish_up_to(sink.cursor = token + 5, ++recorder.step);
}

HOT void open_step(Frame *frame, Block *open) { open_step_at(room(), frame, open); }

HOT int begin_block(Frame *frame, Block *open)
{
    open_step(frame, open);
    return unlikely(recorder.step >= recorder.alarm) ? sound_alarm(frame) : 0;
}

HOT int begin_step(Frame *frame, int start, int entry) { return begin_block(frame, open_block(frame->code, start, entry)); }

HOT void name_step(Block *closed)
{
    memcpy(recorder.token + 1, closed->token + 1, 4);
    recorder.token = NULL;
}

/* All that a block which has just ended may have changed. */
HOT void record_changes(Frame *frame, Block *closed)
{
    int work = closed->work & ~frame->called;
    if (!work) return;
    if (work & (WORK_EFFECTS | WORK_CALL_EFFECTS)) record_effects(frame, closed);
    if (work >= WORK_CELLS) record_variables(frame, closed);
    else if (work & WORK_SLOTS) record_few_stored(frame, closed);
}

HOT void close_step(Frame *frame, Block *closed)
{
    name_step(closed);
    record_changes(frame, closed);
}

HOT void end_step(Frame *frame, int end, int how)
{
    if (likely(recorder.token)) close_step(frame, closed_block(frame->code, recorder.open, end, how));
}

/* The frame returns or yields. Tells whether the step can have taken any time. */
HOT int end_last_step(Frame *frame, int position)
{
    if (unlikely(!recorder.token)) return 1;
    Exits *exits = recorder.open->exits;
    if (unlikely(exits->left_position != position || !exits->left)) {
        exits->left = closed_block(frame->code, recorder.open, frame->code->instructions[position].first, END_AFTER);
        exits->left_position = position;
    }
    Block *closed = exits->left;
    close_step(frame, closed);
    return !(closed->relays & frame->called);
}

/* Other recorded code is about to run while this frame is in the middle of an instruction.
 * Tells whether the step only relayed. */
HOT int cut_step(Frame *frame)
{
    Exits *exits = recorder.token && frame->pinned < 0 ? recorder.open->exits : NULL;
    if (unlikely(!exits || exits->cut_address != frame_address(frame->frame))) return cut_afresh(frame), 0;
    Block *closed = exits->cut;
    int position = exits->cut_position;
    close_step(frame, closed);
    frame->start = position;
    frame->called = 0;
    return closed->relays;
}

HOT int continue_step(Thread *thread)
{
    if (!thread->top) return publish(), 0;
    make_way();
    return begin_step(thread->top, thread->top->start, ENTRY_CONTINUES);
}

HOT Frame *frame_new(Code *code)
{
    Frame *frame = code->spare;
    if (likely(frame)) code->spare = frame->parent;
    else (frame = allocate(sizeof(Frame) + code->slot_count * sizeof(Shadow)))->code = code;
    return frame;
}

HOT int knows_globals(Frame *frame)
{
    Namespace *known = frame->code->globals;
    return known && known->dict == frame->frame->f_globals && known->chunk == sink.number;
}

/* As put_frame, for a CALL or a RESUME. */
HOT void put_entering(int op, Frame *frame)
{
    Code *code = frame->code;
    size_t size = code->operands_size;
    if (unlikely(!size || !knows_globals(frame))) return put_frame(op, frame);
    uint8_t *p = put_op(op);
    memcpy(p, code->operands, sizeof code->operands);
    sink.cursor = op == OP_CALL ? p + size : put_uint(p + size, frame->call);
}

HOT void put_call(Frame *frame)
{
    frame->call = recorder.step + 1;
    frame->chunk = sink.number;
    put_entering(OP_CALL, frame);
    if (likely(frame->code->slot_count <= FEW_SLOTS)) put_few_afresh(room(), frame);
    else record_afresh(frame);
}

/* `frame` is that of a generator which ran before, or NULL. Returns the new top frame, whose step is yet to begin. */
HOT Frame *push(Thread *thread, PyFrame *current, Code *code, Frame *frame, int start)
{
    Frame *parent = thread->top;
    int took_time = 1;
    if (likely(parent)) {
        int relayed = cut_step(parent);
        PyFrame *previous = current->previous;
        parent->result = NULL;
        parent->called = previous == parent->frame || (code->is_initializer && previous && previous->previous == parent->frame);
        took_time = !frame || !(relayed & parent->called);
    }
    make_way();
    if (took_time) note_time();
    int is_new = !frame || frame->chunk < first_chunk;
    if (!frame) frame = frame_new(code);
    frame->frame = current;
    frame->parent = parent;
    frame->pinned = -1;
    frame->start = start;
    frame->called = 0;
    thread->top = frame;
    if (is_new) {
        put_call(frame);
    } else {
        put_entering(OP_RESUME, frame);
        if (unlikely(frame->chunk != sink.number)) restate_locals(frame);
        else if (code->has_cells && frame->cells_seen != cell_stores) record_cells(frame);
    }
    return frame;
}

HOT void keep_result(Frame *caller, PyObject *value)
{
    Entry *entry = value && caller->code->instructions[caller->start].marks & MARK_RESULT_USED ? entry_find(object_block(value)) : NULL;
    caller->result = entry && entry->id ? value : NULL;
    if (caller->result) caller->result_block = object_block(value), caller->result_id = entry->id;
}

HOT Frame **suspended_place(PyFrame *real) { return &lately_suspended[(uintptr_t)real * 0x9E3779B97F4A7C15ULL >> 56]; }

/* The generator's entry holds the frame until either of them ends. */
HOT void suspend(Frame *frame)
{
    if (unlikely(!frame->generator)) {
        PyObject *generator = frame_generator(frame->frame);
        if (!generator) return frame_free(frame);
        Entry *entry = frame->generator = entry_of(generator);
        if (entry->role == ROLE_GENERATOR) ((Frame *)entry->data)->generator = NULL;
        entry->role = ROLE_GENERATOR;
        entry->data = frame;
    }
    frame->is_suspended = 1;
    *suspended_place(frame->frame) = frame;
}

HOT int pop(Thread *thread, int op, PyObject *value, int took_time)
{
    Frame *frame = thread->top, *parent = frame->parent;
    uint8_t *p = put_op(op), *end = op == OP_UNWIND ? p : put_common(p, value);
    sink.cursor = likely(end) ? end : p;
    if (unlikely(!end)) put_settled(value);
    thread->top = parent;
    if (parent && parent->called) keep_result(parent, op == OP_RETURN ? value : NULL);
    if (op == OP_YIELD) suspend(frame);
    else frame_free(frame);
    if (took_time) note_time();
    return continue_step(thread);
}

HOT Thread *running_thread(void)
{
    Thread *thread = this_thread;
    return likely(thread && !thread->foreign) ? thread : thread_adopt();
}

#endif
