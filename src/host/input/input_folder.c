#include "host/input/input_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "spec/layout.h"
#include "sys/lock.h"
#include "sys/procfs.h"

/* A parcel is the folder that goes to the cache. While the script runs, it has only the record. */
#define PARCEL_RECORD "record"
#define PARCEL_FILES "files"
#define PARCEL_FILLING "filling" /* there while the folder has files that the record lacks */

#define RECORD_MAX_BYTES (2 * GIB)
#define RELEASE_TIMEOUT_MS (5 * MINUTE_MS)
#define COARSEST_TICK_MS (2 * SECOND_MS)

/* The start of a record, which its files follow. Nothing is synced, so the files of another boot
 * may be torn. */
struct header {
    char format[12];
    char boot[PROCFS_BOOT_ID_BYTES];
    uint64_t name;   /* under which the cache keeps the parcel */
    uint64_t traits; /* of a new folder */
};

static const char format[12] = "inputs-1";

struct file {
    uint64_t stamp;
    uint64_t version;
};

struct input_folder {
    char *dir;
    char *parcel;
    int root;
    mode_t folder_mode; /* that a new folder gets */
    struct header header;

    VEC(struct file) old; /* by stamp */
    bool *is_kept;        /* for each of those */
    bool is_cleared;

    pthread_mutex_t lock; /* guards `added` */
    VEC(struct file) added;
};

static void folder_free(struct input_folder *folder)
{
    if (folder) {
        free(folder->dir);
        free(folder->parcel);
        fd_close(&folder->root);
        free(folder->old.items);
        free(folder->is_kept);
        free(folder->added.items);
        free(folder);
    }
}
DEFINE_FREEP(struct input_folder, folder_free)

