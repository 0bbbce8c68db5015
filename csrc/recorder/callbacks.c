/* The sys.monitoring callbacks. Each ends the open step, writes what it changed, and begins the next. */
#include "steps.h"

#define CALLBACK(name) static PyObject *name(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
#define POSITION(offset) ((int)(small_natural(offset) >> 1))

HOT int on_top(Thread *thread, PyObject *object, int position)
{
    Frame *top = thread->top;
    if (likely(thread == recorder.thread && top && top->frame == *current_frame_of(thread->state))) return 1;
    return catch_up(thread, object, position);
}

HOT PyObject *finish(int status) { return status < 0 ? NULL : Py_None; }

COLD static int attend_at(Thread *thread, int position)
{
    Frame *top = thread->top && thread->top->frame == *current_frame_of(thread->state) ? thread->top : NULL;
    if (top) top->pinned = position;
    int status = attend(thread, 1);
    if (top && status == 0) top->pinned = -1;
    return status;
}

HOT int count_safepoint(Thread *thread, int position)
{
    return events.counting && unlikely(safepoint(thread)) ? attend_at(thread, position) : 0;
}

/* Whether an event needs none of the rare work: no change of thread, and no safepoint to attend to. */
HOT int is_routine(Thread *thread)
{
    return thread == recorder.quick && (!events.counting || next_safepoint_is_quiet(thread));
}

APART static PyObject *enter_afresh(PyObject *const *args, int resumes)
{
    Thread *thread = running_thread();
    Code *code = code_find(args[0]);
    if (!code && !resumes && code_meet(thread, args[0], &code) < 0) return NULL;
    if (!code || !code->instructions) return Py_NewRef(DISABLE);
    if (count_safepoint(thread, 0) < 0) return NULL;
    if (!recorder.stepping) return Py_None;
    if (thread != recorder.thread && recorder_enter(thread) < 0) return NULL;
    Instruction *resume = &code->instructions[POSITION(args[1])];
    int entry = !resumes || code->instructions[resume->next].line != resume->line ? ENTRY_NEW_LINE : 0;
    Frame *frame = push(thread, *current_frame_of(thread->state), code, resumes ? take_suspended(thread) : NULL, resume->next);
    return finish(begin_block(frame, *(resumes ? &resume->after : &code->first) = open_block(code, resume->next, entry)));
}

CALLBACK(on_start)
{
    Thread *thread = this_thread;
    Code *code = code_find(args[0]);
    Block *first = code ? code->first : NULL;
    if (unlikely(!first || !is_routine(thread))) return enter_afresh(args, 0);
    events.safepoints += events.counting;
    return finish(begin_block(push(thread, *current_frame_of(thread->state), code, NULL, first->start), first));
}

CALLBACK(on_resume)
{
    Thread *thread = this_thread;
    if (unlikely(!is_routine(thread))) return enter_afresh(args, 1);
    PyFrame *current = *current_frame_of(thread->state);
    Frame *frame = *suspended_place(current);
    Block *next = frame && frame->frame == current && frame->is_suspended ? frame->code->instructions[POSITION(args[1])].after : NULL;
    if (unlikely(!next)) return enter_afresh(args, 1);
    events.safepoints += events.counting;
    frame->is_suspended = 0;
    return finish(begin_block(push(thread, current, frame->code, frame, next->start), next));
}

CALLBACK(on_throw)
{
    Thread *thread = running_thread();
    Code *code = recorder.stepping ? code_find(args[0]) : NULL;
    if (!code) return Py_None;
    if (recorder_enter(thread) < 0) return NULL;
    return finish(push_at(thread, code, take_suspended(thread), code->instructions[POSITION(args[1])].first));
}

HOT PyObject *leave(PyObject *const *args, int op)
{
    Thread *thread = this_thread;
    int position = POSITION(args[1]);
    if (unlikely(thread != recorder.quick || !thread->top || thread->top->frame != *current_frame_of(thread->state))) {
        int found = on_top(thread = running_thread(), args[0], position);
        if (found <= 0) return finish(found);
    }
    if (op != OP_UNWIND) return finish(pop(thread, op, args[2], end_last_step(thread->top, position) || op == OP_RETURN));
    /* CPython 3.13.0 gives a wild offset after a jump's callback has raised, as a signal handler's exception makes it. */
    Frame *frame = thread->top;
    end_step(frame, position < frame->code->size ? frame->code->instructions[position].first : position_of(frame), END_DURING);
    return finish(pop(thread, op, NULL, 1));
}

