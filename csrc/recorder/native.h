/* Declares what the recorder's files share. docs/architecture.md explains the design, and docs/format.md the bytes. */
#ifndef RT_NATIVE_H
#define RT_NATIVE_H

#include "cpython/compat.h"

#include <pthread.h>
#include <semaphore.h>

#include "checksum.h"
#include "linux/thread_local.h"
#include "pack.h"

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define ASSUME(x) ((x) ? (void)0 : __builtin_unreachable())
#define COLD __attribute__((noinline, cold))
#define HOT static inline __attribute__((always_inline))
#define APART __attribute__((noinline)) /* so that its caller saves no registers for it */

#pragma GCC visibility push(hidden)

#include "sink.h"
#include "values.h"
#include "blocks.h"

/* threads.c: one thread runs at a time */

typedef struct Thread {
    PyThreadState *state;
    Frame *top;
    int runtime;           /* how many times over it is in runtime mode */
    PyFrame *program_frame; /* where it left the program */
    int program_depth;
    int ending; /* its state is about to be freed */
    int number, foreign, queued, blocked, no_preemption;
    unsigned long ident;
    uint64_t inputs;
    clockid_t cpu_clock;
    void *parked_on, *exit_address; /* what it waits for, and what its end releases */
    uint64_t parked_since, looks_at; /* its place among those parked, or 0 once woken; when its wait for the run lock ends */
    uint64_t place; /* of its last safepoint, while places are watched */
    int64_t visits, blocked_turn; /* how often it has been there; the turn, from 1, that it ended by blocking */
    sem_t wake;
    pthread_cond_t turn;
    struct Thread *next, *next_queued;
} Thread;

extern THREAD_LOCAL Thread *this_thread;
extern Thread *threads, *main_thread, *volatile holder;
extern int parked_count;
extern uint64_t releases, switch_interval;

Thread *thread_adopt(void);
Thread *thread_numbered(int number);
void threads_start(void);
void threads_after_fork(void);
int thread_new(void);
void run_lock_release(Thread *thread);
void run_lock_take(Thread *thread);
void run_lock_claim(Thread *thread);
void run_lock_pass(Thread *thread, Thread *next);
void write_switches_to(int descriptor, const char *process);
void run_lock_offer(Thread *thread);
int run_lock_wanted(void);
void run_lock_wait(Thread *thread);
void thread_bind(Thread *thread);
void thread_abandon(Thread *thread);
int thread_park(void *address, double timeout);
void threads_wake(void *address);
void threads_wake_one(void *address);
uint64_t now_ns(void);
uint64_t chaos_random(void);

/* events.c: inputs, and the points at which threads switch, signals arrive and garbage is collected */

enum { RECORDING, REPLAYING, SIMULATING };
enum { EVENT_INPUT, EVENT_SWITCH, EVENT_SIGNAL, EVENT_COLLECT, EVENT_NOTE, EVENT_NONE };

/* The part of a file that is mapped: `size` bytes from `offset`, of `total`. Reading has come as far as `at`. */
typedef struct {
    const uint8_t *base, *at;
    size_t size;
    uint64_t offset, total;
} Window;

typedef struct {
    int64_t safepoints;
    volatile int64_t alarm; /* a safepoint at or past this needs attention */
    volatile int *young;    /* the collector's count of young objects */
    int young_limit, collect_limit; /* the first is -1 while every safepoint needs attention */
    int mode, counting, chaos, diverged, order_is_lost;
    uint64_t seed, started, inputs; /* `inputs` counts those in the log being written */
    int kind; /* of the event that a rerun expects next */
    int64_t due, operand; /* for an input, the operand is its time */
    const uint8_t *cursor, *after;
} Events;

extern Events events;
const uint8_t *next_event(Window *window);
int events_follow(const char *path);
void events_advance(void);
void events_after_fork(void);
void events_set_mode(int mode);
void log_event(int kind, int operand);
void log_note(const char *name, const uint8_t *payload, size_t size);
uint8_t *begin_input(int64_t micros, size_t size);
void end_input(uint8_t *end);
#define LONG_INPUT (64 << 10)
void end_input_with(uint8_t *p, const void *data, size_t size);
void log_input(int64_t micros, const uint8_t *fields, size_t size);
int run_until_input(Thread *thread);
int attend(Thread *thread, int anywhere);
int deliver_signal(Thread *thread, int number);
int deliver_pending_signal(Thread *thread);
int signal_arrived(int number);
int find_young_count(int threshold);

