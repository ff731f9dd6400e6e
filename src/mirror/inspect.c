#include "mirror/inspect.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"

#define PROBLEM_RETRY_MS (5 * SECOND_MS)
#define UNCLOSED_WAIT_MS MINUTE_MS

static bool was_cut(const struct mirror_state *mirror, const struct snapshot *snapshot)
{
    static const struct file_ids none;
    VEC_EACH(id, mirror->cut ?: &none) {
        if (id->inode == snapshot_file_status(snapshot)->stamp.inode &&
            id->device == snapshot_device(snapshot)) {
            return true;
        }
    }
    return false;
}

/* A file cannot take the name of a committed folder with files that were never here. */
static bool would_bury(const struct mirror_state *mirror, const struct node *node)
{
    if (!node->stored || node->stored->type != ENTRY_DIR) {
        return false;
    }
    MAP_EACH(item, &mirror->records.manifest.entries) {
        const struct node *below = file_tree_find(&mirror->folder, item->key);
        if (!str_empty(path_below(item->key, node->path)) && !(below && below->held)) {
            return true;
        }
    }
    return false;
}

static bool is_being_written(struct mirror_state *mirror, const struct node *node,
                             enum snapshot_hold hold, enum settle_phase phase)
{
    if (hold != SNAPSHOT_UNLEASED) {
        return hold == SNAPSHOT_BUSY;
    }
    if (mirror_state_commits(mirror) && !TAKE_AND_SET(mirror->warned_of_leases, true)) {
        log_warning("%s: no file leases in %s (a network file system, or another user's files), so "
                    "a writer that pauses in mid-file is harder to tell from one that is done",
                    mirror->label, mirror->dir);
    }
    return phase == SETTLE_RUNNING && node->unclosed &&
           clock_now_ms() - node->changed_ms < UNCLOSED_WAIT_MS;
}

struct snapshot *inspect_file(struct mirror_state *mirror, struct node *node,
                              enum settle_phase phase, int64_t idle_timeout_ms)
{
    struct file_tree *folder = &mirror->folder;
    struct snapshot *snapshot = NULL;
    struct error err;
    if (would_bury(mirror, node)) {
        file_tree_set_problem(folder, node, "has the name of a folder in the store",
                              clock_now_ms());
        return NULL;
    }
    if (!snapshot_open(mirror_state_guard(mirror), scanner_root(mirror->scanner), node->path,
                       idle_timeout_ms, &snapshot, &err)) {
        node->probed = false;
        file_tree_set_problem(folder, node, err.kind == ERROR_NOT_FOUND ? NULL : err.text,
                              clock_now_ms());
        return NULL;
    }
    file_tree_set_problem(folder, node, NULL, clock_now_ms());
    if (scanner_observe(mirror->scanner, node, snapshot_file_status(snapshot))) {
        node->renamed = false;
    }
    bool was_writing = node->writing;
    node->writing = is_being_written(mirror, node, snapshot_hold(snapshot), phase);
    if (was_writing && !node->writing) {
        node->changed_ms = node->grew_ms = clock_now_ms(); /* the close may have been a death */
    }
    if (!node->writing && (!node->probed || was_writing)) {
        node->format = snapshot_check(snapshot);
        file_tree_note_writes(node, 1);
    }
    node->probed = true;
    node->doubted |= was_cut(mirror, snapshot);
    return snapshot;
}

void inspect_all(struct mirror_state *mirror, const struct settle_moment *moment)
{
    bool retry = moment->phase != SETTLE_RUNNING || moment->now_ms >= mirror->retry_ms;
    if (retry) {
        mirror->retry_ms = moment->now_ms + PROBLEM_RETRY_MS;
    }
    /* Backwards, since a node may cease to be pending. */
    const struct nodes *pending = &mirror->folder.pending;
    for (size_t i = pending->len; i-- > 0;) {
        struct node *node = pending->items[i];
        if (moment->phase == SETTLE_RUNNING && mirror->halted_ms) {
            return; /* what was last seen of a live writer is evidence */
        }
        if (settle_wants_probe(node, moment) && (retry || !node->problem)) {
            snapshot_free(inspect_file(mirror, node, moment->phase, 0));
        }
    }
}
