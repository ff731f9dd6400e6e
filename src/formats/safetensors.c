#include "formats/safetensors.h"

#include "base/macro.h"
#include "formats/json_scan.h"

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

static enum float_kind take_dtype(struct cursor *header)
{
    static const struct {
        const char *text;
        enum float_kind kind;
    } dtypes[] = {
        {"\"F64\"", FLOAT_64},
        {"\"F32\"", FLOAT_32},
        {"\"C64\"", FLOAT_32},
        {"\"F16\"", FLOAT_16},
        {"\"BF16\"", FLOAT_BF16},
        {"\"F8_E5M2\"", FLOAT_8_E5M2},
        {"\"F8_E4M3\"", FLOAT_8_E4M3},
        {"\"F8_E5M2FNUZ\"", FLOAT_8_FNUZ},
        {"\"F8_E4M3FNUZ\"", FLOAT_8_FNUZ},
        {"\"F8_E8M0\"", FLOAT_8_E8M0},
    };
    for (size_t i = 0; i < ARRAY_LEN(dtypes); i++) {
        if (cursor_take_token(header, dtypes[i].text)) {
            return dtypes[i].kind;
        }
    }
    return FLOAT_NONE;
}

/* Takes one key and value of a tensor's object, and notes in `entry` what they say. */
static bool take_field(struct cursor *header, struct safetensors_entry *entry)
{
    int64_t start = header->at;
    uint64_t first;
    uint64_t last;
    if (cursor_take_token(header, "\"dtype\"") && cursor_take_token(header, ":")) {
        entry->kind = take_dtype(header);
    } else if (cursor_take_token(header, "\"data_offsets\"") && cursor_take_token(header, ":") &&
               safetensors_take_offsets(header, &first, &last)) {
        entry->start = first;
        entry->end = MAX(first, last);
    }
    header->at = start;
    return json_scan_key(header) && json_scan_value(header);
}

static bool take_fields(struct cursor *header, struct safetensors_entry *entry)
{
    while (!cursor_take_token(header, "}")) {
        if (!take_field(header, entry)) {
            return false;
        }
        cursor_take_token(header, ",");
    }
    return true;
}

bool safetensors_next(struct cursor *header, struct safetensors_entry *ret_entry)
{
    struct safetensors_entry entry = {0};
    if (!json_scan_key(header) ||
        !(cursor_take_token(header, "{") ? take_fields(header, &entry) : json_scan_value(header))) {
        return false;
    }
    cursor_take_token(header, ",");
    *ret_entry = entry;
    return true;
}
