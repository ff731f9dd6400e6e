#include "mirror/restore/restore.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/utf8.h"
#include "mirror/remote/download.h"
#include "mirror/remote/inventory.h"
#include "mirror/restore/local_work.h"
#include "mirror/restore/placement.h"
#include "store/transfer.h"

enum { FILES_PER_SHELF = 64, MAX_SHELVES = 1024 };

struct item {
    const char *path;
    const struct entry *entry;
    bool is_new; /* a folder that was not there */
    bool was_kept;
};

struct restore {
    struct watched *folder;
    const struct restore_order *order;
    struct progress *progress;
    struct stored stored;
    struct inventory inventory;
    struct local_work work;
    struct placement placement;
    char *staging;
    VEC(struct item) items; /* what has to be put in place, parents first */
    struct map spared;      /* the paths that newer work has */
    int64_t entries;
    size_t files;
    int64_t bytes;
    _Atomic size_t kept_files; /* of those, the ones that need not be fetched */
    _Atomic int64_t kept_bytes;
};

static void restore_done(struct restore *restore)
{
    struct error ignored;
    if (restore->files > 0) {
        tree_remove(restore->staging, &ignored);
    }
    free(restore->staging);
    file_set_done(&restore->stored.files);
    inventory_done(&restore->inventory);
    local_work_done(&restore->work);
    placement_done(&restore->placement);
    free(restore->items.items);
    map_done(&restore->spared);
}

static bool name_error(const struct restore *restore, const char *path, struct error *err)
{
    SCOPED(freep) char *whole = path_join(restore->folder->dir, path);
    SCOPED(freep) char *printable = utf8_printable(whole);
    return error_wrap(err, "%s", printable);
}

static bool is_newer(const struct restore *restore, const struct node *node,
                     const struct entry *entry)
{
    return node->seen.type != ENTRY_NONE && node->seen.type != ENTRY_DIR &&
           !map_has(&restore->work.unwanted, node->path) &&
           !recall_was_committed(restore->folder, node) &&
           !(restore->order->is_exact && entry->habit == HABIT_SAVE) &&
           (node->held.type != ENTRY_NONE || node->seen.version.mtime_ns > entry->mtime_ns);
}

static bool holds_newer(const struct restore *restore, const struct node *node,
                        const struct entry *entry)
{
    for (const struct node *child = node->first; child; child = child->next) {
        if (holds_newer(restore, child, entry)) {
            return true;
        }
    }
    return is_newer(restore, node, entry);
}

/* Whether newer work has a file where the path needs a folder. */
static bool is_blocked(const struct restore *restore, const char *path, const struct entry *entry)
{
    SCOPED(freep) char *above = entry->type == ENTRY_DIR ? xstrdup(path) : path_dir(path);
    const struct node *node = NULL;
    while (*above && !(node = file_tree_find(&restore->folder->tree, above))) {
        *(strrchr(above, '/') ?: above) = '\0';
    }
    /* In a folder that we have mirrored, a file that is in no save is new, whatever its time. */
    const struct entry *stored =
        restore->folder->state.is_known ? NULL : file_set_get(&restore->stored.files, above);
    return node && node->seen.type == ENTRY_FILE &&
           is_newer(restore, node, stored ?: &(struct entry){0});
}

static void plan_item(struct restore *restore, const char *path, const struct entry *entry)
{
    const struct node *node = file_tree_find(&restore->folder->tree, path);
    restore->entries++;
    if (frameworks_is_ignored(path) ||
        (node && entry->type != ENTRY_DIR &&
         (!node->slot || watched_has_content(restore->folder, node, entry)))) {
        map_remove(&restore->work.unwanted, path);
    } else if ((node && entry->type != ENTRY_DIR && holds_newer(restore, node, entry)) ||
               is_blocked(restore, path, entry)) {
        map_put(&restore->spared, path, NULL);
    } else {
        VEC_PUSH(&restore->items,
                 (struct item){path, entry, .is_new = !node || node->seen.type != ENTRY_DIR});
        restore->files += entry->type != ENTRY_DIR;
        restore->bytes += MIN(entry->size, INT64_MAX - restore->bytes);
    }
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const struct item *)a)->path, ((const struct item *)b)->path);
}