static struct input_folder *folder_new(const struct input *input)
{
    struct input_folder *folder = xmalloc(sizeof(*folder));
    *folder = (struct input_folder){
        .dir = xstrdup(input->source),
        .parcel =
            xasprintf("%s/" LAYOUT_INPUT_RECORDS "/%s", input->attempt->dir, input->channel->name),
        .root = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return folder;
}

/* A folder's times change with its content, which has stamps of its own. */
static uint64_t stamp_of(const char *path, const struct stat *st)
{
    const int64_t facts[] = {(int64_t)st->st_ino, st->st_size,          st->st_mtim.tv_sec,
                             st->st_mtim.tv_nsec, st->st_ctim.tv_sec,   st->st_ctim.tv_nsec,
                             st->st_mode,         (int64_t)st->st_nlink};
    size_t len = S_ISDIR(st->st_mode) ? sizeof(facts[0]) : sizeof(facts);
    return XXH3_64bits_withSeed(path, strlen(path), XXH3_64bits(facts, len));
}

/* Hashes a folder's owner and extended attributes, which include its ACLs. */
static uint64_t traits_of(int dir, const char *name)
{
    SCOPED(fd_close) int fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat st;
    if (fd < 0 || fstat(fd, &st) < 0) {
        return 0;
    }
    uint64_t traits = XXH3_64bits((uint64_t[]){st.st_uid, st.st_gid}, 2 * sizeof(uint64_t));
    SCOPED(freep) char *names = xmalloc(XATTR_LIST_MAX);
    SCOPED(freep) char *value = xmalloc(XATTR_SIZE_MAX);
    ssize_t end = flistxattr(fd, names, XATTR_LIST_MAX);
    for (const char *at = names; at - names < end; at += strlen(at) + 1) {
        ssize_t len = fgetxattr(fd, at, value, XATTR_SIZE_MAX);
        traits += XXH3_64bits_withSeed(value, (size_t)MAX(len, 0), XXH3_64bits(at, strlen(at)));
    }
    return traits;
}

static int compare_files(const void *a, const void *b)
{
    uint64_t first = ((const struct file *)a)->stamp;
    uint64_t second = ((const struct file *)b)->stamp;
    return (first > second) - (first < second);
}

static const struct file *find_old(const struct input_folder *folder, const char *path,
                                   const struct stat *st)
{
    const struct file wanted = {.stamp = stamp_of(path, st)};
    return folder->old.len > 0
               ? bsearch(&wanted, folder->old.items, folder->old.len, sizeof(wanted), compare_files)
               : NULL;
}

/* A record that is cut short or damaged only knows fewer files. */
static bool read_record(struct input_folder *folder)
{
    SCOPED(freep) char *path = path_join(folder->parcel, PARCEL_RECORD);
    SCOPED(buf_done) struct buf bytes = {0};
    struct error absent;
    if (!fs_read(path, RECORD_MAX_BYTES, &bytes, &absent) || bytes.len < sizeof(struct header) ||
        memcmp(bytes.data, format, sizeof(format)) != 0) {
        return false;
    }
    memcpy(&folder->header, bytes.data, sizeof(struct header));
    size_t count = (bytes.len - sizeof(struct header)) / sizeof(struct file);
    folder->old.items = xcalloc(count + 1, sizeof(struct file));
    folder->old.len = folder->old.capacity = count;
    memcpy(folder->old.items, bytes.data + sizeof(struct header), count * sizeof(struct file));
    folder->is_kept = xcalloc(count + 1, sizeof(bool));
    return true;
}

static bool is_of_this_boot(const struct header *header)
{
    return memcmp(header->boot, procfs_boot_id(), sizeof(header->boot)) == 0;
}

/* The name only finds a likely folder; the versions decide what is kept of it. With the cache off,
 * a folder passes only among the attempts of one job. */
static uint64_t name_for(const struct input *input, mode_t folder_mode, uint64_t traits)
{
    SCOPED(freep)
    char *text = xasprintf("%s %d %zu %zu %o %s", input->channel->uri, input->channel->is_archive,
                           input->share.index, input->share.count, folder_mode,
                           cache_is_off(input->cache) ? input->attempt->job_dir : "");
    return XXH3_64bits_withSeed(text, strlen(text), traits);
}

static char *format_name(uint64_t name)
{
    return xasprintf("%016" PRIx64, name);
}

/* Puts the files of a parcel from the cache in the place of the empty folder. */
static bool take_parcel(struct input_folder *folder, struct cache *cache, uint64_t name,
                        struct error *err)
{
    SCOPED(freep) char *text = format_name(name);
    SCOPED(freep) char *files = path_join(folder->parcel, PARCEL_FILES);
    if (!cache_take_folder(cache, text, folder->parcel) ||
        (read_record(folder) && is_of_this_boot(&folder->header) &&
         rename(files, folder->dir) == 0)) {
        return true;
    }
    folder->old.len = 0;
    return tree_remove(files, err);
}

static bool mark_filling(const char *path, struct error *err)
{
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd >= 0 || error_errno(err, errno, "create %s", path);
}

bool input_folder_open(const struct input *input, struct input_folder **ret_folder,
                       struct error *err)
{
    SCOPED(folder_freep) struct input_folder *folder = folder_new(input);
    struct stat st;
    if (!fs_mkdirs(folder->dir, 0777, err) || !fs_mkdirs(folder->parcel, 0700, err) ||
        (stat(folder->dir, &st) < 0 && !error_errno(err, errno, "open %s", folder->dir))) {
        return false;
    }
    folder->folder_mode = st.st_mode & ALLPERMS;
    uint64_t traits = traits_of(AT_FDCWD, folder->dir);
    uint64_t name = name_for(input, folder->folder_mode, traits);
    SCOPED(freep) char *filling = path_join(folder->parcel, PARCEL_FILLING);
    if (!take_parcel(folder, input->cache, name, err) || !mark_filling(filling, err)) {
        return false;
    }
    folder->header.name = name;
    folder->header.traits = traits;
    memcpy(folder->header.format, format, sizeof(format));
    memcpy(folder->header.boot, procfs_boot_id(), sizeof(folder->header.boot));
    chmod(folder->dir, folder->folder_mode);
    folder->root = open(folder->dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder->root < 0) {
        return error_errno(err, errno, "open %s", folder->dir);
    }
    *ret_folder = TAKE(folder);
    return true;
}

static bool keep_if_same(struct input_folder *folder, const char *path, const struct stat *st,
                         uint64_t version)
{
    const struct file *file = find_old(folder, path, st);
    if (!file || file->version != version) {
        return false;
    }
    folder->is_kept[file - folder->old.items] = true;
    return true;
}

bool input_folder_keep(struct input_folder *folder, const char *path, uint64_t version)
{
    struct stat st;
    return folder->old.len > 0 && fstatat(folder->root, path, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
           keep_if_same(folder, path, &st, version);
}

struct walk {
    struct input_folder *folder;
    struct progress *progress;
    uint64_t version;
    size_t count;
    int64_t bytes;
    bool has_odd_folder; /* whose traits the script has changed */
};

static bool clear_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct walk *walk = arg;
    const struct input_folder *folder = walk->folder;
    progress_touch(walk->progress);
    if (S_ISDIR(entry->st.st_mode)) {
        if ((entry->st.st_mode & ALLPERMS) != folder->folder_mode) {
            (void)!fchmodat(entry->dir, entry->name, folder->folder_mode, 0);
        }
        return true;
    }
    const struct file *file = find_old(folder, entry->path, &entry->st);
    return (file && folder->is_kept[file - folder->old.items]) ||
           unlinkat(entry->dir, entry->name, 0) == 0 ||
           error_errno(err, errno, "remove the old input %s", entry->path);
}

static bool remove_if_empty(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)arg, (void)err;
    unlinkat(entry->dir, entry->name, AT_REMOVEDIR);
    return true;
}

