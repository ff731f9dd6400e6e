/* block_index: tells which of several files has a block. No I/O. */
#pragma once

#include "base/vec.h"
#include "mirror/upload/block_sums.h"

struct block_place {
    const struct block_sums *file; /* NULL if no file has the block */
    size_t block;
};

/* All zeros is an empty one. It takes about 100 bytes for each block. */
struct block_index {
    VEC(const struct block_sums *) files;
    size_t blocks;
    size_t capacity;           /* zero or a power of two */
    struct block_place *slots; /* a hash table, by sum */
    uint8_t *filter;           /* a Bloom filter of the marks */
};

void block_index_done(struct block_index *index);

/* `file` must outlive the index. A block that several files have is found in the last one added. */
void block_index_add(struct block_index *index, const struct block_sums *file);

struct block_place block_index_find(const struct block_index *index, XXH128_canonical_t sum);

/* Returns the first offset in `data`, from `from` on and below `count`, at which a known block may
 * start; or else `count`. It reads BLOCK_MARK_SPAN bytes at each. */
size_t block_index_scan(const struct block_index *index, const uint8_t *data, size_t from,
                        size_t count);
