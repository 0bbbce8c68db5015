/* Writes and reads the events stream. A recording puts thread switches, signals and garbage collections off to the next
 * safepoint, which is a place in the code that a rerun can find again. A replay makes them happen at the same safepoint. */
#include "native.h"

#include "linux/process.h"
#include "linux/window.h"

#define SIGNAL_PATIENCE_NS 20000000

static int no_objects;

Events events = {.alarm = INT64_MAX, .young = &no_objects, .young_limit = INT_MAX, .collect_limit = INT_MAX, .kind = EVENT_NONE};

static Buffer record;
static Window recorded; /* onto the events that a rerun follows */
static uint64_t pending_signals; /* bit n - 1 for signal n */
static int reminder = -1, reminders;

/* A signal that could not wait for a safepoint was handled inside a long C call, such as a regular expression's match.
 * An annotation gives the place of that call. A replay has the interpreter check for signals until it is there. */
#define INTERRUPTED "interrupted"
#define NUDGE_NS 1000000
static volatile int64_t interrupted_place = -1; /* of the next event, or -1 */
static volatile uint64_t nudged_at;
static volatile int nudged_with, is_nudging;

static int64_t current_place(void)
{
    PyFrameObject *frame = PyEval_GetFrame();
    return frame ? (int64_t)PyFrame_GetLineNumber(frame) << 24 | (PyFrame_GetLasti(frame) & 0xffffff) : 0;
}

static int interruption_is_due(void) { return events.mode == REPLAYING && interrupted_place >= 0 && events.safepoints + 1 >= events.due; }

static void *nudge(void *unused)
{
    for (;; nanosleep(&(struct timespec){0, interrupted_place < 0 ? 10 * NUDGE_NS : NUDGE_NS}, NULL)) {
        int number = (int)events.operand;
        if (interruption_is_due() && number > 0 && number <= 64) nudged_at = now_ns(), PyErr_SetInterruptEx(nudged_with = number);
    }
    return NULL;
}

static void start_nudging(void)
{
    pthread_t thread;
    if (!is_nudging && interrupted_place >= 0) is_nudging = !pthread_create(&thread, NULL, nudge, NULL);
}

void events_after_fork(void)
{
    is_nudging = 0;
    if (events.mode == REPLAYING) start_nudging();
}

/* Reading */

static uint64_t big_endian(const uint8_t *p, int size)
{
    uint64_t n = 0;
    while (size--) n = n << 8 | *p++;
    return n;
}

const uint8_t *read_int(const uint8_t *p, int64_t *value)
{
    if (*p < 0x80 || *p >= 0xe0) return *value = (int8_t)*p, p + 1;
    int size = 1 << (*p & 3), spare = *p >= 0xd0 ? 64 - 8 * size : 0;
    *value = (int64_t)(big_endian(p + 1, size) << spare) >> spare;
    return p + 1 + size;
}

static const uint8_t *skip_value(const uint8_t *p, const uint8_t *end)
{
    for (uint64_t left = 1; left && p < end; left--) {
        int tag = *p++, size;
        if (tag >= 0x80 && tag < 0xa0) left += tag < 0x90 ? 2 * (tag & 15) : tag & 15;
        else if (tag >= 0xa0 && tag < 0xc0) p += tag & 31;
        else if (tag >= 0xc4 && tag <= 0xc6) size = 1 << (tag - 0xc4), p += size + big_endian(p, size);
        else if (tag >= 0xc7 && tag <= 0xc9) size = 1 << (tag - 0xc7), p += size + 1 + big_endian(p, size);
        else if (tag >= 0xca && tag <= 0xd3) p += 1 << (tag & 3);
        else if (tag >= 0xd4 && tag <= 0xd8) p += 1 + (1 << (tag - 0xd4));
        else if (tag >= 0xd9 && tag <= 0xdb) size = 1 << (tag - 0xd9), p += size + big_endian(p, size);
        else if (tag >= 0xdc && tag <= 0xdf) size = 2 << (tag & 1), left += big_endian(p, size) << (tag >= 0xde), p += size;
    }
    return Py_MIN(p, end);
}

