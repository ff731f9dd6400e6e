#include "mirror/restore/keep.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/units.h"
#include "mirror/watch/recall.h"
#include "sys/thread.h"

#define CHUNK_BYTES (256 * KIB)

enum {
    COPIES_AT_ONCE = 8,
    ROOM_FACTOR = 2, /* a copy leaves the next script room for as much again */
};

struct copy {
    const char *path;
    char *from;
    struct file_version version;
    int64_t number;
    const struct entry *entry;
    struct tensor_counts *counts; /* to fill in; NULL if the entry is a stored one */
    bool is_sure;
    bool has_failed[2]; /* the copying, and the counting */
};

struct keeping {
    struct capturer *capturer;
    const struct keep_order *order;
    char *real_dir;
    struct kept kept;
    struct file_set stored;
    int64_t numbers;
    VEC(struct copy) copies;
    int64_t copy_bytes;
};

static void keeping_done(struct keeping *keeping)
{
    VEC_EACH(copy, &keeping->copies) {
        free(copy->from);
    }
    free(keeping->copies.items);
    file_set_done(&keeping->stored);
    kept_done(&keeping->kept);
    free(keeping->real_dir);
}

bool keep_can_forecast(struct capturer *capturer)
{
    const struct watched *folder = capturer->folder;
    const struct part *last = &capturer->last;
    VEC_EACH(node, &folder->tree.pending) {
        if ((*node)->seen.type != ENTRY_DIR && !(*node)->is_companion) {
            return false;
        }
    }
    /* A first run that has stored nothing takes its head away again. */
    return folder->hosts == 1 && (capturer->serials[0] > 0 || capturer->run_number > 1) &&
           last->is_whole && !capturer->is_loss_nan && !capturer->was_loss_nan &&
           (!capturer->news.seat.retracted || capturer->news.seat.retracted < last->batch);
}

static bool is_needed(const struct keeping *keeping, const char *real_path)
{
    VEC_EACH(folder, keeping->order->needed) {
        if (path_below(real_path, *folder)) {
            return true;
        }
    }
    return false;
}

static void plan_copy(struct keeping *keeping, const struct node *node, const struct entry *entry,
                      struct tensor_counts *counts, bool is_sure)
{
    VEC_PUSH(&keeping->copies,
             (struct copy){node->path,
                           node_source(node) ?: path_join(keeping->real_dir, node->path),
                           node->seen.version,
                           keeping->numbers++,
                           entry,
                           counts,
                           is_sure,
                           {0}});
    keeping->copy_bytes += entry->size;
}

/* Of several hosts' versions of one path, the save has only one, and their times may be equal. */
static bool is_own_version(const struct capturer *capturer, const struct node *node,
                           const struct entry *entry)
{
    const struct watched *folder = capturer->folder;
    const struct held_file *held = map_get(&folder->state.files, node->path);
    bool is_of_run = entry->batch >> 32 == capturer->run_number;
    return folder->hosts == 1 ||
           (held->serial == 0 ? !is_of_run : is_of_run && entry->host == folder->host);
}

static void keep_stored(struct keeping *keeping, const struct node *node)
{
    struct watched *folder = keeping->capturer->folder;
    const struct entry *entry = file_set_get(&keeping->stored, node->path);
    SCOPED(freep) char *source = node_source(node);
    SCOPED(freep) char *from = xstrdup(source) ?: path_join(keeping->real_dir, node->path);
    struct stat st;
    if (!entry || entry->type != ENTRY_FILE || entry->mtime_ns != node->seen.version.mtime_ns ||
        lstat(from, &st) < 0 || st.st_size != entry->size) {
        return;
    }
    const struct file_version now = scan_describe(&st).version;
    bool is_sure = keeping->order->has_watched && entry->habit == HABIT_SAVE &&
                   file_version_equal(&now, &node->seen.version) &&
                   is_own_version(keeping->capturer, node, entry);
    bool must_stay = source || st.st_nlink > 1 || is_needed(keeping, from);
    if (must_stay && keeping->order->copies_needed) {
        plan_copy(keeping, node, entry, NULL, is_sure);
        return;
    }
    int64_t number = keeping->numbers++;
    SCOPED(freep) char *to = kept_locate(&keeping->kept, number);
    if (!source && (must_stay ? link(from, to) : rename(from, to)) == 0) {
        kept_add(&keeping->kept, node->path, number, entry, is_sure);
    }
    if (!must_stay) {
        sync_state_note(&folder->state, node->path, NULL);
    }
}

static void forecast_change(struct keeping *keeping, const char *path, const struct held_file *held)
{
    const struct capturer *capturer = keeping->capturer;
    const struct node *node = file_tree_find(&capturer->folder->tree, path);
    struct manifest *changes = &keeping->kept.forecast.changes;
    struct entry entry = {0};
    if (node && node->seen.type != ENTRY_NONE) {
        SCOPED(capture_freep) struct capture *capture = capture_new(keeping->real_dir);
        entry = entry_copy(&capture_add(capture, node)->entry);
        entry.batch = capturer->run_number << 32 | held->batch;
    }
    manifest_apply(changes, path, &entry);
    struct entry *added = manifest_get(changes, path);
    if (node && added->type == ENTRY_FILE) {
        plan_copy(keeping, node, added, &added->counts, true);
    }
}

