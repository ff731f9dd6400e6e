/* The trees of transfer.h. */
#include "store/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "store/input_bucket.h"

/* Listed objects, each a store_object and a key. They wait on disk, since there may be millions. */
struct queue {
    FILE *file;
    size_t len;
    int64_t bytes;
};

struct download {
    struct store *store;
    const char *prefix;
    struct progress *progress;
    const struct transfer_helper *helper; /* or NULL */
    int root;
    bool found;
    struct queue queues[TRANSFER_CLASSES];
    struct queue *current;
};

static void download_done(struct download *download)
{
    fd_close(&download->root);
    for (int i = 0; i < TRANSFER_CLASSES; i++) {
        if (download->queues[i].file) {
            fclose(download->queues[i].file);
        }
    }
}

static bool queue_init(struct queue *queue, const char *dir, struct error *err)
{
    int fd;
    if (!fs_open_nameless(dir, &fd, err)) {
        return false;
    }
    queue->file = mem_checked(fdopen(fd, "w+"));
    return true;
}

static bool queue_push(struct queue *queue, const char *key, const struct store_object *object,
                       struct error *err)
{
    queue->len++;
    queue->bytes += object->size;
    return (fwrite(object, sizeof(*object), 1, queue->file) == 1 &&
            fwrite(key, strlen(key) + 1, 1, queue->file) == 1) ||
           error_errno(err, errno, "keep the list of objects");
}

/* The caller frees *key in any case. */
static bool queue_pop(struct queue *queue, char **key, struct store_object *ret_object,
                      struct error *err)
{
    size_t capacity = 0;
    flockfile(queue->file);
    bool ok = fread(ret_object, sizeof(*ret_object), 1, queue->file) == 1 &&
              getdelim(key, &capacity, '\0', queue->file) > 0;
    funlockfile(queue->file);
    return ok || error_errno(err, EIO, "read the list of objects");
}

/* The part of `key` that is its name in the folder. */
static const char *name_of(const char *key, const char *prefix)
{
    const char *rest = key + strlen(prefix);
    return *rest == '/' ? rest : key + (path_base(prefix) - prefix);
}

/* That name without empty and "." parts. */
static char *path_of(const char *key, const char *prefix)
{
    SCOPED(freep) char *rooted = xasprintf("/%s", name_of(key, prefix));
    SCOPED(freep) char *tidy = path_absolute(rooted);
    return xstrdup(tidy + 1);
}

char *transfer_path_of(const char *key, const char *prefix)
{
    return str_starts(key, prefix) && !store_key_is_private(name_of(key, prefix))
               ? path_of(key, prefix)
               : NULL;
}

static bool has_exact_names(const struct download *download)
{
    return download->helper && download->helper->has_exact_names;
}

static char *place_of(const struct download *download, const char *key)
{
    return has_exact_names(download) ? xstrdup(str_after(key, download->prefix))
                                     : transfer_path_of(key, download->prefix);
}

static bool refuse(const struct download *download, const char *key, struct error *err)
{
    SCOPED(freep) char *location = store_locate(download->store, key);
    SCOPED(freep) char *printable = utf8_printable(location);
    return error_wrap(err, "%s cannot be downloaded", printable);
}

/* Makes the folders above `path`. If asked, it removes what an earlier download left there. */
static bool make_place(int root, const char *path, bool is_folder, bool replaces, struct error *err)
{
    SCOPED(fd_close) int dir = -1;
    if (!fs_open_parent(root, path, true, &dir, err)) {
        return false;
    }
    if (replaces) {
        unlinkat(dir, path_base(path), 0);
    }
    return !is_folder || mkdirat(dir, path_base(path), 0777) == 0 || errno == EEXIST ||
           error_errno(err, errno, "create folder %s", path);
}

static bool plan_object(const char *key, const struct store_object *object, void *arg,
                        struct error *err)
{
    struct download *download = arg;
    const struct transfer_helper *helper = download->helper;
    SCOPED(freep) char *path = place_of(download, key);
    if (!path) {
        return true;
    }
    download->found = true;
    bool is_marker = str_ends(key, "/");
    if (is_marker ? !*path : helper && helper->has(key, object, path, helper->arg)) {
        return true;
    }
    download->progress->total_bytes += is_marker ? 0 : object->size;
    return queue_push(&download->queues[transfer_class_of(object->size)], key, object, err);
}

static bool queue_rewind(struct queue *queue, struct error *err)
{
    return fseek(queue->file, 0, SEEK_SET) == 0 ||
           error_errno(err, errno, "keep the list of objects");
}