/* The start of the next event, which ends at `window->at`; or NULL after the last. Earlier events may be unmapped. */
const uint8_t *next_event(Window *window)
{
    for (;; window_slide(window)) {
        int is_last = window->offset + window->size == window->total;
        /* A length is read before it is known to lie inside. */
        const uint8_t *start = window->at, *end = window->base + window->size - (is_last ? 0 : 8), *after = skip_value(start, end);
        if (is_last || after < end) return window->at = after, start < after ? start : NULL;
    }
}

static void set_alarm(void)
{
    if (events.mode == REPLAYING) events.alarm = events.kind == EVENT_INPUT || events.kind == EVENT_NONE ? INT64_MAX : events.due;
    else if (events.mode == RECORDING && (pending_signals || run_lock_wanted())) events.alarm = 0;
}

/* On to the next event that is not a note. `cursor` is left at its fifth field. */
void events_advance(void)
{
    int64_t kind = EVENT_NOTE, step, operand = 0, place = -1;
    interrupted_place = -1;
    for (const uint8_t *p; kind == EVENT_NOTE && (p = next_event(&recorded));) {
        events.after = recorded.at;
        p = read_int(read_int(read_int(p + 1, &kind), &step), &events.due);
        if (kind != EVENT_NOTE) events.cursor = read_int(p, &operand);
        else if (*p == (0xa0 | strlen(INTERRUPTED)) && !memcmp(p + 1, INTERRUPTED, strlen(INTERRUPTED))) read_int(p + sizeof INTERRUPTED, &place);
    }
    events.kind = kind == EVENT_NOTE ? EVENT_NONE : (int)kind;
    events.operand = operand;
    if (kind == EVENT_SIGNAL) interrupted_place = place, start_nudging();
    set_alarm();
}

int events_follow(const char *path)
{
    window_close(&recorded);
    if (window_open(&recorded, path) < 0) return PyErr_SetFromErrnoWithFilename(PyExc_OSError, path), -1;
    events.mode = REPLAYING;
    events_advance();
    return 0;
}

void events_set_mode(int mode)
{
    events.mode = mode;
    events.alarm = mode == SIMULATING || events.chaos ? events.safepoints + 1 : INT64_MAX;
    pending_signals = 0;
    reminder = -1; /* timers do not survive a fork */
}

/* Writing */

static uint8_t *begin_event(int kind, int fields, size_t size)
{
    return put_int(put_uint(put_array(buffer_room(&record, 128 + size), fields), kind), recorder.step);
}

static void end_event(uint8_t *end, const uint8_t *rest, size_t size)
{
    if (size) memcpy(end, rest, size);
    sink_append(STREAM_EVENTS, record.data, end + size - record.data);
}

static void restart_safepoints(void)
{
    if (events.mode != REPLAYING && events.alarm != INT64_MAX) events.alarm -= events.safepoints;
    events.safepoints = 0;
}

static int64_t elapsed_micros(void) { return (int64_t)(now_ns() - events.started) / 1000; }

void log_event(int kind, int operand)
{
    end_event(put_int(put_int(begin_event(kind, 4, 0), events.safepoints), operand), NULL, 0);
    restart_safepoints();
}

void log_note(const char *name, const uint8_t *payload, size_t size)
{
    end_event(put_str(put_int(begin_event(EVENT_NOTE, 5, size + strlen(name)), elapsed_micros()), name, strlen(name)), payload, size);
}

/* The caller writes the packed name, key, sent, ok and result here. They may take `size` bytes and 64 more. */
uint8_t *begin_input(int64_t micros, size_t size)
{
    return put_int(put_int(begin_event(EVENT_INPUT, 9, size), events.safepoints), micros < 0 ? elapsed_micros() : micros);
}

static void count_input(void)
{
    restart_safepoints();
    events.inputs++;
    if (this_thread) this_thread->inputs++;
}