static bool copy_bytes(int from, int to, const struct copy *copy)
{
    struct error ignored;
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT},
        {copy->version.mtime_ns / SECOND_NS, copy->version.mtime_ns % SECOND_NS}};
    if (ioctl(to, FICLONE, from) < 0) {
        fallocate(to, FALLOC_FL_KEEP_SIZE, 0, copy->version.size); /* this only hastens it */
        if (!fd_copy(from, to, &ignored)) {
            return false;
        }
    }
    return futimens(to, times) == 0;
}

static bool count_values(int fd, int64_t size, struct tensor_counts *ret_counts)
{
    SCOPED(tensor_map_freep) struct tensor_map *map = tensor_map_read(fd, 0, size);
    SCOPED(freep) char *chunk = map ? xmalloc(CHUNK_BYTES) : NULL;
    struct tensor_counter counter = {0};
    struct error ignored;
    for (int64_t at = 0; map && at < size; at += CHUNK_BYTES) {
        size_t len = (size_t)MIN(size - at, CHUNK_BYTES);
        if (!fd_pread_all(fd, chunk, len, at, &ignored)) {
            return false;
        }
        tensor_counter_add(&counter, map, chunk, len, at);
    }
    tensor_map_count_packed(map, fd, 0, &counter.counts);
    *ret_counts = counter.counts;
    return true;
}

/* Each file makes two tasks, which run side by side: one copies it, and one counts its NaNs. */
static bool do_task(size_t index, void *arg, struct error *unused)
{
    (void)unused;
    const struct keeping *keeping = arg;
    struct copy *copy = &keeping->copies.items[index / 2];
    SCOPED(fd_close) int from = open(copy->from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    bool ok = from >= 0;
    if (ok && index % 2 == 0) {
        SCOPED(freep) char *path = kept_locate(&keeping->kept, copy->number);
        SCOPED(fd_close) int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        ok = to >= 0 && copy_bytes(from, to, copy) && close(TAKE_FD(to)) == 0;
    } else if (ok && copy->counts) {
        ok = count_values(from, copy->version.size, copy->counts);
    }
    struct stat st;
    ok = ok && fstat(from, &st) == 0;
    const struct file_version now = ok ? scan_describe(&st).version : (struct file_version){0};
    copy->has_failed[index % 2] = !ok || !file_version_same_content(&now, &copy->version);
    return true;
}

static void make_copies(struct keeping *keeping)
{
    struct statvfs disk;
    struct error unused;
    if (statvfs(keeping->kept.dir, &disk) < 0 ||
        disk.f_bavail * disk.f_frsize / ROOM_FACTOR < (uint64_t)keeping->copy_bytes) {
        return;
    }
    thread_each(2 * keeping->copies.len, COPIES_AT_ONCE, do_task, keeping, &unused);
    VEC_EACH(copy, &keeping->copies) {
        if (!copy->has_failed[0] && !copy->has_failed[1]) {
            kept_add(&keeping->kept, copy->path, copy->number, copy->entry, copy->is_sure);
        }
    }
}

static void make_forecast(struct keeping *keeping)
{
    const struct capturer *capturer = keeping->capturer;
    const struct sync_state *state = &capturer->folder->state;
    keeping->kept.forecast = (struct forecast){state->record.run,
                                               capturer->serials[0],
                                               xstrdup(capturer->folder->name),
                                               capturer->last.pause_ms,
                                               {{0}}};
    MAP_EACH(item, &state->files) {
        const struct held_file *held = item->value;
        if (held->habit == HABIT_SAVE &&
            MAX(held->serial, held->removed) > state->record.stored[0]) {
            forecast_change(keeping, item->key, held);
        }
    }
}

/* A salvage finds a save that is still going up by all of its files, so those have to stay. */
static bool is_of_unstored_save(const struct watched *folder, const struct node *node)
{
    const struct sync_record *record = &folder->state.record;
    const struct held_file *held = map_get(&folder->state.files, node->path);
    return record->whole.serial > record->stored[0] && held->serial > 0 &&
           held->habit == HABIT_SAVE && held->batch == record->whole.batch;
}

void keep_files(struct capturer *capturer, struct segments *segments,
                const struct keep_order *order, struct progress *progress)
{
    struct watched *folder = capturer->folder;
    SCOPED(keeping_done)
    struct keeping keeping = {capturer, order, fs_resolve(folder->dir),
                              .kept.dir = xstrdup(order->dir)};
    SCOPED(head_done) struct head head = committer_head(capturer->committer);
    struct error ignored;
    if (!tree_remove(order->dir, &ignored) || !fs_mkdirs(order->dir, 0700, &ignored) ||
        !sync_state_give_up_files(&folder->state, &ignored)) {
        return;
    }
    if (order->with_forecast) {
        make_forecast(&keeping);
    }
    bool has_records =
        file_set_open(&keeping.stored, segments, &head.run.base, &head.loose, progress, &ignored);
    MAP_EACH(item, &folder->tree.nodes) {
        const struct node *node = item->value;
        if (!has_records || node->seen.type != ENTRY_FILE || !recall_was_committed(folder, node)) {
            continue;
        }
        const struct entry *entry = file_set_get(&keeping.stored, node->path);
        if (!order->with_forecast || !is_of_unstored_save(folder, node)) {
            keep_stored(&keeping, node);
        } else if (entry && entry->mtime_ns == node->seen.version.mtime_ns) {
            plan_copy(&keeping, node, entry, NULL, true);
        }
    }
    make_copies(&keeping);
    bool is_empty = keeping.kept.files.len == 0 && !order->with_forecast;
    if (is_empty || !kept_write(&keeping.kept, &ignored)) {
        tree_remove(order->dir, &ignored);
    }
}
