/* Rewrites a chunk of steps so that zstd finds more repeats in it, and back. docs/format.md specifies the rule.
 * Object ids and call ids grow without end, so no round of a loop repeats the one before, but their differences do.
 * Nothing is parsed, so any bytes come back as they were. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define DELTA_SITES 4096
#define DELTA_GROUP 64
#define DELTA_TOKENS 65536u      /* a smaller 32-bit number is taken for a step's token */
#define DELTA_SPAN (-DELTA_TOKENS) /* how many other such numbers there are */

/* A site is the n-th number after a certain token. */
typedef struct {
    uint32_t site, latest, last[DELTA_SITES];
    uint8_t follows_latest[DELTA_SITES]; /* the latest number of any site was the better guess here */
} Guesses;

/* A bit for each byte of the group that is one of msgpack's tags 0xcb to 0xd2. */
static inline uint64_t number_tags(const uint8_t *group)
{
    typedef uint8_t Bytes __attribute__((vector_size(16)));
    uint64_t bits = 0, halves[2];
#pragma GCC unroll 4
    for (int at = 0; at < DELTA_GROUP; at += 16) {
        Bytes bytes;
        memcpy(&bytes, group + at, 16);
        bytes = (Bytes)((Bytes)(bytes - 0xcb) < 8) & (Bytes){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
        memcpy(halves, &bytes, 16);
        bits |= (halves[0] * 0x0101010101010101ULL >> 56 | halves[1] * 0x0101010101010101ULL >> 56 << 8) << at;
    }
    return bits;
}

static inline uint32_t distance(uint32_t a, uint32_t b) { return a < b ? b - a : a - b; }

static inline __attribute__((always_inline)) void convert_32(Guesses *guesses, uint8_t *p, int restores)
{
    uint32_t given, site = guesses->site % DELTA_SITES;
    memcpy(&given, p, 4);
    if ((given = __builtin_bswap32(given)) < DELTA_TOKENS) return (void)(guesses->site = given * 0x9E3779B1u >> 20);
    given -= DELTA_TOKENS;
    uint32_t last = guesses->last[site], guess = guesses->follows_latest[site] ? guesses->latest : last;
    uint32_t taken = restores ? DELTA_SPAN - guess : guess, made = given - taken + (given < taken ? DELTA_SPAN : 0);
    uint32_t number = restores ? made : given;
    guesses->follows_latest[site] = distance(number, guesses->latest) < distance(number, last);
    guesses->latest = guesses->last[site] = number;
    guesses->site++;
    made = __builtin_bswap32(made + DELTA_TOKENS);
    memcpy(p, &made, 4);
}

static inline __attribute__((always_inline)) void convert_16(Guesses *guesses, uint8_t *p, int restores)
{
    uint32_t *last = &guesses->last[guesses->site++ % DELTA_SITES];
    uint16_t given = (uint16_t)(p[0] << 8 | p[1]), made = (uint16_t)(restores ? given + *last : given - *last);
    *last = restores ? made : given;
    p[0] = (uint8_t)(made >> 8), p[1] = (uint8_t)made;
}

static inline __attribute__((always_inline)) void convert_numbers(uint8_t *data, size_t size, int restores)
{
    Guesses guesses = {0};
    size_t next = 0; /* the first byte past the last number */
    for (size_t group = 0; group + DELTA_GROUP + 8 <= size; group += DELTA_GROUP) {
        for (uint64_t tags = number_tags(data + group); tags; tags &= tags - 1) {
            size_t at = group + (size_t)__builtin_ctzll(tags);
            if (at < next) continue;
            uint8_t tag = data[at];
            if (tag == 0xce || tag == 0xd2) convert_32(&guesses, data + at + 1, restores), next = at + 5;
            else if (tag == 0xcd) convert_16(&guesses, data + at + 1, restores), next = at + 3;
            else if (tag == 0xcb) next = at + 9;
        }
    }
}

static void numbers_to_deltas(uint8_t *data, size_t size) { convert_numbers(data, size, 0); }
static void deltas_to_numbers(uint8_t *data, size_t size) { convert_numbers(data, size, 1); }
