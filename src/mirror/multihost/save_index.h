/* save_index: sorts the files of a commit and the pending parts into saves, and those into series.
 * Pure. */
#pragma once

#include "mirror/multihost/pending_parts.h"

/* A file or link of a save that is not among its parts: it is committed, or a host is busy with it.
 */
struct trace {
    const char *path;
    const struct entry *entry; /* NULL for a busy one */
    size_t host;
    struct save_name place;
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
    struct save *previous;    /* in its series, as is the next */
    struct save *younger;
};

/* The saves of a commit and a pool, for as long as neither changes. */
struct save_index {
    struct pending_parts *pool;
    bool all_ended_well;
    struct map saves; /* by name */
};

void save_index_init(struct save_index *index, struct pending_parts *pool,
                     const struct manifest *manifest);
void save_index_done(struct save_index *index);

/* The last of the later saves of its series that are committed, or NULL. */
const struct save *save_overtaker(const struct save *save);

/* Whether there is one. */
bool save_is_overtaken(const struct save *save);

/* Whether, besides, it has none committed, and waits with files like that one's. */
bool save_is_skipped(const struct save *save);

/* When its last file was written; INT64_MIN if it has no data. */
int64_t part_written_ns(const struct part *part);
bool part_has_data(const struct part *part);
