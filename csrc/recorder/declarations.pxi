# The parts of native.h that native.pyx uses.

cdef extern from "linux/process.h":
    void process_die_with_parent()

cdef extern from "recorder/native.h":
    ctypedef struct PyMethodDef:
        const char *ml_name
    object PyCFunction_New(PyMethodDef *, PyObject *)
    void PyStructSequence_SetItem(object, Py_ssize_t, PyObject *)
    void *PyInterpreterState_Get()
    PyObject *PyInterpreterState_GetDict(void *)
    object PyInstanceMethod_New(object)
    void PyErr_Clear()
    int PyGC_Disable()
    int PyGC_Enable()
    int Py_AtExit(void (*)() noexcept nogil)
    int pthread_atfork(void *, void *, void (*)() noexcept nogil)
    int c_fork "fork"()

    ctypedef struct Buffer:
        uint8_t *data
        size_t size
        size_t capacity
    uint8_t *buffer_room(Buffer *, size_t)
    uint8_t *put_32(uint8_t *, uint8_t, uint32_t)
    uint8_t *put_int(uint8_t *, int64_t)
    uint8_t *put_double(uint8_t *, double)
    uint8_t *put_array(uint8_t *, size_t)
    uint8_t *put_bin(uint8_t *, const void *, size_t)
    uint8_t *put_whole_text(uint8_t *, object)
    size_t TEXT_ROOM(object)
    const uint8_t *read_int(const uint8_t *, int64_t *)

    int sink_open(const char *, uint64_t, int)
    ctypedef struct ParentChunk:
        pass
    void sink_keep_newest(uint64_t)
    void sink_share(const ParentChunk *, size_t)
    int64_t sink_save()
    int sink_resume(const char *, int)
    void sink_detach() nogil
    void sink_close() nogil

    ctypedef struct Entry:
        int64_t origin
        uint32_t id
    uintptr_t object_block(object)
    Entry *entry_find(uintptr_t)
    void entries_start()
    void variables_start()

    ctypedef struct Thread:
        void *top
        void *exit_address
        int number, foreign
        unsigned long ident
        Thread *next
    Thread *this_thread
    Thread *threads
    Thread *main_thread
    uint64_t releases, switch_interval
    Thread *thread_numbered(int)
    void threads_start()
    void threads_after_fork() nogil
    int thread_new()
    void thread_abandon(Thread *)
    void run_lock_pass(Thread *, Thread *)
    void write_switches_to(int, const char *)
    void threads_wake(void *)
    int thread_park(void *, double) except -1
    void follow_native_code()
    uint64_t now_ns()

    enum: REPLAYING, EVENT_INPUT, EVENT_NONE
    ctypedef struct Events:
        int64_t safepoints, alarm, operand
        int young_limit, collect_limit, mode, counting, chaos, diverged, kind
        uint64_t seed, started, inputs
        int *young
        const uint8_t *cursor
        const uint8_t *after
    Events events
    int events_follow(const char *) except -1
    ctypedef struct Window:
        const uint8_t *base
        const uint8_t *at
        uint64_t offset
    const uint8_t *next_event(Window *)
    void events_advance()
    void events_set_mode(int)
    void log_event(int, int)
    void log_note(const char *, const uint8_t *, size_t)
    void log_input(int64_t, const uint8_t *, size_t)
    int run_until_input(Thread *) except -1
    int find_young_count(int)

    ctypedef struct Turn:
        int thread, preempted
        uint64_t place
        int64_t visits
    ctypedef struct Places:
        int watching, awaits_releases
        uint64_t target, seed
        int64_t target_visits, spread, turn_count
        Turn *turns
    Places places
    int64_t places_visits(uint64_t)
    void places_begin_turn(Thread *)
    void note_release(void *, int)
    object take_releases()

    ctypedef struct Recorder:
        int64_t step, stop, limit
        Thread *thread
        int stepping, lines, format_1
        PyObject *followed
        PyObject *on_stop
    ctypedef struct Code:
        PyObject *watcher
    Recorder recorder
    void recorder_set(Thread *thread, bint stepping)
    PyObject *DISABLE
    PyMethodDef step_callbacks[]
    PyMethodDef hook_functions[]
    PyMethodDef thread_functions[]
    PyMethodDef redirect_functions[]
    PyMethodDef libc_functions[]
    Code *code_find(object)
    int code_instrument(Code *) except -1
    int codes_instrument_all() except -1
    object codes_list()
    int recorder_enter(Thread *) except -1
    void recorder_restart(int)
    void recorder_refresh()
    void record_assigned(object name, object owner)
    void blocks_follow(Code *code)
    int opcode_is_classified(int opcode) except -1
    void texts_start(object builtins)
    ctypedef struct PyFrameObject:
        pass
    void recorder_join(PyFrameObject *)
    void recorder_stop()
    int code_include(object, Code **) except -1
    void callback_shorten(object)
    void recorder_set_alarm()

    int hooks_active
    PyObject *services
    void *hook_swap(object, const char *, object, void *) except NULL
    int swap_natively(object, const char *, const char *, object, object) except -1
    PyObject *call_service(const char *, const char *, ...)
    int succeeded(PyObject *)
    object frame_object(Thread *, void *)
    void strip_runtime_frames(object)
    void set_streams(object, object)
    void leave_boot()
    void exit_program(int, int)

    void relocate_at "relocate_folders"(object)
    void relocate_library(const char *)
    int identity_start(uint64_t, object, int) except -1
    object format_with_shown_addresses(const char *, ...)
    void identity_follow(const uint8_t *, size_t)
    void identity_diverge()
    void identity_restart()

cdef extern from "linux/window.h":
    int window_open(Window *, const char *)
    void window_close(Window *)
