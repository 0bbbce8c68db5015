/* Names each safepoint by its place in the source and by how often the thread has been there. A count of safepoints
 * changes with any edit, and a place does not, so a schedule that is written in places still holds after an edit.
 * Only a rerun that asks for places pays for them. runtime/core/schedules.py uses them. */
#include "native.h"

#define USER_FRAMES 2 /* the line and its caller: a helper that is called from a new line is another place */
#define LIBRARY_SPREAD 16 /* a switch inside a library is less likely to matter */
#define MOST_TURNS 200000

Places places;

typedef struct {
    uint64_t key;
    int64_t value;
} Pair;

typedef struct {
    Pair *pairs;
    size_t mask, count;
} Table;

static Table visits, lines;

static Pair *find(Table *table, uint64_t key)
{
    size_t i = key * 0x9E3779B97F4A7C15ULL >> 32 & table->mask;
    while (table->pairs[i].key && table->pairs[i].key != key) i = (i + 1) & table->mask;
    return &table->pairs[i];
}

/* The value under a key, which must not be 0. A new one is 0. */
static int64_t *value_of(Table *table, uint64_t key)
{
    if (2 * (table->count + 1) > table->mask) {
        Table old = *table;
        table->mask = Py_MAX(2 * (old.mask + 1), 1024) - 1;
        table->pairs = allocate((table->mask + 1) * sizeof(Pair));
        for (size_t i = 0; old.pairs && i <= old.mask; i++)
            if (old.pairs[i].key) *find(table, old.pairs[i].key) = old.pairs[i];
        free(old.pairs);
    }
    Pair *pair = find(table, key);
    table->count += !pair->key;
    pair->key = key;
    return &pair->value;
}

/* A number for the recorded line that this instruction stands on. It is negative for a line that an edit added. */
static int64_t line_number(Code *code, int position)
{
    uint64_t key = (uint64_t)(code->id + 1) << 32 | (uint32_t)position;
    int64_t number = *value_of(&lines, key);
    if (number) return number;
    PyObject *answer = call_service("line_number", "(Oi)", code->object, PyCode_Addr2Line(code->object, 2 * position));
    if (!answer) return PyErr_Clear(), -1;
    number = *value_of(&lines, key) = PyLong_AsLongLong(answer);
    Py_DECREF(answer);
    return number;
}

static uint64_t current_place(Thread *thread, int *in_library)
{
    PyFrame *frame = thread->runtime ? thread->program_frame : *current_frame_of(thread->state);
    uint64_t place = mix(1, (uint64_t)thread->number);
    for (int depth = 0, found = 0; frame && found < USER_FRAMES; frame = frame->previous) {
        if (_PyFrame_IsIncomplete(frame)) continue;
        Code *code = code_find((PyObject *)frame_code(frame));
        int64_t line = code ? line_number(code, frame_position(frame)) : -frame_code(frame)->co_firstlineno;
        if (!depth) *in_library = !code;
        if (!depth++ || line > 0) place = mix(place, (uint64_t)line);
        found += line > 0;
    }
    return place | 1;
}

static void end_turn(Thread *thread, int64_t turn, int preempted)
{
    Turn *ended = &places.turns[turn - 1];
    *ended = (Turn){ended->thread, preempted, thread->place, thread->visits};
}

int places_visit(Thread *thread)
{
    int in_library = 0;
    thread->place = current_place(thread, &in_library);
    thread->visits = ++*value_of(&visits, thread->place);
    if (thread->blocked_turn) end_turn(thread, thread->blocked_turn, 0);
    thread->blocked_turn = 0;
    places.visitor = thread;
    if (thread->place == places.target && thread->visits >= places.target_visits) return PLACE_TARGET;
    /* The chance falls with each visit, so a line that runs once is tried as often as a loop that runs for long. */
    uint64_t draw = mix(mix(places.seed, thread->place), (uint64_t)thread->visits) >> 16;
    int64_t odds = thread->visits * places.spread * (in_library ? LIBRARY_SPREAD : 1);
    return odds && draw % (uint64_t)odds == 0 ? PLACE_DRAWN : 0;
}

int64_t places_visits(uint64_t place) { return *value_of(&visits, place); }

/* A turn that ends at a safepoint ends there. One that ends in a blocking call ends at the thread's next safepoint. */
void places_begin_turn(Thread *thread)
{
    static Thread *previous; /* never freed */
    if (places.turn_count == MOST_TURNS) return;
    if (!places.turns) places.turns = allocate(MOST_TURNS * sizeof(Turn));
    if (previous && places.visitor == previous) end_turn(previous, places.turn_count, 1);
    else if (previous) previous->blocked_turn = places.turn_count;
    places.turns[places.turn_count++] = (Turn){thread->number};
    places.visitor = NULL;
    previous = thread;
}

/* Releases, for the scheduler of a simulating fork */

static pthread_mutex_t released_lock = PTHREAD_MUTEX_INITIALIZER; /* a thread that ends does not hold the GIL */
static Buffer released;

void note_release(void *address, int to_all)
{
    releases++;
    if (likely(!places.awaits_releases) || !address) return;
    pthread_mutex_lock(&released_lock);
    uintptr_t word = (uintptr_t)address | !!to_all;
    memcpy(buffer_room(&released, sizeof word), &word, sizeof word);
    released.size += sizeof word;
    pthread_mutex_unlock(&released_lock);
}

PyObject *take_releases(void)
{
    pthread_mutex_lock(&released_lock);
    PyObject *words = PyBytes_FromStringAndSize((char *)released.data, (Py_ssize_t)released.size);
    released.size = 0;
    pthread_mutex_unlock(&released_lock);
    return words;
}
