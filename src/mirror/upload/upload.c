#include "mirror/upload/upload.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "mirror/local/database_copy.h"
#include "mirror/local/scan.h"
#include "mirror/naming/frameworks.h"
#include "mirror/upload/reuse.h"
#include "mirror/upload/twins.h"
#include "store/transfer.h"

enum { CHASE_MS = 50, RESTED_MS = 1000 };

struct sender {
    const struct upload_site *site;
    const struct capture *capture;
    struct progress *progress;
    int root;
    VEC(struct captured_file *) batch;
    struct twins twins;
    atomic_bool has_gone_aside; /* a file whose path was reserved has a side copy instead */
    bool may_go_plain;
    pthread_mutex_t lock; /* guards `problems` */
    struct map *problems;
};

static void mark_sent(const struct transfer_part *part, void *snapshot)
{
    if (snapshot) {
        snapshot_mark_sent(snapshot, part->offset);
    }
}

/* With `is_guarded`, it never replaces an object, nor writes for a host that has been replaced. */
static bool put(const struct sender *sender, struct captured_file *file, const char *key,
                const struct store_source *source, bool is_guarded, struct error *err)
{
    const struct upload_site *site = sender->site;
    int64_t size = file->entry.size;
    int64_t part_bytes =
        store_part_size(file->snapshot ? snapshot_file_status(file->snapshot)->version.size : size);
    struct transfer_plan plan = {.size = size,
                                 .part_bytes = part_bytes,
                                 .source = source,
                                 .on_stored = mark_sent,
                                 .arg = file->snapshot};
    struct store_receipt receipt;
    SCOPED(store_upload_freep) struct store_upload *upload = NULL;
    if (size <= part_bytes) {
        const struct store_condition absent = {.absent = true};
        if (!store_put(site->store, key, source, size, is_guarded ? &absent : NULL,
                       sender->progress, &receipt, err)) {
            return false;
        }
    } else if (!store_upload_begin(site->store, key, sender->progress, &upload, err) ||
               !transfer_parts(upload, &plan, sender->progress, err) ||
               (is_guarded && !committer_is_trusted(site->committer) &&
                !error_set(err, ERROR_TRANSIENT, "the claim on the prefix could not be renewed")) ||
               !store_upload_complete(upload, sender->progress, &receipt, err)) {
        return false;
    }
    file->entry.crc32c = receipt.crc32c;
    file->entry.has_crc = true;
    return true;
}

static bool send_bytes(const struct sender *sender, struct captured_file *file,
                       struct store_source source, struct error *err)
{
    const struct upload_site *site = sender->site;
    source.mode = file->access;
    if (!site->committer) {
        return put(sender, file, file->path, &source, false, err);
    }
    free(TAKE_AND_SET(file->entry.side, record_name_new(site->origin)));
    if (sender->may_go_plain && map_has(site->reserved, file->path)) {
        bool is_plain = put(sender, file, file->path, &source, true, err);
        /* The name may be taken by an object that no save has, or be one that the store refuses. */
        if (is_plain || (err->kind != ERROR_CONFLICT && err->kind != ERROR_INVALID) ||
            snapshot_is_lost(file->snapshot)) {
            return is_plain;
        }
    }
    SCOPED(freep) char *key = records_side_key(file->entry.side);
    return put(sender, file, key, &source, false, err);
}