HOT int next_safepoint_is_quiet(Thread *thread)
{
    return thread == holder && events.safepoints + 1 < events.alarm && *events.young <= events.young_limit;
}

/* Count one, and tell whether `attend` must be called. */
static inline int safepoint(Thread *thread)
{
    return thread != holder || ++events.safepoints >= events.alarm || *events.young > events.young_limit;
}

/* places.c: safepoints named by their place in the source */

enum { PLACE_DRAWN = 1, PLACE_TARGET };

typedef struct {
    int thread, preempted;
    uint64_t place; /* where the turn ended, or 0 if the thread never went on */
    int64_t visits;
} Turn;

typedef struct {
    int watching, awaits_releases;
    uint64_t target, seed;
    int64_t target_visits, spread; /* a place's n-th visit ends the turn with a chance of 1 in n * spread */
    Thread *visitor;               /* the thread that is being attended to at a safepoint */
    Turn *turns;
    int64_t turn_count;
} Places;

extern Places places;
int places_visit(Thread *thread);
int64_t places_visits(uint64_t place);
void places_begin_turn(Thread *thread);
void note_release(void *address, int to_all);
PyObject *take_releases(void);

/* callbacks.c, steps.c and scope.c: from events to steps */

typedef struct {
    int64_t step, alarm, stop, limit; /* `alarm` is the earlier of the other two */
    Thread *thread;                   /* whose stack is current in the log */
    Thread *quick;                    /* the same, if its events may take the short ways; or else no thread */
    uint8_t *token;                   /* of the open step, or NULL */
    Block *open;
    int stepping, lines;
    int format_1;       /* a rerun of such a recording must write its steps as that format's recorder did */
    PyObject *followed; /* the names of the variables to check after every step, or NULL */
    PyObject *on_stop;
} Recorder;

extern Recorder recorder;
extern PyObject *DISABLE;
extern PyMethodDef step_callbacks[], hook_functions[], thread_functions[];

/* Keyed by identity, because code objects of different files can compare equal. They are kept alive. */
extern Code **code_table;
extern size_t code_mask;

HOT Code **code_place(PyObject *object)
{
    size_t i = (uintptr_t)object * 0x9E3779B97F4A7C15ULL >> 32 & code_mask;
    while (code_table[i] && (PyObject *)code_table[i]->object != object) i = (i + 1) & code_mask;
    return &code_table[i];
}

HOT Code *code_find(PyObject *object) { return *code_place(object); }

int code_meet(Thread *thread, PyObject *object, Code **found);
int code_include(PyObject *object, Code **found);
int code_instrument(Code *code);
int codes_instrument_all(void);
int recorder_enter(Thread *thread);
void recorder_restart(int from_zero);
void recorder_set_alarm(void);
void recorder_set(Thread *thread, int stepping);
void recorder_refresh(void);

/* texts.c: the source that is given to exec */

void texts_start(PyObject *builtins);
PyObject *text_starting(void);
void recorder_join(PyFrameObject *frame);
void recorder_stop(void);
void callback_shorten(PyObject *callback);
int code_line(Frame *frame);

/* hooks.c: swapped functions and runtime mode */

typedef struct Hook Hook;
typedef void *(*AnyFunction)(void *, void *, void *, void *, void *);
typedef void *(*NativeHandler)(Hook *, void *, void *, void *, void *, void *);

struct Hook {
    AnyFunction original;
    NativeHandler native;
    PyObject *real, *handler, *extra;
    int flags, is_method;
};

