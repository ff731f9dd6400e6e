/* ring: passes a body's bytes from one thread to another, without a lock. All the rings of a
 * process share one allowance of memory. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    RING_NARROW_BYTES = 64 << 10, /* a ring can always have this much */
    RING_WIDE_BYTES = 512 << 10,
    RING_ALLOWANCE_BYTES = 12 << 20, /* for all the rings that are more than narrow */
};

/* All zeros is an empty ring without memory. */
struct ring {
    char *data;
    size_t capacity;
    size_t step;         /* one side fills this much while the other empties as much */
    _Atomic int64_t put; /* the bytes so far; only the writer adds to it */
    _Atomic int64_t taken;
};

/* The writer calls this before it puts the first of `len` bytes, or -1 if it does not know. */
void ring_init(struct ring *ring, int64_t len);
void ring_done(struct ring *ring);

/* Frees the memory that is kept for later rings. */
void ring_trim(void);

/* Points at the byte `offset` of the body, and cuts *len so that it ends with that byte's step. */
char *ring_at(const struct ring *ring, int64_t offset, size_t *len);

size_t ring_room(const struct ring *ring);

/* These copy bytes for which there is room, or which are there. They return whether they have come
 * to the end of a step, which is when the other side should be told. */
bool ring_put(struct ring *ring, const char *data, size_t len);
bool ring_take(struct ring *ring, char *data, size_t len);