/* Sends only what the store lacks, where it can copy the rest. */
static bool send_changes(struct sender *sender, struct captured_file *file, struct error *err)
{
    const struct upload_site *site = sender->site;
    struct entry *entry = &file->entry;
    SCOPED(file_digest_freep)
    struct file_digest *digest =
        file_digest_new(file->snapshot, entry->size, entry->habit == HABIT_SAVE);
    struct new_file content = {snapshot_source(file->snapshot), entry->size, sender->progress};
    content.source.mode = file->access;
    SCOPED(twins_leave) struct twins_turn turn = {0};
    enum reuse_outcome outcome = REUSE_NOTHING;
    if (entry->size >= ENTRY_BLOCK_BYTES && store_copies_parts(site->store)) {
        twins_enter(&sender->twins, &content, &turn);
        const struct reuse_request request = {site->store, site->stored, site->origin,
                                              file->path,  content,      digest};
        if (!reuse_try(&request, entry, &outcome, err)) {
            return false;
        }
    }
    if (outcome == REUSE_STORED) {
        sender->has_gone_aside |= site->reserved && map_has(site->reserved, file->path);
    } else if (!send_bytes(sender, file,
                           outcome == REUSE_READ ? content.source : file_digest_source(digest),
                           err)) {
        return false;
    }
    file_digest_finish(digest, entry);
    stored_files_note(site->stored, file->path, entry);
    return true;
}

static bool has_changed(struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "it has changed");
}

/* A loose file goes as it is now: a growing one up to its last whole line or record. */
static bool measure_loose(const struct sender *sender, struct captured_file *file,
                          struct error *err)
{
    const struct file_status *seen = snapshot_file_status(file->snapshot);
    bool is_open = snapshot_hold(file->snapshot) == SNAPSHOT_BUSY;
    bool has_rested = sender->capture->is_last ||
                      clock_wall_ms() - seen->version.mtime_ns / MILLISECOND_NS >= RESTED_MS;
    int64_t offset;
    int fd = snapshot_begin_read(file->snapshot, &offset);
    const struct file_content content =
        file_content_read(fd, seen->version.size, is_open, &(struct file_content){0});
    bool grows = file->entry.habit == HABIT_APPENDED || content.kind == CONTENT_EVENTS;
    bool is_whole = sender->capture->is_complete || (has_rested && content.kind == CONTENT_TEXT);
    file->entry.size = grows && !is_whole
                           ? file_content_valid_prefix(fd, content.size, content.kind)
                           : content.size;
    snapshot_end_read(file->snapshot);
    file->entry.mode = seen->mode;
    file->entry.mtime_ns = seen->version.mtime_ns;
    /* The rest of the line may never come, and then goes with the next capture. */
    file->is_lost = file->entry.size < content.size && content.kind == CONTENT_TEXT;
    bool is_cut =
        content.proof == PROOF_CUT || content.proof == PROOF_CUT_TEXT || content.size == 0;
    if (!grows && (sender->capture->is_last
                       ? sender->site->committer && is_cut && !sender->capture->is_complete
                       : is_open || (is_cut && !has_rested))) {
        return has_changed(err);
    }
    return snapshot_secure(file->snapshot, file->entry.size, grows, err);
}

static bool prepare(const struct sender *sender, struct captured_file *file, struct error *err)
{
    bool is_loose = file->entry.habit != HABIT_SAVE;
    if (file->snapshot) {
        return true;
    }
    const struct snapshot_request request = {sender->root, file->path, file->source,
                                             file->entry.habit == HABIT_TICKER ? CHASE_MS : 0,
                                             false};
    if (!snapshot_open(sender->site->guard, &request, &file->snapshot, err)) {
        return false;
    }
    if (is_loose) {
        return measure_loose(sender, file, err);
    }
    return (file_version_same_content(&snapshot_file_status(file->snapshot)->version,
                                      &file->version) ||
            has_changed(err)) &&
           snapshot_secure(file->snapshot, file->entry.size, false, err);
}

static bool copy_database(const struct sender *sender, struct captured_file *file, int *ret_fd,
                          struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    struct stat st;
    if (!scan_open_parent(sender->root, file->path, file->source, &dir, err) ||
        !database_copy(dir, path_base(file->source ?: file->path), sender->site->spool_dir, ret_fd,
                       err)) {
        return false;
    }
    file->entry.size = fstat(*ret_fd, &st) == 0 ? st.st_size : 0;
    return true;
}

