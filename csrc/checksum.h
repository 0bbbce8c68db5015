/* Computes the checksum of a chunk of the log, at memory speed. It detects accidental damage, not forgery. */
#ifndef RT_CHECKSUM_H
#define RT_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t mix(uint64_t state, uint64_t word)
{
    state = (state ^ word) * 0x9E3779B97F4A7C15ULL;
    return state ^ (state >> 29);
}

static inline void mix_groups(uint64_t lane[4], const uint8_t *data, size_t groups)
{
    for (uint64_t word[4]; groups--; data += 32) {
        memcpy(word, data, 32);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) lane[i] = mix(lane[i], word[i]);
    }
}

/* Of `head` and `data` as one. The size of the head is a multiple of 32. */
static inline uint64_t checksum_joined(const uint8_t *head, size_t head_size, const uint8_t *data, size_t size)
{
    uint64_t sum = head_size + size + 1, word[1];
    if (head_size + size >= 32) {
        uint64_t lane[4] = {1, 2, 3, 4};
        mix_groups(lane, head, head_size / 32);
        mix_groups(lane, data, size / 32);
        data += size / 32 * 32, size %= 32;
        for (int i = 0; i < 4; i++) sum = mix(sum, lane[i]);
    }
    for (; size >= 8; data += 8, size -= 8) {
        memcpy(word, data, 8);
        sum = mix(sum, word[0]);
    }
    for (word[0] = 0; size; size--) word[0] = word[0] << 8 | *data++;
    return mix(sum, word[0]);
}

static inline uint64_t checksum(const uint8_t *data, size_t size) { return checksum_joined(NULL, 0, data, size); }

#endif
