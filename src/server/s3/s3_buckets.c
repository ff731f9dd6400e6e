/* Buckets, and listing what is in them. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "server/core/server_config.h"
#include "server/s3/s3_key_listing.h"
#include "server/s3/s3_operations.h"

static void add_bucket(struct buf *out, const char *root, const char *name)
{
    SCOPED(freep) char *text = xasprintf("s3://%s", name);
    SCOPED(freep) char *path = path_join(root, name);
    SCOPED(uri_done) struct uri uri = {0};
    struct error ignored;
    struct stat st;
    if (uri_parse(text, &uri, &ignored) && stat(path, &st) == 0 && S_ISDIR(st.st_mode)) {
        buf_add_str(out, "<Bucket>");
        xml_add_element(out, "Name", name);
        s3_request_add_time(out, "CreationDate", draft_describe(&st).modified_ms);
        buf_add_str(out, "</Bucket>");
    }
}

bool s3_buckets_list(struct s3_request *op)
{
    const char *root = op->exchange->config->store_root;
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    if (!fs_list(root, &names, &err) && err.kind != ERROR_NOT_FOUND) {
        return s3_request_fail_with(op, &err);
    }
    SCOPED(buf_done) struct buf out = {0};
    buf_add_str(&out, "<Owner><ID>" SERVICE_ACCOUNT "</ID></Owner><Buckets>");
    VEC_EACH(name, &names) {
        if (str_starts(*name, s3_request_param(op, "prefix") ?: "")) {
            add_bucket(&out, root, *name);
        }
    }
    buf_add_str(&out, "</Buckets>");
    return s3_request_reply_xml(op, "ListAllMyBucketsResult", &out);
}

/* Creating it again succeeds: the SageMaker SDK does not expect BucketAlreadyOwnedByYou. */
bool s3_buckets_create(struct s3_request *op)
{
    struct error err;
    if (!draft_init(&op->draft, store_folder(op->bucket), &err)) {
        return s3_request_fail_with(op, &err);
    }
    strv_addf(&op->exchange->reply.headers, "Location: /%s", op->target.bucket);
    return s3_request_reply(op, 200);
}

bool s3_buckets_head(struct s3_request *op)
{
    strv_add(&op->exchange->reply.headers, "x-amz-bucket-region: " SERVICE_REGION);
    return s3_request_reply(op, 200);
}

/* This is how S3 says SERVICE_REGION. */
bool s3_buckets_location(struct s3_request *op)
{
    return s3_request_reply_xml(op, "LocationConstraint", &(struct buf){0});
}

bool s3_buckets_delete(struct s3_request *op)
{
    const char *path = store_folder(op->bucket);
    if (rmdir(path) == 0) {
        return s3_request_reply(op, 204);
    }
    if (errno == ENOTEMPTY || errno == EEXIST) {
        return s3_request_fail(op, 409, "BucketNotEmpty", "%s is not empty", path);
    }
    struct error err;
    (void)error_errno(&err, errno, "remove %s", path);
    return s3_request_fail_with(op, &err);
}

static bool add_entries(struct s3_request *op, struct buf *out, const struct s3_key_listing *page,
                        bool prefixes)
{
    const char *element = prefixes ? "CommonPrefixes" : "Contents";
    VEC_EACH(entry, &page->entries) {
        if (entry->is_prefix != prefixes) {
            continue;
        }
        buf_printf(out, "<%s>", element);
        if (!s3_request_add_key(op, out, prefixes ? "Prefix" : "Key", entry->key)) {
            return false;
        }
        if (!prefixes) {
            s3_request_add_time(out, "LastModified", entry->object.modified_ms);
            s3_request_add_etag(out, entry->object.etag);
            s3_request_add_number(out, "Size", entry->object.size);
            xml_add_element(out, "StorageClass", "STANDARD");
        }
        buf_printf(out, "</%s>", element);
    }
    return true;
}

/* A token is a key, percent-encoded. */
static void add_token(struct buf *out, const char *name, const char *key)
{
    if (key) {
        buf_printf(out, "<%s>", name);
        wire_add_encoded(out, key, "");
        buf_printf(out, "</%s>", name);
    }
}

static bool add_position(struct s3_request *op, struct buf *out, const struct s3_key_listing *page,
                         const char *resumed)
{
    const char *next = page->truncated ? page->entries.items[page->entries.len - 1].key : NULL;
    s3_request_add_truncated(out, page->truncated);
    if (!s3_request_param(op, "list-type")) {
        return s3_request_add_key(op, out, "Marker", s3_request_param(op, "marker") ?: "") &&
               s3_request_add_key(op, out, "NextMarker", next);
    }
    s3_request_add_number(out, "KeyCount", (int64_t)page->entries.len);
    add_token(out, "ContinuationToken", resumed);
    add_token(out, "NextContinuationToken", next);
    return s3_request_add_key(op, out, "StartAfter", s3_request_param(op, "start-after"));
}

bool s3_buckets_list_objects(struct s3_request *op)
{
    const char *token = s3_request_param(op, "continuation-token");
    SCOPED(freep) char *resumed = str_empty(token) ? NULL : wire_decode(token);
    struct s3_key_listing_query query = {
        .prefix = s3_request_param(op, "prefix") ?: "",
        .delimiter = s3_request_param(op, "delimiter") ?: "",
        .after = resumed ?: s3_request_param(op, "start-after") ?: s3_request_param(op, "marker") ?: "",
    };
    if (!s3_request_page_size(op, "max-keys", &query.limit)) {
        return false;
    }
    SCOPED(s3_key_listing_done) struct s3_key_listing page = {0};
    struct error err;
    if (!s3_key_listing_list(op->bucket, &query, &page, &err)) {
        return s3_request_fail_with(op, &err);
    }
    SCOPED(buf_done) struct buf out = {0};
    xml_add_element(&out, "Name", op->target.bucket);
    s3_request_add_number(&out, "MaxKeys", (int64_t)query.limit);
    return s3_request_add_key(op, &out, "EncodingType", s3_request_param(op, "encoding-type")) &&
           s3_request_add_key(op, &out, "Prefix", query.prefix) &&
           s3_request_add_key(op, &out, "Delimiter", *query.delimiter ? query.delimiter : NULL) &&
           add_position(op, &out, &page, resumed) && add_entries(op, &out, &page, false) &&
           add_entries(op, &out, &page, true) && s3_request_reply_xml(op, "ListBucketResult", &out);
}
