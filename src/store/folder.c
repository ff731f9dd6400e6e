#include "store/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "store/folder_driver.h"
#include "store/keylock.h"

#define CHUNK_BYTES (256 * KIB)
#define ABANDONED_AFTER_MS DAY_MS

bool folder_name_object(const struct store *store, const char *key, struct error *err)
{
    SCOPED(freep) char *path = store_locate(store, key);
    SCOPED(freep) char *printable = utf8_printable(path);
    return error_wrap(err, "%s", printable);
}

bool folder_write_failed(const struct store *store, const char *key, struct error *err)
{
    struct statvfs disk;
    if (err->kind == ERROR_SYSTEM && statvfs(store->folder, &disk) == 0 && disk.f_blocks > 0 &&
        disk.f_bavail * disk.f_frsize < CHUNK_BYTES) {
        (void)error_hint(err, "the disk that holds %s is full, so make room there", store->folder);
    }
    return folder_name_object(store, key, err);
}

bool folder_not_cancelled(struct progress *progress, struct error *err)
{
    return !progress->cancelled || progress_check(progress, err);
}

static void folder_free(struct store *store)
{
    free(store);
}

static const char *key_fault(const char *key)
{
    if (!path_is_confined(key)) {
        return "it is empty, or has an empty, '.' or '..' part";
    }
    SCOPED(strv_done) struct strv parts = {0};
    strv_split(&parts, key, "/");
    if (parts.len > TREE_MAX_DEPTH || strlen(key) >= PATH_MAX) {
        return "it has more than 200 parts or 4095 bytes";
    }
    VEC_EACH(part, &parts) {
        if (strlen(*part) > NAME_MAX) {
            return "a part of it is longer than 255 bytes";
        }
        if (str_starts(*part, DRAFT_PREFIX)) {
            return "names that start with " DRAFT_PREFIX " are reserved";
        }
    }
    return NULL;
}

static bool folder_key_valid(const struct store *store, const char *key, struct error *err)
{
    const char *fault = key_fault(key);
    if (!fault) {
        return true;
    }
    SCOPED(freep) char *printable = utf8_printable(key);
    return error_set(err, ERROR_INVALID, "'%s' cannot be a file in %s: %s", printable,
                     store->location, fault);
}

static bool folder_check(struct store *store, struct progress *progress, struct error *err)
{
    (void)progress;
    SCOPED(freep) char *path = xstrdup(store->folder);
    struct stat st;
    while (lstat(path, &st) < 0 && !str_eq(path, "/")) {
        free(TAKE_AND_SET(path, path_dir(path)));
    }
    if (!fs_is_dir(path)) {
        return error_set(err, ERROR_INVALID,
                         "cannot store files in %s: %s is not a folder; name another place",
                         store->location, path);
    }
    if (faccessat(AT_FDCWD, path, R_OK | W_OK | X_OK, AT_EACCESS) < 0) {
        (void)error_errno(err, errno, "cannot store files in %s", store->location);
        return error_hint(err, "make %s writable, or name another place", path);
    }
    return true;
}

bool folder_open_parent(const struct store *store, const char *key, int *ret_fd, struct error *err)
{
    SCOPED(fd_close) int root = open(store->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0) {
        return error_errno(err, errno, "open");
    }
    if (fs_open_parent(root, key, false, ret_fd, err)) {
        return true;
    }
    bool absent = err->kind == ERROR_NOT_FOUND || errno == ENOTDIR || errno == ELOOP;
    return absent ? error_errno(err, ENOENT, "open") : false;
}

/* Sets *dir to the folder that holds the object. The caller closes it in any case. */
static bool find_object(const struct store *store, const char *key, int *dir, struct stat *ret_st,
                        struct error *err)
{
    for (int tries = 1;; tries++) {
        fd_close(dir);
        if (folder_open_parent(store, key, dir, err) &&
            keylock_stat(*dir, path_base(key), ret_st, err)) {
            return S_ISREG(ret_st->st_mode) ||
                   error_set(err, ERROR_NOT_FOUND, "not an ordinary file");
        }
        if (!draft_try_again(tries, err)) {
            return false;
        }
    }
}

