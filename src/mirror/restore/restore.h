/* restore: brings one save of a prefix into a folder. Nothing there changes until every file has
 * been downloaded and verified. */
#pragma once

#include "mirror/remote/prefix.h"
#include "mirror/restore/kept.h"
#include "mirror/watch/watched.h"

struct restore_order {
    struct prefix *prefix; /* for its store and segments */
    const struct head *head;
    const struct save *save; /* NULL for the loose files alone */
    bool is_exact;           /* newer work in the folder is not wanted */
    bool is_for_script;
    bool is_foreign;         /* the prefix is not the one that the folder is mirrored to */
    const struct kept *kept; /* or NULL */
    bool is_foreseen;        /* the save may have no number yet, and its writer is at work */
};

/* Afterwards the folder's sync state knows what has been restored, and nothing else. Sets
 * `*ret_entries` to the number of files, links and folders in the save. */
bool restore_run(struct watched *folder, const struct restore_order *order,
                 struct progress *progress, int64_t *ret_entries, struct error *err);
