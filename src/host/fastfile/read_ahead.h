/* read_ahead: notices readers that go through blocks in order, within a file and from one file to
 * the next, and says what to fetch for them. The kernel does not say which open file a read is for,
 * so a reader is known only by where it is. Pure. */
#pragma once

#include "host/fastfile/object_tree.h"

enum {
    READ_BLOCK_BYTES = 1 << 20,
    READ_RUN_BLOCKS = 8, /* the most that one request fetches */
    READ_AHEAD_READERS = 128,
};

/* Blocks of one file. */
struct block_run {
    uint32_t node;
    uint32_t first;
    uint32_t count;
};

struct block_place {
    uint32_t node;
    uint32_t block;
};

struct read_ahead_reader {
    struct block_place last;     /* what it has read last */
    struct block_place frontier; /* the last block that was asked for */
    uint32_t lead;               /* the blocks after `last`, up to that one */
    uint32_t streak;
    uint64_t used;
};

/* Set the first two members, and leave the rest zero. */
struct read_ahead {
    const struct object_tree *tree;
    uint32_t max_lead; /* in blocks, for each reader */
    uint64_t clock;
    struct read_ahead_reader readers[READ_AHEAD_READERS];
};

uint32_t read_ahead_blocks_of(int64_t size);

/* Notes a read, and calls `fetch` for what is now worth fetching. A file of at most
 * READ_RUN_BLOCKS comes as one run. */
void read_ahead_note(struct read_ahead *ahead, struct block_place place,
                     void (*fetch)(struct block_run run, void *arg), void *arg);