static bool plan(struct restore *restore, struct error *err)
{
    const struct prefix *prefix = restore->order->prefix;
    if (prefix->refused_key) {
        SCOPED(freep) char *location = store_locate(prefix->store, prefix->refused_key);
        SCOPED(freep) char *printable = utf8_printable(location);
        return error_set(err, ERROR_INVALID,
                         "%s names no file inside a folder; rename or delete that object",
                         printable);
    }
    for (struct file_set_item item = {0}; file_set_next(&restore->stored.files, &item);) {
        plan_item(restore, item.at.path, item.at.entry);
    }
    VEC_SORT(&restore->items, compare_items);
    return true;
}

static bool check_room(const struct restore *restore, struct error *err)
{
    int64_t bytes = restore->bytes - restore->kept_bytes;
    struct statvfs disk;
    if (fstatvfs(scanner_root(restore->folder->scanner), &disk) == 0 && disk.f_blocks > 0 &&
        disk.f_bfree * disk.f_frsize < (uint64_t)bytes) {
        (void)error_errno(err, ENOSPC, "%s", restore->folder->dir);
        return error_hint(err, "the download needs %s, and its disk has %s free",
                          units_size(bytes).text,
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

static int64_t size_of_one(size_t index, void *arg)
{
    const struct restore *restore = arg;
    const struct item *item = &restore->items.items[index];
    return item->was_kept ? 0 : item->entry->size;
}

static bool stage_one(size_t index, void *arg, struct error *err)
{
    const struct restore *restore = arg;
    const struct item *item = &restore->items.items[index];
    const struct entry *entry = item->entry;
    if (entry->type == ENTRY_DIR || item->was_kept) {
        return true;
    }
    SCOPED(freep) char *path = staged_path(restore, item);
    if (entry->type == ENTRY_LINK) {
        return symlink(entry->target, path) == 0 || error_errno(err, errno, "create a link") ||
               name_error(restore, item->path, err);
    }
    SCOPED(fd_close) int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok =
        (fd >= 0 || error_errno(err, errno, "create")) &&
        download_file(restore->order->prefix->store, item->path, entry,
                      inventory_find_side(&restore->inventory, entry), fd, restore->progress, err);
    if (ok) {
        fchmod(fd, entry->mode); /* some file systems have no modes */
    }
    return (ok && (close(TAKE_FD(fd)) == 0 || error_errno(err, errno, "write"))) ||
           name_error(restore, item->path, err);
}

static bool take_kept(size_t index, void *arg, struct error *err)
{
    struct restore *restore = arg;
    struct item *item = &restore->items.items[index];
    SCOPED(freep) char *path = staged_path(restore, item);
    item->was_kept = item->entry->type == ENTRY_FILE &&
                     kept_take(restore->order->kept, item->path, item->entry, path);
    restore->kept_files += item->was_kept;
    restore->kept_bytes += item->was_kept ? item->entry->size : 0;
    progress_touch(restore->progress);
    return progress_check(restore->progress, err);
}

/* The kept files that are left over may have the room that the download needs. */
static bool stage_kept(struct restore *restore, struct error *err)
{
    const struct kept *kept = restore->order->kept;
    if (!kept || kept->files.len == 0) {
        return true;
    }
    return thread_each(restore->items.len, thread_cpu_count(), take_kept, restore, err) &&
           (check_room(restore, err) || tree_remove(kept->dir, err));
}

static bool stage(struct restore *restore, struct error *err)
{
    struct store *store = restore->order->prefix->store;
    if ((restore->files > 0 && (!make_staging(restore, err) || !stage_kept(restore, err))) ||
        !check_room(restore, err)) {
        return false;
    }
    restore->progress->total_bytes += restore->bytes - restore->kept_bytes;
    progress_touch(restore->progress);
    bool has_records = restore->order->head->last_number > 0 &&
                       (restore->order->head->turn > 1 || restore->order->head->is_old);
    bool is_all_here = restore->order->is_foreseen && restore->kept_bytes == restore->bytes;
    bool ok = !has_records || is_all_here ||
              inventory_load(&restore->inventory, store, restore->folder->host == 0,
                             restore->progress, err);
    struct transfer_batch files = {store, restore->items.len, stage_one, restore,
                                   .size_of = size_of_one};
    return ok && transfer_each(&files, err);
}

/* A framework would take even the empty folder of an unfinished save for its latest. */
static void remove_hollow(const struct restore *restore, const struct node *dir, bool is_of_save)
{
    for (const struct node *node = dir->first; node; node = node->next) {
        if (node->seen.type == ENTRY_DIR) {
            remove_hollow(restore, node,
                          !view_get(&restore->stored.files.save, node->path) &&
                              (is_of_save || save_name_of(node->path).stem_len > 0 ||
                               frameworks_signs(node->path, false).is_temporary));
        }
    }
    if (is_of_save) {
        placement_remove_dir(&restore->placement, dir->path);
    }
}

static bool clear_unwanted(struct restore *restore, struct error *err)
{
    struct watched *folder = restore->folder;
    MAP_EACH(item, &restore->work.unwanted) {
        struct node *node = file_tree_find(&folder->tree, item->key);
        if (!placement_displace(&restore->placement, node,
                                map_has(&restore->work.stored, item->key), err)) {
            return name_error(restore, item->key, err);
        }
    }
    /* A folder that we have not mirrored is not ours to tidy. */
    if (folder->state.is_known || restore->work.unwanted.len > 0) {
        remove_hollow(restore, folder->tree.root, false);
    }
    return true;
}

static bool install(struct restore *restore, const struct item *item, struct error *err)
{
    const struct entry *entry = item->entry;
    struct node *node = file_tree_find(&restore->folder->tree, item->path);
    bool is_in_the_way = node && node->seen.type != ENTRY_NONE &&
                         (node->seen.type != ENTRY_DIR || entry->type != ENTRY_DIR);
    bool is_superseded = is_in_the_way && node->seen.type == entry->type &&
                         (map_has(&restore->work.stored, item->path) ||
                          (recall_was_committed(restore->folder, node) &&
                           node->seen.version.mtime_ns <= entry->mtime_ns));
    SCOPED(freep) char *staged = staged_path(restore, item);
    return (!is_in_the_way || is_superseded ||
            placement_displace(&restore->placement, node, false, err)) &&
           placement_install(&restore->placement, item->path, entry, staged, err);
}

static bool has_newer_work(const struct restore *restore, const struct node *dir)
{
    for (const struct node *node = dir ? dir->first : NULL; node; node = node->next) {
        if (node->seen.type != ENTRY_NONE && !file_set_get(&restore->stored.files, node->path)) {
            return true;
        }
    }
    return false;
}

static bool install_all(struct restore *restore, struct error *err)
{
    placement_init(&restore->placement, restore->folder);
    if (!clear_unwanted(restore, err)) {
        return false;
    }
    VEC_EACH(item, &restore->items) {
        if (!install(restore, item, err)) {
            return name_error(restore, item->path, err);
        }
    }
    for (size_t i = restore->items.len; i-- > 0;) {
        const struct item *item = &restore->items.items[i];
        if (item->entry->type == ENTRY_DIR &&
            !has_newer_work(restore, file_tree_find(&restore->folder->tree, item->path))) {
            placement_seal(&restore->placement, item->path, item->entry, item->is_new);
        }
    }
    return true;
}

static void note_restored(const struct restore *restore)
{
    struct watched *folder = restore->folder;
    sync_state_reset(&folder->state);
    if (restore->entries > 0 && !restore->order->is_foreign) {
        watched_survey(folder, SCAN_ALL);
    }
    for (struct file_set_item item = {0};
         !restore->order->is_foreign && file_set_next(&restore->stored.files, &item);) {
        const struct node *node = file_tree_find(&folder->tree, item.at.path);
        if (node && node->seen.type == item.at.entry->type &&
            !map_has(&restore->spared, node->path)) {
            sync_state_note(&folder->state, node->path,
                            &(struct held_file){node->seen, item.at.entry->habit, .serial = 0});
        }
    }
}

/* Objects may come to look like strangers while a writer is at work. */
static void warn_of_strangers(const struct restore *restore, const char *location)
{
    const struct inventory *inventory = &restore->inventory;
    const struct head *head = restore->order->head;
    SCOPED(file_set_done) struct file_set plain = {0};
    struct error ignored;
    if (!inventory->is_complete || (head->is_untidy && !head->is_old) ||
        inventory_find(inventory, RECORDS_INTENT) ||
        !file_set_open(&plain, &restore->order->prefix->segments, &head->plain[0], &head->plain[1],
                       restore->progress, &ignored)) {
        return;
    }
    size_t count = 0;
    const char *example = NULL;
    MAP_EACH(item, &inventory->objects) {
        const char *key = item->key;
        if (*key && !str_ends(key, "/") && !frameworks_is_ignored(key) &&
            !inventory_is_nested(inventory, key) && !file_set_get(&plain, key) &&
            !file_set_get(&restore->stored.files, key)) {
            example = count++ == 0 ? key : example;
        }
    }
    SCOPED(freep) char *printable = example ? utf8_printable(example) : NULL;
    if (count > 0) {
        log_warning("%s: %zu of the objects in %s, such as %s, belong to no save and were not "
                    "restored; " RECORDS_HINT,
                    restore->folder->label, count, location, printable);
    }
}

static void report(const struct restore *restore)
{
    const struct watched *folder = restore->folder;
    const struct save *save = restore->order->save;
    SCOPED(freep) char *location = store_locate(restore->order->prefix->store, "");
    SCOPED(freep)
    char *which = restore->order->is_foreseen && save && save->files == 0
                      ? xstrdup(" of the save that is still going up")
                  : save && save->run > 0 ? xasprintf(" of save %" PRId64, save->number)
                                          : xstrdup("");
    size_t kept = restore->spared.len;
    SCOPED(freep)
    char *source = restore->kept_files == 0 ? xstrdup(location)
                   : restore->kept_bytes == restore->bytes
                       ? xstrdup("this machine's disk")
                       : xasprintf("%s and from %s that this machine still had", location,
                                   units_size(restore->kept_bytes).text);
    if (restore->files > 0) {
        log_info("%s: restored %zu file%s (%s)%s from %s", folder->label, restore->files,
                 restore->files == 1 ? "" : "s", units_size(restore->bytes).text, which, source);
    }
    size_t removed = restore->work.unwanted.len;
    if (removed > 0) {
        log_info("%s: took %zu file%s of later or unfinished saves out of %s", folder->label,
                 removed, removed == 1 ? "" : "s", folder->dir);
    }
    if (kept > 0) {
        log_info("%s: kept %zu newer file%s in %s", folder->label, kept, kept == 1 ? "" : "s",
                 folder->dir);
    }
    if (restore->placement.shelter) {
        log_warning("%s: older or unfinished files that were in the way are now in %s",
                    folder->label, restore->placement.shelter);
    }
    if (restore->order->is_for_script || !restore->order->head->writer.id[0]) {
        warn_of_strangers(restore, location);
    }
}

/* A folder that holds more than saves takes only what looks like those that were stored. */
static bool prepare_folder(struct restore *restore, struct error *err)
{
    struct watched *folder = restore->folder;
    struct sync_record *record = &folder->state.record;
    for (struct file_set_item item = {0};
         record->place.folder && file_set_next(&restore->stored.files, &item);) {
        if (item.at.entry->type != ENTRY_DIR) {
            save_place_recall(&record->place, item.at.path);
        }
    }
    SCOPED(freep) char *dir = watched_locate(folder);
    restore->staging = path_join(dir, FRAMEWORKS_RESTORE_DIR);
    if ((restore->order->save && !fs_mkdirs(dir, 0777, err)) ||
        !tree_remove(restore->staging, err)) {
        return false;
    }
    watched_survey(folder, SCAN_ALL);
    recall_held(folder, &restore->stored, restore->progress);
    return true;
}

bool restore_run(struct watched *folder, const struct restore_order *order,
                 struct progress *progress, int64_t *ret_entries, struct error *err)
{
    SCOPED(restore_done)
    struct restore restore = {.folder = folder, .order = order, .progress = progress};
    struct segments *segments = &order->prefix->segments;
    const struct local_work_query query = {segments, order->head, order->save, order->is_exact,
                                           order->is_for_script};
    if (!file_set_open(&restore.stored.files, segments, order->save ? &order->save->journal : NULL,
                       head_loose_files(order->head, order->save), progress, err) ||
        !prepare_folder(&restore, err) ||
        !local_work_judge(&restore.work, folder, &query, progress, err) || !plan(&restore, err) ||
        !stage(&restore, err) || !install_all(&restore, err)) {
        return false;
    }
    note_restored(&restore);
    report(&restore);
    *ret_entries = restore.entries;
    return true;
}