/* Applies the macro `m` to 256 hexadecimal numbers that begin with `n`, to make that many distinct C functions. */
#define SIXTEEN(m, n) m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7) m(n##8) m(n##9) m(n##a) m(n##b) m(n##c) m(n##d) m(n##e) m(n##f)
#define PAGE_OF_STUBS(m, n) SIXTEEN(m, n##0) SIXTEEN(m, n##1) SIXTEEN(m, n##2) SIXTEEN(m, n##3) SIXTEEN(m, n##4) SIXTEEN(m, n##5) \
    SIXTEEN(m, n##6) SIXTEEN(m, n##7) SIXTEEN(m, n##8) SIXTEEN(m, n##9) SIXTEEN(m, n##a) SIXTEEN(m, n##b) SIXTEEN(m, n##c) \
    SIXTEEN(m, n##d) SIXTEEN(m, n##e) SIXTEEN(m, n##f)

extern int hooks_active;
extern PyObject *services; /* the runtime's Python side, by name */

Hook *hook_swap(PyObject *owner, const char *name, PyObject *handler, NativeHandler native);
void strip_runtime_frames(PyObject *error);
void slot_swap(PyTypeObject *type, size_t offset, const char *name, void *replacement);
PyObject *run_in_runtime(PyObject *function, PyObject *const *args, size_t count, PyObject *names);
PyObject *run_in_program(PyObject *function, PyObject *const *args, size_t count, PyObject *names);
PyObject *call_service(const char *name, const char *format, ...);

static inline int succeeded(PyObject *result)
{
    Py_XDECREF(result);
    return result ? 0 : -1;
}

#define run_service(...) succeeded(call_service(__VA_ARGS__))

PyObject *frame_object(Thread *thread, PyFrame *frame);
PyObject *codes_list(void);
void set_streams(PyObject *out, PyObject *err);
void leave_boot(void);
void exit_program(int status, int interrupted);
int swap_natively(PyObject *owner, const char *name, const char *kind, PyObject *handler, PyObject *extra);

typedef struct {
    PyObject *const *values;
    Py_ssize_t count;
    PyObject *names, *keywords;
} Arguments;

Arguments arguments_of(Hook *hook, void **b, void *c, void *d, void *e);
int hook_may_log(void);
void *hook_call_python(Hook *hook, void *a, void *b, void *c, void *d, void *e);

/* Those of inputs.c. */
void *log_clock(Hook *hook, void *a, void *b, void *c, void *d, void *e);
void *log_read(Hook *hook, void *a, void *b, void *c, void *d, void *e);
void *log_read_into(Hook *hook, void *a, void *b, void *c, void *d, void *e);
void *log_row(Hook *hook, void *a, void *b, void *c, void *d, void *e);

/* Those of traffic.c. After `CALL_MADE`, the handler in Python gets the result and errno in place of a second call. */
enum { CALL_LEFT, CALL_SERVED, CALL_MADE };
typedef int (*CallShortcut)(PyObject *extra, void *original, const long *words, long *result);
NativeHandler traffic_handler(const char *kind);
CallShortcut traffic_shortcut(const char *kind);

static inline int in_program(void)
{
    Thread *thread = this_thread;
    return hooks_active && thread && !thread->runtime && !thread->foreign;
}

/* linux/linkage.c and redirects.c: the calls that native libraries make */

typedef struct {
    size_t visited;
    unsigned long long unloads;
} LibraryWalk;

/* Returns the function to put in this place of a library's table, or NULL to leave it. */
typedef void *(*Chooser)(const char *name, void **place, int imported, void *data);

extern PyMethodDef redirect_functions[], libc_functions[];

void follow_native_code(void);
PyObject *linkage_new_libraries(LibraryWalk *walk);
void linkage_patch(const char *library, Chooser choose, void *data);
void *linkage_find(const char *library, const char *name);
const char *linkage_library_at(void *address);

/* relocation.c: libraries that lie elsewhere than in the recording */

void relocate_folders(PyObject *pairs);
void relocate_library(const char *library);

/* identity.c: hashes and addresses */

int identity_start(uint64_t seed, PyObject *objects, int format);
PyObject *format_with_shown_addresses(const char *format, ...);
void identity_follow(const uint8_t *data, size_t size);
void identity_diverge(void);
void identity_restart(void);
void *shown_id(Hook *hook, void *a, void *b, void *c, void *d, void *e);
void *shown_repr(Hook *hook, void *a, void *b, void *c, void *d, void *e);
Py_hash_t identity_hash(PyObject *object);

const uint8_t *read_int(const uint8_t *p, int64_t *value);

#pragma GCC visibility pop

#endif
