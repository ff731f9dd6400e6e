#include "mirror/watch/verify_stored.h"

#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "mirror/remote/inventory.h"
#include "store/transfer.h"

static bool is_there(struct store *store, const char *key, int64_t size, struct progress *progress)
{
    struct store_object object;
    struct error err;
    return store_head(store, key, progress, &object, &err) && object.size == size;
}

/* The file may have moved past the listing, in either direction. */
static bool is_missing(struct store *store, const struct inventory *inventory, const char *path,
                       const struct entry *entry, struct progress *progress)
{
    SCOPED(freep) char *side = records_side_key(entry->side);
    return !inventory_find(inventory, side) && !inventory_has_plain(inventory, path, entry) &&
           !is_there(store, path, entry->size, progress) &&
           !is_there(store, side, entry->size, progress);
}

/* Only while the head still names the segment is its absence a loss. */
static bool check_journal(struct store *store, const struct inventory *inventory,
                          const struct journal *journal, struct progress *progress,
                          struct error *err)
{
    VEC_EACH(ref, journal) {
        SCOPED(freep) char *key = xasprintf(RECORDS_JOURNAL "%s", ref->name);
        SCOPED(buf_done) struct buf head = {0};
        if (!inventory_find(inventory, key) &&
            records_read(store, RECORDS_HEAD, &head, progress, NULL, err) &&
            memmem(buf_str(&head), head.len, ref->name, strlen(ref->name)) &&
            strlen(ref->name) > 1) {
            SCOPED(freep) char *location = store_locate(store, key);
            return error_set(err, ERROR_CORRUPT,
                             "something has deleted %s; delete the rest of " STORE_PRIVATE "/ too",
                             location);
        }
    }
    return true;
}

/* Every save that has this version needs it under its old name, so it is no new capture. */
static bool send_again(struct watched *folder, struct store *store, const struct node *node,
                       const struct entry *entry, struct progress *progress, struct error *err)
{
    SCOPED(snapshot_freep) struct snapshot *snapshot = NULL;
    if (!watched_open(folder, node, &snapshot, err)) {
        return false;
    }
    SCOPED(freep) char *side = records_side_key(entry->side);
    struct store_source source = snapshot_source(snapshot);
    source.mode = node_access(node);
    progress->total_bytes += entry->size;
    return transfer_send(store, side, &source, entry->size, progress, NULL, err);
}

bool verify_stored(struct watched *folder, struct prefix *prefix, const struct head *head,
                   struct progress *progress, bool *ret_any, struct error *err)
{
    SCOPED(inventory_done) struct inventory inventory = {0};
    SCOPED(file_set_done) struct file_set files = {0};
    if (!inventory_load(&inventory, prefix->store, true, progress, err) ||
        !check_journal(prefix->store, &inventory, &head->run.base, progress, err)) {
        return false;
    }
    /* A later commit may have replaced these records. */
    if (!file_set_open(&files, &prefix->segments, &head->run.base, &head->loose, progress, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    size_t count = 0;
    SCOPED(freep) char *example = NULL;
    for (struct file_set_item item = {0}; file_set_next(&files, &item);) {
        const struct entry *entry = item.at.entry;
        struct node *node = file_tree_find(&folder->tree, item.at.path);
        if (node && !node->slot && entry->type == ENTRY_FILE &&
            entry->host % folder->hosts == folder->host &&
            entry->mtime_ns == node->held.version.mtime_ns &&
            is_missing(prefix->store, &inventory, node->path, entry, progress)) {
            example = example ?: utf8_printable(node->path);
            count++;
            if (entry->habit != HABIT_SAVE || !watched_has_content(folder, node, entry)) {
                settle_release(&folder->settle, node, clock_now_ms());
            } else if (!send_again(folder, prefix->store, node, entry, progress, err)) {
                return false;
            }
        }
    }
    if (count > 0) {
        log_warning("%s: something has deleted or changed %zu of the stored files, such as %s; "
                    "sending them again",
                    folder->label, count, example);
    }
    *ret_any = count > 0;
    return true;
}
