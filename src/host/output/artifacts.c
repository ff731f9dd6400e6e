#include "host/output/artifacts.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "formats/targz.h"
#include "store/transfer.h"
#include "store/writer.h"

enum { FILES_PER_BATCH = 1024, TRIES_PER_FILE = 3 };

static bool is_missing(const char *dir)
{
    return access(dir, F_OK) < 0 && errno == ENOENT;
}

static bool add_size(struct tree_entry *entry, void *total, struct error *err)
{
    (void)err;
    *(int64_t *)total += S_ISREG(entry->st.st_mode) ? entry->st.st_size : 0;
    return true;
}

/* The store counts compressed bytes as it takes them, but the total is of the files' bytes.
 * `saved` is the difference that has yet to be counted. It waits while it is negative. */
struct packing {
    struct writer *writer;
    struct progress *progress;
    struct store *store;
    struct artifacts_parts *parts;
    int64_t unread;
    int64_t saved;
};

static bool take_packed(void *arg, const void *data, size_t len, size_t plain_len,
                        struct error *err)
{
    struct packing *packing = arg;
    int64_t plain = MIN((int64_t)plain_len, packing->unread);
    packing->unread -= plain;
    packing->saved += plain - (int64_t)len;
    if (packing->saved > 0) {
        packing->progress->done_bytes += TAKE_AND_SET(packing->saved, 0);
    }
    return writer_add(packing->writer, data, len, err);
}

static bool merge_parts(struct targz_packer *packer, void *arg, struct error *err)
{
    const struct packing *packing = arg;
    VEC_EACH(part, &packing->parts->all) {
        struct transfer_stream *stream = NULL;
        if (part->objects.len == 0) {
            continue;
        }
        if (!transfer_stream_start(packing->store, part->key, packing->progress, &stream, err)) {
            return false;
        }
        bool ok = targz_merge(packer, transfer_stream_fd(stream), &part->clashes, err);
        if (!transfer_stream_end(stream, ok, err)) {
            return false;
        }
    }
    return true;
}

static int64_t size_of_parts(const struct artifacts_parts *parts)
{
    int64_t size = 0;
    for (size_t i = 0; parts && i < parts->all.len; i++) {
        VEC_EACH(archive, &parts->all.items[i].objects) {
            size += archive->object.size;
        }
    }
    return size;
}

bool artifacts_pack(const char *dir, struct artifacts_parts *parts, struct store *store,
                    const char *key, struct progress *progress, struct error *err)
{
    int64_t merged = size_of_parts(parts);
    int64_t total = merged;
    if (!store_key_valid(store, key, err) ||
        !(is_missing(dir) || tree_walk(dir, add_size, NULL, &total, err))) {
        return false;
    }
    progress->total_bytes += total + merged; /* those come down and go up */
    SCOPED(writer_freep) struct writer *writer = writer_new(store, key, total, progress);
    struct packing packing = {writer, progress, store, parts, .unread = total};
    if (!targz_pack(dir, merged > 0 ? merge_parts : NULL, take_packed, &packing, err) ||
        !writer_finish(writer, NULL, err)) {
        return false;
    }
    progress->done_bytes += packing.unread + packing.saved;
    return true;
}

struct copying {
    const char *dir; /* without links */
    struct store *store;
    const char *prefix;
    struct progress *progress;
    struct strv batch;
};

/* Opens the file that `path` is, or leads to inside the folder. Else -1: ENOENT if it is none. */
static int open_inside(const struct copying *copying, const char *path, struct stat *ret_st)
{
    SCOPED(freep) char *joined = path_join(copying->dir, path);
    SCOPED(freep) char *real = realpath(joined, NULL);
    if (!real && errno != ELOOP && errno != ENOTDIR) {
        return -1;
    }
    if (!real || !path_below(real, copying->dir) || lstat(real, ret_st) < 0 ||
        !S_ISREG(ret_st->st_mode)) {
        errno = ENOENT;
        return -1;
    }
    return open(real, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
}

/* Finds what cannot be stored before anything is. */
static bool survey(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct copying *copying = arg;
    struct stat st = entry->st;
    if (S_ISLNK(st.st_mode)) {
        SCOPED(fd_close) int fd = open_inside(copying, entry->path, &st);
        if (fd < 0) {
            SCOPED(freep) char *path = utf8_printable(entry->path);
            log_warning("the link %s is not stored, because it leads to no file in %s", path,
                        copying->dir);
            return true;
        }
    }
    if (!S_ISREG(st.st_mode)) {
        return true;
    }
    copying->progress->total_bytes += st.st_size;
    SCOPED(freep) char *key = path_join(copying->prefix, entry->path);
    return store_key_valid(copying->store, key, err);
}

static bool copy_file(size_t index, void *arg, struct error *err)
{
    const struct copying *copying = arg;
    const char *path = copying->batch.items[index];
    SCOPED(freep) char *key = path_join(copying->prefix, path);
    for (int tries = 1;; tries++) {
        struct stat st;
        SCOPED(fd_close) int fd = open_inside(copying, path, &st);
        if (fd < 0) {
            return errno == ENOENT || error_errno(err, errno, "read %s/%s", copying->dir, path);
        }
        struct store_source source = transfer_file_source(&fd);
        if (transfer_send(copying->store, key, &source, st.st_size, copying->progress, NULL, err)) {
            return true;
        }
        bool shrank = lseek(fd, 0, SEEK_END) < st.st_size;
        if (!shrank || tries == TRIES_PER_FILE) {
            return false;
        }
    }
}

static int64_t size_of_file(size_t index, void *arg)
{
    const struct copying *copying = arg;
    SCOPED(freep) char *path = path_join(copying->dir, copying->batch.items[index]);
    struct stat st;
    return stat(path, &st) == 0 ? st.st_size : 0;
}

static bool copy_batch(struct copying *copying, struct error *err)
{
    struct transfer_batch files = {copying->store, copying->batch.len, copy_file, copying,
                                   .size_of = size_of_file};
    bool ok = transfer_each(&files, err);
    strv_done(&copying->batch);
    return ok;
}

static bool add_to_batch(struct tree_entry *entry, void *arg, struct error *err)
{
    struct copying *copying = arg;
    if (!S_ISDIR(entry->st.st_mode)) {
        strv_add(&copying->batch, entry->path);
    }
    return copying->batch.len < FILES_PER_BATCH || copy_batch(copying, err);
}

bool artifacts_copy(const char *dir, struct store *store, const char *prefix,
                    struct progress *progress, struct error *err)
{
    SCOPED(freep) char *real = realpath(dir, NULL);
    if (!real) {
        return errno == ENOENT || error_errno(err, errno, "open %s", dir);
    }
    struct copying copying = {real, store, prefix, .progress = progress};
    bool ok = tree_walk(real, survey, NULL, &copying, err) &&
              tree_walk(real, add_to_batch, NULL, &copying, err) && copy_batch(&copying, err);
    strv_done(&copying.batch);
    return ok;
}
