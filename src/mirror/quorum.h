/* quorum: whether the parts that hosts have offered make up a whole save. Pure.
 * docs/checkpoints.md explains the rules. */
#pragma once

#include "mirror/pool.h"

/* A file or link of a save that is not among its parts: it is committed, or a host is busy with it.
 */
struct trace {
    const char *path;
    const struct entry *entry; /* NULL for a busy one */
    size_t host;
    struct place place;
};

struct traces {
    struct trace *items;
    size_t len;
    size_t capacity;
};

/* All that is known of one save, or of one folder's files that have no step in their names. */
struct save {
    char *name;
    char *series;
    bool is_numbered;
    bool has_entries; /* in the commit, be they only folders or growing files */
    struct traces committed;
    struct traces busy;
    VEC(struct part *) parts; /* oldest first */
    struct save *elder;       /* in its series, as is the next */
    struct save *younger;
};

/* The saves of a commit and a pool, for as long as neither changes. */
struct quorum {
    struct pool *pool;
    bool all_ended_well;
    struct map saves; /* by name */
};

void quorum_init(struct quorum *quorum, struct pool *pool, const struct manifest *manifest);
void quorum_done(struct quorum *quorum);

/* Whether a later save of its series is committed. */
bool save_is_overtaken(const struct save *save);

/* Whether, besides, it has none committed, and waits with files like that one's. */
bool save_is_skipped(const struct save *save);

bool part_has_data(const struct part *part);

/* Sets is_due[i] for each of the save's parts that can be committed. Gives the others their
 * `holdup`, and marks the seats that they wait for. */
void quorum_judge(const struct quorum *quorum, const struct save *save, bool *is_due);
