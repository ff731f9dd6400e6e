#include "mirror/restore.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/utf8.h"
#include "mirror/inspect.h"
#include "mirror/remote/download.h"
#include "store/transfer.h"
#include "sys/thread.h"

enum { MAX_TRIES = 5, FILES_PER_SHELF = 64, MAX_SHELVES = 1024 };

struct item {
    const char *path;
    struct entry *entry;
};

struct restore {
    struct mirror_state *mirror;
    struct progress *progress;
    int root;
    char *staging;
    VEC(struct item) items;   /* what has to be put in place, parents first */
    enum transfer_class kind; /* which files are being fetched */
    size_t files;
    int64_t bytes;
    char *shelter; /* where files go that are in the way; NULL until one has */
    size_t kept;
    bool was_part; /* the folder is one host's of several */
};

static bool name_error(const struct restore *restore, const char *path, struct error *err)
{
    SCOPED(freep) char *whole = path_join(restore->mirror->dir, path);
    SCOPED(freep) char *printable = utf8_printable(whole);
    return error_wrap(err, "%s", printable);
}

static bool has_content(struct restore *restore, const struct node *node, const struct entry *entry)
{
    if (node->seen.type != entry->type || entry->type == ENTRY_DIR) {
        return node->seen.type == entry->type;
    }
    if (entry->type == ENTRY_LINK) {
        return str_eq(node->target, entry->target);
    }
    SCOPED(snapshot_freep) struct snapshot *snapshot = NULL;
    struct error ignored;
    uint32_t crc;
    return entry->has_crc && node->seen.stamp.size == entry->size &&
           snapshot_open(mirror_state_guard(restore->mirror), restore->root, node->path, 0,
                         &snapshot, &ignored) &&
           snapshot_crc32c(snapshot, entry->size, &crc, &ignored) && crc == entry->crc32c;
}

/* Finds what is here already, and of the rest, what a dying writer has left unfinished. */
static void assess(struct restore *restore)
{
    struct mirror_state *mirror = restore->mirror;
    struct file_tree *folder = &mirror->folder;
    int64_t now_ms = clock_now_ms();
    for (size_t i = folder->pending.len; i-- > 0;) {
        struct node *node = folder->pending.items[i];
        if (node->stored && has_content(restore, node, node->stored)) {
            file_tree_hold(folder, node, &node->seen.stamp, node->changed_ms);
            sync_state_note(mirror->sync_state, node);
        }
    }
    mirror_state_recall_death(mirror);
    struct settle_moment moment = {
        now_ms, folder->died_ms == NEVER_MS ? SETTLE_END_UNKNOWN : SETTLE_END_ABNORMAL, false};
    inspect_all(mirror, &moment);
    settle(folder, &moment);
}

/* A save may have been set aside while its writer was alive, and have been completed since. */
static bool was_continued(const struct node *dir)
{
    for (const struct node *node = dir->serial || dir->frameworks ? dir->first : NULL; node;
         node = node->next) {
        if (node_is_data(node) && node->slot && !node->set_aside) {
            return true;
        }
    }
    return false;
}

/* What one host has beyond the commit may be a part of a save, and the others must not go on from
 * another. */
static bool is_unfinished(const struct restore *restore, const struct node *node)
{
    if (restore->was_part && node->slot && node_is_member(node)) {
        return true;
    }
    return node->slot && node->seen.type != ENTRY_NONE && node->seen.type != ENTRY_DIR &&
           !node->writing &&
           (node->verdict == VERDICT_ASIDE || (node->set_aside && !was_continued(node->parent)));
}

static bool is_newer(const struct restore *restore, const struct node *node,
                     const struct entry *entry)
{
    return node->seen.type != ENTRY_NONE && !is_unfinished(restore, node) && !node->outdated &&
           (node->held || node->seen.stamp.mtime_ns > entry->mtime_ns);
}

