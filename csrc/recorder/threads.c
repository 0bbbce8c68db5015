/* Runs one thread at a time. Only the thread that holds the run lock runs the program's code, and each hand-over is logged.
 * A thread gives the lock up when it blocks, when native code drops the GIL, or at a safepoint once another has waited too long. */
#include "native.h"

#include "linux/process.h"

#define STUCK_CHECK_NS 50000000
#define WATCHERS 8 /* how many waiting threads look at the holder in that time, at most */

THREAD_LOCAL Thread *this_thread;
Thread *threads, *main_thread, *volatile holder;
int parked_count;
uint64_t releases, switch_interval = 5000000;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the holder and both lists */
static pthread_key_t ending;
static Thread *queue, *last; /* those that wait for the run lock, and the one that the log says has it */
static uint64_t granted_at;
static volatile int wanted;
static int thread_count, foreign_count, waiting;

uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static struct timespec time_at(uint64_t ns) { return (struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)}; }

uint64_t chaos_random(void) { return mix(mix(events.seed += 0x9E3779B97F4A7C15ULL, 1), 2); }

static void init_waits(Thread *thread)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&thread->turn, &monotonic);
    sem_init(&thread->wake, 0, 0);
}

static Thread *thread_make(int number)
{
    Thread *thread = allocate(sizeof *thread), **end = &threads;
    thread->number = number;
    init_waits(thread);
    pthread_mutex_lock(&lock);
    while (*end) end = &(*end)->next;
    *end = thread;
    pthread_mutex_unlock(&lock);
    return thread;
}

Thread *thread_numbered(int number)
{
    Thread *thread = threads;
    while (thread && (thread->number != number || thread->foreign)) thread = thread->next;
    return thread;
}

/* A thread that native code made. Its steps are recorded, but it does not wait for the run lock and has no inputs. */
Thread *thread_adopt(void)
{
    if (!this_thread) (this_thread = thread_make(1000000 + foreign_count++))->foreign = 1;
    this_thread->state = PyThreadState_Get();
    return this_thread;
}

/* These hold the lock. */

static void enqueue(Thread *thread)
{
    Thread **end = &queue;
    if (thread->queued) return;
    while (*end) end = &(*end)->next_queued;
    *end = thread;
    thread->next_queued = NULL;
    thread->queued = 1;
}

static void dequeue(Thread *thread)
{
    Thread **link = &queue;
    if (!thread->queued) return;
    while (*link != thread) link = &(*link)->next_queued;
    *link = thread->next_queued;
    thread->queued = 0;
}

static void grant(Thread *thread)
{
    holder = thread;
    wanted = 0;
    if (!thread) return;
    dequeue(thread);
    granted_at = now_ns();
    pthread_cond_signal(&thread->turn);
    /* The first in the queue times the holder's turn. Waking it costs a context switch, so only if it would be late. */
    if (queue && queue->looks_at > granted_at + switch_interval) pthread_cond_signal(&queue->turn);
}

static Thread *next_in_queue(void)
{
    Thread *next = queue;
    while (events.chaos && next && next->next_queued && chaos_random() & 1) next = next->next_queued;
    return next;
}

/* Whether the holder sleeps on a lock that we cannot see, such as a buffered file's, which a waiter may hold. */
static int holder_is_stuck(void)
{
    static Thread *suspect;
    static struct timespec used_then;
    static uint64_t since;
    struct timespec used;
    if (!holder || !holder->state || holder->ending || holder->runtime || holder->state->_status.active
        || clock_gettime(holder->cpu_clock, &used))
        return 0;
    /* On a busy machine a thread also stands still for want of a core, above all just after it was given the run lock. */
    if (holder != last && !events.diverged) return 0;
    if (suspect == holder && !memcmp(&used, &used_then, sizeof used))
        return now_ns() - Py_MAX(since, granted_at) > STUCK_CHECK_NS && !thread_is_runnable(holder->state->native_thread_id)
            && !clock_gettime(holder->cpu_clock, &used) && !memcmp(&used, &used_then, sizeof used);
    suspect = holder, used_then = used, since = now_ns();
    return 0;
}

static int is_recorded_next(Thread *thread) { return events.kind == EVENT_SWITCH && events.operand == thread->number; }

static int may_steal(Thread *thread)
{
    if (events.mode == RECORDING) return thread == queue;
    if (events.mode == SIMULATING || is_recorded_next(thread)) return 1;
    /* A fork's recorded switch may have come while this thread held a lock that the recorded run did not take there. */
    return events.diverged && (events.kind != EVENT_SWITCH || is_recorded_next(holder));
}

static Thread *recorded_successor(void) { return events.kind == EVENT_SWITCH ? thread_numbered(events.operand) : NULL; }

