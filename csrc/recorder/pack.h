/* Writes msgpack into memory that the caller has reserved. Each function returns the end of what it wrote. */
#ifndef RT_PACK_H
#define RT_PACK_H

#include <stdint.h>
#include <string.h>

static inline uint8_t *put_16(uint8_t *p, uint8_t tag, uint16_t n)
{
    *p = tag;
    n = __builtin_bswap16(n);
    memcpy(p + 1, &n, 2);
    return p + 3;
}

static inline uint8_t *put_32(uint8_t *p, uint8_t tag, uint32_t n)
{
    *p = tag;
    n = __builtin_bswap32(n);
    memcpy(p + 1, &n, 4);
    return p + 5;
}

static inline uint8_t *put_64(uint8_t *p, uint8_t tag, uint64_t n)
{
    *p = tag;
    n = __builtin_bswap64(n);
    memcpy(p + 1, &n, 8);
    return p + 9;
}

static inline uint8_t *put_uint(uint8_t *p, uint64_t n)
{
    if (n < 128) return *p = (uint8_t)n, p + 1;
    if (n < 65536) return put_16(p, 0xcd, (uint16_t)n);
    return n >> 32 ? put_64(p, 0xcf, n) : put_32(p, 0xce, (uint32_t)n);
}

static inline uint8_t *put_int(uint8_t *p, int64_t n)
{
    if (n >= -32 && n < 128) return *p = (uint8_t)n, p + 1;
    if (n == (int16_t)n) return put_16(p, 0xd1, (uint16_t)n);
    return n == (int32_t)n ? put_32(p, 0xd2, (uint32_t)n) : put_64(p, 0xd3, (uint64_t)n);
}

static inline uint8_t *put_double(uint8_t *p, double x)
{
    uint64_t bits;
    memcpy(&bits, &x, 8);
    return put_64(p, 0xcb, bits);
}

static inline uint8_t *put_array(uint8_t *p, size_t count)
{
    if (count < 16) return *p = 0x90 | (uint8_t)count, p + 1;
    return count < 65536 ? put_16(p, 0xdc, (uint16_t)count) : put_32(p, 0xdd, (uint32_t)count);
}

static inline uint8_t *put_str(uint8_t *p, const void *text, size_t size)
{
    if (size < 32) *p++ = 0xa0 | (uint8_t)size;
    else p = size < 65536 ? put_16(p, 0xda, (uint16_t)size) : put_32(p, 0xdb, (uint32_t)size);
    memcpy(p, text, size);
    return p + size;
}

static inline uint8_t *put_bin(uint8_t *p, const void *data, size_t size)
{
    if (size < 256) *p++ = 0xc4, *p++ = (uint8_t)size;
    else p = put_32(p, 0xc6, (uint32_t)size);
    if (size) memcpy(p, data, size);
    return p + size;
}

#endif
