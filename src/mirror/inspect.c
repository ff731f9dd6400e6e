#include "mirror/inspect.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"

#define PROBLEM_RETRY_MS (5 * SECOND_MS)
#define UNCLOSED_WAIT_MS MINUTE_MS

static bool was_cut(const struct replica *replica, const struct capture *capture)
{
    static const struct file_ids none;
    VEC_EACH(id, replica->cut ?: &none) {
        if (id->inode == capture_sighting(capture)->stamp.inode &&
            id->device == capture_device(capture)) {
            return true;
        }
    }
    return false;
}

/* A file cannot take the name of a committed folder with files that were never here. */
static bool would_bury(const struct replica *replica, const struct node *node)
{
    if (!node->stored || node->stored->type != ENTRY_DIR) {
        return false;
    }
    MAP_EACH(item, &replica->records.manifest.entries) {
        const struct node *below = inventory_find(&replica->folder, item->key);
        if (!str_empty(path_below(item->key, node->path)) && !(below && below->held)) {
            return true;
        }
    }
    return false;
}

static bool is_being_written(struct replica *replica, const struct node *node,
                             enum capture_hold hold, enum settle_phase phase)
{
    if (hold != CAPTURE_UNLEASED) {
        return hold == CAPTURE_BUSY;
    }
    if (replica_commits(replica) && !TAKE_AND_SET(replica->warned_of_leases, true)) {
        log_warning("%s: no file leases in %s (a network file system, or another user's files), so "
                    "a writer that pauses in mid-file is harder to tell from one that is done",
                    replica->label, replica->dir);
    }
    return phase == SETTLE_RUNNING && node->unclosed &&
           clock_now_ms() - node->changed_ms < UNCLOSED_WAIT_MS;
}

struct capture *probe_file(struct replica *replica, struct node *node, enum settle_phase phase,
                           int64_t patience_ms)
{
    struct inventory *folder = &replica->folder;
    struct capture *capture = NULL;
    struct error err;
    if (would_bury(replica, node)) {
        inventory_set_problem(folder, node, "has the name of a folder in the store",
                              clock_now_ms());
        return NULL;
    }
    if (!capture_open(replica_guard(replica), scanner_root(replica->scanner), node->path,
                      patience_ms, &capture, &err)) {
        node->probed = false;
        inventory_set_problem(folder, node, err.kind == ERROR_NOT_FOUND ? NULL : err.text,
                              clock_now_ms());
        return NULL;
    }
    inventory_set_problem(folder, node, NULL, clock_now_ms());
    if (scanner_observe(replica->scanner, node, capture_sighting(capture))) {
        node->renamed = false;
    }
    bool was_writing = node->writing;
    node->writing = is_being_written(replica, node, capture_hold(capture), phase);
    if (was_writing && !node->writing) {
        node->changed_ms = node->grew_ms = clock_now_ms(); /* the close may have been a death */
    }
    if (!node->writing && (!node->probed || was_writing)) {
        node->format = capture_check(capture);
        inventory_note_writes(node, 1);
    }
    node->probed = true;
    node->doubted |= was_cut(replica, capture);
    return capture;
}

void probe_all(struct replica *replica, const struct settle_moment *moment)
{
    bool retry = moment->phase != SETTLE_RUNNING || moment->now_ms >= replica->retry_ms;
    if (retry) {
        replica->retry_ms = moment->now_ms + PROBLEM_RETRY_MS;
    }
    /* Backwards, since a node may cease to be pending. */
    const struct nodes *pending = &replica->folder.pending;
    for (size_t i = pending->len; i-- > 0;) {
        struct node *node = pending->items[i];
        if (moment->phase == SETTLE_RUNNING && replica->halted_ms) {
            return; /* what was last seen of a live writer is evidence */
        }
        if (settle_wants_probe(node, moment) && (retry || !node->problem)) {
            capture_free(probe_file(replica, node, moment->phase, 0));
        }
    }
}