/* Without the GIL. The more threads wait, the less often each looks, or a thousand would do nothing else. */
void run_lock_wait(Thread *thread)
{
    pthread_mutex_lock(&lock);
    waiting++;
    for (int round = 0; holder != thread; round++) {
        uint64_t now = now_ns(), until = now + STUCK_CHECK_NS * (uint64_t)(1 + waiting / WATCHERS);
        Thread *due = round && waiting >= WATCHERS && events.mode == REPLAYING ? recorded_successor() : NULL;
        if (due && due != thread && holder_is_stuck()) pthread_cond_signal(&due->turn);
        if (!holder || (!Py_IsFinalizing() && may_steal(thread) && holder_is_stuck())) {
            events.safepoints += holder != NULL; /* past its last safepoint, so that a rerun lets it get as far */
            events.order_is_lost |= holder && events.mode == REPLAYING && !is_recorded_next(thread);
            grant(thread);
            break;
        }
        if (events.mode == RECORDING) {
            enqueue(thread);
            if (thread == queue) until = now + STUCK_CHECK_NS;
            if (now >= granted_at + switch_interval) wanted = 1, events.alarm = 0;
            else if (thread == queue) until = granted_at + switch_interval;
            else if (!round) until = now + switch_interval;
        }
        struct timespec deadline = time_at(thread->looks_at = until);
        pthread_cond_timedwait(&thread->turn, &lock, &deadline);
    }
    waiting--;
    pthread_mutex_unlock(&lock);
}

static int switches_descriptor = -1;
static char switches_process[128];

/* For REPLAYTRACE_DEBUG=threads. No Python code can run during a switch, so the line is written from here. */
void write_switches_to(int descriptor, const char *process)
{
    switches_descriptor = descriptor;
    snprintf(switches_process, sizeof switches_process, "%s", process);
}

/* With the GIL. */
void run_lock_take(Thread *thread)
{
    int saved = errno;
    if (holder != thread) {
        pthread_mutex_lock(&lock);
        if (!holder) grant(thread);
        pthread_mutex_unlock(&lock);
    }
    if (holder != thread) {
        Py_BEGIN_ALLOW_THREADS run_lock_wait(thread);
        Py_END_ALLOW_THREADS
    }
    if (last != thread) {
        last = thread;
        if (places.watching) places_begin_turn(thread);
        if (switches_descriptor >= 0)
            dprintf(switches_descriptor, "%s thread %d takes over after %lld safepoints\n", switches_process,
                    thread->number, (long long)events.safepoints);
        log_event(EVENT_SWITCH, thread->number);
        if (events.mode == REPLAYING && events.kind == EVENT_SWITCH && events.operand == thread->number) events_advance();
    }
    errno = saved;
}

/* The thread's wait is over and it has the GIL, so plain Python would run it now: it gets the next safepoint. */
void run_lock_claim(Thread *thread)
{
    if (holder != thread && events.mode == RECORDING) {
        pthread_mutex_lock(&lock);
        if (holder && holder != thread) enqueue(thread), wanted = 1, events.alarm = 0;
        pthread_mutex_unlock(&lock);
    }
    run_lock_take(thread);
}

/* Without the GIL. If the holder blocks before this thread has the GIL, the run lock comes to it all the same. */
static void run_lock_queue_up(Thread *thread)
{
    pthread_mutex_lock(&lock);
    if (!holder) grant(thread);
    else if (holder != thread) enqueue(thread);
    pthread_mutex_unlock(&lock);
}

void run_lock_pass(Thread *thread, Thread *next)
{
    pthread_mutex_lock(&lock);
    if (events.mode == RECORDING) enqueue(thread);
    grant(next);
    pthread_mutex_unlock(&lock);
    run_lock_take(thread);
}

int run_lock_wanted(void) { return wanted; }

/* Let a waiting thread run, if there is one. */
void run_lock_offer(Thread *thread)
{
    pthread_mutex_lock(&lock);
    Thread *next = Py_IsFinalizing() ? NULL : next_in_queue();
    wanted = 0;
    pthread_mutex_unlock(&lock);
    if (next) run_lock_pass(thread, next);
}

/* The thread is about to wait or to work outside Python. That is a safepoint, so that a rerun finds the place again. */
void run_lock_release(Thread *thread)
{
    if (holder != thread) return;
    events.safepoints++;
    if (!threads->next || Py_IsFinalizing()) return;
    pthread_mutex_lock(&lock);
    if (events.mode == RECORDING) grant(next_in_queue());
    else if (events.mode == REPLAYING && events.due <= events.safepoints && recorded_successor()) grant(recorded_successor());
    pthread_mutex_unlock(&lock);
}

static void wake_locked(void *address)
{
    for (Thread *thread = threads; thread; thread = thread->next)
        if (thread->parked_on == address) sem_post(&thread->wake);
}

void threads_wake(void *address)
{
    pthread_mutex_lock(&lock);
    wake_locked(address);
    pthread_mutex_unlock(&lock);
}

/* A lock or an item can go to one thread only: the one that has waited longest. The main thread does not count as
 * that one, since a signal's handler may keep it from looking. */
