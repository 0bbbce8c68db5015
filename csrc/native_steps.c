/* The sys.monitoring callbacks. Each ends the open step, writes what it changed, and begins the next. */
#include "native.h"

#define CALLBACK(name) static PyObject *name(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
#define POSITION(argument) ((int)(small_int(argument) >> 1))

Recorder recorder = {.step = -1, .alarm = INT64_MAX, .stop = INT64_MAX, .limit = INT64_MAX};
PyObject *DISABLE;

static uint32_t first_chunk; /* of this process's own log */
static int64_t logged_time;

static inline int position_of(Frame *frame)
{
    int position = frame->pinned >= 0 ? frame->pinned : frame_position(frame->frame);
    if (unlikely(position < 0 || position >= frame->code->size)) return frame->start;
    Instruction *at = &frame->code->instructions[position];
    return at->marks & MARK_RESUME ? frame->start : at->first;
}

int code_line(Frame *frame) { return Py_MAX(frame->code->instructions[position_of(frame)].line, 0); }

static inline void note_time(void)
{
    static long last;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (likely(now.tv_nsec == last)) return;
    last = now.tv_nsec;
    int64_t time = (int64_t)(now_ns() - events.started) / 1000000;
    uint8_t record[18];
    if (time > logged_time) sink_append(STREAM_TIMES, record, put_uint(put_uint(record, recorder.step + 1), logged_time = time) - record);
}

static inline uint32_t globals_id(Frame *frame)
{
    Namespace *known = frame->code->globals;
    if (unlikely(!known || known->dict != frame->frame->f_globals || known->chunk != sink.number))
        known = frame->code->globals = namespace_of(frame->frame->f_globals);
    return known->id;
}

static inline void put_frame(int op, Frame *frame)
{
    uint32_t globals = globals_id(frame);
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

static inline void publish(void)
{
    __atomic_signal_fence(__ATOMIC_RELEASE);
    sink.slot->length = (uint64_t)(sink.cursor - sink.base);
    sink.slot->end_step = (uint64_t)recorder.step + 1;
}

COLD static void next_chunk(void)
{
    publish();
    sink_next_chunk(recorder.step + 1);
    restate_threads();
}

static inline void make_way(void)
{
    if (unlikely(sink.cursor > sink.full)) next_chunk();
}

void recorder_set_alarm(void) { recorder.alarm = Py_MIN(recorder.stop, recorder.limit); }

COLD static int sound_alarm(Frame *frame)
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

/* The token first names an open block, which is what a crash leaves. The step's end puts the real one there. */
static inline void open_step(Frame *frame, int start, int entry)
{
    frame->start = start;
    frame->entry = entry;
    Code *code = frame->code;
    Block *block = recorder.open = block_of(&code->instructions[start].blocks, code, start, BLOCK_KEY(0, END_OPEN, entry));
    uint8_t *token = recorder.token = room();
    memcpy(token, block->token, 5);
    sink.cursor = token + 5;
    recorder.step++;
    publish();
}

static inline int begin_step(Frame *frame, int start, int entry)
{
    open_step(frame, start, entry);
    return unlikely(recorder.step >= recorder.alarm) ? sound_alarm(frame) : 0;
}

static inline void end_step(Frame *frame, int end, int how)
{
    if (unlikely(!recorder.token)) return;
    Block *block = block_of(&recorder.open->closed, frame->code, frame->start, BLOCK_KEY(end, how, frame->entry));
    memcpy(recorder.token, block->token, 5);
    recorder.token = NULL;
    if (block->slot_count | block->effect_count | frame->code->has_cells) record_block(frame, block);
}

/* Other recorded code is about to run while this frame is in the middle of an instruction. */
static inline void cut_step(Frame *frame)
{
    int position = position_of(frame);
    end_step(frame, position, END_DURING);
    frame->start = position;
    frame->called = 0;
}

static inline int continue_step(Thread *thread)
{
    if (!thread->top) return publish(), 0;
    make_way();
    return begin_step(thread->top, thread->top->start, ENTRY_CONTINUES);
}

/* Make this thread's stack the current one in the log. */
int recorder_enter(Thread *thread)
{
    if (hooks_active && !thread->foreign && thread != holder) baton_take(thread);
    if (thread == recorder.thread || !recorder.stepping) return 0;
    if (recorder.thread->top && !Py_IsFinalizing()) cut_step(recorder.thread->top);
    recorder.token = NULL;
    recorder.thread = thread;
    sink.cursor = put_uint(put_op(OP_THREAD), thread->number);
    return continue_step(thread);
}

static inline Frame *frame_new(Code *code)
{
    Frame *frame = code->spare;
    if (likely(frame)) code->spare = frame->parent;
    else (frame = allocate(sizeof(Frame) + code->slot_count * sizeof(Shadow)))->code = code;
    return frame;
}

void frame_free(Frame *frame)
{
    frame->parent = frame->code->spare;
    frame->code->spare = frame;
}

static inline void put_call(Frame *frame)
{
    frame->call = recorder.step + 1;
    frame->chunk = sink.number;
    put_frame(OP_CALL, frame);
    record_afresh(frame);
}

/* `frame` is that of a generator which ran before, or NULL. */
static inline int push(Thread *thread, Code *code, Frame *frame, int start, int entry)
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
        put_frame(OP_RESUME, frame);
        if (frame->chunk != sink.number) restate_locals(frame);
        else if (code->has_cells) record_cells(frame);
    }
    return begin_step(frame, start, entry);
}

