/* Holds the small operations that run at every step and call. They are inlined, as a function call would double their cost. */
#ifndef RT_NATIVE_STEPS_H
#define RT_NATIVE_STEPS_H

#include "native.h"

#pragma GCC visibility push(hidden)

extern uint32_t first_chunk; /* of this process's own log */
extern long coarse_time;

void log_time(void);
void put_frame(int op, Frame *frame);
void next_chunk(void);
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
    struct timespec now;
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
    frame->start = open->start;
    frame->entry = open->entry;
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

HOT void record_block(Frame *frame, Block *block)
{
    if (block->work & WORK_EFFECTS && !(frame->called && block->call_effects == block->effect_count)) record_effects(frame, block);
    if (unlikely(block->work & WORK_FOLLOWED)) record_followed(frame, block);
    if (block->work & WORK_SLOTS) record_slots(frame, block);
    if (block->work & WORK_CELLS) {
        if (frame->cells_seen != cell_stores) record_cells(frame);
        frame->cells_seen = cell_stores += block->stores_cell;
    }
}

HOT void end_step(Frame *frame, int end, int how)
{
    if (unlikely(!recorder.token)) return;
    Block *block = closed_block(frame->code, recorder.open, end, how);
    name_step(block);
    if (block->work) record_block(frame, block);
}

/* Other recorded code is about to run while this frame is in the middle of an instruction. */
HOT void cut_step(Frame *frame)
{
    int position = position_of(frame);
    end_step(frame, position, END_DURING);
    frame->start = position;
    frame->called = 0;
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
    record_afresh(frame);
}

/* `frame` is that of a generator which ran before, or NULL. */
HOT int push(Thread *thread, Code *code, Frame *frame, int start, int entry)
{
    PyFrame *current = *current_frame_of(thread->state), *previous = current->previous;
    Frame *parent = thread->top;
    if (parent) {
        cut_step(parent);
        parent->result = NULL;
        parent->called = previous == parent->frame || (code->is_initializer && previous && previous->previous == parent->frame);
    }
    make_way();
    note_time();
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
        if (frame->chunk != sink.number) restate_locals(frame);
        else if (code->has_cells && frame->cells_seen != cell_stores) record_cells(frame);
    }
    return begin_step(frame, start, entry);
}

HOT void keep_result(Frame *caller, PyObject *value)
{
    Entry *entry = value && caller->code->instructions[caller->start].marks & MARK_RESULT_USED ? entry_find(object_block(value)) : NULL;
    caller->result = entry && entry->id ? value : NULL;
    if (caller->result) caller->result_block = object_block(value), caller->result_id = entry->id;
}

HOT int pop(Thread *thread, int op, PyObject *value)
{
    Frame *frame = thread->top;
    sink.cursor = put_op(op);
    if (value) {
        put_value(value);
        settle();
    }
    thread->top = frame->parent;
    if (thread->top && thread->top->called) keep_result(thread->top, op == OP_RETURN ? value : NULL);
    PyObject *generator = op == OP_YIELD ? frame_generator(frame->frame) : NULL;
    if (generator) {
        Entry *entry = entry_of(generator);
        entry->role = ROLE_GENERATOR;
        entry->data = frame;
    } else {
        frame_free(frame);
    }
    note_time();
    return continue_step(thread);
}

HOT Frame *take_suspended(Thread *thread)
{
    PyObject *generator = frame_generator(*current_frame_of(thread->state));
    Entry *entry = generator ? entry_find(object_block(generator)) : NULL;
    if (!entry || entry->role != ROLE_GENERATOR) return NULL;
    entry->role = ROLE_NONE;
    return entry->data;
}

HOT Thread *running_thread(void)
{
    Thread *thread = this_thread;
    return likely(thread && !thread->foreign) ? thread : thread_adopt();
}

#endif
