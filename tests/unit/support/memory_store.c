#include "memory_store.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/str.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "formats/crc.h"
#include "store/driver.h"

struct memory_store {
    struct store store;
    struct bucket *bucket;
    struct fault *fault;
};

struct memory_upload {
    struct store_upload upload;
    char *key;
    char *number;
    struct buf bytes;
};

static void object_free(void *object)
{
    if (object) {
        buf_done(&((struct memory_object *)object)->bytes);
        free(object);
    }
}

void bucket_done(struct bucket *bucket)
{
    map_done_with(&bucket->objects, object_free);
    map_done(&bucket->uploads);
}

static struct bucket *bucket_of(struct store *store)
{
    return ((struct memory_store *)store)->bucket;
}

/* Counts a request, and says what is to go wrong with it. */
static enum fault_kind next_fault(struct store *store)
{
    struct fault *fault = ((struct memory_store *)store)->fault;
    int number = ++fault->requests;
    if (number != fault->at && !(fault->kind == FAULT_KILL && number > fault->at)) {
        return FAULT_NONE;
    }
    return fault->kind;
}

static void delay(struct store *store, enum fault_kind kind)
{
    const struct fault *fault = ((struct memory_store *)store)->fault;
    if (kind == FAULT_PAUSE) {
        fault->during(fault->arg);
    }
}

static bool injected(struct error *err)
{
    return error_set(err, ERROR_SYSTEM, "an injected fault");
}

/* Evaluates `effect` as often as the request arrives. */
#define REQUEST(store, effect)                                                                     \
    ({                                                                                             \
        enum fault_kind kind = next_fault(store);                                                  \
        delay(store, kind);                                                                        \
        bool ok = false;                                                                           \
        int arrivals =                                                                             \
            kind == FAULT_KILL || kind == FAULT_REFUSE ? 0 : 1 + (kind == FAULT_REPEAT);           \
        for (int arrival = 0; arrival < arrivals; arrival++) {                                     \
            ok = (effect);                                                                         \
        }                                                                                          \
        arrivals == 0 || kind == FAULT_LOSE_REPLY ? injected(err) : ok;                            \
    })

static bool arrives(struct store *store, struct error *err)
{
    return REQUEST(store, true);
}

static struct store_object describe(const struct memory_object *object)
{
    struct store_object described = {.size = (int64_t)object->bytes.len,
                                     .modified_ms = object->modified_ms};
    snprintf(described.etag, sizeof(described.etag), "%" PRId64, object->version);
    return described;
}

static const struct memory_object *find(struct store *store, const char *key, struct error *err)
{
    const struct memory_object *object = map_get(&bucket_of(store)->objects, key);
    if (!object) {
        (void)error_set(err, ERROR_NOT_FOUND, "no object %s", key);
    }
    return object;
}

static bool keep(struct store *store, const char *key, const struct buf *bytes,
                 const struct store_condition *condition, struct store_receipt *ret_receipt,
                 struct error *err)
{
    struct bucket *bucket = bucket_of(store);
    const struct memory_object *old = map_get(&bucket->objects, key);
    if ((condition->absent && old) ||
        (condition->etag && (!old || !str_eq(describe(old).etag, condition->etag)))) {
        return error_set(err, ERROR_CONFLICT, "the condition on %s failed", key);
    }
    struct memory_object *object = xcalloc(1, sizeof(*object));
    buf_add(&object->bytes, buf_str(bytes), bytes->len);
    object->version = ++bucket->versions;
    object->modified_ms = clock_wall_ms();
    *ret_receipt = (struct store_receipt){describe(object),
                                          .crc32c = crc32c_add(0, buf_str(bytes), bytes->len)};
    ((struct memory_store *)store)->fault->bytes_written += (int64_t)bytes->len;
    object_free(map_put(&bucket->objects, key, object));
    return true;
}

