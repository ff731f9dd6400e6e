/* mirror: keeps a prefix equal to a folder, by commits. docs/checkpoints.md has the promises.
 *
 * Open, restore, start, finish, free, in that order and one call at a time; restore and start may
 * be left out. Restore and finish block. mirror_status may be called from any thread meanwhile. The
 * mirror reports lag and errors through base/log.h.
 *
 * To read this folder, start at commit.h. Its parts are:
 *
 *   All of one mirror      mirror state (its state), mirror (its threads), flush (its end)
 *   What the folder has    scan and probe fill the file tree; the sync state keeps it for the next
 *   What is a whole save   settle, with layouts, saves, mates, removals and death
 *   Going up               commit, by snapshot and send; then chores, and at the end the audit
 *   Coming down            restore, by fetch
 *   What the store has     records, which hold the manifest; a lock makes their one writer
 *
 * Where hosts share the prefix, none keeps a lock, and a commit's last step is another:
 *
 *   One host               offering tells a member what was sent; seating and head poll serve that
 *   Any host, in its turn  merge takes the offers into the pool, and what is whole into the commit
 *   What is a whole save   quorum, with place and save index */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/progress.h"
#include "base/strv.h"
#include "mirror/multihost/hosts.h"
#include "sys/proctree.h"

enum mirror_kind {
    MIRROR_CHECKPOINTS, /* whole saves; what is deleted here is deleted there */
    MIRROR_OUTPUT,      /* files go up one by one as they settle or grow; nothing is deleted */
};

struct mirror_options {
    enum mirror_kind kind;
    const char *label; /* for messages: "checkpoints" */
    const char *dir;
    const char *uri;
    /* Ours alone, outside `dir`, for spooled bytes and for what this folder is known to have held.
     * A new mirror on the same `dir` and `state_dir` carries on where a killed one stopped.
     * NULL is the one that `spotter sync` uses for this `dir` and `uri`. */
    const char *state_dir;
    const char *skipped_suffix; /* of names that never go up, or NULL; must outlive the mirror */
    struct mirror_hosts group;  /* of no account for MIRROR_OUTPUT */
};

struct mirror_status {
    int64_t last_commit_ms; /* wall time of this mirror's last commit; 0 if none */
    int64_t pending_bytes;
    int64_t lag_ms;           /* age of the oldest change that is not committed; 0 if none */
    int64_t restored_entries; /* the files, links and folders of the commit that was restored */
    char last_error[sizeof(((struct error *)0)->text)]; /* "" while all is well */
};

/* How the folder's writers ended. */
struct mirror_ending {
    enum { MIRROR_END_UNKNOWN, MIRROR_END_CLEAN, MIRROR_END_ABNORMAL } how;
    const struct file_ids *cut; /* known to have been open in a killed process; may be NULL */
    bool was_stopped;           /* they were asked to end, so hosts may have got unequally far */
};

struct mirror;

/* Touches no network. */
bool mirror_open(const struct mirror_options *options, struct mirror **ret_mirror,
                 struct error *err);

/* Stops the background work, without a flush. */
void mirror_free(struct mirror *mirror);
DEFINE_FREEP(struct mirror, mirror_free)

/* Brings the last commit into the folder, verified. Newer work there stays. What a dying writer
 * left unfinished is taken out; if the store lacks it, it goes below `state_dir`, and the log says
 * so. After a failure, only free the mirror. A host of a group of hosts must restore before it
 * starts, and is then left with exactly the commit. */
bool mirror_restore(struct mirror *mirror, struct progress *progress, struct error *err);

/* Becomes the prefix's one writer (ERROR_CONFLICT names the other), then commits on a thread of
 * its own, retrying for as long as it runs. Blocks for the first step only. */
bool mirror_start(struct mirror *mirror, struct progress *progress, struct error *err);

/* Commits nothing new until mirror_finish. Call it, from any thread, as soon as a writer is known
 * to have died: after a second, a file that it left cut short may be taken for a settled one. */
void mirror_halt(struct mirror *mirror);

/* The last flush, under the idle timeout and cancellation of `progress`. Success means that all in
 * the folder is committed or put aside in the store, or waits there for other hosts' parts, so that
 * the folder may be deleted. */
bool mirror_finish(struct mirror *mirror, const struct mirror_ending *ending,
                   struct progress *progress, struct error *err);

void mirror_status(struct mirror *mirror, struct mirror_status *ret_status);
