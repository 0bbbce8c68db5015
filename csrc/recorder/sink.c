/* Writes the log to disk. Unfinished chunks live in a small, reused shared map, and full ones are appended to a file.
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
#define MAP_SIZE ((size_t)128 << 20) /* addresses only: a chunk grows past CHUNK_SIZE just for a very deep stack */

static const size_t REGION_SIZE[] = {CHUNK_SIZE + (64 << 10), 32 << 10, 128 << 10, 32 << 10, 8 << 10};

StepSink sink;

static uint8_t *map;
static volatile TailSlot *slots;
static TailSlot unpublished;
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
    attached = 0;
}

/* The cause goes where the engine looks for it, just past the slots. */
static void give_up(int cause)
{
    slots[STREAM_END].offset = (uint64_t)cause;
    sink_detach();
}

static void write_chunk(int stream, const uint8_t *data, size_t size, uint64_t first_step, uint64_t end_step)
{
    if (!attached) return;
    struct {
        char magic[4];
        uint8_t stream, codec, spare[2];
        uint32_t stored, raw;
        uint64_t first_step, end_step, sum;
    } header = {{'R', 'T', 'C', '1'}, (uint8_t)stream, 0, {0}, (uint32_t)size, (uint32_t)size,
                first_step, end_step, checksum(data, size)};
    while (stream == STREAM_STEPS && parent < parent_end && parent->first_step < first_step) parent++;
    if (stream == STREAM_STEPS && parent < parent_end && parent->first_step == first_step && parent->sum == header.sum) {
        header.codec = CODEC_SHARED;
        elsewhere += size;
        header.stored = size = 0;
    }
    struct iovec parts[] = {{&header, sizeof header}, {(void *)data, size}};
    /* If only the newest steps are kept, they and their times go to two files that take turns. */
    int saved = errno, rotates = newest && (stream == STREAM_STEPS || stream == STREAM_TIMES);
    if (rotates && first_step >= newer_first + newest && !rename(newer_path, older_path)) newer_first = first_step;
    int fd = open(rotates ? newer_path : log_path, O_WRONLY | O_APPEND | O_CLOEXEC | (rotates ? O_CREAT : 0), 0600);
    errno = fd < 0 ? errno : ENOSPC; /* a short write sets none */
    if (fd >= 0 && writev(fd, parts, 2) == (ssize_t)(sizeof header + size)) {
        if (!rotates) log_size += sizeof header + size;
    } else {
        give_up(errno);
        if (fd >= 0 && !rotates && ftruncate(fd, (off_t)log_size)) errno = 0; /* readers skip a torn chunk anyway */
    }
    if (fd >= 0) close(fd);
    errno = saved;
}

static void flush(int stream)
{
    volatile TailSlot *slot = &slots[stream];
    if (!slot->length) return;
    write_chunk(stream, map + slot->offset, slot->length, slot->first_step, slot->end_step);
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
        if (!newest && log_size + elsewhere > size_limit) stop_keeping_steps();
    }
    sink.slot->first_step = sink.slot->end_step = (uint64_t)first_step;
    sink.cursor = sink.base;
    sink.full = sink.base + CHUNK_SIZE;
    sink.number++;
}

/* Room for more steps after something was said again, lest chunks hold little else. */
void sink_allow(ptrdiff_t size)
{
    if (size > 0) sink.full = Py_MAX(Py_MIN(sink.full + size, sink.base + CHUNK_SIZE_MOST), sink.full);
}

void sink_extend(void)
{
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
    sink.limit = map + size;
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
    sink.base = map + offsets[STREAM_STEPS];
    sink.limit = map + size - SLACK;
    sink.slot = keep_steps ? &slots[STREAM_STEPS] : &unpublished;
    log_size = elsewhere = newer_first = 0;
    size_limit = max_size;
    sink_next_chunk(0);
    if (definitions.size) sink_append(STREAM_DEFINITIONS, definitions.data, definitions.size);
    return failure;
}

void sink_close(void)
{
    for (int stream = STREAM_TIMES; stream >= 0; stream--) flush(stream);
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
    int failure = attach((size_t)(sink.limit - map) + SLACK);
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
