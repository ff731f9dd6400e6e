#include "store/s3.h"

#include <stdio.h>
#include <string.h>

#include "aws/digest.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/str.h"
#include "base/utf8.h"
#include "base/vec.h"
#include "store/s3_driver.h"

enum { KEY_MAX_BYTES = 1024, DELETE_BATCH = 1000 };

char *s3_full_key(const struct store *store, const char *key)
{
    return xasprintf("%s%s", s3_of(store)->prefix, key);
}

bool s3_call(struct store *store, const char *key, struct bucket_call *call,
             struct progress *progress, struct error *err)
{
    SCOPED(freep) char *full_key = key ? s3_full_key(store, key) : NULL;
    call->key = full_key;
    int64_t began_ms = clock_now_ms();
    bool ok = bucket_call(s3_of(store)->bucket, call, progress, err);
    int64_t took_ms = MAX(clock_now_ms() - began_ms, 1);
    if (call->response.status && took_ms < (store->round_trip_ms ?: INT64_MAX)) {
        store->round_trip_ms = took_ms;
    }
    call->key = NULL;
    return ok;
}

bool s3_is_amazon(const struct store *store)
{
    struct bucket_settings settings;
    struct error ignored;
    return bucket_settings(s3_of(store)->bucket, &settings, &ignored) && settings.is_amazon;
}

/* Settings that cannot be loaded fail every request too. */
static char *s3_endpoint(const struct store *store)
{
    struct bucket_settings settings;
    struct error ignored;
    bucket_settings(s3_of(store)->bucket, &settings, &ignored);
    return path_join(settings.host ?: "", settings.base ?: "");
}

bool s3_fail(const struct store *store, const char *verb, const char *key, struct error *err)
{
    SCOPED(freep) char *location = store_locate(store, key);
    SCOPED(freep) char *printable = utf8_printable(location);
    return error_wrap(err, "%s %s", verb, printable);
}

bool s3_set_etag(struct store_object *object, const char *etag, struct error *err)
{
    /* A proxy that compresses makes an ETag weak. */
    const char *start = str_after(etag ?: "", "W/") ?: etag ?: "";
    start += *start == '"';
    size_t len = strcspn(start, "\"");
    if (len == 0 || len >= sizeof(object->etag)) {
        return error_set(err, ERROR_INVALID, "the answer has no usable ETag; check the endpoint");
    }
    snprintf(object->etag, sizeof(object->etag), "%.*s", (int)len, start);
    return true;
}

static bool s3_key_valid(const struct store *store, const char *key, struct error *err)
{
    size_t len = strlen(key);
    size_t full_len = strlen(s3_of(store)->prefix) + len;
    if (full_len > 0 && full_len <= KEY_MAX_BYTES && utf8_valid(key, len)) {
        return true;
    }
    SCOPED(freep) char *printable = utf8_printable(key);
    return error_set(err, ERROR_INVALID,
                     "'%s' cannot be an object in %s: a key must be UTF-8, of 1 to %d bytes with "
                     "its prefix",
                     printable, store->location, KEY_MAX_BYTES);
}

static bool delete_one(struct store *store, const char *key, struct progress *progress,
                       struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "DELETE"};
    return s3_call(store, key, &call, progress, err) || err->kind == ERROR_NOT_FOUND ||
           s3_fail(store, "delete", key, err);
}

/* Whether one request deleted them all. */
static bool delete_batch(struct store *store, char *const *keys, size_t count,
                         struct progress *progress, struct error *err)
{
    SCOPED(bucket_call_done)
    struct bucket_call call = {.method = "POST", .answer_name = "DeleteResult"};
    struct buf *document = &call.document;
    buf_add_str(document, "<Delete><Quiet>true</Quiet>");
    for (size_t i = 0; i < count; i++) {
        SCOPED(freep) char *full_key = s3_full_key(store, keys[i]);
        if (!xml_can_carry(full_key)) {
            return false;
        }
        buf_add_str(document, "<Object>");
        xml_add_element(document, "Key", full_key);
        buf_add_str(document, "</Object>");
    }
    buf_add_str(document, "</Delete>");
    wire_add_param(&call.query, "delete", "");
    strv_addf(&call.headers, "content-md5: %s",
              digest_base64(digest_of(DIGEST_MD5, document->data, document->len)).text);
    return s3_call(store, NULL, &call, progress, err) && !xml_child(call.answer, "Error");
}

/* Whatever keeps a batch from working, be it a name that XML cannot carry, a store without the
 * operation or one key's failure, its keys then go one by one, each with its own retries. */
static bool s3_delete(struct store *store, const struct strv *keys, struct progress *progress,
                      struct error *err)
{
    for (size_t first = 0; first < keys->len; first += DELETE_BATCH) {
        size_t count = MIN(keys->len - first, DELETE_BATCH);
        err->kind = ERROR_INVALID;
        if (count > 1 && delete_batch(store, keys->items + first, count, progress, err)) {
            continue;
        }
        if (err->kind == ERROR_TRANSIENT || err->kind == ERROR_CANCELLED) {
            return s3_fail(store, "delete from", "", err);
        }
        for (size_t i = first; i < first + count; i++) {
            if (!delete_one(store, keys->items[i], progress, err)) {
                return false;
            }
        }
    }
    return true;
}

static void s3_free(struct store *store)
{
    struct s3_store *s3 = s3_of(store);
    s3_clear_probe(store);
    bucket_free(s3->bucket);
    free(s3->bucket_name);
    free(s3->prefix);
    free(s3);
}

static const struct store_driver driver = {
    .free = s3_free,
    .key_valid = s3_key_valid,
    .endpoint = s3_endpoint,
    .check = s3_check,
    .head = s3_head,
    .get = s3_get,
    .verify = s3_verify,
    .put = s3_put,
    .upload_begin = s3_upload_begin,
    .upload_part = s3_upload_part,
    .copies_parts = s3_copies_parts,
    .upload_copy_part = s3_upload_copy_part,
    .upload_complete = s3_upload_complete,
    .upload_free = s3_upload_free,
    .abort_uploads = s3_abort_uploads,
    .abort_key = s3_abort_key,
    .copy = s3_copy,
    .delete = s3_delete,
    .list = s3_list,
    .list_again = s3_list_again,
};

struct store *s3_open(const struct uri *uri, const struct strv *env)
{
    int len = (int)strlen(uri->path);
    while (len > 0 && uri->path[len - 1] == '/') {
        len--;
    }
    const char *slash = len > 0 ? "/" : "";
    struct s3_store *s3 = xcalloc(1, sizeof(*s3));
    s3->store.driver = &driver;
    s3->store.location = xasprintf("s3://%s%s%.*s", uri->bucket, slash, len, uri->path);
    s3->bucket = bucket_new(uri->bucket, env);
    s3->bucket_name = xstrdup(uri->bucket);
    s3->prefix = xasprintf("%.*s%s", len, uri->path, slash);
    return &s3->store;
}