static void lose(struct sender *sender, struct captured_file *file, const char *problem)
{
    file->is_lost = true;
    pthread_mutex_lock(&sender->lock);
    if (problem) {
        free(map_put(sender->problems, file->path, xstrdup(problem)));
    }
    pthread_mutex_unlock(&sender->lock);
}

static bool send_one(size_t index, void *arg, struct error *err)
{
    struct sender *sender = arg;
    struct captured_file *file = sender->batch.items[index];
    int64_t planned = file->entry.size;
    SCOPED(fd_close) int database = -1;
    bool is_read = file->entry.habit == HABIT_DATABASE ? copy_database(sender, file, &database, err)
                                                       : prepare(sender, file, err);
    sender->progress->total_bytes += (is_read ? file->entry.size : 0) - planned;
    bool has_records = sender->site->committer != NULL;
    file->is_sent =
        is_read && (!file->snapshot ? send_bytes(sender, file, transfer_file_source(&database), err)
                    : has_records   ? send_changes(sender, file, err)
                                  : send_bytes(sender, file, snapshot_source(file->snapshot), err));
    if (!is_read) {
        lose(sender, file,
             err->kind == ERROR_NOT_FOUND || err->kind == ERROR_CONFLICT ? NULL : err->text);
    } else if (!file->is_sent && file->snapshot && snapshot_is_lost(file->snapshot)) {
        lose(sender, file, NULL);
    } else if (!file->is_sent && !has_records && err->kind == ERROR_INVALID &&
               !store_key_valid(sender->site->store, file->path, err)) {
        lose(sender, file, (error_wrap(err, "cannot be stored"), err->text));
    } else if (!file->is_sent) {
        file->is_lost = false;
        if (file->entry.habit != HABIT_SAVE) {
            snapshot_free(TAKE(file->snapshot));
        } else {
            snapshot_forget_sent(file->snapshot);
        }
        return false;
    }
    snapshot_free(TAKE(file->snapshot));
    return true;
}

static int64_t size_of_one(size_t index, void *arg)
{
    const struct sender *sender = arg;
    return sender->batch.items[index]->entry.size;
}

bool upload_capture(const struct upload_site *site, struct capture *capture, struct map *problems,
                    struct progress *progress, struct error *err)
{
    struct sender sender = {.site = site,
                            .capture = capture,
                            .progress = progress,
                            .root = open(capture->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC),
                            .twins = TWINS_NONE,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .problems = problems};
    typeof(sender.batch) batches[ROLE_COUNT] = {0};
    bool has_large_files = false;
    progress->total_bytes = progress->done_bytes;
    MAP_EACH(item, &capture->files) {
        struct captured_file *file = item->value;
        if (file->entry.type == ENTRY_FILE && !file->is_sent && !file->is_lost) {
            /* Only at their paths can anyone see in which order files come. */
            enum save_role role =
                site->reserved || !site->committer ? frameworks_role(file->path) : ROLE_DATA;
            VEC_PUSH(&batches[role], file);
            progress->total_bytes += file->entry.size;
            has_large_files |= file->entry.size >= ENTRY_BLOCK_BYTES;
        } else if (file->entry.type != ENTRY_FILE && site->stored) {
            stored_files_note(site->stored, file->path, &file->entry);
        }
    }
    if (has_large_files && site->stored) {
        stored_files_age(site->stored);
    }
    bool ok = true;
    for (size_t role = 0; role < ROLE_COUNT; role++) {
        sender.batch = batches[role];
        /* A marker must not show at its path before the files that it vouches for. */
        sender.may_go_plain = site->reserved && !sender.has_gone_aside;
        struct transfer_batch files = {site->store, sender.batch.len, send_one, &sender,
                                       .size_of = size_of_one};
        ok = ok && transfer_each(&files, err);
        free(sender.batch.items);
    }
    twins_done(&sender.twins);
    fd_close(&sender.root);
    return ok;
}
