#include "store/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "store/keylock.h"
#include "store/label.h"

#define PLAIN_COPY_BYTES (256 * KIB)
#define COMPARE_BYTES (256 * KIB)
#define KERNEL_COPY_BYTES (64 * MIB)
#define WRITE_BEHIND_BYTES (8 * MIB)

enum {
    STALE_TRIES = 5,
    STALE_PAUSE_MS = 10,
    PUBLISH_TRIES = 100,    /* each is lost only to a delete that prunes the folder just then */
    COARSEST_MTIME_SEC = 2, /* FAT */
};

static int64_t milliseconds(struct timespec time)
{
    return time.tv_sec * SECOND_MS + time.tv_nsec / 1000000;
}

/* The inode is left out so that a store keeps its ETags when it is moved, or copied with times. */
struct store_object draft_describe(const struct stat *st)
{
    struct store_object object = {.size = st->st_size, .modified_ms = milliseconds(st->st_mtim)};
    snprintf(object.etag, sizeof(object.etag), "%" PRIx64 "-%" PRIx64 "-%" PRIx64,
             (uint64_t)st->st_size, (uint64_t)st->st_mtim.tv_sec, (uint64_t)st->st_mtim.tv_nsec);
    return object;
}

bool draft_try_again(int tries, const struct error *err)
{
    if (err->kind != ERROR_TRANSIENT || tries >= STALE_TRIES) {
        return false;
    }
    clock_sleep_ms((int64_t)(tries - 1) * STALE_PAUSE_MS);
    return true;
}

static bool sync_folder(int dir, struct error *err)
{
    /* Some network and FUSE file systems have no such call. */
    return fsync(dir) == 0 || errno == EINVAL || errno == EOPNOTSUPP ||
           error_errno(err, errno, "sync its folder");
}

/* Like `mkdir -p`, with each new name on disk. */
static bool open_root(const char *path, int *ret_fd, struct error *err)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    int fd = open(path, flags);
    if (fd < 0 && errno == ENOENT) {
        SCOPED(freep) char *parent_path = path_dir(path);
        SCOPED(fd_close) int parent = -1;
        if (!open_root(parent_path, &parent, err)) {
            return false;
        }
        if (mkdirat(parent, path_base(path), 0777) < 0 && errno != EEXIST) {
            return error_errno(err, errno, "create folder %s", path);
        }
        if (!sync_folder(parent, err)) {
            return false;
        }
        fd = open(path, flags);
    }
    if (fd < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    *ret_fd = fd;
    return true;
}

bool draft_init(struct draft *draft, const char *root, struct error *err)
{
    return open_root(root, &draft->root, err);
}

void draft_done(struct draft *draft)
{
    fd_close(&draft->fd); /* first, or NFS would keep the file under another name */
    if (draft->name[0]) {
        unlinkat(draft->root, draft->name, 0);
    }
    fd_close(&draft->root);
    free(draft->label);
    *draft = DRAFT_NONE;
}

static void choose_name(struct draft *draft)
{
    snprintf(draft->name, sizeof(draft->name), DRAFT_PREFIX "%016" PRIx64, random_number());
}

static char *descriptor_path(int fd)
{
    return xasprintf("/proc/self/fd/%d", fd);
}

static mode_t mode_of(const struct draft *draft)
{
    return draft->mode ? (draft->mode & 0666) | S_IRUSR | S_IWUSR : 0666;
}

bool draft_create_nameless(struct draft *draft)
{
    draft->fd = openat(draft->root, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, mode_of(draft));
    SCOPED(freep) char *path = descriptor_path(draft->fd);
    if (!fs_exists(path)) { /* without /proc it could never be given a name */
        fd_close(&draft->fd);
    }
    return draft->fd >= 0;
}

bool draft_create_named(struct draft *draft, struct error *err)
{
    choose_name(draft);
    draft->fd =
        openat(draft->root, draft->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode_of(draft));
    if (draft->fd < 0) {
        draft->name[0] = '\0';
        return error_errno(err, errno, "create");
    }
    return true;
}

bool draft_link(struct draft *draft, int fd)
{
    SCOPED(freep) char *path = descriptor_path(fd);
    choose_name(draft);
    if (linkat(AT_FDCWD, path, draft->root, draft->name, AT_SYMLINK_FOLLOW) < 0) {
        draft->name[0] = '\0';
    }
    return draft->name[0];
}

/* Keeps the disk busy and the unwritten bytes few, so that the final sync is no long silence.
 * The kernel reports a failed write only once, and that may be here. */
static bool write_behind(int fd, int64_t start, int64_t done, int64_t added, struct error *err)
{
    const unsigned flags = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE;
    return done % WRITE_BEHIND_BYTES + added < WRITE_BEHIND_BYTES ||
           sync_file_range(fd, start, done + added, flags) == 0 || errno == ENOSYS ||
           errno == EINVAL || errno == EOPNOTSUPP || errno == EPERM ||
           error_errno(err, errno, "write");
}

