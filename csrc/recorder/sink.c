/* Writes the log to disk. Unfinished chunks live in a small, reused shared map, and full ones are appended to a file.
 * Full chunks of steps may first wait in the map, for `record` to compress them: see "The queue" below.
 * No descriptor stays open, because the program may close any, and no failure here reaches the program. */
#include "native.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/uio.h>

#define CHUNK_SIZE (256 << 10)
#define CHUNK_SIZE_MOST (16 << 20)
#define CODEC_SHARED 2
#define SLACK 4096
#define HEADER_SIZE 4096
#define QUEUE_SLOTS 32
#define RING_SIZE (6 << 20) /* a few times what the fastest program writes while `record` sleeps */
#define MAP_SIZE ((size_t)128 << 20) /* addresses only: a chunk grows past CHUNK_SIZE just for a very deep stack */

static const size_t REGION_SIZE[] = {CHUNK_SIZE + (64 << 10), 32 << 10, 128 << 10, 32 << 10, 8 << 10};

/* What follows the slots of the streams in the tail. */
typedef struct {
    uint64_t failure, spare[7];
    uint64_t is_wanted, queued, safe, more_spare[13]; /* `safe` is the oldest chunk that is not about to be written */
    TailSlot queue[QUEUE_SLOTS];
} TailRest;

StepSink sink;

static uint8_t *map;
static volatile TailSlot *slots;
static volatile TailRest *rest;
static TailSlot unpublished;
static uint8_t *ring, *map_end; /* where steps may begin, and how far the map may be touched */
static uint64_t queued, dequeued, queued_size;
static char log_path[4096], tail_path[4096];
static char newer_path[4096], older_path[4096];
static uint64_t newest, newer_first; /* how many steps to keep, or 0 for all; the first step in the newer file */
static int attached;
static uint64_t log_size, size_limit;
static uint64_t elsewhere;                        /* bytes that count towards the limit, but are not in the log's file */
static const ParentChunk *parent, *parent_end;    /* the parent's chunks of steps that may still come */
static Buffer definitions; /* all of them, for the log of a forked child */

void *allocate(size_t size)
{
    void *memory = calloc(1, size ? size : 1);
    if (!memory) Py_FatalError("replaytrace ran out of memory");
    return memory;
}

uint8_t *buffer_room(Buffer *buffer, size_t size)
{
    if (buffer->size + size > buffer->capacity) {
        buffer->capacity = 2 * (buffer->size + size);
        buffer->data = realloc(buffer->data, buffer->capacity);
        if (!buffer->data) Py_FatalError("replaytrace ran out of memory");
    }
    return buffer->data + buffer->size;
}

uint8_t *begin_definition(size_t most) { return buffer_room(&definitions, most); }

void end_definition(uint8_t *end)
{
    uint8_t *start = definitions.data + definitions.size;
    definitions.size += end - start;
    sink_append(STREAM_DEFINITIONS, start, end - start);
}