/* All folders are made before any file, which tells an empty object that marks a folder. */
static bool make_places(struct download *download, struct queue *queue, struct error *err)
{
    bool ok = queue_rewind(queue, err);
    for (size_t i = 0; ok && i < queue->len; i++) {
        SCOPED(freep) char *key = NULL;
        struct store_object object;
        if (!queue_pop(queue, &key, &object, err)) {
            return false;
        }
        SCOPED(freep) char *path = place_of(download, key);
        progress_touch(download->progress);
        ok = make_place(download->root, path, str_ends(key, "/"), !download->helper, err) ||
             refuse(download, key, err);
    }
    return ok;
}

static bool is_folder_at(int dir, const char *name)
{
    struct stat st;
    return fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode);
}

static bool fetch_next(size_t index, void *arg, struct error *err)
{
    (void)index;
    const struct download *download = arg;
    SCOPED(freep) char *key = NULL;
    struct store_object object;
    if (!queue_pop(download->current, &key, &object, err)) {
        return false;
    }
    if (str_ends(key, "/")) {
        return true;
    }
    SCOPED(freep) char *path = place_of(download, key);
    SCOPED(fd_close) int dir = -1;
    if (!fs_open_parent(download->root, path, false, &dir, err)) {
        return refuse(download, key, err);
    }
    const char *name = path_base(path);
    SCOPED(fd_close) int fd = openat(dir, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0 && errno == EEXIST) {
        if (object.size == 0 && is_folder_at(dir, name)) {
            return true; /* how some tools mark a folder */
        }
        (void)error_set(err, ERROR_INVALID,
                        "another key needs the name '%s' too; rename one, or narrow the URI", path);
        return refuse(download, key, err);
    }
    if (fd < 0) {
        (void)error_errno(err, errno, "create %s", path);
        return refuse(download, key, err);
    }
    const struct transfer_helper *helper = download->helper;
    if (!(helper
              ? helper->fill(key, &object, path, fd, helper->arg, err)
              : transfer_fetch(download->store, key, &object, fd, download->progress, NULL, err))) {
        unlinkat(dir, name, 0);
        return false;
    }
    return close(TAKE_FD(fd)) == 0 || error_errno(err, errno, "write %s", path);
}

static bool fetch_queue(struct download *download, enum transfer_class kind, struct error *err)
{
    struct queue *queue = &download->queues[kind];
    if (!queue_rewind(queue, err)) {
        return false;
    }
    download->current = queue;
    int64_t mean_bytes = queue->bytes / (int64_t)MAX(queue->len, 1);
    return transfer_each(&(struct transfer_batch){download->store, queue->len, fetch_next, download,
                                                  .item_bytes = mean_bytes},
                         err);
}

static bool open_target(const char *dir, int *fd, struct error *err)
{
    if (!fs_mkdirs(dir, 0777, err)) {
        return false;
    }
    *fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return *fd >= 0 || error_errno(err, errno, "open %s", dir);
}

static bool nothing_at(const struct store *store, const char *prefix, struct error *err)
{
    SCOPED(freep) char *location = store_locate(store, prefix);
    return error_set(err, ERROR_NOT_FOUND,
                     "there is nothing at %s; check the URI, or upload the data first", location);
}

static bool plan_download(struct download *download, struct error *err)
{
    const struct transfer_helper *helper = download->helper;
    if (!(helper ? helper->list(plan_object, download, helper->arg, err)
                 : store_list(download->store, download->prefix, plan_object, download,
                              download->progress, err))) {
        return false;
    }
    if (!download->found && !(helper && helper->may_be_empty)) {
        return nothing_at(download->store, download->prefix, err);
    }
    int64_t bytes = 0;
    for (int i = 0; i < TRANSFER_CLASSES; i++) {
        bytes += download->queues[i].bytes;
    }
    bool ok = !helper || helper->clear(bytes, helper->arg, err);
    for (int i = 0; ok && i < TRANSFER_CLASSES; i++) {
        ok = make_places(download, &download->queues[i], err);
    }
    return ok;
}

bool transfer_fetch_helped(struct store *store, const char *prefix, const char *dir,
                           const struct transfer_helper *helper, struct progress *progress,
                           struct error *err)
{
    SCOPED(download_done) struct download download = {store, prefix, progress, helper, .root = -1};
    bool ok = open_target(dir, &download.root, err);
    for (int i = 0; ok && i < TRANSFER_CLASSES; i++) {
        ok = queue_init(&download.queues[i], dir, err);
    }
    ok = ok && plan_download(&download, err);
    for (enum transfer_class kind = 0; ok && kind < TRANSFER_CLASSES; kind++) {
        ok = fetch_queue(&download, kind, err);
    }
    return ok;
}

