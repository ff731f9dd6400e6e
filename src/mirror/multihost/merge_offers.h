/* merge: turns the offers of a job's hosts into the next commit. It changes the pool and the
 * manifest in memory, and does no I/O. */
#pragma once

#include "mirror/multihost/pending_parts.h"

struct merge {
    struct pool *pool;
    struct manifest *manifest;
    int64_t wall_ms;

    struct buf records; /* what changed in the manifest */
    size_t count;
    struct strv removed;     /* the paths that have ceased to be files */
    struct pieces abandoned; /* files of saves that can no longer be completed */
};

void merge_done(struct merge *merge);

/* Takes over the pieces of a numbered offer, unless it is a stranger's or has been heard before.
 * False if it must wait for an earlier one. */
bool merge_hear(struct merge *merge, struct offer *offer);

/* Commits each save that is whole, and the removals that have waited for it. */
void merge_resolve(struct merge *merge);

/* Grants a request for a seat, if it is for this run and still current. What the seat's last holder
 * left waiting is abandoned, and so are the parts of the hosts that ran beside that one. */
void merge_seat(struct merge *merge, const struct offer *request);

/* Gives up all that waits. */
void merge_abandon(struct merge *merge);

/* Does that, and empties the pool. */
void merge_disband(struct merge *merge);
