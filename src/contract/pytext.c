#include "contract/pytext.h"

#include <string.h>

#include "base/utf8.h"

/* Every `step`th character from `first` to `last` moves by `shift`. */
struct upper_run {
    uint32_t first;
    uint32_t last;
    uint32_t step;
    int32_t shift;
};

struct upper_expansion {
    uint32_t code;
    uint32_t upper[3];
};

#include "contract/unicode_tables.inc"

static bool is_escaped_byte(uint32_t code)
{
    return code >= 0xdc80 && code <= 0xdcff;
}

static bool is_surrogate(uint32_t code)
{
    return code >= 0xd800 && code <= 0xdfff;
}

uint32_t pytext_next(const char **cursor)
{
    const unsigned char *at = (const unsigned char *)*cursor;
    uint32_t code = 0;
    size_t len = utf8_decode(*cursor, strnlen(*cursor, 4), &code);
    if (len > 0) {
        *cursor += len;
        return code;
    }
    if (at[0] == 0xc0 && at[1] == 0x80) {
        *cursor += 2;
        return 0;
    }
    if (at[0] == 0xed && (at[1] & 0xe0) == 0xa0 && (at[2] & 0xc0) == 0x80) {
        *cursor += 3;
        return 0xd000 | (at[1] & 0x3fU) << 6 | (at[2] & 0x3fU);
    }
    *cursor += 1;
    return 0xdc00U + at[0];
}

void pytext_add(struct buf *out, uint32_t code)
{
    if (code == 0) {
        buf_add_str(out, "\xc0\x80");
    } else if (is_escaped_byte(code)) {
        buf_add_char(out, (char)(code & 0xff));
    } else if (is_surrogate(code)) {
        buf_printf(out, "\xed%c%c", (int)(0x80 | (code >> 6 & 0x3f)), (int)(0x80 | (code & 0x3f)));
    } else {
        utf8_encode(out, code);
    }
}

int pytext_compare(const char *a, const char *b)
{
    while (*a && *b) {
        uint32_t left = pytext_next(&a);
        uint32_t right = pytext_next(&b);
        if (left != right) {
            return left < right ? -1 : 1;
        }
    }
    return (*a != '\0') - (*b != '\0');
}

bool pytext_is_passable(const char *text)
{
    while (*text) {
        uint32_t code = pytext_next(&text);
        if (code == 0 || (is_surrogate(code) && !is_escaped_byte(code))) {
            return false;
        }
    }
    return true;
}

bool pytext_is_printable(uint32_t code)
{
    size_t passed = 0;
    while (passed < ARRAY_LEN(printable_edges) && printable_edges[passed] <= code) {
        passed++;
    }
    return passed % 2 == 1;
}

static void add_upper(struct buf *out, uint32_t code)
{
    for (size_t i = 0; i < ARRAY_LEN(upper_expansions); i++) {
        const struct upper_expansion *entry = &upper_expansions[i];
        if (entry->code == code) {
            for (size_t j = 0; j < ARRAY_LEN(entry->upper) && entry->upper[j]; j++) {
                pytext_add(out, entry->upper[j]);
            }
            return;
        }
    }
    for (size_t i = 0; i < ARRAY_LEN(upper_runs); i++) {
        const struct upper_run *run = &upper_runs[i];
        if (code >= run->first && code <= run->last && (code - run->first) % run->step == 0) {
            code += (uint32_t)run->shift;
            break;
        }
    }
    pytext_add(out, code);
}

char *pytext_upper(const char *text)
{
    struct buf upper = {0};
    while (*text) {
        add_upper(&upper, pytext_next(&text));
    }
    return buf_take(&upper);
}