/* Whether the entry is not to be put in place, because it is there or newer work has its name. */
static bool is_spared(struct restore *restore, const char *path, const struct entry *entry)
{
    const struct file_tree *folder = &restore->mirror->folder;
    const struct node *node = file_tree_find(folder, path);
    if (node && entry->type != ENTRY_DIR && node->held && !node->slot) {
        return true;
    }
    if (node && entry->type != ENTRY_DIR && node->seen.type != ENTRY_DIR &&
        is_newer(restore, node, entry)) {
        restore->kept++;
        return true;
    }
    return frameworks_is_ignored(path);
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->path, ((const struct item *)b)->path);
}

static bool plan(struct restore *restore, struct error *err)
{
    const struct mirror_state *mirror = restore->mirror;
    if (mirror->records.refused_key) {
        SCOPED(freep) char *location = store_locate(mirror->store, mirror->records.refused_key);
        SCOPED(freep) char *printable = utf8_printable(location);
        return error_set(err, ERROR_INVALID,
                         "%s names no file inside a folder; rename or delete that object",
                         printable);
    }
    MAP_EACH(slot, &mirror->records.manifest.entries) {
        struct item item = {slot->key, slot->value};
        if (!is_spared(restore, item.path, item.entry)) {
            VEC_PUSH(&restore->items, item);
            restore->files += item.entry->type != ENTRY_DIR;
            restore->bytes += MIN(item.entry->size, INT64_MAX - restore->bytes);
        }
    }
    VEC_SORT(&restore->items, compare_items);
    struct statvfs disk;
    if (fstatvfs(restore->root, &disk) == 0 && disk.f_blocks > 0 &&
        disk.f_bfree * disk.f_frsize < (uint64_t)restore->bytes) {
        (void)error_errno(err, ENOSPC, "%s", mirror->dir);
        return error_hint(err, "the download needs %s, and its disk has %s free",
                          units_size(restore->bytes).text,
                          units_size((int64_t)(disk.f_bfree * disk.f_frsize)).text);
    }
    return true;
}

/* Files are staged in several folders, since adding to a full one is slow. */
static size_t shelf_count(const struct restore *restore)
{
    return MIN(restore->files / FILES_PER_SHELF + 1, MAX_SHELVES);
}

static char *staged_path(const struct restore *restore, const struct item *item)
{
    size_t index = (size_t)(item - restore->items.items);
    return xasprintf("%s/%zu/%zu", restore->staging, index % shelf_count(restore), index);
}

static bool make_staging(const struct restore *restore, struct error *err)
{
    bool ok = mkdir(restore->staging, 0700) == 0;
    for (size_t i = 0; ok && i < shelf_count(restore); i++) {
        SCOPED(freep) char *shelf = xasprintf("%s/%zu", restore->staging, i);
        ok = mkdir(shelf, 0700) == 0;
    }
    return ok || error_errno(err, errno, "create %s", restore->staging);
}

static bool is_due(const struct restore *restore, const struct item *item)
{
    return item->entry->type != ENTRY_DIR && transfer_class_of(item->entry->size) == restore->kind;
}

static bool stage_one(size_t index, void *arg, struct error *err)
{
    const struct restore *restore = arg;
    const struct item *item = &restore->items.items[index];
    struct entry *entry = item->entry;
    if (!is_due(restore, item)) {
        return true;
    }
    SCOPED(freep) char *path = staged_path(restore, item);
    if (entry->type == ENTRY_LINK) {
        return symlink(entry->target, path) == 0 || error_errno(err, errno, "create a link") ||
               name_error(restore, item->path, err);
    }
    SCOPED(fd_close) int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 || error_errno(err, errno, "create")) &&
              download_file(restore->mirror->store, item->path, entry, fd, restore->progress, err);
    if (ok) {
        fchmod(fd, entry->mode); /* some file systems have no modes */
    }
    return (ok && (close(TAKE_FD(fd)) == 0 || error_errno(err, errno, "write"))) ||
           name_error(restore, item->path, err);
}