CALLBACK(on_return) { return leave(args, OP_RETURN); }
CALLBACK(on_yield) { return leave(args, OP_YIELD); }
CALLBACK(on_unwind) { return leave(args, OP_UNWIND); }

HOT Code *code_running(Thread *thread, PyObject *object)
{
    return likely(thread->top && (PyObject *)thread->top->code->object == object) ? thread->top->code : code_find(object);
}

APART static PyObject *branch_afresh(PyObject *const *args)
{
    Thread *thread = running_thread();
    Code *code = code_running(thread, args[0]);
    int from = POSITION(args[1]), to = POSITION(args[2]);
    if (unlikely(!code || to >= code->size)) return Py_None;
    Instruction *source = &code->instructions[from], *target = &code->instructions[to];
    if (unlikely(!(source->marks & MARK_BRANCH))) return Py_None; /* `async for`, which only 3.14 reports */
    int safepoints = source->marks & MARK_SAFEPOINT || target->marks & MARK_SAFEPOINT_HERE;
    if (safepoints && count_safepoint(thread, from) < 0) return NULL;
    int found = recorder.stepping ? on_top(thread, args[0], from) : 0;
    if (found <= 0 || thread->top->code != code) return finish(found);
    Block *open = recorder.token ? recorder.open : NULL;
    Block *closed = open ? closed_block(code, open, 0, END_NATURAL) : NULL;
    end_step(thread->top, 0, END_NATURAL);
    make_way();
    Block *next = open_block(code, target->first, source->line != target->line ? ENTRY_NEW_LINE : 0);
    Edge *edges = open ? open->exits->edges : NULL;
    if (edges) edges[edges[0].next && edges[0].to != to] = (Edge){from, to, safepoints, closed, next};
    return finish(begin_block(thread->top, next));
}

APART static PyObject *follow_edge(Frame *frame, Edge *edge)
{
    record_changes(frame, edge->closed);
    make_way();
    return finish(begin_block(frame, edge->next));
}

HOT int is_clear_ahead(uint8_t *cursor) { return cursor <= sink.full && cursor <= sink.limit && recorder.step + 1 < recorder.alarm; }

/* The block stored locals, and changed nothing else. */
APART static PyObject *follow_edge_storing(Frame *frame, Edge *edge)
{
    uint8_t *cursor = likely(sink.cursor <= sink.limit) ? put_few_stored(sink.cursor, frame, edge->closed) : NULL;
    if (unlikely(!cursor)) return follow_edge(frame, edge);
    if (unlikely(!is_clear_ahead(cursor))) return sink.cursor = cursor, follow_edge(frame, edge);
    open_step_at(cursor, frame, edge->next);
    return Py_None;
}

/* Most steps end here, on an edge that is known. That way calls nothing unless the block changed something. */
CALLBACK(on_branch)
{
    Thread *thread = this_thread;
    if (unlikely(thread != recorder.quick || !recorder.token)) return branch_afresh(args);
    Frame *frame = thread->top;
    int to = POSITION(args[2]);
    Edge *edge = recorder.open->exits->edges;
    edge += edge->to != to;
    if (unlikely(edge->to != to || edge->from != POSITION(args[1]) || !edge->next)) return branch_afresh(args);
    if (unlikely(frame->frame != *current_frame_of(thread->state) || (PyObject *)frame->code->object != args[0]))
        return branch_afresh(args);
    if (edge->safepoints && events.counting) {
        if (unlikely(!next_safepoint_is_quiet(thread))) return branch_afresh(args);
        events.safepoints++;
    }
    name_step(edge->closed);
    int work = edge->closed->work & ~frame->called;
    if (work == WORK_SLOTS) return follow_edge_storing(frame, edge);
    if (work || unlikely(!is_clear_ahead(sink.cursor))) return follow_edge(frame, edge);
    open_step_at(sink.cursor, frame, edge->next);
    return Py_None;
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
        return finish(count_safepoint(thread, from));
    }
    if (code->instructions[from].flow != FLOW_LOUD_JUMP) return Py_NewRef(DISABLE);
    if (count_safepoint(thread, from) < 0) return NULL;
    int found = recorder.stepping ? on_top(thread, args[0], from) : 0;
    if (found <= 0) return finish(found);
    end_step(thread->top, 0, END_NATURAL);
    make_way();
    return finish(begin_step(thread->top, to, ENTRY_NEW_LINE));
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
    put_settled(args[2]);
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