void end_input(uint8_t *end)
{
    end_event(end, NULL, 0);
    count_input();
}

/* Ends an input with bytes as its last field. `begin_input` need not have left room for more than LONG_INPUT of them. */
void end_input_with(uint8_t *p, const void *data, size_t size)
{
    if (size <= LONG_INPUT) return end_input(put_bin(p, data, size));
    sink_append_long(STREAM_EVENTS, record.data, put_32(p, 0xc6, (uint32_t)size) - record.data, data, size);
    count_input();
}

void log_input(int64_t micros, const uint8_t *fields, size_t size)
{
    end_input((uint8_t *)memcpy(begin_input(micros, size), fields, size) + size);
}

/* Signals */

/* If no safepoint comes soon, because the main thread is busy in C, send it the signal again. */
static void remind(int number)
{
    if (reminder < 0) signal_timer_start(&reminder, number, SIGNAL_PATIENCE_NS);
}

static void forget_reminder(void)
{
    if (reminder >= 0) signal_timer_delete(reminder);
    reminder = -1;
}

int deliver_signal(Thread *thread, int number)
{
    if (events.mode == RECORDING) {
        /* A reminder that has just fired is taken in here, or it would pass for a second signal. */
        forget_reminder();
        int runtime = thread->runtime, blocked = thread->blocked;
        thread->runtime = 1, thread->blocked = 0;
        pending_signals |= 1ULL << (number - 1);
        int status = PyErr_CheckSignals();
        thread->runtime = runtime, thread->blocked = blocked;
        pending_signals &= ~(1ULL << (number - 1));
        if (!pending_signals) forget_reminder();
        if (status < 0) return -1;
    }
    log_event(EVENT_SIGNAL, number);
    return run_service("signal", "(i)", number);
}

int deliver_pending_signal(Thread *thread)
{
    if (likely(!pending_signals) || thread != main_thread) return 0;
    events.safepoints++;
    return deliver_signal(thread, __builtin_ctzll(pending_signals) + 1);
}

static int interrupt(Thread *thread, int number)
{
    uint8_t place[16];
    log_note(INTERRUPTED, place, put_int(place, current_place()) - place);
    return deliver_signal(thread, number);
}

/* The interpreter calls this, on the main thread, in place of the program's handler. */
int signal_arrived(int number)
{
    Thread *thread = this_thread;
    if (!hooks_active || !thread || number < 1 || number > 64) return run_service("signal", "(i)", number);
    if (events.mode != RECORDING) {
        if (interruption_is_due() && number == events.operand && !thread->runtime && current_place() == interrupted_place) {
            run_lock_take(thread);
            events.safepoints++;
            events_advance();
            return interrupt(thread, number);
        }
        int is_nudge = number == nudged_with && now_ns() - nudged_at < 1000 * NUDGE_NS;
        if (!is_nudge && (number == SIGINT || number == SIGTERM)) _exit(128 + number);
        return 0;
    }
    int is_overdue = pending_signals >> (number - 1) & 1, blocked = thread->blocked;
    /* One reminder may only mean that the process had no processor for a while. */
    reminders = is_overdue ? reminders + 1 : 0;
    if (!blocked && (thread->runtime || reminders < 2)) {
        pending_signals |= 1ULL << (number - 1);
        events.alarm = 0;
        if (is_overdue) forget_reminder();
        remind(number);
        return 0;
    }
    run_lock_take(thread);
    thread->blocked = 0;
    events.safepoints++;
    int status = (blocked ? deliver_signal : interrupt)(thread, number);
    if ((thread->blocked = blocked)) run_lock_release(thread);
    return status;
}

/* Safepoints */

static int is_due_for_collection(void) { return *events.young > events.collect_limit && PyGC_IsEnabled() && !Py_IsFinalizing(); }

