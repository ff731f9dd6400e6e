/* block_sums: describes each block of a file by two hashes: a sum of all its bytes, and a mark of
 * its first few, by which a search finds where the block has moved to. No I/O. */
#pragma once

#include <endian.h>
#include <string.h>
#include <xxhash.h>

#include "mirror/remote/manifest.h"

enum { BLOCK_MARK_SPAN = 16 }; /* the bytes that a mark is made from */

struct block_sums {
    int64_t size;             /* of the file */
    XXH128_canonical_t *sums; /* also of a short last block */
    uint64_t *marks;          /* only of whole blocks */
};

/* All sums and marks start as zeros. */
void block_sums_init(struct block_sums *blocks, int64_t size);
void block_sums_done(struct block_sums *blocks);

static inline size_t block_sums_whole(const struct block_sums *blocks)
{
    return (size_t)(blocks->size / ENTRY_BLOCK_BYTES);
}

bool block_sums_equal(const struct block_sums *a, const struct block_sums *b);

/* Sets the entry's `blocks` and `marks`. */
void block_sums_format(const struct block_sums *blocks, struct entry *entry);

/* Returns false unless the entry has both, for a file of its size with a whole block. */
bool block_sums_parse(const struct entry *entry, struct block_sums *ret_blocks);

XXH128_canonical_t block_sum_of(const void *data, size_t len);

/* Returns 48 bits. Marks are stored, so this function must never change. A search calls it for
 * every offset, which is why it is no XXH3. */
static inline uint64_t block_mark_of(const void *data)
{
    uint64_t words[BLOCK_MARK_SPAN / sizeof(uint64_t)];
    memcpy(words, data, sizeof(words));
    return (le64toh(words[0]) * UINT64_C(0x9e3779b97f4a7c15) +
            le64toh(words[1]) * UINT64_C(0xc2b2ae3d27d4eb4f)) >>
           16;
}