bool input_folder_clear(struct input_folder *folder, struct progress *progress, struct error *err)
{
    folder->is_cleared = true;
    return tree_walk(folder->dir, clear_entry, remove_if_empty,
                     &(struct walk){folder, .progress = progress}, err);
}

static void add_file(struct input_folder *folder, const char *path, const struct stat *st,
                     uint64_t version)
{
    const struct file file = {stamp_of(path, st), version};
    pthread_mutex_lock(&folder->lock);
    VEC_PUSH(&folder->added, file);
    pthread_mutex_unlock(&folder->lock);
}

void input_folder_add(struct input_folder *folder, const char *path, int fd, uint64_t version)
{
    struct stat st;
    /* NFS sets the times when it sends the data, which closing any copy of the descriptor does. */
    close(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    if (fstat(fd, &st) == 0) {
        add_file(folder, path, &st, version);
    }
}

/* In a folder that is filled as a whole, the modes of the folders are data too. */
static uint64_t version_in_whole(const struct walk *walk, const struct tree_entry *entry)
{
    return walk->version + entry->st.st_mode;
}

static bool keep_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    struct walk *walk = arg;
    walk->count++;
    return keep_if_same(walk->folder, entry->path, &entry->st, version_in_whole(walk, entry)) ||
           error_set(err, ERROR_CONFLICT, "%s has changed", entry->path);
}

bool input_folder_keep_all(struct input_folder *folder, uint64_t version)
{
    struct walk walk = {folder, .version = version};
    struct error differs;
    if (folder->old.len == 0) {
        return false;
    }
    if (tree_walk(folder->dir, keep_entry, NULL, &walk, &differs) &&
        walk.count == folder->old.len) {
        return true;
    }
    memset(folder->is_kept, false, folder->old.len);
    return false;
}

static bool add_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    const struct walk *walk = arg;
    add_file(walk->folder, entry->path, &entry->st, version_in_whole(walk, entry));
    return true;
}

bool input_folder_add_all(struct input_folder *folder, uint64_t version, struct error *err)
{
    return tree_walk(folder->dir, add_entry, NULL, &(struct walk){folder, .version = version}, err);
}

/* A write in the same tick of the file system's clock as the download would leave a file's stamp as
 * it is. So this waits until that clock has moved on since the record was written. */
static void await_next_tick(int record)
{
    struct stat first;
    struct stat now;
    int64_t deadline_ms = clock_now_ms() + COARSEST_TICK_MS;
    bool is_same = fstat(record, &first) == 0;
    while (is_same && clock_now_ms() <= deadline_ms) {
        clock_sleep_ms(1);
        is_same = futimens(record, NULL) == 0 && fstat(record, &now) == 0 &&
                  memcmp(&now.st_ctim, &first.st_ctim, sizeof(now.st_ctim)) == 0;
    }
}

