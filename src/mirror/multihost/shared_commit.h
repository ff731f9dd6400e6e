/* shared_commit: makes one of the hosts that share a prefix its writer for a moment. It merges the
 * offers that lie in the store, commits, does the chores, and lets go. */
#pragma once

#include "mirror/multihost/hosts.h"
#include "mirror/multihost/pending_parts.h"

struct shared_commit {
    struct store *store;
    const char *label;
    struct progress *progress;
    int width;
    int64_t after;   /* the head's `turn` when the caller found the prefix free; 0 for no head */
    uint32_t mark;   /* of the caller's run */
    bool has_chores; /* an earlier turn could not finish them */

    /* Ends the run that had the prefix, and begins that of `group of hosts`, if there is one. */
    bool takes_over;
    const struct mirror_hosts *group;

    const struct offer *request; /* for a seat; may be NULL */
};

/* ERROR_CONFLICT if another writer came first. */
bool shared_commit_take_turn(const struct shared_commit *turn, struct error *err);

/* Puts an offer, as text, where the next turn finds it. It may be repeated. */
bool shared_commit_submit(struct store *store, const char *id, int64_t number, const char *text,
                          struct progress *progress, struct error *err);

/* Turns leave a side copy of this name alone until they have heard that offer. */
char *shared_commit_side_name(const char *id, int64_t offer, int64_t serial);

/* The highest number among the offers with this id that no turn has removed; 0 if none. */
bool shared_commit_last_submitted(struct store *store, const char *id, struct progress *progress,
                                  int64_t *ret_number, struct error *err);
