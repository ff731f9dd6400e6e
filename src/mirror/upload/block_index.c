#include "mirror/upload/block_index.h"

/* The table is at most half full. So at most one bit in 64 of the filter is set, and a scan is
 * stopped in vain about once in 16 MiB. */
enum { FEWEST_SLOTS = 1024, FILTER_BITS_PER_SLOT = 128, FILTER_PROBES = 4 };

void block_index_done(struct block_index *index)
{
    free(index->files.items);
    free(index->slots);
    free(index->filter);
    *index = (struct block_index){0};
}

/* The high bits of a mark are the well-mixed ones. */
static size_t filter_bit(const struct block_index *index, uint64_t mark, unsigned probe)
{
    static const uint64_t factors[FILTER_PROBES] = {UINT64_C(1) << 16, UINT64_C(0xff51afd7ed558ccd),
                                                    UINT64_C(0xc4ceb9fe1a85ec53),
                                                    UINT64_C(0xd6e8feb86659fd93)};
    return mark * factors[probe] >> (64 - __builtin_ctzll(index->capacity * FILTER_BITS_PER_SLOT));
}

static bool filter_has(const struct block_index *index, uint64_t mark)
{
    for (unsigned probe = 0; probe < FILTER_PROBES; probe++) {
        size_t bit = filter_bit(index, mark, probe);
        if (!(index->filter[bit / 8] >> bit % 8 & 1)) {
            return false;
        }
    }
    return true;
}

static struct block_place *find_slot(const struct block_index *index, const XXH128_canonical_t *sum)
{
    size_t at;
    memcpy(&at, sum, sizeof(at));
    for (;; at++) {
        struct block_place *slot = &index->slots[at & (index->capacity - 1)];
        if (!slot->file || memcmp(&slot->file->sums[slot->block], sum, sizeof(*sum)) == 0) {
            return slot;
        }
    }
}

/* It goes backwards, so that a row of equal blocks is found at its start. */
static void insert(struct block_index *index, const struct block_sums *file)
{
    for (size_t block = block_sums_whole(file); block-- > 0;) {
        *find_slot(index, &file->sums[block]) = (struct block_place){file, block};
        for (unsigned probe = 0; probe < FILTER_PROBES; probe++) {
            size_t bit = filter_bit(index, file->marks[block], probe);
            index->filter[bit / 8] |= (uint8_t)(1 << bit % 8);
        }
    }
}

void block_index_add(struct block_index *index, const struct block_sums *file)
{
    index->blocks += block_sums_whole(file);
    if (2 * index->blocks >= index->capacity) {
        while (2 * index->blocks >= index->capacity) {
            index->capacity = MAX(2 * index->capacity, FEWEST_SLOTS);
        }
        free(TAKE_AND_SET(index->slots, xcalloc(index->capacity, sizeof(*index->slots))));
        free(TAKE_AND_SET(index->filter, xcalloc(index->capacity, FILTER_BITS_PER_SLOT / 8)));
        VEC_EACH(earlier, &index->files) {
            insert(index, *earlier);
        }
    }
    VEC_PUSH(&index->files, file);
    insert(index, file);
}

struct block_place block_index_find(const struct block_index *index, XXH128_canonical_t sum)
{
    return index->capacity > 0 ? *find_slot(index, &sum) : (struct block_place){0};
}

size_t block_index_scan(const struct block_index *index, const uint8_t *data, size_t from,
                        size_t count)
{
    for (size_t at = from; index->capacity > 0 && at < count; at++) {
        if (filter_has(index, block_mark_of(data + at))) {
            return at;
        }
    }
    return count;
}