bool input_folder_close(struct input_folder *folder, struct error *err)
{
    SCOPED(folder_freep) struct input_folder *owned = folder;
    bool has_new_files = folder->added.len > 0;
    for (size_t i = 0; i < folder->old.len; i++) {
        if (folder->is_kept[i] || !folder->is_cleared) {
            VEC_PUSH(&folder->added, folder->old.items[i]);
        }
    }
    VEC_SORT(&folder->added, compare_files);
    SCOPED(freep) char *path = path_join(folder->parcel, PARCEL_RECORD);
    SCOPED(fd_close) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0) {
        return error_errno(err, errno, "create %s", path);
    }
    if (!fd_write_all(fd, &folder->header, sizeof(folder->header), err) ||
        !fd_write_all(fd, folder->added.items, folder->added.len * sizeof(struct file), err)) {
        return error_wrap(err, "%s", path);
    }
    if (has_new_files) {
        await_next_tick(fd);
    }
    SCOPED(freep) char *filling = path_join(folder->parcel, PARCEL_FILLING);
    return unlink(filling) == 0 || error_errno(err, errno, "remove %s", filling);
}

/* Moves what is the script's back to the folder in which the script left it. */
static bool sort_entry(struct tree_entry *entry, void *arg, struct error *err)
{
    struct walk *walk = arg;
    mode_t mode = entry->st.st_mode;
    if (S_ISDIR(mode) && (mode & S_IRWXU) != S_IRWXU) {
        (void)!fchmodat(entry->dir, entry->name, (mode & ALLPERMS) | S_IRWXU, 0);
    }
    walk->has_odd_folder |=
        S_ISDIR(mode) && traits_of(entry->dir, entry->name) != walk->folder->header.traits;
    if (S_ISDIR(mode) || find_old(walk->folder, entry->path, &entry->st)) {
        walk->count += !S_ISDIR(mode);
        walk->bytes += entry->st.st_blocks * S_BLKSIZE;
        return true;
    }
    SCOPED(fd_close) int dir = -1;
    return fs_open_parent(walk->folder->root, entry->path, true, &dir, err) &&
           (renameat(entry->dir, entry->name, dir, entry->name) == 0 ||
            error_errno(err, errno, "move %s", entry->path));
}

/* Renaming the files would change their ctimes, so their folder goes, and an empty one is left. */
static bool fill_parcel(struct input_folder *folder, struct walk *walk, struct error *err)
{
    SCOPED(freep) char *files = path_join(folder->parcel, PARCEL_FILES);
    struct stat st;
    if (!fs_exists(files) && /* else an earlier release was killed */
        (stat(folder->dir, &st) < 0 || chmod(folder->dir, (st.st_mode & ALLPERMS) | S_IRWXU) < 0 ||
         rename(folder->dir, files) < 0)) {
        return error_errno(err, errno, "move %s", folder->dir);
    }
    if (!fs_mkdirs(folder->dir, 0777, err)) {
        return false;
    }
    folder->root = open(folder->dir, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    walk->has_odd_folder = traits_of(AT_FDCWD, files) != folder->header.traits;
    return tree_walk(files, sort_entry, NULL, walk, err);
}

bool input_folder_release(const struct input *input, bool is_awaited, struct error *err)
{
    SCOPED(folder_freep) struct input_folder *folder = folder_new(input);
    if (!fs_exists(folder->parcel)) {
        return true;
    }
    /* The next attempt may be doing the same. No channel's name starts with a plus. */
    SCOPED(freep)
    char *lock_path = xasprintf("%s/" LAYOUT_INPUT_RECORDS "/+lock", input->attempt->dir);
    SCOPED(fd_close) int lock = -1;
    if (!lock_await(lock_path, RELEASE_TIMEOUT_MS, &lock, err)) {
        return false;
    }
    /* A link that the script has put on the way may lead to the user's own files. */
    bool is_ours = attempt_holds(input->attempt, folder->dir) && fs_is_dir(folder->dir);
    SCOPED(freep) char *filling = path_join(folder->parcel, PARCEL_FILLING);
    if (fs_exists(filling)) { /* the attempt was killed before its script began */
        return (!is_ours || tree_remove(folder->dir, err)) && tree_remove(folder->parcel, err);
    }
    struct walk walk = {.folder = folder};
    if (read_record(folder) && is_ours && !fill_parcel(folder, &walk, err)) {
        return false;
    }
    SCOPED(freep) char *name = format_name(folder->header.name);
    return (walk.count > 0 && !walk.has_odd_folder && is_of_this_boot(&folder->header) &&
            cache_keep_folder(input->cache, name, folder->parcel, walk.bytes, is_awaited)) ||
           tree_remove(folder->parcel, err);
}
