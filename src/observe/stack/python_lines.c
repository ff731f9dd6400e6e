#include "observe/stack/python_lines.h"

#include <stdbool.h>

enum { NO_LINE_STEP = -128, ENTRY_START = 0x80, VARINT_MORE = 0x40, VARINT_BITS_MAX = 36 };

/* The forms of an entry from 3.11. Those below these stay on the same line. */
enum { FORM_ONE_LINE = 10, FORM_NO_COLUMNS = 13, FORM_LONG = 14 };

/* Up to 3.9, a pair of bytes holds the distance to the next change of line, and that change. */
static int64_t find_in_changes(const uint8_t *table, size_t len, int64_t line, int64_t offset)
{
    for (size_t i = 0; i + 1 < len && (offset -= table[i]) >= 0; i += 2) {
        line += (int8_t)table[i + 1];
    }
    return line;
}

/* In 3.10, a pair holds the length of a range, and the change of line at its start. */
static int64_t find_in_ranges(const uint8_t *table, size_t len, int64_t line, int64_t offset)
{
    for (size_t i = 0; i + 1 < len; i += 2) {
        line += (int8_t)table[i + 1] == NO_LINE_STEP ? 0 : (int8_t)table[i + 1];
        offset -= table[i];
        if (offset < 0) {
            return line;
        }
    }
    return -1;
}

/* It has six bits to a byte, the lowest first, and the very lowest is the sign. */
static int64_t signed_varint(const uint8_t *bytes, size_t len)
{
    int64_t value = 0;
    bool more = true;
    for (size_t i = 0; more && i < len && 6 * i < VARINT_BITS_MAX; i++) {
        value |= (int64_t)(bytes[i] & (VARINT_MORE - 1)) << 6 * i;
        more = bytes[i] & VARINT_MORE;
    }
    return value & 1 ? -(value >> 1) : value >> 1;
}

/* From 3.11, only an entry's first byte has the high bit. That byte holds the entry's form, and its
 * length in units of two bytes. */
static int64_t find_in_locations(const uint8_t *table, size_t len, int64_t line, int64_t offset)
{
    for (size_t i = 0; i < len; i++) {
        if (!(table[i] & ENTRY_START)) {
            continue;
        }
        int form = table[i] >> 3 & 15;
        if (form == FORM_NO_COLUMNS || form == FORM_LONG) {
            line += signed_varint(table + i + 1, len - i - 1);
        } else if (form >= FORM_ONE_LINE && form < FORM_NO_COLUMNS) {
            line += form - FORM_ONE_LINE;
        }
        offset -= 2 * (int64_t)((table[i] & 7) + 1);
        if (offset < 0) {
            return line;
        }
    }
    return -1;
}

int64_t python_lines_find(int minor, const uint8_t *table, size_t len, int64_t first_line,
                          int64_t offset)
{
    if (offset < 0) {
        return first_line;
    }
    return minor <= 9    ? find_in_changes(table, len, first_line, offset)
           : minor == 10 ? find_in_ranges(table, len, first_line, offset)
                         : find_in_locations(table, len, first_line, offset);
}
