/* Declares the writer of the log, sink.c. A part of native.h. */

enum { STREAM_STEPS, STREAM_DEFINITIONS, STREAM_EVENTS, STREAM_IDENTITIES, STREAM_TIMES, STREAM_END };

typedef struct {
    uint64_t offset, length, first_step, end_step, chunks;
    uint64_t sum, taken, spare; /* in the queue, `record` sets the first two once it has compressed the chunk */
} TailSlot;

typedef struct {
    uint8_t *data;
    size_t size, capacity;
} Buffer;

/* The open chunk of steps. The recorder writes at `cursor`, and starts a new chunk once it passes `full`. */
typedef struct {
    uint8_t *cursor, *base, *limit, *full;
    volatile TailSlot *slot;
    uint32_t number; /* of this chunk, from 1 */
} StepSink;

typedef struct {
    uint64_t first_step, sum;
} ParentChunk;

extern StepSink sink;

int sink_open(const char *prefix, uint64_t max_size, int keep_steps);
void sink_keep_newest(uint64_t steps);
void sink_share(const ParentChunk *chunks, size_t count);
int64_t sink_save(void);
int sink_resume(const char *prefix, int keep_steps);
void sink_detach(void);
void sink_close(void);
void sink_append(int stream, const uint8_t *data, size_t size);
void sink_append_long(int stream, uint8_t *head, size_t head_size, const uint8_t *data, size_t size);
void sink_next_chunk(int64_t first_step);
void sink_allow(ptrdiff_t size);
void sink_extend(void);
uint8_t *buffer_room(Buffer *buffer, size_t size);
uint8_t *begin_definition(size_t most);
void end_definition(uint8_t *end);
void *allocate(size_t size);

/* The cursor, with room for any one value that is not nested. */
static inline uint8_t *room(void)
{
    if (unlikely(sink.cursor > sink.limit)) sink_extend();
    return sink.cursor;
}

enum {
    OP_LOCAL = -1, OP_LOCAL_DELTA = -2, OP_CALL = -3, OP_RETURN = -4, OP_YIELD = -5, OP_RESUME = -6, OP_UNWIND = -7,
    OP_RAISE = -8, OP_OBJECT = -9, OP_MUTATED = -10, OP_ATTRIBUTE = -11, OP_ITEM = -12, OP_AT = -13, OP_NAME = -14,
    OP_NAME_DELTA = -15, OP_SCOPE = -16, OP_THREAD = -17, OP_FRAME = -18, OP_RESTATE = -19,
};

static inline uint8_t *put_op(int op)
{
    uint8_t *p = room();
    *p = (uint8_t)op;
    return p + 1;
}