bool transfer_fetch_prefix(struct store *store, const char *prefix, const char *dir,
                           struct progress *progress, struct error *err)
{
    return transfer_fetch_helped(store, prefix, dir, NULL, progress, err);
}

/* A local folder is not read as a store, which would lose its links and modes. */
struct local_copy {
    const char *dir;
    int root;
    struct progress *progress;
};

static int64_t content_size(struct tree_entry *entry)
{
    entry->skip = S_ISDIR(entry->st.st_mode) && str_eq(entry->name, STORE_PRIVATE);
    return S_ISREG(entry->st.st_mode) ? entry->st.st_size : 0;
}

static bool count_local(struct tree_entry *entry, void *arg, struct error *err)
{
    (void)err;
    ((struct progress *)arg)->total_bytes += content_size(entry);
    return true;
}

static bool copy_local(struct tree_entry *entry, void *arg, struct error *err)
{
    const struct local_copy *copy = arg;
    int64_t size = content_size(entry);
    if (!entry->skip && !(make_place(copy->root, entry->path, false, true, err) &&
                          tree_copy_entry(entry, copy->dir, err))) {
        return false;
    }
    progress_advance(copy->progress, size);
    return progress_check(copy->progress, err);
}

/* Unlike what is in a folder, the path that the user gave may be a link. */
static bool copy_local_file(const char *path, struct local_copy *copy, struct error *err)
{
    SCOPED(freep) char *real = realpath(path, NULL);
    struct tree_entry entry = {.dir = AT_FDCWD, .name = real, .path = path_base(path)};
    if (!real || stat(real, &entry.st) < 0) {
        return error_errno(err, errno, "open %s", path);
    }
    return count_local(&entry, copy->progress, err) && copy_local(&entry, copy, err);
}

static bool check_local(const char *path, struct error *err)
{
    bool is_dir = fs_is_dir(path);
    if (faccessat(AT_FDCWD, path, is_dir ? R_OK | X_OK : R_OK, AT_EACCESS) < 0) {
        return errno == ENOENT || errno == ENOTDIR
                   ? error_set(err, ERROR_NOT_FOUND, "there is nothing at %s; check the path", path)
                   : error_errno(err, errno, "read %s", path);
    }
    return is_dir || fs_is_file(path) ||
           error_set(err, ERROR_INVALID, "%s is neither a folder nor an ordinary file", path);
}

static bool fetch_local(const char *path, const char *dir, struct progress *progress,
                        struct error *err)
{
    SCOPED(fd_close) int root = -1;
    if (!check_local(path, err) || !open_target(dir, &root, err)) {
        return false;
    }
    SCOPED(freep) char *from = realpath(path, NULL);
    SCOPED(freep) char *to = realpath(dir, NULL);
    if (from && to && (path_below(to, from) || path_below(from, to))) {
        return error_set(err, ERROR_INVALID, "cannot copy %s to %s: one is inside the other", path,
                         dir);
    }
    struct local_copy copy = {dir, root, progress};
    if (!fs_is_dir(path)) {
        return copy_local_file(path, &copy, err);
    }
    return tree_walk(path, count_local, NULL, progress, err) &&
           tree_walk(path, copy_local, NULL, &copy, err);
}

bool transfer_fetch_tree(const char *uri, const char *dir, struct progress *progress,
                         struct error *err)
{
    SCOPED(uri_done) struct uri parsed = {0};
    if (!uri_parse(uri, &parsed, err)) {
        return false;
    }
    if (parsed.kind == URI_LOCAL) {
        return fetch_local(parsed.path, dir, progress, err);
    }
    SCOPED(store_freep) struct store *store = NULL;
    return input_bucket_open(parsed.bucket, &store, err) &&
           transfer_fetch_prefix(store, parsed.path, dir, progress, err);
}

static bool stop_at_first(const char *key, const struct store_object *object, void *found,
                          struct error *err)
{
    (void)key;
    (void)object;
    *(bool *)found = true;
    return error_set(err, ERROR_CANCELLED, "found one");
}

bool transfer_check_input(const char *uri, struct progress *progress, struct error *err)
{
    SCOPED(uri_done) struct uri parsed = {0};
    if (!uri_parse(uri, &parsed, err)) {
        return false;
    }
    if (parsed.kind == URI_LOCAL) {
        return check_local(parsed.path, err);
    }
    SCOPED(store_freep) struct store *store = NULL;
    bool found = false;
    if (input_bucket_open(parsed.bucket, &store, err) &&
        store_list(store, parsed.path, stop_at_first, &found, progress, err)) {
        return nothing_at(store, parsed.path, err);
    }
    return found;
}