bool draft_write(const struct draft *draft, const void *data, size_t len, int64_t start,
                 int64_t done, struct error *err)
{
    return fd_pwrite_all(draft->fd, data, len, start + done, err) &&
           write_behind(draft->fd, start, done, (int64_t)len, err);
}

/* Whatever stops the kernel's copy, the plain one does the job or finds the error. */
static bool copy_some(int from, off_t offset, int64_t len, int to, off_t at, int64_t *ret_copied,
                      struct error *err)
{
    ssize_t copied =
        copy_file_range(from, &offset, to, &at, (size_t)MIN(len, KERNEL_COPY_BYTES), 0);
    if (copied > 0) {
        *ret_copied = copied;
        return true;
    }
    size_t step = (size_t)MIN(len, PLAIN_COPY_BYTES);
    SCOPED(freep) char *chunk = xmalloc(step);
    *ret_copied = (int64_t)step;
    return fd_pread_all(from, chunk, step, offset, err) && fd_pwrite_all(to, chunk, step, at, err);
}

bool draft_append(const struct draft *draft, int from, int64_t offset, int64_t len,
                  struct progress *progress, struct error *err)
{
    int64_t end = lseek(draft->fd, 0, SEEK_END);
    for (int64_t done = 0, step; done < len; done += step) {
        if (!progress_check_local(progress, err) ||
            !copy_some(from, offset + done, len - done, draft->fd, end + done, &step, err) ||
            !write_behind(draft->fd, 0, end + done, step, err)) {
            return false;
        }
    }
    return true;
}

bool draft_starts_like(const struct draft *draft, int other, int64_t len, struct progress *progress)
{
    SCOPED(freep) char *ours = xmalloc(COMPARE_BYTES);
    SCOPED(freep) char *theirs = xmalloc(COMPARE_BYTES);
    struct error ignored;
    for (int64_t at = 0; at < len; at += COMPARE_BYTES) {
        size_t step = (size_t)MIN(len - at, COMPARE_BYTES);
        progress_touch(progress);
        if (!fd_pread_all(draft->fd, ours, step, at, &ignored) ||
            !fd_pread_all(other, theirs, step, at, &ignored) || memcmp(ours, theirs, step) != 0) {
            return false;
        }
    }
    return true;
}

bool draft_sweep(int root, int64_t age_ms, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    if (!fd_list(root, &names, err)) {
        return false;
    }
    VEC_EACH(name, &names) {
        struct stat st;
        if (str_starts(*name, KEYLOCK_PREFIX)) {
            keylock_clear(root, str_after(*name, KEYLOCK_PREFIX));
        } else if (str_starts(*name, DRAFT_PREFIX) &&
                   fstatat(root, *name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
                   (age_ms == 0 || clock_wall_ms() - milliseconds(st.st_ctim) >= age_ms) &&
                   unlinkat(root, *name, 0) < 0 && errno != ENOENT) {
            return error_errno(err, errno, "remove %s", *name);
        }
    }
    return true;
}

/* Gives the draft an mtime, and so an ETag, that no earlier version had. The kernel's own stamps
 * repeat for some milliseconds, and some file systems keep only seconds. */
static void stamp(const struct draft *draft, const struct stat *old)
{
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}};
    clock_gettime(CLOCK_REALTIME, &times[1]);
    futimens(draft->fd, times);

    struct stat new;
    if (old && fstat(draft->fd, &new) == 0 && new.st_mtim.tv_nsec == 0 &&
        old->st_size == new.st_size && old->st_mtim.tv_sec >= new.st_mtim.tv_sec) {
        times[1] = (struct timespec){.tv_sec = old->st_mtim.tv_sec + COARSEST_MTIME_SEC};
        futimens(draft->fd, times);
    }
}

static bool write_label(const struct draft *draft, struct error *err)
{
    struct stat st;
    return fstat(draft->fd, &st) == 0
               ? label_write(draft->fd, draft_describe(&st).etag, draft->label, err)
               : error_errno(err, errno, "stat");
}

bool draft_seal(const struct draft *draft, const struct stat *old, struct stat *ret_st,
                struct error *err)
{
    if (draft->fd < 0) {
        return fstatat(draft->root, draft->name, ret_st, 0) == 0 || error_errno(err, errno, "stat");
    }
    stamp(draft, old);
    if (draft->label && !write_label(draft, err)) {
        return false;
    }
    if (fsync(draft->fd) == 0 && fstat(draft->fd, ret_st) == 0) {
        return true;
    }
    (void)error_errno(err, errno, "write");
    if (err->kind == ERROR_TRANSIENT) {
        err->kind = ERROR_SYSTEM; /* a second fsync would succeed without the lost bytes */
    }
    return false;
}

static bool in_the_way(const char *what, struct error *err)
{
    return error_set(err, ERROR_INVALID,
                     "%s is in the way, and in a folder one name cannot be both; remove it", what);
}