static bool folder_head(struct store *store, const char *key, struct progress *progress,
                        struct store_object *ret_object, struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    struct stat st;
    progress_touch(progress);
    if (!find_object(store, key, &dir, &st, err)) {
        return folder_name_object(store, key, err);
    }
    *ret_object = draft_describe(&st);
    return true;
}

bool folder_describe(int fd, const char *etag, struct store_object *ret_object, struct error *err)
{
    struct stat st;
    if (fstat(fd, &st) < 0) {
        return error_errno(err, errno, "stat");
    }
    struct store_object object = draft_describe(&st);
    if (!S_ISREG(st.st_mode) || (etag && !str_eq(object.etag, etag))) {
        return error_set(err, ERROR_CONFLICT, "another writer has changed it");
    }
    *ret_object = object;
    return true;
}

bool folder_open_object(const struct store *store, const char *key, const char *etag, int *fd,
                        struct store_object *ret_object, struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    struct stat st;
    for (int tries = 1; find_object(store, key, &dir, &st, err); tries++) {
        *fd = openat(dir, path_base(key), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (*fd < 0 ? error_errno(err, errno, "open")
                    : folder_describe(*fd, etag, ret_object, err)) {
            return true;
        }
        fd_close(fd);
        /* Only find_object can tell a name that is gone from one that is being replaced. */
        if (err->kind == ERROR_NOT_FOUND) {
            err->kind = ERROR_TRANSIENT;
        }
        if (!draft_try_again(tries, err)) {
            break;
        }
    }
    return false;
}

/* A read of a range, across its tries. */
struct reading {
    const struct store_sink *sink;
    struct progress *progress;
    int64_t offset; /* of the next byte for the sink */
    int64_t end;
    bool is_stale; /* the last try lost its file, as NFS does when another machine replaces it */
};

static bool pour(int fd, struct reading *reading, struct error *err)
{
    const struct store_sink *sink = reading->sink;
    SCOPED(freep)
    char *chunk = xmalloc((size_t)MIN(reading->end - reading->offset + 1, CHUNK_BYTES));
    for (int64_t len; reading->offset < reading->end; reading->offset += len) {
        len = MIN(reading->end - reading->offset, CHUNK_BYTES);
        if (!folder_not_cancelled(reading->progress, err)) {
            return false;
        }
        if (!fd_pread_all(fd, chunk, (size_t)len, reading->offset, err)) {
            reading->is_stale = err->kind == ERROR_TRANSIENT;
            return false;
        }
        if (!sink->write(sink->arg, chunk, (size_t)len, reading->offset, err)) {
            return false;
        }
        progress_advance(reading->progress, len);
    }
    return true;
}

/* Once the sink has had bytes, a further try must find the version that is in *object. */
static bool try_range(const struct store *store, const char *key, const struct store_range *range,
                      struct reading *reading, struct store_object *object, struct error *err)
{
    SCOPED(fd_close) int fd = -1;
    const char *etag = reading->offset > range->offset ? object->etag : range->etag;
    reading->is_stale = false;
    if (!folder_open_object(store, key, etag, &fd, object, err)) {
        return false;
    }
    if (range->offset < 0 || range->len < 0 || range->offset > object->size) {
        return error_set(err, ERROR_INVALID, "the range is outside the object");
    }
    reading->end = range->offset + MIN(range->len, object->size - range->offset);
    if (!pour(fd, reading, err)) {
        return false;
    }
    /* The file may have been written in place meanwhile. */
    bool ok = folder_describe(fd, object->etag, object, err);
    reading->is_stale = !ok && err->kind == ERROR_TRANSIENT;
    return ok;
}

static bool folder_get(struct store *store, const char *key, const struct store_range *range,
                       const struct store_sink *sink, struct progress *progress,
                       struct store_object *ret_object, struct error *err)
{
    static const struct store_range whole = {.len = INT64_MAX};
    range = range ?: &whole;
    struct reading reading = {sink, progress, .offset = range->offset};
    struct store_object object;
    progress_touch(progress);
    for (int tries = 1; !try_range(store, key, range, &reading, &object, err); tries++) {
        if (!reading.is_stale || !draft_try_again(tries, err)) {
            return folder_name_object(store, key, err);
        }
    }
    *ret_object = object;
    return true;
}

bool folder_create_draft(struct store *store, struct draft *draft, struct error *err)
{
    if (draft_create_nameless(draft)) {
        return true;
    }
    /* Most roots have several writers, so that nobody may call store_abort_uploads on them. */
    if (!atomic_exchange(&((struct folder *)store)->swept, true)) {
        struct error ignored;
        draft_sweep(draft->root, ABANDONED_AFTER_MS, &ignored);
    }
    return draft_create_named(draft, err);
}

bool folder_draft(struct store *store, struct draft *draft, struct error *err)
{
    return draft_init(draft, store->folder, err) && folder_create_draft(store, draft, err);
}

bool folder_fill(const struct draft *draft, const struct store_source *source, int64_t start,
                 int64_t len, struct progress *progress, uint32_t *ret_crc32c, struct error *err)
{
    SCOPED(freep) char *chunk = xmalloc((size_t)MIN(len + 1, CHUNK_BYTES));
    uint32_t crc = 0;
    for (int64_t done = 0, step; done < len; done += step) {
        step = MIN(len - done, CHUNK_BYTES);
        if (!folder_not_cancelled(progress, err) ||
            !source->read(source->arg, chunk, (size_t)step, start + done, err) ||
            !draft_write(draft, chunk, (size_t)step, start, done, err)) {
            progress_advance(progress, -done);
            return false;
        }
        crc = crc32c_add(crc, chunk, (size_t)step);
        progress_advance(progress, step);
    }
    *ret_crc32c = crc;
    return true;
}

bool folder_publish(struct draft *draft, const char *key, const struct store_condition *condition,
                    struct progress *progress, struct store_object *ret_object, struct error *err)
{
    bool extended = false;
    if (folder_is_event_file(key) && !condition->absent && !condition->etag &&
        !folder_extend(draft, key, progress, &extended, ret_object, err)) {
        return false;
    }
    return extended || draft_publish(draft, key, condition, progress, ret_object, err);
}

static bool folder_put(struct store *store, const char *key, const struct store_source *source,
                       int64_t size, const struct store_condition *condition,
                       struct progress *progress, struct store_receipt *ret_receipt,
                       struct error *err)
{
    SCOPED(draft_done) struct draft draft = DRAFT_NONE;
    struct store_receipt receipt = {0};
    draft.mode = source->mode;
    if (!folder_not_cancelled(progress, err) || !folder_draft(store, &draft, err) ||
        !folder_fill(&draft, source, 0, size, progress, &receipt.crc32c, err) ||
        !folder_publish(&draft, key, condition, progress, &receipt.object, err)) {
        return folder_write_failed(store, key, err);
    }
    *ret_receipt = receipt;
    return true;
}

static bool folder_abort_uploads(struct store *store, const struct strv *keys,
                                 struct progress *progress, struct error *err)
{
    (void)keys;
    (void)progress;
    SCOPED(fd_close) int root = open(store->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0) {
        return errno == ENOENT || error_errno(err, errno, "open %s", store->location);
    }
    return draft_sweep(root, 0, err) || folder_name_object(store, "", err);
}

/* Whether `to` may be a hard link to `from`, whose file is `source`. A link costs nothing, but two
 * files that people see must not change together when one is edited, and an event file is written
 * in place. Without a link the kernel still shares the blocks, where the file system can. */
static bool may_link(const struct store *store, const char *from, const struct stat *source,
                     const char *to)
{
    bool is_seen = !store_key_is_private(to);
    if ((is_seen && !store_key_is_private(from)) || folder_is_event_file(from) ||
        folder_is_event_file(to)) {
        return false;
    }
    bool is_unshared = !is_seen || source->st_nlink == 1;
    SCOPED(fd_close) int dir = -1;
    struct stat old;
    struct error ignored;
    if (!find_object(store, to, &dir, &old, &ignored)) {
        return is_unshared;
    }
    /* A link has its source's ETag, which the old content may have too where times are coarse. */
    return old.st_ino == source->st_ino ||
           (is_unshared && !str_eq(draft_describe(&old).etag, draft_describe(source).etag));
}

static bool fill_copy(struct store *store, struct draft *draft, int from, const struct stat *source,
                      struct progress *progress, struct error *err)
{
    draft->mode = source->st_mode;
    if (!folder_create_draft(store, draft, err)) {
        return false;
    }
    fchmod(draft->fd, source->st_mode & 0777); /* some file systems keep no modes */
    return draft_append(draft, from, 0, source->st_size, progress, err);
}

static bool folder_copy(struct store *store, const char *from, const struct store_object *source,
                        const char *to, struct progress *progress, struct store_object *ret_object,
                        struct error *err)
{
    SCOPED(fd_close) int fd = -1;
    struct store_object object;
    if (!folder_open_object(store, from, source->etag, &fd, &object, err)) {
        return folder_name_object(store, from, err);
    }
    struct stat st;
    if (fstat(fd, &st) < 0) {
        (void)error_errno(err, errno, "stat");
        return folder_name_object(store, from, err);
    }
    SCOPED(draft_done) struct draft draft = DRAFT_NONE;
    if (!folder_not_cancelled(progress, err) || !draft_init(&draft, store->folder, err)) {
        return folder_name_object(store, to, err);
    }
    bool linked = may_link(store, from, &st, to) && draft_link(&draft, fd);
    bool filled = linked || fill_copy(store, &draft, fd, &st, progress, err);
    if (!folder_describe(fd, source->etag, &object, err)) {
        return folder_name_object(store, from, err);
    }
    return (filled &&
            folder_publish(&draft, to, &(struct store_condition){0}, progress, ret_object, err)) ||
           folder_write_failed(store, to, err);
}

void folder_prune(const struct store *store, const char *key)
{
    SCOPED(freep) char *path = xstrdup(key);
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        SCOPED(fd_close) int dir = -1;
        struct error ignored;
        if (folder_open_parent(store, path, &dir, &ignored) &&
            unlinkat(dir, path_base(path), AT_REMOVEDIR) < 0 && errno != ENOENT) {
            return;
        }
    }
}

