#include "formats/npy.h"

#include <string.h>

enum { MAX_HEADER_BYTES = 1 << 20 };

/* Takes a type such as '<f4' or '<U12'. Objects and records have no size that is written down. */
static bool take_type(struct cursor *file, struct npy_header *header)
{
    if (!cursor_take(file, "{'descr': '")) {
        return false;
    }
    header->big_endian = cursor_next(file) == '>';
    int kind = cursor_next(file);
    if (kind <= 0 || !strchr("biufcmMSUV", kind) || !cursor_decimal(file, &header->item_bytes)) {
        return false;
    }
    header->kind = (char)kind;
    header->item_bytes *= kind == 'U' ? 4 : 1;
    return true;
}

static bool take_shape(struct cursor *file, struct npy_header *header)
{
    if (!cursor_find(file, "'shape': (", header->data_at)) {
        return false;
    }
    header->data_len = (int64_t)header->item_bytes;
    while (!cursor_take_token(file, ")")) {
        uint64_t extent;
        if (file->at >= header->data_at || !cursor_decimal(file, &extent) ||
            __builtin_mul_overflow(header->data_len, extent, &header->data_len)) {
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
    if (!take_type(file, &header) || !take_shape(file, &header)) {
        return NPY_UNKNOWN;
    }
    *ret_header = header;
    return NPY_READ;
}