/* Go on in private memory. The files stay as they are, and are consistent. */
void sink_detach(void)
{
    TailSlot kept[STREAM_END];
    if (!attached) return;
    memcpy(kept, (void *)slots, sizeof kept);
    mmap(map, MAP_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
    memcpy((void *)slots, kept, sizeof kept);
    dequeued = queued;
    attached = 0;
}

/* The cause goes where the engine looks for it, just past the slots. */
static void give_up(int cause)
{
    rest->failure = (uint64_t)cause;
    sink_detach();
}

/* A chunk's payload, which may be in two pieces. That of a shared chunk has a size and no data. */
typedef struct {
    const uint8_t *data;
    size_t size;
    const uint8_t *head;
    size_t head_size;
} Payload;

static void write_record(int stream, Payload payload, uint64_t first_step, uint64_t end_step, uint64_t sum)
{
    size_t size = payload.head_size + payload.size;
    struct {
        char magic[4];
        uint8_t stream, codec, spare[2];
        uint32_t stored, raw;
        uint64_t first_step, end_step, sum;
    } header = {{'R', 'T', 'C', '1'}, (uint8_t)stream, 0, {0}, (uint32_t)size, (uint32_t)size,
                first_step, end_step, sum};
    if (!payload.data) {
        header.codec = CODEC_SHARED;
        elsewhere += size;
        header.stored = size = payload.size = 0;
    }
    struct iovec parts[] = {{&header, sizeof header}, {(void *)payload.head, payload.head_size}, {(void *)payload.data, payload.size}};
    /* If only the newest steps are kept, they and their times go to two files that take turns. */
    int saved = errno, rotates = newest && (stream == STREAM_STEPS || stream == STREAM_TIMES);
    if (rotates && first_step >= newer_first + newest && !rename(newer_path, older_path)) newer_first = first_step;
    int fd = open(rotates ? newer_path : log_path, O_WRONLY | O_APPEND | O_CLOEXEC | (rotates ? O_CREAT : 0), 0600);
    errno = fd < 0 ? errno : ENOSPC; /* a short write sets none */
    if (fd >= 0 && writev(fd, parts, 3) == (ssize_t)(sizeof header + size)) {
        if (!rotates) log_size += sizeof header + size;
    } else {
        give_up(errno);
        if (fd >= 0 && !rotates && ftruncate(fd, (off_t)log_size)) errno = 0; /* readers skip a torn chunk anyway */
    }
    if (fd >= 0) close(fd);
    errno = saved;
}

static void write_chunk(int stream, const uint8_t *data, size_t size, uint64_t first_step, uint64_t end_step)
{
    if (!attached) return;
    uint64_t sum = checksum(data, size);
    while (stream == STREAM_STEPS && parent < parent_end && parent->first_step < first_step) parent++;
    int is_shared = stream == STREAM_STEPS && parent < parent_end && parent->first_step == first_step && parent->sum == sum;
    write_record(stream, (Payload){is_shared ? NULL : data, size}, first_step, end_step, sum);
}

/* The queue. Once `record` asks for it, chunks of steps follow one another round a ring in the map. A full one stays
 * there until its room is needed. If `record` has compressed it by then, into the file of shared chunks, only its
 * header is written. So the program pays for no checksum and no copy, and it never waits. */

static volatile TailSlot *oldest_queued(void) { return dequeued < queued ? &rest->queue[dequeued % QUEUE_SLOTS] : NULL; }

static int is_ahead(volatile TailSlot *slot) { return slot && map + slot->offset >= sink.base; }

static void dequeue(void)
{
    volatile TailSlot *slot = oldest_queued();
    queued_size -= slot->length;
    if (__atomic_load_n(&slot->taken, __ATOMIC_ACQUIRE) == ++dequeued)
        write_record(STREAM_STEPS, (Payload){NULL, slot->length}, slot->first_step, slot->end_step, slot->sum);
    else write_chunk(STREAM_STEPS, map + slot->offset, slot->length, slot->first_step, slot->end_step);
    slot->length = 0;
}

static void enqueue(volatile TailSlot *open)
{
    if (queued - dequeued == QUEUE_SLOTS) dequeue();
    if (!attached) return;
    volatile TailSlot *slot = &rest->queue[queued % QUEUE_SLOTS];
    slot->offset = open->offset, slot->first_step = open->first_step, slot->end_step = open->end_step, slot->chunks = open->chunks;
    __atomic_store_n(&slot->length, open->length, __ATOMIC_RELEASE);
    __atomic_store_n(&rest->queued, ++queued, __ATOMIC_RELEASE);
    queued_size += open->length;
    /* A compressor that has fallen behind must not begin on a chunk that will be gone before it has finished. */
    uint64_t safe = queued - 1, size = open->length;
    while (safe > dequeued && (size += rest->queue[(safe - 1) % QUEUE_SLOTS].length) < RING_SIZE / 4 * 3) safe--;
    rest->safe = safe;
}

/* Set the limit, after writing out the chunks that the cursor has come up to. */
static void clear_the_way(void)
{
    while (is_ahead(oldest_queued()) && sink.cursor + SLACK > map + oldest_queued()->offset) dequeue();
    sink.limit = (is_ahead(oldest_queued()) ? map + oldest_queued()->offset : map_end) - SLACK;
}

/* Choose the place of the next chunk: after the last one, or else at the start of the ring. */
static void move_on(void)
{
    uint8_t *next = sink.base + ((size_t)(sink.cursor - sink.base) + 63) / 64 * 64;
    if (next + (next - sink.base) > ring + RING_SIZE) {
        next = ring;
        while (oldest_queued() && map + oldest_queued()->offset > sink.base) dequeue(); /* left from the round before */
    }
    sink.cursor = sink.base = next;
    slots[STREAM_STEPS].offset = (uint64_t)(next - map);
    clear_the_way();
    room();
}

static void flush(int stream)
{
    volatile TailSlot *slot = &slots[stream];
    if (!slot->length) return;
    if (stream == STREAM_STEPS && (rest->is_wanted || oldest_queued())) enqueue(slot);
    else write_chunk(stream, map + slot->offset, slot->length, slot->first_step, slot->end_step);
    slot->length = 0;
    slot->chunks++;
}

void sink_append(int stream, const uint8_t *data, size_t size)
{
    volatile TailSlot *slot = &slots[stream];
    if (slot->length + size > REGION_SIZE[stream]) flush(stream);
    if (size > REGION_SIZE[stream]) {
        write_chunk(stream, data, size, 0, 0);
        slot->chunks++;
        return;
    }
    memcpy(map + slot->offset + slot->length, data, size);
    __atomic_signal_fence(__ATOMIC_RELEASE);
    slot->length += size;
}

/* Appends `head` and then `data` as one record, which becomes a chunk of its own. The data is written from where it
 * lies. Its first bytes go over to the head, which must have room for 31 more. */
void sink_append_long(int stream, uint8_t *head, size_t head_size, const uint8_t *data, size_t size)
{
    size_t moved = Py_MIN(-head_size % 32, size);
    memcpy(head + head_size, data, moved);
    head_size += moved, data += moved, size -= moved;
    if (head_size % 32) return sink_append(stream, head, head_size);
    flush(stream);
    if (attached) write_record(stream, (Payload){data, size, head, head_size}, 0, 0, checksum_joined(head, head_size, data, size));
    slots[stream].chunks++;
}

static void stop_keeping_steps(void)
{
    static const uint8_t reason[] = "\x81\xa6reason\xb4the size limit is up";
    sink.slot = &unpublished;
    log_note("limit", reason, sizeof reason - 1);
}

void sink_next_chunk(int64_t first_step)
{
    if (sink.slot != &unpublished) {
        flush(STREAM_STEPS);
        if (!newest && log_size + elsewhere + queued_size > size_limit) stop_keeping_steps();
        if (oldest_queued()) move_on();
    }
    sink.slot->first_step = sink.slot->end_step = (uint64_t)first_step;
    sink.cursor = sink.base;
    sink.full = sink.base + CHUNK_SIZE;
    sink.number++;
    renew_view();
}

/* Room for more steps after something was said again, lest chunks hold little else. */
void sink_allow(ptrdiff_t size)
{
    if (size > 0) sink.full = Py_MAX(Py_MIN(sink.full + size, sink.base + CHUNK_SIZE_MOST), sink.full);
}

void sink_extend(void)
{
    clear_the_way();
    if (sink.cursor <= sink.limit) return;
    size_t size = 2 * (size_t)(sink.limit - map);
    if (size + SLACK > MAP_SIZE) {
        if (attached) give_up(EFBIG);
        sink.cursor = sink.base;
        return;
    }
    if (attached) {
        int saved = errno, fd = open(tail_path, O_RDWR | O_CLOEXEC);
        int failure = fd < 0 ? errno : posix_fallocate(fd, 0, (off_t)(size + SLACK));
        if (fd >= 0) close(fd);
        if (failure) give_up(failure);
        errno = saved;
    }
    map_end = (sink.limit = map + size) + SLACK;
}

/* Space is claimed up front: touching a hole on a full disk would kill the program with SIGBUS. */
static int attach(size_t size)
{
    int log = open(log_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (log < 0) return errno;
    close(log);
    int tail = open(tail_path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (tail < 0) return errno;
    flock(tail, LOCK_EX | LOCK_NB); /* lasts as long as the map, and tells readers that we live */
    int failure = posix_fallocate(tail, 0, (off_t)size);
    if (!failure && mmap(map, MAP_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, tail, 0) == MAP_FAILED)
        failure = errno;
    close(tail);
    attached = !failure;
    return failure;
}

/* Returns 0, or the errno that keeps the log from being written; the recorder works either way. */
int sink_open(const char *prefix, uint64_t max_size, int keep_steps)
{
    sink_detach();
    if (!map) map = mmap(NULL, MAP_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (map == MAP_FAILED) Py_FatalError("replaytrace ran out of memory");
    snprintf(log_path, sizeof log_path, "%s.log", prefix);
    snprintf(tail_path, sizeof tail_path, "%s.tail", prefix);
    snprintf(newer_path, sizeof newer_path, "%s.newer", prefix);
    snprintf(older_path, sizeof older_path, "%s.older", prefix);
    size_t offsets[STREAM_END], size = HEADER_SIZE;
    for (int stream = STREAM_TIMES; stream >= 0; stream--) {
        offsets[stream] = size;
        size += REGION_SIZE[stream];
    }
    int failure = attach(size);
    slots = (TailSlot *)map;
    for (int stream = 0; stream < STREAM_END; stream++) slots[stream] = (TailSlot){.offset = offsets[stream]};
    rest = (TailRest *)&slots[STREAM_END];
    ring = sink.base = map + offsets[STREAM_STEPS];
    sink.limit = (map_end = map + size) - SLACK;
    sink.slot = keep_steps ? &slots[STREAM_STEPS] : &unpublished;
    log_size = elsewhere = newer_first = queued = dequeued = queued_size = 0;
    size_limit = max_size;
    sink_next_chunk(0);
    if (definitions.size) sink_append(STREAM_DEFINITIONS, definitions.data, definitions.size);
    return failure;
}

void sink_close(void)
{
    for (int stream = STREAM_TIMES; stream >= 0; stream--) flush(stream);
    while (oldest_queued()) dequeue();
    write_chunk(STREAM_END, map, 0, 0, (uint64_t)(recorder.step + 1));
    if (attached) unlink(tail_path);
    sink_detach();
}

void sink_keep_newest(uint64_t steps) { newest = steps; }

/* From now on, a chunk of steps that equals one of these is written as its header alone. The caller keeps the array. */
void sink_share(const ParentChunk *chunks, size_t count) { parent_end = (parent = chunks) + count; }

/* Checkpoints. The open chunks are in a shared map, which a copy of the process cannot keep. */

static Buffer saved;
static TailSlot saved_slots[STREAM_END];

static size_t in_use(int stream) { return stream == STREAM_STEPS ? (size_t)(sink.cursor - sink.base) : saved_slots[stream].length; }

/* Put the open chunks aside, just before fork(2). Returns the size of the log's file, or -1 if writing has failed. */
int64_t sink_save(void)
{
    memcpy(saved_slots, (void *)slots, sizeof saved_slots);
    saved.size = 0;
    for (int stream = 0; stream < STREAM_END; stream++) {
        memcpy(buffer_room(&saved, in_use(stream) + 1), map + saved_slots[stream].offset, in_use(stream));
        saved.size += in_use(stream);
    }
    return attached ? (int64_t)log_size : -1;
}

/* In a copy: go on from sink_save in new files. Appended to the old log as it was then, they make a whole log. */
int sink_resume(const char *prefix, int keep_steps)
{
    snprintf(log_path, sizeof log_path, "%s.log", prefix);
    snprintf(tail_path, sizeof tail_path, "%s.tail", prefix);
    int failure = attach((size_t)(map_end - map));
    const uint8_t *from = saved.data;
    for (int stream = 0; stream < STREAM_END; from += in_use(stream++)) {
        memcpy(map + saved_slots[stream].offset, from, in_use(stream));
        if (stream != STREAM_STEPS || keep_steps) slots[stream] = saved_slots[stream];
    }
    if (!keep_steps) sink.slot = &unpublished;
    elsewhere += log_size;
    log_size = 0;
    return failure;
}