static bool stage(struct restore *restore, struct error *err)
{
    restore->progress->total_bytes += restore->bytes;
    progress_touch(restore->progress);
    if (restore->files > 0 && !make_staging(restore, err)) {
        return false;
    }
    bool ok = true;
    for (restore->kind = 0; ok && restore->kind < TRANSFER_CLASSES; restore->kind++) {
        size_t count = 0;
        VEC_EACH(item, &restore->items) {
            count += is_due(restore, item);
        }
        const struct mirror_state *mirror = restore->mirror;
        int width = transfer_width(mirror->store, restore->kind, count, mirror->width);
        ok = count == 0 || thread_each(restore->items.len, width, stage_one, restore, err);
    }
    return ok;
}

static bool move_across(int dir, const struct node *node, const char *to, const char *from,
                        const char *shelter, struct error *err)
{
    struct tree_entry entry = {.dir = dir, .name = node_name(node), .path = node->path};
    if (fstatat(dir, entry.name, &entry.st, AT_SYMLINK_NOFOLLOW) < 0) {
        return error_errno(err, errno, "stat");
    }
    return (S_ISDIR(entry.st.st_mode) ? tree_copy(from, to, err)
                                      : tree_copy_entry(&entry, shelter, err)) &&
           tree_remove(from, err);
}

/* Takes a node out of the folder: for good if the store has it, else to the shelter. */
static bool displace(struct restore *restore, struct node *node, struct error *err)
{
    struct mirror_state *mirror = restore->mirror;
    SCOPED(fd_close) int dir = -1;
    if (!fs_open_parent(restore->root, node->path, false, &dir, err)) {
        return false;
    }
    if (node->set_aside && unlinkat(dir, node_name(node), 0) < 0 && errno != ENOENT) {
        return error_errno(err, errno, "remove");
    }
    if (!node->set_aside) {
        if (!restore->shelter) {
            restore->shelter =
                xasprintf("%s/displaced/%" PRId64, mirror->state_dir, clock_wall_ms());
        }
        SCOPED(freep) char *from = path_join(mirror->dir, node->path);
        SCOPED(freep) char *to = path_join(restore->shelter, node->path);
        SCOPED(freep) char *parent = path_dir(to);
        if (!fs_mkdirs(parent, 0700, err) ||
            (renameat(dir, node_name(node), AT_FDCWD, to) < 0 &&
             !move_across(dir, node, to, from, restore->shelter, err))) {
            return error_wrap(err, "move it out of the way");
        }
    }
    file_tree_observe(&mirror->folder, node, &(struct file_status){0}, clock_now_ms());
    return true;
}

/* A framework would take even the empty folder of an unfinished save for its latest. */
static void remove_hollow(const struct restore *restore, const struct node *dir, bool is_save)
{
    for (const struct node *node = dir->first; node; node = node->next) {
        if (node->seen.type == ENTRY_DIR) {
            remove_hollow(restore, node,
                          !node->stored && (is_save || node->serial || node->temporary));
        }
    }
    SCOPED(fd_close) int parent = -1;
    struct error ignored;
    if (is_save && fs_open_parent(restore->root, dir->path, false, &parent, &ignored)) {
        unlinkat(parent, node_name(dir), AT_REMOVEDIR);
    }
}

/* Only in a folder that we have mirrored: any other is not ours to tidy. */
static bool clear_unfinished(struct restore *restore, struct error *err)
{
    struct file_tree *folder = &restore->mirror->folder;
    if (!sync_state_knows_folder(restore->mirror->sync_state)) {
        return true;
    }
    for (size_t i = 0; i < folder->pending.len; i++) {
        struct node *node = folder->pending.items[i];
        if (is_unfinished(restore, node) && !displace(restore, node, err)) {
            return name_error(restore, node->path, err);
        }
    }
    remove_hollow(restore, folder->root, false);
    return true;
}

