/* merge_offers: turns the offers of a job's hosts into the next commit. It changes the pool and the
 * manifest in memory, and does no I/O. */
#pragma once

#include "mirror/multihost/pending_parts.h"

struct merge_offers {
    struct pending_parts *pool;
    struct manifest *manifest;
    int64_t wall_ms;

    struct buf records; /* what changed in the manifest */
    size_t count;
    struct strv removed;     /* the paths that have ceased to be files */
    struct pieces abandoned; /* files of saves that can no longer be completed */
};

void merge_offers_done(struct merge_offers *merge);

/* Takes over the pieces of a numbered offer, unless it is a stranger's or has been heard before.
 * False if it must wait for an earlier one. */
bool merge_offers_hear(struct merge_offers *merge, struct offer *offer);

/* Commits each save that is whole, and the removals that have waited for it. */
void merge_offers_resolve(struct merge_offers *merge);

/* Grants a request for a seat, if it is for this run and still current. What the seat's last holder
 * left waiting is abandoned, and so are the parts of the hosts that ran beside that one. */
void merge_offers_seat(struct merge_offers *merge, const struct offer *request);

/* Gives up all that waits. */
void merge_offers_abandon(struct merge_offers *merge);

/* Does that, and empties the pool. */
void merge_offers_disband(struct merge_offers *merge);
