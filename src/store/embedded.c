#include "store/embedded.h"

#include <errno.h>
#include <string.h>

#include "base/path.h"
#include "base/str.h"
#include "base/vec.h"
#include "store/driver.h"
#include "store/folder.h"

/* All goes through the bucket's store, so that no link in the prefix is followed, and no draft lies
 * in a folder that somebody else's delete may remove. */
struct embedded {
    struct store store;
    struct store *bucket;
    char *prefix; /* empty, or ends in a slash */
};

struct store *embedded_bucket(const char *root, const char *name)
{
    SCOPED(freep) char *path = path_join(root, name);
    struct store *bucket = folder_open(path);
    free(TAKE_AND_SET(bucket->location, xasprintf("s3://%s", name)));
    return bucket;
}

bool embedded_bucket_exists(const struct store *bucket, struct error *err)
{
    struct stat st;
    int code = stat(bucket->folder, &st) == 0 ? 0 : errno;
    if (code != 0 && code != ENOENT) {
        return error_errno(err, code, "open %s", bucket->folder);
    }
    return (code == 0 && S_ISDIR(st.st_mode)) ||
           error_set(err, ERROR_INVALID, "the bucket %s does not exist; create it: aws s3 mb %s",
                     path_base(bucket->folder), bucket->location);
}

static struct store *bucket_of(const struct store *store)
{
    return ((const struct embedded *)store)->bucket;
}

static char *full_key(const struct store *store, const char *key)
{
    return xasprintf("%s%s", ((const struct embedded *)store)->prefix, key);
}

static bool ready(const struct store *store, struct error *err)
{
    return embedded_bucket_exists(bucket_of(store), err);
}

static void embedded_free(struct store *store)
{
    struct embedded *embedded = (struct embedded *)store;
    store_free(embedded->bucket);
    free(embedded->prefix);
    free(embedded);
}

static bool embedded_key_valid(const struct store *store, const char *key, struct error *err)
{
    SCOPED(freep) char *full = full_key(store, key);
    return store_key_valid(bucket_of(store), full, err);
}

static bool embedded_check(struct store *store, struct progress *progress, struct error *err)
{
    SCOPED(store_freep) struct store *folder = folder_open(store->folder);
    return ready(store, err) && store_check(folder, progress, err);
}

static bool embedded_head(struct store *store, const char *key, struct progress *progress,
                          struct store_object *ret_object, struct error *err)
{
    SCOPED(freep) char *full = full_key(store, key);
    return ready(store, err) && store_head(bucket_of(store), full, progress, ret_object, err);
}

static bool embedded_get(struct store *store, const char *key, const struct store_range *range,
                         const struct store_sink *sink, struct progress *progress,
                         struct store_object *ret_object, struct error *err)
{
    SCOPED(freep) char *full = full_key(store, key);
    return ready(store, err) &&
           store_get(bucket_of(store), full, range, sink, progress, ret_object, err);
}

static bool embedded_put(struct store *store, const char *key, const struct store_source *source,
                         int64_t size, const struct store_condition *condition,
                         struct progress *progress, struct store_receipt *ret_receipt,
                         struct error *err)
{
    SCOPED(freep) char *full = full_key(store, key);
    return ready(store, err) &&
           store_put(bucket_of(store), full, source, size, condition, progress, ret_receipt, err);
}

/* The upload belongs to the bucket's store, whose driver takes the further calls. */
static bool embedded_upload_begin(struct store *store, const char *key, struct progress *progress,
                                  struct store_upload **ret_upload, struct error *err)
{
    SCOPED(freep) char *full = full_key(store, key);
    return ready(store, err) &&
           store_upload_begin(bucket_of(store), full, progress, ret_upload, err);
}

static bool embedded_copies_parts(struct store *store)
{
    struct error ignored;
    return ready(store, &ignored) && store_copies_parts(bucket_of(store));
}

static bool embedded_upload_copy_part(struct store *store, struct store_upload *upload, int number,
                                      const struct store_part_copy *part, struct progress *progress,
                                      bool *ret_is_checked, struct error *err)
{
    SCOPED(freep) char *full = full_key(store, part->from);
    struct store_part_copy inner = *part;
    inner.from = full;
    return store_upload_copy_part(bucket_of(store), upload, number, &inner, progress,
                                  ret_is_checked, err);
}

/* A named draft may belong to any writer in the bucket, so these go only by age. */
static bool embedded_abort_uploads(struct store *store, const struct strv *keys,
                                   struct progress *progress, struct error *err)
{
    (void)keys, (void)progress;
    return ready(store, err);
}

static bool embedded_copy(struct store *store, const char *from, const struct store_object *source,
                          const char *to, struct progress *progress,
                          struct store_object *ret_object, struct error *err)
{
    SCOPED(freep) char *full_from = full_key(store, from);
    SCOPED(freep) char *full_to = full_key(store, to);
    return ready(store, err) &&
           store_copy(bucket_of(store), full_from, source, full_to, progress, ret_object, err);
}

static bool embedded_delete(struct store *store, const struct strv *keys, struct progress *progress,
                            struct error *err)
{
    SCOPED(strv_done) struct strv full = {0};
    VEC_EACH(key, keys) {
        strv_add_owned(&full, full_key(store, *key));
    }
    return ready(store, err) && store_delete(bucket_of(store), &full, progress, err);
}

struct listing {
    size_t prefix_len;
    store_visitor *visit;
    void *arg;
};

static bool visit_relative(const char *key, const struct store_object *object, void *arg,
                           struct error *err)
{
    const struct listing *listing = arg;
    return listing->visit(key + listing->prefix_len, object, listing->arg, err);
}

static bool embedded_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                          struct progress *progress, struct error *err)
{
    SCOPED(freep) char *full = full_key(store, prefix);
    struct listing listing = {strlen(full) - strlen(prefix), visit, arg};
    return ready(store, err) &&
           store_list(bucket_of(store), full, visit_relative, &listing, progress, err);
}

static const struct store_driver driver = {
    .free = embedded_free,
    .key_valid = embedded_key_valid,
    .check = embedded_check,
    .head = embedded_head,
    .get = embedded_get,
    .put = embedded_put,
    .upload_begin = embedded_upload_begin,
    .copies_parts = embedded_copies_parts,
    .upload_copy_part = embedded_upload_copy_part,
    .abort_uploads = embedded_abort_uploads,
    .copy = embedded_copy,
    .delete = embedded_delete,
    .list = embedded_list,
};

bool embedded_open(const char *root, const struct uri *uri, struct store **ret_store,
                   struct error *err)
{
    size_t len = strlen(uri->path);
    while (len > 0 && uri->path[len - 1] == '/') {
        len--;
    }
    SCOPED(freep) char *key = xstrndup(uri->path, len);
    SCOPED(freep) char *absolute = path_absolute(root);
    SCOPED(store_freep) struct store *bucket = embedded_bucket(absolute, uri->bucket);
    if (*key && !store_key_valid(bucket, key, err)) {
        return false;
    }
    struct embedded *embedded = xmalloc(sizeof(*embedded));
    embedded->store = (struct store){&driver, store_locate(bucket, key),
                                     .folder = path_join(bucket->folder, key)};
    embedded->prefix = xasprintf("%s%s", key, *key ? "/" : "");
    embedded->bucket = TAKE(bucket);
    *ret_store = &embedded->store;
    return true;
}