static struct timespec to_timespec(int64_t ns)
{
    int64_t rest = (ns % 1000000000 + 1000000000) % 1000000000;
    return (struct timespec){ns / 1000000000 - (ns % 1000000000 < 0), rest};
}

static void set_mtime(int dir, const char *name, int64_t mtime_ns)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, to_timespec(mtime_ns)};
    utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW); /* refused in another user's folder */
}

static bool install(struct restore *restore, const struct item *item, struct error *err)
{
    const struct entry *entry = item->entry;
    struct node *node = file_tree_find(&restore->mirror->folder, item->path);
    /* Only its own commit's successor replaces a file for good. */
    bool is_superseded = node && node->outdated && node->seen.type == entry->type &&
                         node->seen.stamp.mtime_ns <= entry->mtime_ns;
    bool is_in_the_way = node && node->seen.type != ENTRY_NONE && !is_superseded &&
                         !has_content(restore, node, entry);
    SCOPED(fd_close) int dir = -1;
    if ((is_in_the_way && !displace(restore, node, err)) ||
        !fs_open_parent(restore->root, item->path, true, &dir, err)) {
        return false;
    }
    const char *name = path_base(item->path);
    if (entry->type == ENTRY_DIR) {
        return mkdirat(dir, name, 0777) == 0 || errno == EEXIST ||
               error_errno(err, errno, "create");
    }
    SCOPED(freep) char *staged = staged_path(restore, item);
    set_mtime(AT_FDCWD, staged, entry->mtime_ns);
    return renameat(AT_FDCWD, staged, dir, name) == 0 || error_errno(err, errno, "put in place");
}

/* Gives a folder its mode and time, now that its content is in, and notes what we hold. */
static void seal(struct restore *restore, const struct item *item)
{
    struct mirror_state *mirror = restore->mirror;
    struct node *node = file_tree_ensure(&mirror->folder, item->path);
    const char *name = path_base(item->path);
    SCOPED(fd_close) int dir = -1;
    struct error ignored;
    struct stat st;
    if (!fs_open_parent(restore->root, item->path, false, &dir, &ignored)) {
        return;
    }
    if (item->entry->type == ENTRY_DIR) {
        bool is_newer = node->seen.type == ENTRY_DIR &&
                        node->seen.stamp.mtime_ns > item->entry->mtime_ns &&
                        node->verdict == VERDICT_COMMIT;
        SCOPED(fd_close)
        int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0 && node->seen.type != ENTRY_DIR) {
            fchmod(fd, item->entry->mode);
        }
        set_mtime(dir, name, is_newer ? node->seen.stamp.mtime_ns : item->entry->mtime_ns);
    }
    if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
        struct file_version stamp = scan_describe(&st).stamp;
        file_tree_hold(&mirror->folder, node, &stamp, clock_now_ms());
        sync_state_note(mirror->sync_state, node);
    }
}

static bool install_all(struct restore *restore, struct error *err)
{
    struct mirror_state *mirror = restore->mirror;
    if (!clear_unfinished(restore, err)) {
        return false;
    }
    VEC_EACH(item, &restore->items) {
        if (!install(restore, item, err)) {
            return name_error(restore, item->path, err);
        }
    }
    for (size_t i = restore->items.len; i-- > 0;) {
        seal(restore, &restore->items.items[i]);
    }
    membership_forget(mirror->state_dir);
    sync_state_set_running(mirror->sync_state, false);
    sync_state_flush(mirror->sync_state, &mirror->folder);
    return true;
}

struct strangers {
    const struct manifest *manifest;
    size_t count;
    char *example;
    bool are_announced; /* by a commit in progress, whose objects the next writer removes */
};