void threads_wake_one(void *address)
{
    Thread *first = NULL;
    pthread_mutex_lock(&lock);
    for (Thread *thread = threads; thread; thread = thread->next) {
        if (thread->parked_on != address) continue;
        if (thread == main_thread) sem_post(&thread->wake);
        else if (thread->parked_since && (!first || thread->parked_since < first->parked_since)) first = thread;
    }
    if (first) first->parked_since = 0, sem_post(&first->wake);
    /* It is in line from now, so it runs when the holder next pauses, however late the system gives it a core. */
    if (first && first != holder && events.mode == RECORDING) enqueue(first);
    pthread_mutex_unlock(&lock);
}

static void unlink_thread(Thread *thread)
{
    dequeue(thread);
    for (Thread **link = &threads; *link; link = &(*link)->next) {
        if (*link != thread) continue;
        *link = thread->next;
        break;
    }
}

void thread_abandon(Thread *thread)
{
    pthread_mutex_lock(&lock);
    unlink_thread(thread);
    pthread_mutex_unlock(&lock);
}

/* Runs as the system thread ends, so the run lock also covers the finalizers of its thread-local data. */
static void thread_ended(void *data)
{
    Thread *thread = data;
    pthread_mutex_lock(&lock);
    unlink_thread(thread);
    if (holder == thread) {
        events.safepoints++;
        note_release(thread->exit_address, 1);
        if (thread->exit_address) wake_locked(thread->exit_address);
        Thread *next = events.mode == RECORDING ? next_in_queue() : events.mode == REPLAYING ? recorded_successor() : NULL;
        /* In a rerun any waiter will do: it sees for itself whose turn it is, or that the run has drifted. */
        grant(next || events.mode == RECORDING ? next : threads);
    }
    pthread_mutex_unlock(&lock);
}

void thread_bind(Thread *thread)
{
    this_thread = thread;
    pthread_getcpuclockid(pthread_self(), &thread->cpu_clock);
    thread->state = PyThreadState_Get();
}

int thread_new(void)
{
    Thread *thread = thread_make(++thread_count);
    pthread_mutex_lock(&lock);
    if (events.mode == RECORDING) enqueue(thread);
    pthread_mutex_unlock(&lock);
    return thread->number;
}

void threads_start(void)
{
    if (main_thread) return;
    pthread_key_create(&ending, thread_ended);
    thread_bind(holder = last = main_thread = thread_make(0));
}

void threads_after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    Thread *thread = this_thread;
    if (!thread) return;
    init_waits(thread);
    pthread_getcpuclockid(pthread_self(), &thread->cpu_clock);
    threads = holder = last = main_thread = thread;
    thread->next = queue = NULL;
    thread->queued = wanted = waiting = parked_count = 0;
    events_after_fork();
}

/* Wait until something at `address` is released: 1, or 0 if the time ran out, or -1 if a signal's handler raised. */
int thread_park(void *address, double timeout)
{
    Thread *thread = this_thread;
    void *outer = thread->parked_on;
    struct timespec deadline = time_at(now_ns() + (uint64_t)((timeout < 0 || timeout > 1e9 ? 1e9 : timeout) * 1e9));
    while (sem_trywait(&thread->wake) == 0) continue;
    thread->parked_on = address;
    thread->parked_since = now_ns();
    parked_count++;
    int outcome = deliver_pending_signal(thread);
    run_lock_release(thread);
    thread->blocked = 1;
    while (outcome == 0) {
        int failure;
        Py_BEGIN_ALLOW_THREADS
        failure = semaphore_wait_until(&thread->wake, &deadline);
        if (failure != EINTR) (events.mode == RECORDING ? run_lock_queue_up : run_lock_wait)(thread);
        Py_END_ALLOW_THREADS
        if (failure == ETIMEDOUT) break;
        outcome = failure && PyErr_CheckSignals() < 0 ? -1 : 1;
    }
    thread->blocked = 0;
    run_lock_claim(thread);
    parked_count--;
    thread->parked_on = outer;
    return outcome;
}

/* What a new thread runs. Its `self` is (number, function, arguments, keywords). */
static PyObject *thread_main(PyObject *job, PyObject *ignored)
{
    Thread *thread = thread_numbered((int)PyLong_AsLong(PyTuple_GET_ITEM(job, 0)));
    thread_bind(thread);
    pthread_setspecific(ending, thread);
    run_lock_take(thread);
    PyObject *result = run_service("thread_began", "()") < 0 ? NULL
        : PyObject_Call(PyTuple_GET_ITEM(job, 1), PyTuple_GET_ITEM(job, 2), PyTuple_GET_ITEM(job, 3));
    run_lock_take(thread);
    pthread_mutex_lock(&lock);
    thread->ending = 1;
    pthread_mutex_unlock(&lock);
    return result;
}

static PyObject *thread_entry(PyObject *self, PyObject *job)
{
    static PyMethodDef definition = {"thread", thread_main, METH_NOARGS, NULL};
    return PyCFunction_New(&definition, job);
}

static PyObject *on_signal(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    return count < 1 || signal_arrived((int)PyLong_AsLong(args[0])) == 0 ? Py_None : NULL;
}

PyMethodDef thread_functions[] = {
    {"thread_entry", thread_entry, METH_O, NULL},
    {"on_signal", (PyCFunction)(void (*)(void))on_signal, METH_FASTCALL, NULL},
    {NULL},
};
