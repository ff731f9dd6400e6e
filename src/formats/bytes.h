/* bytes: reads and writes varints and little-endian numbers in memory, as protocol buffers have
 * them. Pure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/buf.h"

/* The bytes that are left to take. After a call has failed, they mean nothing. */
struct bytes {
    const uint8_t *data;
    size_t len;
};

static inline bool bytes_take(struct bytes *bytes, uint64_t len, struct bytes *ret_part)
{
    if (len > bytes->len) {
        return false;
    }
    *ret_part = (struct bytes){bytes->data, len};
    *bytes = (struct bytes){bytes->data + len, bytes->len - len};
    return true;
}

/* Of at most 8 bytes. */
static inline bool bytes_take_fixed(struct bytes *bytes, size_t width, uint64_t *ret_value)
{
    struct bytes part;
    if (!bytes_take(bytes, width, &part)) {
        return false;
    }
    uint64_t value = 0;
    for (size_t i = 0; i < width; i++) {
        value |= (uint64_t)part.data[i] << (8 * i);
    }
    *ret_value = value;
    return true;
}

static inline bool bytes_take_varint(struct bytes *bytes, uint64_t *ret_value)
{
    uint64_t value = 0;
    for (uint64_t shift = 0, byte; shift < 64 && bytes_take_fixed(bytes, 1, &byte); shift += 7) {
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80) {
            *ret_value = value;
            return true;
        }
    }
    return false;
}

/* A varint, then that many bytes. */
static inline bool bytes_take_counted(struct bytes *bytes, struct bytes *ret_part)
{
    uint64_t len;
    return bytes_take_varint(bytes, &len) && bytes_take(bytes, len, ret_part);
}

static inline void bytes_add_fixed(struct buf *out, size_t width, uint64_t value)
{
    for (size_t i = 0; i < width; i++) {
        buf_add_char(out, (char)(value >> (8 * i)));
    }
}

static inline void bytes_add_varint(struct buf *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7) {
        buf_add_char(out, (char)(value | 0x80));
    }
    buf_add_char(out, (char)value);
}

static inline double bytes_double_of(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static inline uint64_t bytes_bits_of(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}
