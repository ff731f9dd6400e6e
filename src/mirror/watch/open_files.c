#include "mirror/watch/open_files.h"

#include "base/clock.h"
#include "base/log.h"

static void warn_once(struct watched *folder, const struct node *node, const struct error *err)
{
    if (!TAKE_AND_SET(folder->has_warned_of_open_file, true)) {
        SCOPED(freep) char *what = watched_describe(folder, node->path, "stays open");
        log_warning("%s: %s, and saves lack its newest version: %s", folder->label, what,
                    err->text);
    }
}

/* The copy gets the present time, so that no later look takes the file for the one that was stored.
 */
static void add_copy(struct watched *folder, struct capture *capture, const struct node *node,
                     struct snapshot *snapshot, int64_t batch)
{
    struct captured_file *file = capture_add(capture, node);
    file->snapshot = snapshot;
    file->version.mtime_ns = file->entry.mtime_ns = clock_wall_ns();
    file->entry.host = (uint16_t)folder->host;
    file->entry.batch = batch;
}

bool open_files_capture(struct watched *folder, struct capture *capture, int64_t batch,
                        bool insists, int64_t now_ms)
{
    VEC_EACH(item, &folder->settle.open) {
        const struct node *node = *item;
        SCOPED(snapshot_freep) struct snapshot *snapshot = NULL;
        struct error err;
        bool is_exact = false;
        if (!settle_goes_along(node, now_ms)) {
            continue;
        }
        if (!watched_open(folder, node, &snapshot, &err) ||
            !snapshot_copy(snapshot, node->seen.version.size, &is_exact, &err)) {
            warn_once(folder, node, &err);
        } else if (is_exact || insists) {
            add_copy(folder, capture, node, TAKE(snapshot), batch);
        } else {
            return false;
        }
    }
    VEC_EACH(item, &folder->settle.open) {
        struct node *node = *item;
        const struct captured_file *file = map_get(&capture->files, node->path);
        node->is_held_open = file != NULL;
        if (file) {
            node->batch = folder->settle.tracker.batch;
            file_tree_hold(&folder->tree, node,
                           &(struct file_status){ENTRY_FILE, node->seen.mode, file->version},
                           now_ms);
        }
    }
    return true;
}
