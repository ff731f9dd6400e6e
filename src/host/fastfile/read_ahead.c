#include "host/fastfile/read_ahead.h"

enum {
    SURE_STREAK = 2,  /* one step may be chance, or a record that lies in two blocks */
    SKIPPED_MAX = 16, /* folders and empty files between two files */
};

uint32_t read_ahead_blocks_of(int64_t size)
{
    return (uint32_t)((size + READ_BLOCK_BYTES - 1) / READ_BLOCK_BYTES);
}

static uint32_t blocks_in(const struct object_tree *tree, uint32_t node)
{
    return read_ahead_blocks_of(object_tree_size(tree, node));
}

/* Moves to the next block, if there is one. */
static bool step(const struct object_tree *tree, struct block_place *place)
{
    if (place->block + 1 < blocks_in(tree, place->node)) {
        place->block++;
        return true;
    }
    size_t end = MIN((size_t)place->node + 2 + SKIPPED_MAX, tree->nodes.len);
    for (uint32_t node = place->node + 1; node < end; node++) {
        if (blocks_in(tree, node) > 0) {
            *place = (struct block_place){node, 0};
            return true;
        }
    }
    return false;
}

static bool is_same(struct block_place a, struct block_place b)
{
    return a.node == b.node && a.block == b.block;
}

static bool is_next(const struct object_tree *tree, struct block_place last,
                    struct block_place place)
{
    return place.node - last.node <= SKIPPED_MAX + 1 && step(tree, &last) && is_same(last, place);
}

/* Returns the reader that has moved on to `place`, or NULL if it is new or has stayed. */
static struct read_ahead_reader *follow(struct read_ahead *ahead, struct block_place place)
{
    struct read_ahead_reader *oldest = ahead->readers;
    struct read_ahead_reader *behind = NULL;
    bool is_known = false;
    for (size_t i = 0; i < READ_AHEAD_READERS; i++) {
        struct read_ahead_reader *reader = &ahead->readers[i];
        is_known |= reader->used && is_same(reader->last, place);
        if (reader->used && is_next(ahead->tree, reader->last, place) &&
            (!behind || reader->streak > behind->streak)) {
            behind = reader;
        }
        oldest = reader->used < oldest->used ? reader : oldest;
    }
    if (behind) {
        behind->last = place;
        behind->frontier = behind->lead > 0 ? behind->frontier : place;
        behind->lead -= behind->lead > 0;
        behind->streak++;
        behind->used = ++ahead->clock;
    } else if (!is_known) {
        *oldest = (struct read_ahead_reader){place, place, .used = ++ahead->clock};
    }
    return behind;
}

void read_ahead_note(struct read_ahead *ahead, struct block_place place,
                     void (*fetch)(struct block_run run, void *arg), void *arg)
{
    struct read_ahead_reader *reader = follow(ahead, place);
    if (!reader || reader->streak < SURE_STREAK) {
        return;
    }
    uint32_t wanted = MIN(2 * MIN(reader->streak, ahead->max_lead), ahead->max_lead);
    while (reader->lead < wanted && step(ahead->tree, &reader->frontier)) {
        struct block_run run = {reader->frontier.node, reader->frontier.block, 0};
        uint32_t blocks = blocks_in(ahead->tree, run.node);
        run.count = MIN(blocks - run.first,
                        blocks <= READ_RUN_BLOCKS ? blocks : MIN(wanted, READ_RUN_BLOCKS));
        reader->frontier.block += run.count - 1;
        reader->lead += run.count;
        fetch(run, arg);
    }
}
