#include "mirror/upload/block_sums.h"

#include <inttypes.h>

#include "base/mem.h"
#include "base/str.h"

enum { SUM_DIGITS = 2 * sizeof(XXH128_canonical_t), MARK_DIGITS = 12 };

static size_t count_sums(int64_t size)
{
    return (size_t)(size / ENTRY_BLOCK_BYTES + (size % ENTRY_BLOCK_BYTES > 0));
}

void block_sums_init(struct block_sums *blocks, int64_t size)
{
    *blocks = (struct block_sums){size, xcalloc(count_sums(size) + 1, sizeof(*blocks->sums)),
                                  xcalloc(count_sums(size) + 1, sizeof(*blocks->marks))};
}

void block_sums_done(struct block_sums *blocks)
{
    free(TAKE(blocks->sums));
    free(TAKE(blocks->marks));
}

bool block_sums_equal(const struct block_sums *a, const struct block_sums *b)
{
    return a->size == b->size &&
           memcmp(a->sums, b->sums, count_sums(a->size) * sizeof(*a->sums)) == 0;
}

void block_sums_format(const struct block_sums *blocks, struct entry *entry)
{
    struct buf sums = {0};
    struct buf marks = {0};
    str_add_hex(&sums, blocks->sums, count_sums(blocks->size) * sizeof(*blocks->sums));
    for (size_t i = 0; i < block_sums_whole(blocks); i++) {
        buf_printf(&marks, "%0*" PRIx64, MARK_DIGITS, blocks->marks[i]);
    }
    free(TAKE_AND_SET(entry->blocks, sums.data));
    free(TAKE_AND_SET(entry->marks, marks.data));
}

static bool has_digits(const char *text, size_t count)
{
    return text && strspn(text, "0123456789abcdef") == count && text[count] == '\0';
}

static uint64_t read_hex(const char *text, size_t digits)
{
    uint64_t value = 0;
    for (size_t i = 0; i < digits; i++) {
        value = value << 4 | (uint64_t)(text[i] <= '9' ? text[i] - '0' : text[i] - 'a' + 10);
    }
    return value;
}

bool block_sums_parse(const struct entry *entry, struct block_sums *ret_blocks)
{
    size_t whole = (size_t)(entry->size / ENTRY_BLOCK_BYTES);
    size_t digits = count_sums(entry->size) * SUM_DIGITS;
    if (whole == 0 || !has_digits(entry->blocks, digits) ||
        !has_digits(entry->marks, whole * MARK_DIGITS)) {
        return false;
    }
    block_sums_init(ret_blocks, entry->size);
    for (size_t i = 0; i < digits; i += 2) {
        ret_blocks->sums[i / SUM_DIGITS].digest[i % SUM_DIGITS / 2] =
            (unsigned char)read_hex(entry->blocks + i, 2);
    }
    for (size_t i = 0; i < whole; i++) {
        ret_blocks->marks[i] = read_hex(entry->marks + i * MARK_DIGITS, MARK_DIGITS);
    }
    return true;
}

XXH128_canonical_t block_sum_of(const void *data, size_t len)
{
    XXH128_canonical_t sum;
    XXH128_canonicalFromHash(&sum, XXH3_128bits(data, len));
    return sum;
}
