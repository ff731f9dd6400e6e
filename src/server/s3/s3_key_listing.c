#include "server/s3/s3_key_listing.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "store/folder.h"

enum { KEY_MAX_BYTES = 1024, BATCH = 1024 };

struct walk {
    const struct s3_key_listing_query *query;
    struct s3_key_listing *page;
};

/* The first keys in a folder that follow `floor`. A folder's key ends in a slash, which puts it
 * where its content belongs. */
struct batch {
    const char *floor;
    struct strv keys;
    bool cut; /* more follow */
    bool folder_is_empty;
};

void s3_key_listing_done(struct s3_key_listing *page)
{
    VEC_EACH(entry, &page->entries) {
        free(entry->key);
    }
    free(page->entries.items);
}

bool s3_key_listing_describe_folder(int dir, struct store_object *ret_object, struct error *err)
{
    struct stat st;
    if (fstat(dir, &st) < 0) {
        return error_errno(err, errno, "stat");
    }
    st.st_size = 0;
    *ret_object = draft_describe(&st);
    return true;
}

static const char *last_listed(const struct walk *walk)
{
    const struct s3_key_listing *page = walk->page;
    return page->entries.len > 0 ? page->entries.items[page->entries.len - 1].key
                                 : walk->query->after;
}

/* A NULL `object` makes it a common prefix. */
static void emit(const struct walk *walk, const char *key, const struct store_object *object)
{
    struct s3_key_listing *page = walk->page;
    if (!str_starts(key, walk->query->prefix) || strcmp(key, last_listed(walk)) <= 0) {
        return;
    }
    if (page->entries.len == walk->query->limit) {
        page->truncated = true;
        return;
    }
    VEC_PUSH(&page->entries,
             (struct s3_key){xstrdup(key), !object, object ? *object : (struct store_object){0}});
}

/* NULL for what is no key. */
static char *key_of(int dir, const char *path, const struct dirent *entry)
{
    const char *name = entry->d_name;
    unsigned type = entry->d_type;
    struct stat st;
    if (type == DT_UNKNOWN && fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0) {
        type = IFTODT(st.st_mode);
    }
    if ((type != DT_REG && type != DT_DIR) || str_eq(name, ".") || str_eq(name, "..") ||
        str_starts(name, DRAFT_PREFIX) || !utf8_valid(name, strlen(name)) ||
        strlen(path) + strlen(name) + (type == DT_DIR) > KEY_MAX_BYTES) {
        return NULL;
    }
    return xasprintf("%s%s%s", path, name, type == DT_DIR ? "/" : "");
}

static bool may_matter(const struct walk *walk, const struct batch *batch, const char *key)
{
    const char *after = walk->query->after;
    return str_starts(key, walk->query->prefix) && strcmp(key, batch->floor) > 0 &&
           (strcmp(key, after) > 0 || (str_ends(key, "/") && str_starts(after, key))) &&
           (!batch->cut || strcmp(key, batch->keys.items[BATCH - 1]) < 0);
}

static void keep_first(struct batch *batch)
{
    strv_sort(&batch->keys);
    while (batch->keys.len > BATCH) {
        char **last = &batch->keys.items[--batch->keys.len];
        free(TAKE(*last));
        batch->cut = true;
    }
}

static bool read_batch(const struct walk *walk, int dir, const char *path, struct batch *batch,
                       struct error *err)
{
    SCOPED(fd_close) int fd = openat(dir, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        return errno == ENOENT || error_errno(err, errno, "list %s", path);
    }
    fd = -1;
    batch->folder_is_empty = true;
    for (const struct dirent *entry; errno = 0, (entry = readdir(stream));) {
        SCOPED(freep) char *key = key_of(dir, path, entry);
        batch->folder_is_empty &= !key;
        if (key && may_matter(walk, batch, key)) {
            strv_add_owned(&batch->keys, TAKE(key));
        }
        if (batch->keys.len == 2 * (size_t)BATCH) {
            keep_first(batch);
        }
    }
    int code = errno;
    closedir(stream);
    keep_first(batch);
    return code == 0 || error_errno(err, code, "list %s", path);
}

static bool walk_folder(const struct walk *walk, int dir, const char *path, struct error *err);

/* What vanishes or changes its kind meanwhile is passed over. */
static bool visit(const struct walk *walk, int dir, const char *key, const char *name,
                  struct error *err)
{
    const struct s3_key_listing_query *query = walk->query;
    const char *found =
        *query->delimiter ? strstr(key + strlen(query->prefix), query->delimiter) : NULL;
    if (found) {
        SCOPED(freep)
        char *common = xstrndup(key, (size_t)(found - key) + strlen(query->delimiter));
        emit(walk, common, NULL);
        return true;
    }
    if (str_ends(name, "/")) {
        SCOPED(freep) char *bare = xstrndup(name, strlen(name) - 1);
        SCOPED(fd_close)
        int below = openat(dir, bare, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        return below >= 0
                   ? walk_folder(walk, below, key, err)
                   : errno == ENOENT || errno == ENOTDIR || error_errno(err, errno, "list %s", key);
    }
    struct stat st;
    if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
        return errno == ENOENT || error_errno(err, errno, "stat %s", key);
    }
    if (S_ISREG(st.st_mode)) {
        struct store_object object = draft_describe(&st);
        emit(walk, key, &object);
    }
    return true;
}

static bool emit_folder(const struct walk *walk, int dir, const char *path, struct error *err)
{
    struct store_object object;
    if (!s3_key_listing_describe_folder(dir, &object, err)) {
        return false;
    }
    emit(walk, path, &object);
    return true;
}

static void batch_done(struct batch *batch)
{
    strv_done(&batch->keys);
}

static bool walk_folder(const struct walk *walk, int dir, const char *path, struct error *err)
{
    SCOPED(freep) char *floor = xstrdup("");
    for (;;) {
        SCOPED(batch_done) struct batch batch = {.floor = floor};
        if (!read_batch(walk, dir, path, &batch, err)) {
            return false;
        }
        if (batch.folder_is_empty) {
            return emit_folder(walk, dir, path, err);
        }
        for (size_t i = 0; i < batch.keys.len && !walk->page->truncated; i++) {
            const char *key = batch.keys.items[i];
            if (!visit(walk, dir, key, key + strlen(path), err)) {
                return false;
            }
        }
        if (!batch.cut || walk->page->truncated) {
            return true;
        }
        str_assign(&floor, batch.keys.items[BATCH - 1]);
    }
}

bool s3_key_listing_list(const struct store *bucket, const struct s3_key_listing_query *query,
                         struct s3_key_listing *page, struct error *err)
{
    const char *prefix = query->prefix;
    SCOPED(freep) char *path = xstrndup(prefix, (size_t)(path_base(prefix) - prefix));
    SCOPED(freep) char *inside = xasprintf("%s_", path);
    SCOPED(fd_close) int dir = -1;
    if (query->limit == 0 || !store_key_valid(bucket, inside, err)) {
        return true;
    }
    if (!folder_open_parent(bucket, inside, &dir, err)) {
        return err->kind == ERROR_NOT_FOUND;
    }
    return walk_folder(&(struct walk){query, page}, dir, path, err);
}