static inline void keep_result(Frame *caller, PyObject *value)
{
    Entry *entry = value && caller->code->instructions[caller->start].marks & MARK_RESULT_USED ? entry_find(object_block(value)) : NULL;
    caller->result = entry && entry->id ? value : NULL;
    if (caller->result) caller->result_block = object_block(value), caller->result_id = entry->id;
}

static inline int pop(Thread *thread, int op, PyObject *value)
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

static Frame *take_suspended(Thread *thread)
{
    PyObject *generator = frame_generator(*current_frame_of(thread->state));
    Entry *entry = generator ? entry_find(object_block(generator)) : NULL;
    if (!entry || entry->role != ROLE_GENERATOR) return NULL;
    entry->role = ROLE_NONE;
    return entry->data;
}

static inline Thread *running_thread(void)
{
    Thread *thread = this_thread;
    return likely(thread && !thread->foreign) ? thread : thread_adopt();
}

/* The running frame is not the top one: another thread ran, or greenlets swapped stacks, or its start went unseen.
 * Returns 1 if the top frame is now the running one, 0 if that is not recorded, and -1 on an exception. */
COLD static int catch_up(Thread *thread, PyObject *object, int position)
{
    Code *code = code_find(object);
    if (!code || !recorder.stepping) return 0;
    if (recorder_enter(thread) < 0) return -1;
    PyFrame *current = *current_frame_of(thread->state);
    Frame *known = thread->top;
    while (known && (known->frame != current || known->code != code)) known = known->parent;
    if (!known) return push(thread, code, take_suspended(thread), code->instructions[position].first, ENTRY_CONTINUES) < 0 ? -1 : 1;
    while (thread->top != known) {
        end_step(thread->top, thread->top->start, END_DURING);
        if (pop(thread, OP_UNWIND, NULL) < 0) return -1;
    }
    return 1;
}

static inline int on_top(Thread *thread, PyObject *object, int position)
{
    Frame *top = thread->top;
    if (likely(thread == recorder.thread && top && top->frame == *current_frame_of(thread->state))) return 1;
    return catch_up(thread, object, position);
}

static inline PyObject *finish(int status) { return status < 0 ? NULL : Py_None; }

COLD static int attend_at(Thread *thread, int position)
{
    Frame *top = thread->top && thread->top->frame == *current_frame_of(thread->state) ? thread->top : NULL;
    if (top) top->pinned = position;
    int status = attend(thread, 1);
    if (top && status == 0) top->pinned = -1;
    return status;
}

static inline int count_tick(Thread *thread, int position)
{
    return events.counting && unlikely(tick(thread)) ? attend_at(thread, position) : 0;
}