static bool count_stranger(const char *key, const struct store_object *object, void *arg,
                           struct error *err)
{
    (void)object;
    (void)err;
    struct strangers *strangers = arg;
    strangers->are_announced |= str_eq(key, COMMIT_LOG_INTENT);
    if (*key && !str_ends(key, "/") && commit_log_is_plain_key(key) &&
        !manifest_get(strangers->manifest, key) && strangers->count++ == 0) {
        strangers->example = utf8_printable(key);
    }
    return true;
}

static bool is_last_commit(const struct restore *restore)
{
    const struct mirror_state *mirror = restore->mirror;
    SCOPED(head_done) struct head head = {0};
    struct error ignored;
    return head_read(mirror->store, restore->progress, &head, NULL, &ignored) &&
           head.commit == mirror->records.head.commit;
}

static void report(const struct restore *restore)
{
    const struct mirror_state *mirror = restore->mirror;
    SCOPED(freep) char *location = store_locate(mirror->store, "");
    if (restore->files > 0) {
        log_info("%s: restored %zu file%s (%s) from %s", mirror->label, restore->files,
                 restore->files == 1 ? "" : "s", units_size(restore->bytes).text, location);
    }
    if (restore->kept > 0) {
        log_info("%s: kept %zu newer file%s in %s", mirror->label, restore->kept,
                 restore->kept == 1 ? "" : "s", mirror->dir);
    }
    if (restore->shelter) {
        log_warning("%s: older or unfinished files that were in the way are now in %s",
                    mirror->label, restore->shelter);
    }

    struct strangers strangers = {.manifest = &mirror->records.manifest};
    struct error ignored;
    if (mirror->records.exist && mirror->group.self == 0 &&
        store_list(mirror->store, "", count_stranger, &strangers, restore->progress, &ignored) &&
        strangers.count > 0 && !strangers.are_announced && is_last_commit(restore)) {
        log_warning("%s: %zu of the objects in %s, such as %s, belong to no commit and were not "
                    "restored; to take the prefix as it is, delete its " STORE_PRIVATE "/",
                    mirror->label, strangers.count, location, strangers.example);
    }
    free(strangers.example);
}

bool restore_once(struct mirror_state *mirror, struct progress *progress, struct error *err)
{
    SCOPED(freep) char *staging = path_join(mirror->dir, FRAMEWORKS_RESTORE_DIR);
    if (!tree_remove(staging, err) || !mirror_state_survey(mirror, SCAN_LAST, err)) {
        return false;
    }
    struct restore restore = {.mirror = mirror,
                              .progress = progress,
                              .root = scanner_root(mirror->scanner),
                              .staging = staging,
                              .was_part = membership_is_remembered(mirror->state_dir) &&
                                          sync_state_knows_folder(mirror->sync_state)};
    assess(&restore);
    bool ok = plan(&restore, err) && stage(&restore, err) && install_all(&restore, err);
    struct error ignored;
    tree_remove(staging, &ignored);
    if (ok) {
        report(&restore);
    }
    free(restore.items.items);
    free(restore.shelter);
    return ok;
}

bool restore_run(struct mirror_state *mirror, struct progress *progress, struct error *err)
{
    struct commit_log *records = &mirror->records;
    if (!commit_log_load(mirror->store, progress, records, err)) {
        return false;
    }
    for (int tries = 1; !restore_once(mirror, progress, err); tries++) {
        int64_t commit = records->head.commit;
        struct error ignored;
        if (!records->exist ||
            (err->kind != ERROR_NOT_FOUND && err->kind != ERROR_CORRUPT &&
             err->kind != ERROR_CONFLICT) ||
            !commit_log_load(mirror->store, progress, records, &ignored)) {
            return false;
        }
        if (records->head.commit == commit) {
            return error_hint(err, "if that was meant, delete the prefix's " STORE_PRIVATE
                                   "/ to take it as it is");
        }
        if (tries == MAX_TRIES) {
            return error_hint(err, "a live writer replaces each commit before it can be fetched");
        }
    }
    return true;
}