static bool delete_one(const struct store *store, const char *key, struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    struct stat st;
    bool exists = find_object(store, key, &dir, &st, err);
    if (dir >= 0) {
        keylock_clear(dir, path_base(key));
    }
    if (!exists) {
        return err->kind == ERROR_NOT_FOUND;
    }
    return unlinkat(dir, path_base(key), 0) == 0 || errno == ENOENT ||
           error_errno(err, errno, "remove");
}

static bool folder_delete(struct store *store, const struct strv *keys, struct progress *progress,
                          struct error *err)
{
    VEC_EACH(key, keys) {
        if (!folder_not_cancelled(progress, err) || !delete_one(store, *key, err)) {
            return folder_name_object(store, *key, err);
        }
        folder_prune(store, *key);
        progress_touch(progress);
    }
    return true;
}

static const struct store_driver driver = {
    .free = folder_free,
    .key_valid = folder_key_valid,
    .check = folder_check,
    .head = folder_head,
    .get = folder_get,
    .put = folder_put,
    .upload_begin = folder_upload_begin,
    .upload_part = folder_upload_part,
    .copies_parts = folder_copies_parts,
    .upload_copy_part = folder_upload_copy_part,
    .upload_complete = folder_upload_complete,
    .upload_free = folder_upload_free,
    .abort_uploads = folder_abort_uploads,
    .copy = folder_copy,
    .delete = folder_delete,
    .list = folder_list,
};

struct store *folder_open(const char *root)
{
    struct folder *folder = xcalloc(1, sizeof(*folder));
    folder->store = (struct store){&driver, xstrdup(root), .folder = xstrdup(root)};
    return &folder->store;
}