static inline PyObject *enter(PyObject *const *args, int resumes)
{
    Thread *thread = running_thread();
    Code *code = code_find(args[0]);
    if (unlikely(!code) && !resumes && code_meet(thread, args[0], &code) < 0) return NULL;
    if (unlikely(!code || !code->instructions)) return Py_NewRef(DISABLE);
    if (count_tick(thread, 0) < 0) return NULL;
    if (!recorder.stepping) return Py_None;
    if (unlikely(thread != recorder.thread) && recorder_enter(thread) < 0) return NULL;
    Instruction *resume = &code->instructions[POSITION(args[1])];
    int entry = !resumes || code->instructions[resume->next].line != resume->line ? ENTRY_NEW_LINE : 0;
    return finish(push(thread, code, resumes ? take_suspended(thread) : NULL, resume->next, entry));
}

CALLBACK(on_start) { return enter(args, 0); }
CALLBACK(on_resume) { return enter(args, 1); }

CALLBACK(on_throw)
{
    Thread *thread = running_thread();
    Code *code = recorder.stepping ? code_find(args[0]) : NULL;
    if (!code) return Py_None;
    if (recorder_enter(thread) < 0) return NULL;
    return finish(push(thread, code, take_suspended(thread), code->instructions[POSITION(args[1])].first, ENTRY_CONTINUES));
}

static inline PyObject *leave(PyObject *const *args, int op)
{
    Thread *thread = running_thread();
    int position = POSITION(args[1]), found = on_top(thread, args[0], position);
    if (unlikely(found <= 0)) return finish(found);
    end_step(thread->top, thread->top->code->instructions[position].first, op == OP_UNWIND ? END_DURING : END_AFTER);
    return finish(pop(thread, op, op == OP_UNWIND ? NULL : args[2]));
}

CALLBACK(on_return) { return leave(args, OP_RETURN); }
CALLBACK(on_yield) { return leave(args, OP_YIELD); }
CALLBACK(on_unwind) { return leave(args, OP_UNWIND); }

static inline int go_to(Thread *thread, PyObject *object, int from, int to, int new_line)
{
    int found = on_top(thread, object, from);
    if (unlikely(found <= 0)) return found;
    end_step(thread->top, 0, END_NATURAL);
    make_way();
    return begin_step(thread->top, to, new_line ? ENTRY_NEW_LINE : 0);
}

static inline Code *code_running(Thread *thread, PyObject *object)
{
    return likely(thread->top && (PyObject *)thread->top->code->object == object) ? thread->top->code : code_find(object);
}

CALLBACK(on_branch)
{
    Thread *thread = running_thread();
    Code *code = code_running(thread, args[0]);
    int from = POSITION(args[1]), to = POSITION(args[2]);
    if (unlikely(!code || to >= code->size)) return Py_None;
    Instruction *source = &code->instructions[from], *target = &code->instructions[to];
    if (unlikely(!(source->marks & MARK_BRANCH))) return Py_None; /* `async for`, which only 3.14 reports */
    if ((source->marks & MARK_TICK || target->marks & MARK_TICK_HERE) && count_tick(thread, from) < 0) return NULL;
    return recorder.stepping ? finish(go_to(thread, args[0], from, target->first, source->line != target->line)) : Py_None;
}

CALLBACK(on_jump)
{
    Thread *thread = running_thread();
    Code *code = code_running(thread, args[0]);
    int from = POSITION(args[1]), to = POSITION(args[2]);
    if (!code) {
        /* The import system's loops depend on what is cached and installed, so they do not count. */
        const char *file = PyUnicode_DATA(((PyCodeObject *)args[0])->co_filename);
        if (to > from || !strncmp(file, "<frozen importlib", 17)) return Py_NewRef(DISABLE);
        return finish(count_tick(thread, from));
    }
    if (code->instructions[from].flow != FLOW_LOUD_JUMP) return Py_NewRef(DISABLE);
    if (count_tick(thread, from) < 0) return NULL;
    return recorder.stepping ? finish(go_to(thread, args[0], from, to, 1)) : Py_None;
}

CALLBACK(on_line)
{
    Thread *thread = running_thread();
    int position = frame_position(*current_frame_of(thread->state)), found = on_top(thread, args[0], position);
    if (found <= 0) return finish(found);
    Frame *frame = thread->top;
    Instruction *at = &frame->code->instructions[position];
    /* CPython skips an instruction's own event when its line's event is disabled just before it. */
    if (!recorder.lines && !(at->marks & MARK_SPLIT)) return frame->code->watcher ? Py_None : Py_NewRef(DISABLE);
    if (frame->start == at->first && recorder.token) return Py_None;
    end_step(frame, at->first, END_BEFORE);
    make_way();
    return finish(begin_step(frame, at->first, ENTRY_NEW_LINE));
}

