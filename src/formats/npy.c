#include "formats/npy.h"

#include <string.h>

enum { MAX_HEADER_BYTES = 1 << 20 };

static enum float_kind float_kind_of(int letter, uint64_t item_bytes)
{
    if (letter != 'f' && letter != 'c') {
        return FLOAT_NONE;
    }
    switch (letter == 'c' ? item_bytes / 2 : item_bytes) {
    case 2:
        return FLOAT_16;
    case 4:
        return FLOAT_32;
    case 8:
        return FLOAT_64;
    default:
        return FLOAT_NONE;
    }
}

/* Takes a type such as '<f4' or '<U12'. Objects and records have no size that is written down. */
static bool take_type(struct cursor *file, struct float_type *ret_type, int64_t *ret_item_bytes)
{
    if (!cursor_take(file, "{'descr': '")) {
        return false;
    }
    int order = cursor_next(file);
    int letter = cursor_next(file);
    uint64_t size;
    if (letter <= 0 || !strchr("biufcmMSUV", letter) || !cursor_decimal(file, &size)) {
        return false;
    }
    *ret_type = (struct float_type){float_kind_of(letter, size), .big_endian = order == '>'};
    *ret_item_bytes = (int64_t)size * (letter == 'U' ? 4 : 1);
    return true;
}

/* Multiplies `len` by each extent of the shape. */
static bool take_shape(struct cursor *file, int64_t header_end, int64_t *len)
{
    if (!cursor_find(file, "'shape': (", header_end)) {
        return false;
    }
    while (!cursor_take_token(file, ")")) {
        uint64_t extent;
        if (file->at >= header_end || !cursor_decimal(file, &extent) ||
            __builtin_mul_overflow(*len, extent, len)) {
            return false;
        }
        cursor_take(file, ",");
    }
    return true;
}

enum npy_result npy_read_header(struct cursor *file, struct npy_header *ret_header)
{
    if (!cursor_take_at(file, 0, "\223NUMPY")) {
        return NPY_UNKNOWN;
    }
    uint64_t header_len;
    int version = cursor_next(file);
    if (!cursor_skip(file, 1) || !cursor_number(file, version == 1 ? 2 : 4, &header_len)) {
        return NPY_CUT;
    }
    if (version < 1 || version > 3 || header_len > MAX_HEADER_BYTES) {
        return NPY_UNKNOWN;
    }
    struct npy_header header = {.data_at = file->at + (int64_t)header_len};
    if (header.data_at > file->size) {
        return NPY_CUT;
    }
    if (!take_type(file, &header.type, &header.data_len) ||
        !take_shape(file, header.data_at, &header.data_len)) {
        return NPY_UNKNOWN;
    }
    *ret_header = header;
    return NPY_READ;
}
