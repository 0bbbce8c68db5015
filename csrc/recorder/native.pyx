# cython: binding=False, auto_pickle=False
# distutils: define_macros=CYTHON_COMPRESS_STRINGS=0
"""The compiled core of the traced process. replaytrace/runtime/_native.pyi documents it."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer
from cpython.dict cimport PyDict_Items
from cpython.exc cimport PyErr_SetFromErrno
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_AsTuple
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.limits cimport INT_MAX
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy

include "declarations.pxi"
include "plain.pxi"
include "places.pxi"

cdef Buffer fields
cdef list kept = []  # what C points into


cdef dict functions_of(PyMethodDef *definitions):
    cdef dict functions = {}
    while definitions.ml_name:
        functions[definitions.ml_name.decode()] = PyCFunction_New(definitions, NULL)
        definitions += 1
    return functions


callbacks = functions_of(step_callbacks)
for function in callbacks.values():
    callback_shorten(function)
globals().update(functions_of(hook_functions))
globals().update(functions_of(thread_functions))
globals().update(functions_of(redirect_functions))
globals().update(functions_of(libc_functions))


cdef PyObject *owned(value) noexcept:
    if value is None:
        return NULL
    Py_INCREF(value)
    return <PyObject *>value


# The life of the process

cdef void after_fork() noexcept nogil:
    # The child must not write to its parent's log. It records again only if the runtime opens one for it.
    global hooks_active
    sink_detach()
    threads_after_fork()
    hooks_active = 0


cdef void at_end() noexcept nogil:
    sink_close()


cdef void interpreter_clearing(capsule) noexcept:
    global hooks_active
    if hooks_active:
        succeeded(call_service("ending", "()"))
        PyErr_Clear()
    hooks_active = 0
    recorder_set(recorder.thread, False)


def prepare(dict given, disable):
    global services, DISABLE
    if not services:
        pthread_atfork(NULL, NULL, after_fork)
        Py_AtExit(at_end)
    given["globals"] = globals()
    services, DISABLE = owned(given), owned(disable)
    threads_start()
    recorder_set(main_thread, recorder.stepping)
    entries_start()
    variables_start()


def open_log(bytes prefix, uint64_t max_size, bint keep_steps, bint from_zero):
    failure = sink_open(prefix, max_size, keep_steps)
    identity_restart()
    if from_zero:
        events.started = now_ns()
        events.safepoints = events.inputs = 0
    recorder_restart(from_zero)
    return failure


def keep_newest(uint64_t steps):
    sink_keep_newest(steps)


def share_chunks(bytes table):
    kept.append(table)
    sink_share(<const ParentChunk *><const char *>table, len(table) // sizeof(ParentChunk))


def save_log():
    return sink_save(), now_ns() - events.started


def resume_log(bytes prefix, bint keep_steps, uint64_t elapsed):
    events.started = now_ns() - elapsed
    return sink_resume(prefix, keep_steps)


def close_log():
    recorder_set(recorder.thread, False)
    sink_close()


def set_detail(bint stepping, bint lines):
    recorder.lines = lines
    recorder_set(recorder.thread, stepping)
    codes_instrument_all()


def write_format_1():
    recorder.format_1 = 1


def follow_variables(tuple names):
    recorder.followed = owned(names)
    for code in codes_list():
        blocks_follow(code_find(code))


def watch_exec(builtins):
    texts_start(builtins)


def classifies(int opcode):
    return bool(opcode_is_classified(opcode))


def count_safepoints():
    events.counting = 1
    codes_instrument_all()


def intercept():
    global hooks_active
    hooks_active = 1
    state = <dict>PyInterpreterState_GetDict(PyInterpreterState_Get())
    if "replaytrace" not in state:
        state["replaytrace"] = PyCapsule_New(&hooks_active, NULL, interpreter_clearing)


def hide_boot():
    leave_boot()


def exit(int status, bint interrupted):
    exit_program(status, interrupted)


def die_with_parent():
    process_die_with_parent()


def fork():
    return c_fork()


def set_item(record, Py_ssize_t index, value):
    PyStructSequence_SetItem(record, index, owned(value))


# Hooks

def swap(owner, str name, handler):
    hook_swap(owner, name.encode(), handler, NULL)


def swap_native(owner, str name, str kind, handler=None, extra=None):
    swap_natively(owner, name.encode(), kind.encode(), handler, extra)


def as_method(function):
    return PyInstanceMethod_New(function)


def watch_prints(out, err):
    set_streams(out, err)


def program_frame():
    return frame_object(this_thread, NULL)


def hide_frames(BaseException error):
    strip_runtime_frames(error)


def replace_hashes(uint64_t seed, list objects, int format):
    identity_start(seed, objects, format)


def relocate_folders(list pairs):
    relocate_at(pairs)


def relocate_calls(bytes library):
    relocate_library(library)


def address_formatter():
    return <uintptr_t>&format_with_shown_addresses


def diverge():
    events.diverged = 1
    identity_diverge()


# Steps

def step():
    return recorder.step


def stop_at(int64_t step, callback):
    Py_XDECREF(recorder.on_stop)
    recorder.on_stop = owned(callback)
    recorder.stop = INT64_MAX if callback is None else step
    recorder_set_alarm()


def limit_steps(int64_t last):
    recorder.limit = last + (last < INT64_MAX)
    recorder_set_alarm()


def watch_instructions(code, callback):
    cdef Code *known = code_find(code)
    if not known:
        raise ValueError(f"{code.co_qualname} is not recorded")
    Py_XDECREF(known.watcher)
    known.watcher = owned(callback)
    code_instrument(known)


def assigned(name, owner):
    record_assigned(name, owner)


def refresh():
    recorder_refresh()


def join_frame(frame):
    cdef Code *code
    code_include(frame.f_code, &code)
    recorder_join(<PyFrameObject *>frame)


def end_steps():
    recorder_stop()


def in_scope(code):
    return code_find(code) != NULL


def codes():
    return codes_list()


def object_id(value):
    cdef Entry *entry = entry_find(object_block(value))
    return entry.id if entry and entry.id else None


def origin_step(BaseException error):
    cdef Entry *entry = entry_find(object_block(error))
    return entry.origin - 1 if entry else -1


# Events

cdef int pack_request(name, key, sent) except -1:
    fields.size = 0
    pack_into(&fields, name, 0)
    pack_into(&fields, key, 0)
    pack_into(&fields, sent, 0)
    return 0


cdef inline int own_step() except -1:
    # An input belongs to a step of the thread that asked for it.
    return recorder_enter(this_thread) if this_thread and this_thread.top else 0


def write_input(name, key, sent, ok, result, int64_t micros=-1):
    own_step()
    pack_request(name, key, sent)
    pack_into(&fields, ok, 0)
    pack_into(&fields, result, 0)
    log_input(micros, fields.data, fields.size)


def annotate(str name, payload):
    fields.size = 0
    pack_into(&fields, payload, 0)
    log_note(name.encode(), fields.data, fields.size)


def write_switches(int descriptor, bytes process):
    write_switches_to(descriptor, process)


def write_event(int kind, int operand):
    log_event(kind, operand)


def follow(bytes events_file, bytes recorded_identities):
    kept.append(recorded_identities)
    events_follow(events_file)
    identity_follow(recorded_identities, len(recorded_identities))


def set_mode(int mode):
    events_set_mode(mode)


def match_input(name, key, sent):
    run_until_input(this_thread)
    own_step()
    if events.mode != REPLAYING or events.kind != EVENT_INPUT:
        return None
    pack_request(name, key, sent)
    if fields.size > <size_t>(events.after - events.cursor) or memcmp(fields.data, events.cursor, fields.size):
        return None
    return events.cursor[fields.size] == 0xc3, unpack_range(events.cursor + fields.size + 1, events.after)


def peek_input():
    cdef Cursor cursor = Cursor(events.cursor, events.after)
    if events.kind != EVENT_INPUT:
        return None
    return (*[unpack_from(&cursor) for _ in range(5)], events.operand)


def pass_input(bint copy):
    if copy:
        log_input(events.operand, events.cursor, events.after - events.cursor)
    micros = events.operand
    events_advance()
    return micros


def events_left():
    return events.kind != EVENT_NONE


def add_safepoint():
    events.safepoints += 1


def set_alarm(int64_t safepoints):
    events.alarm = events.safepoints + safepoints


def safepoints_to_alarm():
    return events.alarm - events.safepoints


def set_chaos(uint64_t seed):
    events.chaos, events.seed = 1, seed
    events.alarm = 0


def watch_young_objects(int threshold):
    return find_young_count(threshold) != 0


def call_uncounted(function):
    cdef int count = events.young[0], was_enabled = PyGC_Disable()
    try:
        return function()
    finally:
        events.young[0] = count
        if was_enabled:
            PyGC_Enable()


def set_young_limit(limit):
    events.collect_limit = limit or INT_MAX
    events.young_limit = -1 if places.watching else events.collect_limit


# Threads

def new_thread():
    return thread_new()


def abandon_thread(int number):
    thread_abandon(thread_numbered(number))


def thread_number():
    return this_thread.number


def main_thread_number():
    return main_thread.number


def is_alive(int number):
    return thread_numbered(number) != NULL


def thread_numbers():
    cdef Thread *thread = threads
    numbers = []
    while thread:
        if not thread.foreign:
            numbers.append(thread.number)
        thread = thread.next
    return numbers


def set_ident(unsigned long ident):
    this_thread.ident = ident


def release_at_exit(thing):
    this_thread.exit_address = <void *>thing


def pass_to(int number):
    run_lock_pass(this_thread, thread_numbered(number))


def park(thing, double timeout):
    return thread_park(<void *>thing, timeout) > 0


def wake(thing):
    note_release(<void *>thing, 1)
    threads_wake(<void *>thing)


def release_count():
    return releases


def set_switch_interval(double seconds):
    global switch_interval
    switch_interval = <uint64_t>(min(seconds, 1e6) * 1e9)


def follow_extensions():
    follow_native_code()