CALLBACK(on_raise)
{
    Thread *thread = running_thread();
    int found = on_top(thread, args[0], POSITION(args[1]));
    if (found <= 0) return finish(found);
    Frame *frame = thread->top;
    /* The offset given is one too early when the exception comes from a callee. */
    Instruction *at = &frame->code->instructions[position_of(frame)];
    /* An iterator that ends is reported as a raise, but control goes on as usual. */
    if ((at->flow == FLOW_LOOP || at->flow == FLOW_SEND) && PyErr_GivenExceptionMatches(args[2], PyExc_StopIteration))
        return Py_None;
    end_step(frame, at->first, END_DURING);
    frame->pinned = -1;
    frame->start = at->first;
    Entry *entry = entry_of(args[2]);
    PyObject *traceback = ((PyBaseExceptionObject *)args[2])->traceback;
    int is_raised_here = traceback && !((PyTracebackObject *)traceback)->tb_next; /* an object may be raised anew */
    if (!entry->origin || is_raised_here) {
        entry->origin = recorder.step + 1;
        if (!PyErr_GivenExceptionMatches(args[2], PyExc_GeneratorExit)) rescan_variables(frame);
    }
    sink.cursor = put_int(put_int(put_op(OP_RAISE), entry->origin - 1), Py_MAX(at->line, 0));
    put_value(args[2]);
    settle();
    publish();
    return Py_None;
}

CALLBACK(on_reraise)
{
    Thread *thread = running_thread();
    int found = on_top(thread, args[0], POSITION(args[1]));
    if (found <= 0) return finish(found);
    Frame *frame = thread->top;
    /* RERAISE reports the place of the first raise; the others that pass an exception on report their own. */
    Instruction *at = &frame->code->instructions[POSITION(args[1])];
    int is_own = at->opcode == END_ASYNC_FOR || at->opcode == CLEANUP_THROW;
    end_step(frame, is_own ? at->first : 0, is_own ? END_DURING : END_NATURAL);
    frame->start = at->first;
    return Py_None;
}

CALLBACK(on_handled)
{
    Thread *thread = running_thread();
    int to = POSITION(args[1]), found = on_top(thread, args[0], to);
    if (found <= 0) return finish(found);
    Frame *frame = thread->top;
    cut_step(frame);
    make_way();
    int new_line = frame->code->instructions[to].line != frame->code->instructions[frame->start].line;
    return finish(begin_step(frame, to, new_line ? ENTRY_NEW_LINE : 0));
}

CALLBACK(on_instruction)
{
    Code *code = code_find(args[0]);
    if (!code || !code->watcher) return Py_None;
    if (recorder_enter(running_thread()) < 0) return NULL;
    PyObject *watcher = Py_NewRef(code->watcher), *result = run_in_runtime(watcher, args, 2, NULL);
    Py_DECREF(watcher);
    return result;
}

#define EXPORT(name) {#name, (PyCFunction)(void (*)(void))on_##name, METH_FASTCALL | METH_KEYWORDS, NULL}

PyMethodDef step_callbacks[] = {
    EXPORT(start), EXPORT(resume), EXPORT(throw), EXPORT(return), EXPORT(yield), EXPORT(unwind), EXPORT(branch),
    EXPORT(jump), EXPORT(line), EXPORT(raise), EXPORT(reraise), EXPORT(handled), EXPORT(instruction), {NULL},
};

/* Skip the builtin's usual way in: it costs time, and its recursion check would raise into a deep program. */
void callback_shorten(PyObject *callback)
{
    PyCFunctionObject *function = (PyCFunctionObject *)callback;
    function->vectorcall = (vectorcallfunc)(void (*)(void))function->m_ml->ml_meth;
}

/* A new log has been opened. A child of os.fork counts its steps from zero, and the frames it inherits are its first
 * calls; a checkpoint goes on where it was. */
void recorder_restart(int from_zero)
{
    Thread *thread = recorder.thread = running_thread();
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
        open_step(*frame, position, ENTRY_CONTINUES);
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
    recorder.stepping = 0;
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