/* Parts may come in any order. */
static char *make_room(struct buf *bytes, int64_t offset, int64_t len)
{
    size_t end = MAX((size_t)(offset + len), bytes->len);
    buf_reserve(bytes, end - bytes->len);
    buf_set_len(bytes, end);
    return bytes->data + offset;
}

static bool read_into(struct buf *bytes, const struct store_source *source, int64_t offset,
                      int64_t len, struct error *err)
{
    return source->read(source->arg, make_room(bytes, offset, len), (size_t)len, offset, err);
}

static void memory_free(struct store *store)
{
    free(store);
}

static bool memory_key_valid(const struct store *store, const char *key, struct error *err)
{
    (void)store;
    return utf8_valid(key, strlen(key)) || error_set(err, ERROR_INVALID, "the key is not UTF-8");
}

static bool memory_head(struct store *store, const char *key, struct progress *progress,
                        struct store_object *ret_object, struct error *err)
{
    (void)progress;
    const struct memory_object *object = arrives(store, err) ? find(store, key, err) : NULL;
    if (object) {
        *ret_object = describe(object);
    }
    return object;
}

static bool memory_get(struct store *store, const char *key, const struct store_range *range,
                       const struct store_sink *sink, struct progress *progress,
                       struct store_object *ret_object, struct error *err)
{
    const struct memory_object *object = arrives(store, err) ? find(store, key, err) : NULL;
    if (!object) {
        return false;
    }
    *ret_object = describe(object);
    int64_t offset = range ? range->offset : 0;
    int64_t len = range ? MIN(range->len, ret_object->size - offset) : ret_object->size;
    progress_advance(progress, len);
    return sink->write(sink->arg, buf_str(&object->bytes) + offset, (size_t)len, offset, err);
}

static bool memory_put(struct store *store, const char *key, const struct store_source *source,
                       int64_t size, const struct store_condition *condition,
                       struct progress *progress, struct store_receipt *ret_receipt,
                       struct error *err)
{
    SCOPED(buf_done) struct buf bytes = {0};
    bool is_kept = read_into(&bytes, source, 0, size, err) &&
                   REQUEST(store, keep(store, key, &bytes, condition, ret_receipt, err));
    progress_advance(progress, is_kept ? size : 0);
    return is_kept;
}

static bool memory_upload_begin(struct store *store, const char *key, struct progress *progress,
                                struct store_upload **ret_upload, struct error *err)
{
    (void)progress;
    if (!arrives(store, err)) {
        return false;
    }
    struct memory_upload *upload = xcalloc(1, sizeof(*upload));
    upload->upload.store = store;
    upload->key = xstrdup(key);
    upload->number = xasprintf("%" PRId64, ++bucket_of(store)->versions);
    map_put(&bucket_of(store)->uploads, upload->number, NULL);
    *ret_upload = &upload->upload;
    return true;
}

static bool memory_upload_part(struct store_upload *base, int number,
                               const struct store_source *source, int64_t offset, int64_t len,
                               struct progress *progress, struct error *err)
{
    (void)number;
    (void)progress;
    return arrives(base->store, err) &&
           read_into(&((struct memory_upload *)base)->bytes, source, offset, len, err);
}

static bool memory_copies_parts(struct store *store)
{
    (void)store;
    return true;
}

static bool copy_part(struct memory_upload *upload, const struct store_part_copy *part,
                      struct error *err)
{
    const struct memory_object *object = find(upload->upload.store, part->from, err);
    if (!object) {
        return false;
    }
    if (part->from_offset + part->len > (int64_t)object->bytes.len) {
        return error_set(err, ERROR_INVALID, "the range is outside the object");
    }
    memcpy(make_room(&upload->bytes, part->offset, part->len),
           object->bytes.data + part->from_offset, (size_t)part->len);
    ((struct memory_store *)upload->upload.store)->fault->bytes_copied += part->len;
    return true;
}

/* Like SeaweedFS, it copies from whichever version is there, and proves nothing. */
static bool memory_upload_copy_part(struct store *store, struct store_upload *base, int number,
                                    const struct store_part_copy *part, struct progress *progress,
                                    bool *ret_is_checked, struct error *err)
{
    (void)number;
    (void)progress;
    *ret_is_checked = false;
    return REQUEST(store, copy_part((struct memory_upload *)base, part, err));
}