bool draft_make_parent(int root, const char *key, int *ret_fd, struct error *err)
{
    if (fs_open_parent(root, key, false, ret_fd, err)) {
        return true;
    }
    if (errno == ENOTDIR || errno == ELOOP) {
        return in_the_way("a file or link above it", err);
    }
    if (err->kind != ERROR_NOT_FOUND || path_base(key) == key) {
        return false;
    }
    SCOPED(freep) char *parent = path_dir(key);
    SCOPED(fd_close) int above = -1;
    if (!draft_make_parent(root, parent, &above, err)) {
        return false;
    }
    if (mkdirat(above, path_base(parent), 0777) < 0 && errno != EEXIST) {
        return error_errno(err, errno, "create its folder");
    }
    return sync_folder(above, err) && fs_open_parent(root, key, false, ret_fd, err);
}

/* The file is opened because only then must NFS ask the server about it. It is closed again before
 * the rename, which would otherwise take two steps. */
static bool has_etag(int dir, const char *name, const char *etag, struct error *err)
{
    SCOPED(fd_close) int fd = openat(dir, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat st;
    int code =
        (fd >= 0 ? fstat(fd, &st) : fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW)) == 0 ? 0 : errno;
    if (code != 0 && code != ENOENT) {
        return error_errno(err, code, "stat");
    }
    return (code == 0 && S_ISREG(st.st_mode) && str_eq(draft_describe(&st).etag, etag)) ||
           error_set(err, ERROR_CONFLICT, "another writer has changed it");
}

/* Returns 0 or an errno. */
static int move_if_absent(const struct draft *draft, int dir, const char *name)
{
    if (renameat2(draft->root, draft->name, dir, name, RENAME_NOREPLACE) == 0) {
        return 0;
    }
    if (errno != EINVAL && errno != ENOSYS) {
        return errno;
    }
    if (linkat(draft->root, draft->name, dir, name, 0) == 0) { /* NFS */
        return 0;
    }
    if (errno != EPERM && errno != EOPNOTSUPP && errno != ENOSYS) {
        return errno;
    }
    /* No hard links either, though an existing name would have given EEXIST first. */
    return renameat(draft->root, draft->name, dir, name) == 0 ? 0 : errno;
}

/* Returns 0 or an errno. */
static int move(struct draft *draft, int dir, const char *name, bool only_if_absent)
{
    if (!draft->name[0]) {
        SCOPED(freep) char *path = descriptor_path(draft->fd);
        if (linkat(AT_FDCWD, path, dir, name, AT_SYMLINK_FOLLOW) == 0) {
            return 0;
        }
        if (errno != EEXIST || !draft_link(draft, draft->fd)) {
            return errno;
        }
    }
    if (only_if_absent) {
        return move_if_absent(draft, dir, name);
    }
    return renameat(draft->root, draft->name, dir, name) == 0 ? 0 : errno;
}

static bool seal_over(const struct draft *draft, int dir, const char *name, struct stat *ret_st,
                      struct error *err)
{
    struct stat old;
    bool exists = draft->fd >= 0 && fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    return draft_seal(draft, exists ? &old : NULL, ret_st, err);
}

/* Whether the file system is a local one that is known to rename in one step. */
static bool renames_at_once(int dir)
{
    struct statfs disk;
    return fstatfs(dir, &disk) == 0 &&
           (disk.f_type == EXT4_SUPER_MAGIC || disk.f_type == XFS_SUPER_MAGIC ||
            disk.f_type == BTRFS_SUPER_MAGIC || disk.f_type == TMPFS_MAGIC ||
            disk.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* An ETag is always compared under the lock. Where a rename may take two steps, the lock is also
 * taken to replace a file, and to be sure that a name is absent and not just between the steps. */
static bool take_name(struct draft *draft, int dir, const char *name,
                      const struct store_condition *condition, struct progress *progress,
                      struct error *err)
{
    SCOPED(keylock_done) struct keylock lock = KEYLOCK_NONE;
    struct stat old;
    bool exists = fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
    bool needs_lock = condition->etag || ((exists || condition->absent) && !renames_at_once(dir));
    if (needs_lock && !keylock_take(&lock, dir, name, progress, err)) {
        return false;
    }
    if (condition->etag && !has_etag(dir, name, condition->etag, err)) {
        return false;
    }
    if (exists && unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno == ENOTEMPTY) {
        return in_the_way("a folder", err);
    }
    int code = move(draft, dir, name, condition->absent);
    return code == 0 || error_errno(err, code, "publish");
}

bool draft_publish(struct draft *draft, const char *key, const struct store_condition *condition,
                   struct progress *progress, struct store_object *ret_object, struct error *err)
{
    const char *name = path_base(key);
    for (int tries = 1; tries <= PUBLISH_TRIES; tries++) {
        SCOPED(fd_close) int dir = -1;
        struct stat st;
        bool ok =
            draft_make_parent(draft->root, key, &dir, err) && seal_over(draft, dir, name, &st, err);
        progress_touch(progress);
        if (ok && take_name(draft, dir, name, condition, progress, err)) {
            *ret_object = draft_describe(&st);
            return sync_folder(dir, err);
        }
        struct error timed_out;
        if (err->kind != ERROR_NOT_FOUND &&
            !(progress_check(progress, &timed_out) && draft_try_again(tries, err))) {
            return false;
        }
    }
    return error_set(err, ERROR_SYSTEM, "its folder or its draft was removed meanwhile");
}
