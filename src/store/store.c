#include "store/store.h"

#include <string.h>

#include "base/mem.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/vec.h"
#include "store/driver.h"
#include "store/embedded.h"
#include "store/folder.h"
#include "store/s3.h"

#define SMALLEST_PART_BYTES (16 * MIB)

static const struct store_condition no_condition;

bool store_open(const char *uri, struct store **ret_store, struct error *err)
{
    return store_open_in(NULL, uri, ret_store, err);
}

bool store_open_in(const struct strv *env, const char *uri, struct store **ret_store,
                   struct error *err)
{
    SCOPED(uri_done) struct uri parsed = {0};
    if (!uri_parse(uri, &parsed, err)) {
        return false;
    }
    const char *embedded =
        env ? strv_getenv(env, STORE_EMBEDDED_VARIABLE) : getenv(STORE_EMBEDDED_VARIABLE);
    if (parsed.kind == URI_S3 && !str_empty(embedded)) {
        return embedded_open(embedded, &parsed, ret_store, err);
    }
    *ret_store = parsed.kind == URI_S3 ? s3_open(&parsed, env) : folder_open(parsed.path);
    return true;
}

void store_free(struct store *store)
{
    if (store) {
        SCOPED(freep) char *location = store->location;
        SCOPED(freep) char *folder = store->folder;
        SCOPED(freep) char *upload_notes = store->upload_notes;
        store->driver->free(store);
    }
}

char *store_locate(const struct store *store, const char *key)
{
    /* Not path_join, which would hide the slash that an S3 key may start with. */
    return store->folder || !*key ? path_join(store->location, key)
                                  : xasprintf("%s/%s", store->location, key);
}

int64_t store_round_trip_ms(const struct store *store)
{
    return store->round_trip_ms;
}

char *store_endpoint(const struct store *store)
{
    return store->driver->endpoint ? store->driver->endpoint(store) : xstrdup(store->folder ?: "");
}

const char *store_folder(const struct store *store)
{
    return store->folder;
}

bool store_key_valid(const struct store *store, const char *key, struct error *err)
{
    return store->driver->key_valid(store, key, err);
}

bool store_key_is_private(const char *key)
{
    return str_starts(key, STORE_PRIVATE "/") || strstr(key, "/" STORE_PRIVATE "/");
}

bool store_check(struct store *store, struct progress *progress, struct error *err)
{
    return store->driver->check(store, progress, err);
}

bool store_head(struct store *store, const char *key, struct progress *progress,
                struct store_object *ret_object, struct error *err)
{
    struct store_object unused;
    return store_key_valid(store, key, err) &&
           store->driver->head(store, key, progress, ret_object ?: &unused, err);
}

bool store_get(struct store *store, const char *key, const struct store_range *range,
               const struct store_sink *sink, struct progress *progress,
               struct store_object *ret_object, struct error *err)
{
    struct store_object unused;
    return store_key_valid(store, key, err) &&
           store->driver->get(store, key, range, sink, progress, ret_object ?: &unused, err);
}

bool store_verify(struct store *store, const char *key, const struct store_object *object,
                  const struct store_source *copy, struct progress *progress, struct error *err)
{
    return !store->driver->verify ||
           (store_key_valid(store, key, err) &&
            store->driver->verify(store, key, object, copy, progress, err));
}

bool store_put(struct store *store, const char *key, const struct store_source *source,
               int64_t size, const struct store_condition *condition, struct progress *progress,
               struct store_receipt *ret_receipt, struct error *err)
{
    struct store_receipt unused;
    return store_key_valid(store, key, err) &&
           store->driver->put(store, key, source, size, condition ?: &no_condition, progress,
                              ret_receipt ?: &unused, err);
}

int64_t store_part_size(int64_t size)
{
    int64_t needed_mib = size / (STORE_MAX_PARTS * MIB) + 1;
    return MAX(needed_mib * MIB, SMALLEST_PART_BYTES);
}

bool store_upload_begin(struct store *store, const char *key, struct progress *progress,
                        struct store_upload **ret_upload, struct error *err)
{
    return store_key_valid(store, key, err) &&
           store->driver->upload_begin(store, key, progress, ret_upload, err);
}

static bool check_number(const struct store_upload *upload, int number, struct error *err)
{
    return (number >= 1 && number <= STORE_MAX_PARTS) ||
           error_set(err, ERROR_INVALID, "an object in %s cannot have more than %d parts",
                     upload->store->location, STORE_MAX_PARTS);
}

bool store_upload_part(struct store_upload *upload, int number, const struct store_source *source,
                       int64_t offset, int64_t len, struct progress *progress, struct error *err)
{
    return check_number(upload, number, err) &&
           upload->store->driver->upload_part(upload, number, source, offset, len, progress, err);
}