static bool complete(struct memory_upload *upload, struct store_receipt *ret_receipt,
                     struct error *err)
{
    struct store *store = upload->upload.store;
    if (!map_has(&bucket_of(store)->uploads, upload->number)) {
        return error_set(err, ERROR_TRANSIENT, "no such upload");
    }
    map_remove(&bucket_of(store)->uploads, upload->number);
    return keep(store, upload->key, &upload->bytes, &(struct store_condition){0}, ret_receipt, err);
}

static bool memory_upload_complete(struct store_upload *base, struct progress *progress,
                                   struct store_receipt *ret_receipt, struct error *err)
{
    (void)progress;
    return REQUEST(base->store, complete((struct memory_upload *)base, ret_receipt, err));
}

static void memory_upload_free(struct store_upload *base)
{
    struct memory_upload *upload = (struct memory_upload *)base;
    struct map *uploads = &bucket_of(base->store)->uploads;
    struct error ignored;
    if (map_has(uploads, upload->number) && arrives(base->store, &ignored)) {
        map_remove(uploads, upload->number);
    }
    buf_done(&upload->bytes);
    free(upload->number);
    free(upload->key);
    free(upload);
}

static bool memory_abort_uploads(struct store *store, const struct strv *keys,
                                 struct progress *progress, struct error *err)
{
    (void)keys;
    (void)progress;
    return REQUEST(store, (map_done(&bucket_of(store)->uploads), true));
}

static bool copy(struct store *store, const char *from, const char *to,
                 struct store_object *ret_object, struct error *err)
{
    const struct memory_object *object = find(store, from, err);
    struct store_receipt receipt;
    if (!object || !keep(store, to, &object->bytes, &(struct store_condition){0}, &receipt, err)) {
        return false;
    }
    *ret_object = receipt.object;
    return true;
}

static bool memory_copy(struct store *store, const char *from, const struct store_object *source,
                        const char *to, struct progress *progress, struct store_object *ret_object,
                        struct error *err)
{
    (void)source;
    (void)progress;
    return REQUEST(store, copy(store, from, to, ret_object, err));
}

static bool remove_all(struct store *store, const struct strv *keys)
{
    VEC_EACH(key, keys) {
        object_free(map_remove(&bucket_of(store)->objects, *key));
    }
    return true;
}

static bool memory_delete(struct store *store, const struct strv *keys, struct progress *progress,
                          struct error *err)
{
    (void)progress;
    return REQUEST(store, remove_all(store, keys));
}

static bool memory_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
                        struct progress *progress, struct error *err)
{
    (void)progress;
    if (!arrives(store, err)) {
        return false;
    }
    MAP_EACH(item, &bucket_of(store)->objects) {
        struct store_object object = describe(item->value);
        if (str_starts(item->key, prefix) && !visit(item->key, &object, arg, err)) {
            return false;
        }
    }
    return true;
}

struct store *memory_store_open(struct bucket *bucket, struct fault *fault)
{
    static const struct store_driver driver = {
        .free = memory_free,
        .key_valid = memory_key_valid,
        .head = memory_head,
        .get = memory_get,
        .put = memory_put,
        .upload_begin = memory_upload_begin,
        .upload_part = memory_upload_part,
        .copies_parts = memory_copies_parts,
        .upload_copy_part = memory_upload_copy_part,
        .upload_complete = memory_upload_complete,
        .upload_free = memory_upload_free,
        .abort_uploads = memory_abort_uploads,
        .copy = memory_copy,
        .delete = memory_delete,
        .list = memory_list,
    };
    struct memory_store *memory = xmalloc(sizeof(*memory));
    *memory = (struct memory_store){
        .store = {.driver = &driver, .location = xstrdup("s3://memory")}, bucket, fault};
    return &memory->store;
}