/* Make the next event happen, which is not an input. Returns 1 if this run cannot. */
static int perform(Thread *thread)
{
    int kind = events.kind, operand = (int)events.operand;
    if (kind == EVENT_SWITCH) {
        Thread *next = thread_numbered(operand);
        if (!next || Py_IsFinalizing()) return 1;
        if (next == thread) events_advance();
        else run_lock_pass(thread, next);
        return events.order_is_lost && events.mode == REPLAYING;
    }
    if (kind == EVENT_SIGNAL && (thread != main_thread || interrupted_place >= 0)) return 1;
    events_advance();
    return kind == EVENT_SIGNAL ? deliver_signal(thread, operand) : run_service("collect", "(i)", operand);
}

/* Whether a fork asks for an input before the next event is due, and that event must not be brought forward: a timer,
 * which the fork has beaten, or a switch inside an import. A blocking call accounts for two safepoints. */
static int is_too_early(Thread *thread)
{
    int is_timer = events.operand == SIGALRM || events.operand == SIGVTALRM || events.operand == SIGPROF;
    int must_wait = events.kind == EVENT_SIGNAL ? is_timer : events.kind == EVENT_SWITCH && thread->no_preemption;
    return events.diverged && must_wait && events.due > events.safepoints + 2;
}

/* The program asks for an input, so all that came before it in the recording must happen first. */
int run_until_input(Thread *thread)
{
    int status = 0;
    while (!status && events.mode == REPLAYING && events.kind != EVENT_INPUT && events.kind != EVENT_NONE) {
        if (is_too_early(thread)) return run_service("lost", "()");
        events.safepoints++; /* as a blocking call would, so that this run can be replayed in its turn */
        status = perform(thread);
    }
    if (status > 0 && events.order_is_lost) return run_service("lost", "()");
    return status < 0 ? -1 : 0;
}

/* At most one event is logged for a safepoint: a second could not be told from one that came later. */
static int attend_recording(Thread *thread, int anywhere)
{
    int is_chaotic = events.chaos && events.safepoints >= events.alarm, status = 0;
    if (!events.chaos) events.alarm = INT64_MAX;
    else if (is_chaotic) events.alarm = events.safepoints + 1 + (int64_t)(chaos_random() & ((2 << chaos_random() % 10) - 1));
    if (pending_signals && thread == main_thread) status = deliver_signal(thread, __builtin_ctzll(pending_signals) + 1);
    else if (anywhere && is_due_for_collection()) status = run_service("collect", "(i)", -1);
    else if (anywhere && !thread->no_preemption && (is_chaotic || run_lock_wanted())) run_lock_offer(thread);
    set_alarm();
    return status;
}

static int attend_simulating(Thread *thread, int anywhere, int place)
{
    if (anywhere && is_due_for_collection()) return run_service("collect", "(i)", -1);
    int is_due = place == PLACE_TARGET || (anywhere && (place || events.safepoints >= events.alarm));
    return is_due && !thread->no_preemption && !Py_IsFinalizing() ? run_service("quantum", "()") : 0;
}

static int attend_replaying(Thread *thread)
{
    int status = 0;
    while (!status && events.mode == REPLAYING && events.safepoints >= events.alarm) status = perform(thread);
    return status > 0 ? run_service("lost", "()") : status;
}

/* `anywhere` is false where a lock that we cannot see may be held. */
int attend(Thread *thread, int anywhere)
{
    if (!hooks_active || thread->foreign) return 0;
    if (thread != holder) {
        run_lock_take(thread);
        events.safepoints++;
    }
    if (events.mode == RECORDING) return attend_recording(thread, anywhere);
    int place = places.watching ? places_visit(thread) : 0;
    int status = events.mode == SIMULATING ? attend_simulating(thread, anywhere, place) : attend_replaying(thread);
    places.visitor = NULL;
    return status;
}

/* The count of young objects follows their threshold, which the caller has just set to an unlikely number.
 * Searching for it keeps one build working on every patch release, whose private layouts differ. */
int find_young_count(int threshold)
{
    int *words = (int *)PyInterpreterState_Get();
    for (int i = 0; i < 8192; i++) {
        if (words[i] != threshold) continue;
        events.young = &words[i + 1];
        return 1;
    }
    return 0;
}