bool store_copies_parts(struct store *store)
{
    return store->driver->copies_parts && store->driver->copies_parts(store);
}

bool store_upload_copy_part(struct store *store, struct store_upload *upload, int number,
                            const struct store_part_copy *part, struct progress *progress,
                            bool *ret_is_checked, struct error *err)
{
    return check_number(upload, number, err) && store_key_valid(store, part->from, err) &&
           store->driver->upload_copy_part(store, upload, number, part, progress, ret_is_checked,
                                           err);
}

bool store_upload_complete(struct store_upload *upload, struct progress *progress,
                           struct store_receipt *ret_receipt, struct error *err)
{
    struct store_receipt unused;
    return upload->store->driver->upload_complete(upload, progress, ret_receipt ?: &unused, err);
}

void store_upload_free(struct store_upload *upload)
{
    if (upload) {
        upload->store->driver->upload_free(upload);
    }
}

bool store_abort_uploads(struct store *store, const struct strv *keys, struct progress *progress,
                         struct error *err)
{
    return store->driver->abort_uploads(store, keys, progress, err);
}

bool store_copy(struct store *store, const char *from, const struct store_object *source,
                const char *to, struct progress *progress, struct store_object *ret_object,
                struct error *err)
{
    struct store_object unused;
    return store_key_valid(store, from, err) && store_key_valid(store, to, err) &&
           store->driver->copy(store, from, source, to, progress, ret_object ?: &unused, err);
}

bool store_delete(struct store *store, const struct strv *keys, struct progress *progress,
                  struct error *err)
{
    VEC_EACH(key, keys) {
        if (!store_key_valid(store, *key, err)) {
            return false;
        }
    }
    return keys->len == 0 || store->driver->delete (store, keys, progress, err);
}

bool store_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                struct progress *progress, struct error *err)
{
    return store->driver->list(store, prefix, visit, arg, progress, err);
}

bool store_list_again(struct store *store, const char *prefix, const struct strv *marks,
                      store_visitor *visit, void *arg, struct progress *progress, struct error *err)
{
    return store->driver->list_again
               ? store->driver->list_again(store, prefix, marks, visit, arg, progress, err)
               : store_list(store, prefix, visit, arg, progress, err);
}

enum { READ_TRIES = 100 };

struct reading {
    struct store *store;
    const char *key;
    size_t limit;
    struct buf *out;
    struct progress *progress;
};

/* An object that proves not to be small is asked for its size, rather than read up to the limit. */
static bool is_too_large(const struct reading *reading, size_t from, size_t to)
{
    const size_t small = 4 * MIB;
    struct store_object object;
    struct error unknown;
    return to > reading->limit ||
           (from <= small && to > small &&
            store_head(reading->store, reading->key, reading->progress, &object, &unknown) &&
            (size_t)object.size > reading->limit);
}

static bool append(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    const struct reading *reading = arg;
    if (is_too_large(reading, (size_t)offset, (size_t)offset + len)) {
        return error_set(err, ERROR_INVALID,
                         "larger than the limit of %s; check that it is the right object, or "
                         "shorten it",
                         units_size((int64_t)reading->limit).text);
    }
    buf_add(reading->out, data, len);
    return true;
}

bool store_read(struct store *store, const char *key, size_t limit, struct buf *out,
                struct progress *progress, struct store_object *ret_object, struct error *err)
{
    size_t start = out->len;
    struct store_sink sink = {append, &(struct reading){store, key, limit, out, progress}};
    /* A download that is cut cannot go on if the object has been replaced, but any version does. */
    for (int tries = 1; !store_get(store, key, NULL, &sink, progress, ret_object, err); tries++) {
        progress->done_bytes -= (int64_t)(out->len - start);
        buf_set_len(out, start);
        if (err->kind != ERROR_CONFLICT || tries == READ_TRIES) {
            return false;
        }
    }
    return true;
}

static bool read_memory(void *memory, void *data, size_t len, int64_t offset, struct error *err)
{
    (void)err;
    if (len > 0) {
        memcpy(data, (const char *)memory + offset, len);
    }
    return true;
}

bool store_write(struct store *store, const char *key, const void *data, size_t len,
                 const struct store_condition *condition, struct progress *progress,
                 struct store_object *ret_object, struct error *err)
{
    struct store_source source = {.read = read_memory, .arg = (void *)data};
    struct store_receipt receipt;
    if (!store_put(store, key, &source, (int64_t)len, condition, progress, &receipt, err)) {
        return false;
    }
    if (ret_object) {
        *ret_object = receipt.object;
    }
    return true;
}
