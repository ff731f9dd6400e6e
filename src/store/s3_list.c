/* Listing objects, and unfinished uploads. */
#include "base/str.h"
#include "base/vec.h"
#include "store/s3_driver.h"

static void ask_for_objects(struct bucket_call *call, const struct store *store, const char *prefix)
{
    SCOPED(freep) char *full_prefix = s3_full_key(store, prefix);
    *call = (struct bucket_call){.method = "GET", .answer_name = "ListBucketResult"};
    wire_add_param(&call->query, "list-type", "2");
    wire_add_param(&call->query, "encoding-type", "url");
    wire_add_param(&call->query, "prefix", full_prefix);
}

bool s3_check(struct store *store, struct progress *progress, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    ask_for_objects(&call, store, "");
    wire_add_param(&call.query, "max-keys", "1");
    return s3_call(store, NULL, &call, progress, err) || s3_fail(store, "cannot use", "", err);
}

/* This may look at every entry of the page, so ask once. */
static bool is_encoded(const struct xml *page)
{
    return str_eq(xml_text(page, "EncodingType"), "url");
}

/* A key in a page, as it is in the bucket; or NULL. */
static char *key_in(const struct xml *entry, const char *name, bool encoded)
{
    const char *key = xml_text(entry, name);
    return key && encoded ? wire_decode(key) : xstrdup(key);
}

static bool has_more(const struct xml *page)
{
    return str_eq(xml_text(page, "IsTruncated"), "true");
}

/* Moves `marker` on, unless the store would have us read the same page for ever. */
static bool turn_page(char **marker, const char *next, struct error *err)
{
    if (str_empty(next) || str_eq(next, *marker)) {
        return error_set(err, ERROR_INVALID, "the listing is cut short, and names no next page");
    }
    str_assign(marker, next);
    return true;
}

static bool read_entry(const struct xml *entry, struct store_object *object, struct error *err)
{
    if (!str_to_int(xml_text(entry, "Size") ?: "", 0, INT64_MAX, &object->size) ||
        !wire_parse_time(xml_text(entry, "LastModified"), &object->modified_ms)) {
        return error_set(err, ERROR_INVALID, "its size or time is missing");
    }
    /* Some stores list their folders, as empty objects with no ETag. */
    return s3_set_etag(object, xml_text(entry, "ETag"), err) || object->size == 0;
}

static bool visit_page(struct store *store, const char *prefix, const struct xml *page,
                       store_visitor *visit, void *arg, struct error *err)
{
    bool encoded = is_encoded(page);
    XML_EACH(entry, page, "Contents") {
        SCOPED(freep) char *full_key = key_in(entry, "Key", encoded);
        struct store_object object = {0};
        if (!full_key) {
            (void)error_set(err, ERROR_INVALID, "the key '%s' cannot be a file name",
                            xml_text(entry, "Key") ?: "");
            return s3_fail(store, "list", prefix, err);
        }
        const char *key = str_after(full_key, s3_of(store)->prefix);
        if (!key || !str_starts(key, prefix)) {
            continue;
        }
        if (!read_entry(entry, &object, err)) {
            return s3_fail(store, "list", key, err);
        }
        if (!visit(key, &object, arg, err)) {
            return false;
        }
    }
    return true;
}

bool s3_list(struct store *store, const char *prefix, store_visitor *visit, void *arg,
             struct progress *progress, struct error *err)
{
    SCOPED(freep) char *token = NULL;
    for (;;) {
        SCOPED(bucket_call_done) struct bucket_call call = {0};
        ask_for_objects(&call, store, prefix);
        if (token) {
            wire_add_param(&call.query, "continuation-token", token);
        }
        if (!s3_call(store, NULL, &call, progress, err)) {
            return s3_fail(store, "list", prefix, err);
        }
        if (!visit_page(store, prefix, call.answer, visit, arg, err)) {
            return false;
        }
        if (!has_more(call.answer)) {
            return true;
        }
        if (!turn_page(&token, xml_text(call.answer, "NextContinuationToken"), err)) {
            return s3_fail(store, "list", prefix, err);
        }
    }
}

static bool abort_upload(struct store *store, const char *only, const char *full_key,
                         const char *id, struct progress *progress, struct error *err)
{
    const char *key = str_after(full_key ?: "", s3_of(store)->prefix);
    if (str_empty(key) || str_empty(id) || (only && !str_eq(key, only))) {
        return true;
    }
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "DELETE"};
    wire_add_param(&call.query, "uploadId", id);
    return s3_call(store, key, &call, progress, err) || call.response.status == 404;
}

static bool abort_page(struct store *store, const char *only, const struct xml *page, size_t *found,
                       struct progress *progress, struct error *err)
{
    bool encoded = is_encoded(page);
    XML_EACH(entry, page, "Upload") {
        SCOPED(freep) char *decoded = key_in(entry, "Key", encoded);
        const char *literal = xml_text(entry, "Key"); /* SeaweedFS only claims to encode these */
        const char *id = xml_text(entry, "UploadId");
        if (!abort_upload(store, only, decoded, id, progress, err) ||
            (!str_eq(literal, decoded) && !abort_upload(store, only, literal, id, progress, err))) {
            return false;
        }
        ++*found;
    }
    return true;
}

/* The uploads of the key `only`, or for NULL all below the root. */
static bool abort_listed(struct store *store, const char *only, size_t *found,
                         struct progress *progress, struct error *err)
{
    SCOPED(freep) char *full_prefix = s3_full_key(store, only ?: "");
    SCOPED(freep) char *markers = NULL;
    for (;;) {
        SCOPED(bucket_call_done)
        struct bucket_call call = {.method = "GET", .answer_name = "ListMultipartUploadsResult"};
        buf_add_str(&call.query, markers ?: "");
        wire_add_param(&call.query, "uploads", "");
        wire_add_param(&call.query, "encoding-type", "url");
        wire_add_param(&call.query, "prefix", full_prefix);
        if (!s3_call(store, NULL, &call, progress, err) ||
            !abort_page(store, only, call.answer, found, progress, err)) {
            return false;
        }
        if (!has_more(call.answer)) {
            return true;
        }
        SCOPED(freep)
        char *next_key = key_in(call.answer, "NextKeyMarker", is_encoded(call.answer));
        SCOPED(buf_done) struct buf next = {0};
        wire_add_param(&next, "key-marker", next_key ?: "");
        wire_add_param(&next, "upload-id-marker",
                       xml_text(call.answer, "NextUploadIdMarker") ?: "");
        if (!turn_page(&markers, next.data, err)) {
            return false;
        }
    }
}

bool s3_abort_uploads(struct store *store, const struct strv *keys, struct progress *progress,
                      struct error *err)
{
    size_t found = 0;
    bool ok = abort_listed(store, NULL, &found, progress, err);
    /* MinIO lists only the uploads of a whole key. */
    if (found == 0) {
        VEC_EACH(key, keys) {
            ok = ok && abort_listed(store, *key, &found, progress, err);
        }
    }
    return ok || s3_fail(store, "clear unfinished uploads in", "", err);
}

bool s3_abort_key(struct store *store, const char *key, struct progress *progress,
                  struct error *err)
{
    return abort_listed(store, key, &(size_t){0}, progress, err) ||
           s3_fail(store, "clear unfinished uploads of", key, err);
}
