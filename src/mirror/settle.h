/* settle: decides which of a folder's changes make up whole saves. Pure: it reads only the nodes
 * and the time that it is given. docs/checkpoints.md explains the rules. */
#pragma once

#include "mirror/inventory.h"

/* How long a file must have rested. */
#define SETTLE_QUIET_MS INT64_C(1000)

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
void settle(struct inventory *folder, const struct settle_moment *moment);

/* Whether the file has changed so often, for so long, that we no longer wait for it to rest. */
bool settle_is_restless(const struct node *node, int64_t now_ms);

/* Whether the file has rested enough for a look at its writers and its format to be of use. */
bool settle_wants_probe(const struct node *node, const struct settle_moment *moment);

/* Marks the files that a writer who died at `ended_ms` may have had open. Call it before they are
 * probed again: it goes by what was last seen while that writer lived. */
void settle_cast_doubt(struct inventory *folder, int64_t ended_ms);

/* Whether a change is someone's later work, and not that of the writers who died. */
bool settle_is_after_death(const struct inventory *folder, int64_t changed_ms);

/* Whether a save is provably cut short where earlier ones were whole, whatever the exit code was:
 * a shell or a signal handler may turn a death into 0. Call it once the files are probed. */
bool settle_shows_death(const struct inventory *folder);
