#include "formats/safetensors.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000 };

bool safetensors_open(struct cursor *file, int64_t *ret_header_end)
{
    uint64_t header_len = cursor_number_at(file, 0, LENGTH_BYTES);
    if (header_len < sizeof("{\"\":{}}") || header_len > MAX_HEADER_BYTES ||
        !cursor_take(file, "{") || cursor_peek(file) != '"') {
        return false;
    }
    *ret_header_end = LENGTH_BYTES + (int64_t)header_len;
    return true;
}

static bool take_number_after(struct cursor *file, const char *token, uint64_t *ret_value)
{
    if (!cursor_take_token(file, token)) {
        return false;
    }
    cursor_skip_space(file);
    return cursor_decimal(file, ret_value);
}

bool safetensors_take_offsets(struct cursor *file, uint64_t *ret_start, uint64_t *ret_end)
{
    return take_number_after(file, "[", ret_start) && take_number_after(file, ",", ret_end);
}
