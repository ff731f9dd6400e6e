#include "mirror/upload.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "store/transfer.h"
#include "sys/thread.h"

struct sender {
    struct mirror_state *mirror;
    struct guard *guard;
    enum settle_phase phase;
    struct progress *progress;
    VEC(struct change *) batch;
    atomic_bool lost;
};

void changes_done(struct changes *changes)
{
    VEC_EACH(change, changes) {
        entry_done(&change->entry);
        snapshot_free(change->snapshot);
        free(change->key);
        free(change->problem);
        strv_done(&change->needs);
    }
    free(changes->items);
    *changes = (struct changes){0};
}

void change_divert(struct change *change, struct mirror_state *mirror)
{
    free(TAKE_AND_SET(change->entry.side, mirror_state_new_name(mirror)));
    free(TAKE_AND_SET(change->key, xasprintf(COMMIT_LOG_SIDE "%s", change->entry.side)));
}

bool change_needs_record(const struct change *change)
{
    const struct entry *stored = change->node->stored;
    const struct entry *entry = &change->entry;
    if (change->is_aside || change->state == CHANGE_SKIPPED) {
        return false;
    }
    return !stored || stored->type != entry->type || stored->mode != entry->mode ||
           stored->mtime_ns != entry->mtime_ns || !str_eq(stored->target, entry->target) ||
           (change->key && change->state != CHANGE_SAME);
}

struct parts {
    struct store_upload *upload;
    struct snapshot *snapshot;
    int64_t size;
    struct progress *progress;
};

static bool send_part(size_t index, void *arg, struct error *err)
{
    const struct parts *parts = arg;
    int64_t part_bytes = store_part_size(snapshot_file_status(parts->snapshot)->stamp.size);
    int64_t offset = (int64_t)index * part_bytes;
    struct store_source source = snapshot_source(parts->snapshot);
    if (!store_upload_part(parts->upload, (int)index + 1, &source, offset,
                           MIN(parts->size - offset, part_bytes), parts->progress, err)) {
        return false;
    }
    snapshot_mark_sent(parts->snapshot, offset);
    return true;
}

static bool put(const struct sender *sender, struct change *change, struct error *err)
{
    struct mirror_state *mirror = sender->mirror;
    int64_t size = change->entry.size;
    int64_t part_bytes = store_part_size(snapshot_file_status(change->snapshot)->stamp.size);
    /* A writer that has been replaced must not overwrite what its successor has committed. */
    bool is_guarded = mirror->lock && str_eq(change->key, change->node->path);
    struct store_receipt receipt;
    if (size <= part_bytes) {
        struct store_source source = snapshot_source(change->snapshot);
        bool ok = store_put(mirror->store, change->key, &source, size,
                            &(struct store_condition){.absent = is_guarded}, sender->progress,
                            &receipt, err);
        change->may_recur |= is_guarded && (!ok || receipt.was_repeated);
        if (!ok) {
            return false;
        }
    } else {
        SCOPED(store_upload_freep) struct store_upload *upload = NULL;
        if (!store_upload_begin(mirror->store, change->key, sender->progress, &upload, err) ||
            !thread_each((size_t)((size + part_bytes - 1) / part_bytes), (mirror->width + 1) / 2,
                         send_part,
                         &(struct parts){upload, change->snapshot, size, sender->progress}, err) ||
            (is_guarded && !writer_lock_renew(mirror->lock, sender->progress, err)) ||
            !store_upload_complete(upload, sender->progress, &receipt, err)) {
            return false;
        }
    }
    change->entry.crc32c = receipt.crc32c;
    change->entry.has_crc = true;
    return true;
}

static bool put_or_divert(const struct sender *sender, struct change *change, struct error *err)
{
    struct writer_lock *lock = sender->mirror->lock;
    if (put(sender, change, err)) {
        return true;
    }
    /* The name is taken by an object that no commit has, or is one that this store refuses. */
    if (!lock || change->entry.side || change->is_aside || snapshot_is_lost(change->snapshot) ||
        (err->kind != ERROR_CONFLICT && err->kind != ERROR_INVALID) ||
        !writer_lock_confirm(lock, sender->progress, err)) {
        return false;
    }
    change_divert(change, sender->mirror);
    return put(sender, change, err);
}

static int64_t length_to_send(const struct sender *sender, const struct change *change)
{
    const struct file_version *stamp = &snapshot_file_status(change->snapshot)->stamp;
    enum growth growth = change->node->growth;
    bool has_rested = sender->phase != SETTLE_RUNNING ||
                      clock_wall_ms() - stamp->mtime_ns / 1000000 >= SETTLE_QUIET_MS;
    bool is_done =
        has_rested && (snapshot_hold(change->snapshot) != SNAPSHOT_BUSY || growth == GROWTH_LINES);
    return growth == GROWTH_NONE || is_done || sender->phase == SETTLE_END_CLEAN
               ? stamp->size
               : snapshot_valid_prefix(change->snapshot, growth);
}

/* Whether what is on disk now may be sent, even if it is not the version that was judged. */
static bool takes_any_version(const struct sender *sender, const struct change *change)
{
    return change->node->growth || change->is_aside || sender->phase == SETTLE_END_CLEAN ||
           (!mirror_state_commits(sender->mirror) && sender->phase != SETTLE_RUNNING);
}

