/* settle: decides which of a folder's changes make up whole saves. Pure: it reads only the nodes
 * and the time that it is given. docs/checkpoints.md explains the rules. */
#pragma once

#include "mirror/local/file_tree.h"

/* How long a file must have rested. */
#define SETTLE_QUIET_MS INT64_C(1000)

/* The rest that a file needs if only its size speaks against it. A launcher or a shell may take
 * this long to pass on that its writer has died. */
#define SETTLE_SHRUNK_QUIET_MS (10 * SETTLE_QUIET_MS)

enum settle_phase {
    SETTLE_RUNNING,
    SETTLE_END_UNKNOWN, /* the last look, while writers may live on */
    SETTLE_END_CLEAN,
    SETTLE_END_ABNORMAL,
};

struct settle_moment {
    int64_t now_ms;
    enum settle_phase phase;
    /* Takes restless files for closed and whole, to learn which are worth trying to catch so. */
    bool hopeful;
};

/* Gives each pending node its verdict, and a reason where a person should know it. */
void settle(struct file_tree *folder, const struct settle_moment *moment);

/* Whether the file has changed so often, for so long, that we no longer wait for it to rest. */
bool settle_is_restless(const struct node *node, int64_t now_ms);

/* Whether the file has rested enough for a look at its writers and its format to be of use. */
bool settle_wants_probe(const struct node *node, const struct settle_moment *moment);

/* Whether a change is someone's later work, and not that of the writers who died. */
bool settle_is_after_death(const struct file_tree *folder, int64_t changed_ms);