static bool prepare(const struct sender *sender, struct change *change, struct error *err)
{
    const struct node *node = change->node;
    if (!change->snapshot && !snapshot_open(sender->guard, scanner_root(sender->mirror->scanner),
                                            node->path, 0, &change->snapshot, err)) {
        return false;
    }
    const struct file_status *seen = snapshot_file_status(change->snapshot);
    if (!takes_any_version(sender, change) &&
        (!file_version_equal(&seen->stamp, &node->seen.stamp) ||
         snapshot_hold(change->snapshot) == SNAPSHOT_BUSY)) {
        return error_set(err, ERROR_NOT_FOUND, "it changed before its upload");
    }
    change->stamp = seen->stamp;
    change->stamp.size = change->entry.size = length_to_send(sender, change);
    change->entry.mode = seen->mode;
    change->entry.mtime_ns = seen->stamp.mtime_ns;
    return true;
}

/* Reading a file is cheaper than sending it. */
static bool compare_with_stored(struct change *change, struct error *err)
{
    const struct entry *stored = change->node->stored;
    struct entry *entry = &change->entry;
    if (change->is_aside || !stored || !stored->has_crc || stored->size != entry->size ||
        stored->mtime_ns != entry->mtime_ns ||
        (stored->hosts > 0 && stored->mode != entry->mode && !change->node->foreign)) {
        return true;
    }
    entry->has_crc = snapshot_crc32c(change->snapshot, entry->size, &entry->crc32c, err);
    if (entry->has_crc && entry->crc32c == stored->crc32c) {
        change->state = CHANGE_SAME;
        str_assign(&entry->side, stored->side);
    }
    return entry->has_crc;
}

/* Only other hosts' files can be missing from a save that has its list. */
static bool read_list(const struct sender *sender, struct change *change, struct error *err)
{
    return !sender->mirror->member || !frameworks_is_list(node_name(change->node)) ||
           snapshot_list_shards(change->snapshot, &change->needs) ||
           error_set(err, ERROR_NOT_FOUND, "it changed before its upload");
}

static bool send_file(struct sender *sender, struct change *change, struct error *err)
{
    bool is_read =
        prepare(sender, change, err) && compare_with_stored(change, err) &&
        read_list(sender, change, err) &&
        (change->state == CHANGE_SAME ||
         snapshot_secure(change->snapshot, change->entry.size, change->node->growth, err));
    if (is_read && change->state == CHANGE_SAME) {
        progress_advance(sender->progress, change->entry.size);
        return true;
    }
    if (is_read && put_or_divert(sender, change, err)) {
        return true;
    }
    bool is_lost = change->snapshot ? snapshot_is_lost(change->snapshot) ||
                                          (!is_read && err->kind == ERROR_NOT_FOUND)
                                    : err->kind == ERROR_NOT_FOUND;
    if (!is_lost &&
        (!is_read || (!mirror_state_commits(sender->mirror) && err->kind == ERROR_INVALID))) {
        change->problem =
            is_read ? xasprintf("cannot be stored: %s", err->text) : xstrdup(err->text);
    }
    if ((is_lost || change->problem) && change->is_optional) {
        change->state = CHANGE_SKIPPED;
        return true;
    }
    if (is_lost || change->problem) {
        SCOPED(freep) char *name = utf8_printable(change->node->path);
        sender->lost = true;
        return error_wrap(err, "%s", name);
    }
    return false;
}

static bool send_one(size_t index, void *arg, struct error *err)
{
    struct sender *sender = arg;
    struct change *change = sender->batch.items[index];
    bool ok = send_file(sender, change, err);
    snapshot_free(TAKE(change->snapshot));
    return ok;
}

/* Without a lease nothing keeps a version for us, so a set is copied before any of it is sent. */
static bool secure_captured(struct sender *sender, const struct changes *changes, struct error *err)
{
    VEC_EACH(change, changes) {
        if (change->snapshot && !change->is_optional &&
            !snapshot_secure(change->snapshot, snapshot_file_status(change->snapshot)->stamp.size,
                             false, err)) {
            SCOPED(freep) char *name = utf8_printable(change->node->path);
            sender->lost = true;
            return error_wrap(err, "%s", name);
        }
    }
    progress_touch(sender->progress);
    return true;
}

bool upload_changes(struct mirror_state *mirror, struct changes *changes, enum settle_phase phase,
                    struct progress *progress, bool *ret_lost, struct error *err)
{
    struct sender sender = {mirror, mirror_state_guard(mirror), phase, progress, {0}, false};
    bool ok = secure_captured(&sender, changes, err);
    for (int step = 0; ok && step < TRANSFER_CLASSES * RANK_COUNT; step++) {
        enum save_role rank = (enum save_role)(step / TRANSFER_CLASSES);
        enum transfer_class kind = (enum transfer_class)(step % TRANSFER_CLASSES);
        sender.batch.len = 0;
        VEC_EACH(change, changes) {
            if (change->key && transfer_class_of(change->node->seen.stamp.size) == kind &&
                frameworks_rank(node_name(change->node)) == rank) {
                VEC_PUSH(&sender.batch, change);
            }
        }
        int width = transfer_width(mirror->store, kind, sender.batch.len, mirror->width);
        ok = thread_each(sender.batch.len, width, send_one, &sender, err);
    }
    free(sender.batch.items);
    *ret_lost = sender.lost;
    return ok;
}
