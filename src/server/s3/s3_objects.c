/* Single objects. A key that ends in a slash is a folder, and has no bytes. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/str.h"
#include "base/vec.h"
#include "http/http.h"
#include "server/core/server_config.h"
#include "server/s3/s3_checksums.h"
#include "server/s3/s3_key_listing.h"
#include "server/s3/s3_metadata.h"
#include "server/s3/s3_operations.h"
#include "store/embedded.h"
#include "store/folder.h"

struct span {
    int64_t offset;
    int64_t len;
};

static bool is_folder(const char *key)
{
    return str_ends(key, "/");
}

/* A key whose parent is the folder `key`. */
static char *key_inside(const char *key)
{
    return xasprintf("%s_", key);
}

/* Leaves *fd negative for a folder. The caller closes it in any case. */
static bool open_object(struct s3_request *op, const struct store *bucket, const char *key, int *fd,
                        struct store_object *ret_object)
{
    SCOPED(freep) char *inside = key_inside(key);
    SCOPED(fd_close) int dir = -1;
    struct error err;
    if (is_folder(key) ? folder_open_parent(bucket, inside, &dir, &err) &&
                             s3_key_listing_describe_folder(dir, ret_object, &err)
                       : folder_open_object(bucket, key, NULL, fd, ret_object, &err)) {
        return true;
    }
    SCOPED(freep) char *location = store_locate(bucket, key);
    if (err.kind == ERROR_NOT_FOUND) {
        return s3_request_fail(op, 404, "NoSuchKey", "%s does not exist", location);
    }
    (void)error_wrap(&err, "%s", location);
    return s3_request_fail_with(op, &err);
}

/* `fd` is negative for a folder, which has none. */
static bool read_metadata(struct s3_request *op, int fd, const struct store_object *object,
                          struct strv *out)
{
    struct error err;
    return fd < 0 || s3_metadata_read(fd, object->etag, out, &err) ||
           s3_request_fail_with(op, &err);
}

static bool etag_listed(const char *list, const char *etag)
{
    SCOPED(strv_done) struct strv tags = {0};
    strv_split(&tags, list, ", \"");
    return strv_has(&tags, "*") || strv_has(&tags, etag);
}

/* Whether the object is the version that a pair of headers describes, or `otherwise` if neither is
 * there. As in HTTP, the ETag comes first. */
static bool is_version(const struct s3_request *op, const char *prefix, const char *by_etag,
                       const char *by_time, const struct store_object *object, bool otherwise)
{
    SCOPED(freep) char *etag_header = xasprintf("%s%s", prefix, by_etag);
    SCOPED(freep) char *time_header = xasprintf("%s%s", prefix, by_time);
    const char *etags = s3_request_header(op, etag_header);
    if (etags) {
        return etag_listed(etags, object->etag);
    }
    int64_t since_ms = http_header_time_ms(&op->exchange->headers, time_header);
    return since_ms > 0 ? object->modified_ms / SECOND_MS <= since_ms / SECOND_MS : otherwise;
}

static bool is_expected(const struct s3_request *op, const char *prefix,
                        const struct store_object *object)
{
    return is_version(op, prefix, "if-match", "if-unmodified-since", object, true);
}

static bool is_known(const struct s3_request *op, const char *prefix,
                     const struct store_object *object)
{
    return is_version(op, prefix, "if-none-match", "if-modified-since", object, false);
}

static bool condition_failed(struct s3_request *op)
{
    return s3_request_fail(op, 412, "PreconditionFailed",
                           "the object is not the version that the request's condition names");
}

/* Reads "bytes=A-B", "bytes=A-" or "bytes=-COUNT". The span may be empty or pass the end. */
static bool parse_range(const char *text, int64_t size, struct span *ret_span)
{
    SCOPED(freep) char *first = xstrdup(str_after(text ?: "", "bytes="));
    char *last = first ? strchr(first, '-') : NULL;
    if (!last) {
        return false;
    }
    *last++ = '\0';
    int64_t start = 0;
    int64_t end = size - 1;
    if ((!*first && !*last) || (*first && !str_to_int(first, 0, INT64_MAX, &start)) ||
        (*last && !str_to_int(last, start, INT64_MAX, &end))) {
        return false;
    }
    *ret_span = *first ? (struct span){start, MAX(MIN(end, INT64_MAX - 1) - start, -1) + 1}
                       : (struct span){size - MIN(end, size), MIN(end, size)};
    return true;
}

/* A parameter such as response-content-type takes the place of the header that it names. */
static void add_content_headers(struct s3_request *op, const struct strv *metadata)
{
    struct strv *out = &op->exchange->reply.headers;
    SCOPED(strv_done) struct strv headers = {0};
    MAP_EACH(param, &op->params) {
        strv_addf(&headers, "%s: %s", str_after(param->key, "response-"), (char *)param->value);
    }
    VEC_EACH(header, metadata) {
        SCOPED(freep) char *name = xasprintf("response-%.*s", (int)strcspn(*header, ":"), *header);
        if (!s3_request_param(op, name)) {
            strv_add(&headers, *header);
        }
    }
    s3_metadata_select(&headers, S3_METADATA_CONTENT | S3_METADATA_ENCRYPTION, out);
    if (!http_header(out, "content-type")) {
        strv_add(out, "content-type: binary/octet-stream");
    }
    /* A presigned URL lets a browser open any object at the address of our web page. These keep a
     * script in such an object away from the page's key. */
    strv_add(out, "Content-Security-Policy: sandbox");
    strv_add(out, "X-Content-Type-Options: nosniff");
}

static void add_version_headers(struct reply *reply, const struct store_object *object)
{
    strv_addf(&reply->headers, "Last-Modified: %s",
              units_utc("%a, %d %b %Y %T GMT", object->modified_ms).text);
    strv_addf(&reply->headers, "ETag: \"%s\"", object->etag);
}

bool s3_objects_get(struct s3_request *op)
{
    struct reply *reply = &op->exchange->reply;
    SCOPED(fd_close) int fd = -1;
    SCOPED(strv_done) struct strv metadata = {0};
    struct store_object object;
    if (!open_object(op, op->bucket, op->target.path, &fd, &object) ||
        !read_metadata(op, fd, &object, &metadata)) {
        return false;
    }
    if (!is_expected(op, "", &object)) {
        return condition_failed(op);
    }
    add_version_headers(reply, &object);
    add_content_headers(op, &metadata);
    strv_add(&reply->headers, "Accept-Ranges: bytes");
    if (is_known(op, "", &object)) {
        return s3_request_reply(op, 304);
    }
    /* As in HTTP, a range that cannot be read, or that is of another version, gives the whole. */
    struct span span = {0, object.size};
    bool partial = etag_listed(s3_request_header(op, "if-range") ?: "*", object.etag) &&
                   parse_range(s3_request_header(op, "range"), object.size, &span);
    span.len = MIN(span.len, object.size - span.offset);
    if (partial && span.len <= 0) {
        return s3_request_fail(op, 416, "InvalidRange", "the object has only %" PRId64 " bytes",
                               object.size);
    }
    if (partial) {
        strv_addf(&reply->headers, "Content-Range: bytes %" PRId64 "-%" PRId64 "/%" PRId64,
                  span.offset, span.offset + span.len - 1, object.size);
    } else if (str_eq(s3_request_header(op, "x-amz-checksum-mode"), "ENABLED")) {
        s3_metadata_add_checksum_headers(&metadata, &reply->headers);
    }
    reply->fd = TAKE_FD(fd);
    reply->offset = span.offset;
    reply->len = span.len;
    return s3_request_reply(op, partial ? 206 : 200);
}

/* This gives all the attributes that are known, whichever the request names. */
bool s3_objects_attributes(struct s3_request *op)
{
    SCOPED(fd_close) int fd = -1;
    SCOPED(strv_done) struct strv metadata = {0};
    struct store_object object;
    if (!open_object(op, op->bucket, op->target.path, &fd, &object) ||
        !read_metadata(op, fd, &object, &metadata)) {
        return false;
    }
    SCOPED(buf_done) struct buf out = {0};
    SCOPED(buf_done) struct buf checksum = {0};
    s3_metadata_add_checksum_elements(&metadata, true, &checksum);
    if (checksum.len > 0) {
        buf_printf(&out, "<Checksum>%s</Checksum>", checksum.data);
    }
    xml_add_element(&out, "ETag", object.etag);
    xml_add_element(&out, "StorageClass", "STANDARD");
    s3_request_add_number(&out, "ObjectSize", object.size);
    add_version_headers(&op->exchange->reply, &object);
    return s3_request_reply_xml(op, "GetObjectAttributesResponse", &out);
}

/* No tags are kept, but `aws s3 cp` asks for them before it copies a large object. */
bool s3_objects_tags(struct s3_request *op)
{
    SCOPED(fd_close) int fd = -1;
    SCOPED(buf_done) struct buf out = {0};
    struct store_object object;
    buf_add_str(&out, "<TagSet/>");
    return open_object(op, op->bucket, op->target.path, &fd, &object) &&
           s3_request_reply_xml(op, "Tagging", &out);
}

bool s3_objects_write_failed(struct s3_request *op, struct error *err)
{
    (void)folder_write_failed(op->bucket, op->target.path, err);
    return s3_request_fail_with(op, err);
}

bool s3_objects_draft(struct s3_request *op, struct store *store)
{
    struct error err;
    return folder_draft(store, &op->draft, &err) || s3_objects_write_failed(op, &err);
}

bool s3_objects_take_metadata(struct s3_request *op, unsigned kinds)
{
    struct error err;
    s3_metadata_select(&op->exchange->headers, kinds, &op->metadata);
    return s3_metadata_check_size(&op->metadata, &err) ||
           s3_request_fail(op, 400, "MetadataTooLarge", "%s", err.text);
}

static bool publish_folder(struct s3_request *op, struct store_object *ret_object)
{
    if (lseek(op->draft.fd, 0, SEEK_END) != 0) {
        return s3_request_fail(
            op, 400, "InvalidRequest",
            "a key that ends in '/' is a folder here, and cannot hold any bytes");
    }
    if (s3_request_header(op, "if-match") || s3_request_header(op, "if-none-match")) {
        return s3_request_unsupported(op, "a condition on a key that ends in '/'");
    }
    SCOPED(freep) char *inside = key_inside(op->target.path);
    SCOPED(fd_close) int dir = -1;
    struct error err;
    return (draft_make_parent(op->draft.root, inside, &dir, &err) &&
            s3_key_listing_describe_folder(dir, ret_object, &err)) ||
           s3_objects_write_failed(op, &err);
}

bool s3_objects_publish(struct s3_request *op, struct store_object *ret_object)
{
    const char *key = op->target.path;
    if (is_folder(key)) {
        return publish_folder(op, ret_object);
    }
    const char *none_match = s3_request_header(op, "if-none-match");
    SCOPED(freep) char *etag = s3_request_bare_etag(s3_request_header(op, "if-match"));
    if ((none_match && !str_eq(none_match, "*")) || str_eq(etag, "*")) {
        return s3_request_unsupported(op,
                                      "a condition other than If-None-Match: * or If-Match: ETAG");
    }
    /* Publishing would make the key's folders first, and those would then be listed. */
    SCOPED(fd_close) int fd = -1;
    struct store_object old;
    if (etag && !open_object(op, op->bucket, key, &fd, &old)) {
        return false;
    }
    struct store_condition condition = {none_match != NULL, etag};
    struct error err;
    op->draft.label = s3_metadata_format(&op->metadata);
    return draft_publish(&op->draft, key, &condition, &op->progress, ret_object, &err) ||
           s3_objects_write_failed(op, &err);
}

bool s3_objects_reply_stored(struct s3_request *op, const struct store_object *object)
{
    struct strv *headers = &op->exchange->reply.headers;
    strv_addf(headers, "ETag: \"%s\"", object->etag);
    s3_metadata_select(&op->metadata, S3_METADATA_ENCRYPTION, headers);
    s3_metadata_add_checksum_headers(&op->metadata, headers);
    return s3_request_reply(op, 200);
}

bool s3_objects_put_begin(struct s3_request *op)
{
    return s3_objects_take_metadata(op, S3_METADATA_CONTENT | S3_METADATA_ENCRYPTION) &&
           s3_objects_draft(op, op->bucket);
}

bool s3_objects_put(struct s3_request *op)
{
    struct store_object object;
    return s3_objects_publish(op, &object) && s3_objects_reply_stored(op, &object);
}

static bool open_source(struct s3_request *op, int *fd, struct store_object *ret_object)
{
    const char *path = s3_request_header(op, "x-amz-copy-source");
    SCOPED(uri_done) struct uri uri = {0};
    if (strchr(path, '?')) {
        return s3_request_unsupported(op, "copying a version of an object");
    }
    if (!s3_request_parse_path(op, path, &uri)) {
        return false;
    }
    SCOPED(store_freep)
    struct store *bucket = embedded_bucket(op->exchange->config->store_root, uri.bucket);
    return s3_request_need_bucket(op, bucket) && s3_request_need_valid_key(op, bucket, uri.path) &&
           open_object(op, bucket, uri.path, fd, ret_object);
}

bool s3_objects_append_source(struct s3_request *op, struct strv *metadata)
{
    SCOPED(fd_close) int fd = -1;
    struct store_object source = {0};
    if (!open_source(op, &fd, &source) || !read_metadata(op, fd, &source, metadata)) {
        return false;
    }
    if (!is_expected(op, "x-amz-copy-source-", &source) ||
        is_known(op, "x-amz-copy-source-", &source)) {
        return condition_failed(op);
    }
    const char *range = s3_request_header(op, "x-amz-copy-source-range");
    struct span span = {0, source.size};
    if (range && (!parse_range(range, source.size, &span) || span.len == 0 ||
                  span.len > source.size - span.offset)) {
        return s3_request_fail(op, 400, "InvalidArgument",
                               "'%s' is not a range within the source's %" PRId64 " bytes", range,
                               source.size);
    }
    /* We never write in place, but another program may. */
    struct error err;
    return fd < 0 ||
           (draft_append(&op->draft, fd, span.offset, span.len, &op->progress, &err) &&
            folder_describe(fd, source.etag, &source, &err)) ||
           s3_objects_write_failed(op, &err);
}

bool s3_objects_sum_draft(struct s3_request *op, const char *algorithm)
{
    SCOPED(s3_checksums_done) struct s3_checksums sums = {0};
    enum digest_kind kind;
    struct error err;
    if (!s3_checksums_find_algorithm(algorithm, &kind)) {
        return s3_request_unsupported(op, algorithm);
    }
    s3_checksums_compute(&sums, kind);
    if (!s3_checksums_add_file(&sums, NULL, op->draft.fd, lseek(op->draft.fd, 0, SEEK_END), &err) ||
        !s3_checksums_verify(&sums, &err)) {
        return s3_objects_write_failed(op, &err);
    }
    progress_touch(&op->progress);
    s3_checksums_add_headers(&sums, 0, &op->metadata);
    return true;
}

bool s3_objects_reply_copied(struct s3_request *op, const char *root,
                             const struct store_object *object)
{
    SCOPED(buf_done) struct buf out = {0};
    s3_request_add_time(&out, "LastModified", object->modified_ms);
    s3_request_add_etag(&out, object->etag);
    s3_metadata_add_checksum_elements(&op->metadata, true, &out);
    s3_metadata_select(&op->metadata, S3_METADATA_ENCRYPTION, &op->exchange->reply.headers);
    return s3_request_reply_xml(op, root, &out);
}

/* The encryption is always the request's own. */
static bool choose_metadata(struct s3_request *op, const struct strv *of_source)
{
    const char *directive = s3_request_header(op, "x-amz-metadata-directive") ?: "COPY";
    if (str_eq(directive, "REPLACE")) {
        return s3_objects_take_metadata(op, S3_METADATA_CONTENT | S3_METADATA_ENCRYPTION);
    }
    s3_metadata_select(of_source, S3_METADATA_CONTENT, &op->metadata);
    return str_eq(directive, "COPY")
               ? s3_objects_take_metadata(op, S3_METADATA_ENCRYPTION)
               : s3_request_fail(op, 400, "InvalidArgument",
                                 "x-amz-metadata-directive must be COPY or REPLACE");
}

/* A copy has no parts, so the checksum of its source may not be its own. */
static bool sum_copy(struct s3_request *op, const struct strv *of_source)
{
    const char *algorithm = s3_request_header(op, S3_CHECKSUMS_ALGORITHM);
    for (enum digest_kind kind = 0; !algorithm && kind < DIGEST_MD5; kind++) {
        algorithm = http_header(of_source, s3_checksums_header(kind)) ? digest_name(kind) : NULL;
    }
    return !algorithm || s3_objects_sum_draft(op, algorithm);
}

bool s3_objects_copy(struct s3_request *op)
{
    SCOPED(strv_done) struct strv of_source = {0};
    struct store_object object;
    return s3_objects_draft(op, op->bucket) && s3_objects_append_source(op, &of_source) &&
           choose_metadata(op, &of_source) && sum_copy(op, &of_source) &&
           s3_objects_publish(op, &object) &&
           s3_objects_reply_copied(op, "CopyObjectResult", &object);
}

static bool delete_key(struct s3_request *op, const char *key, struct error *err)
{
    SCOPED(strv_done) struct strv keys = {0};
    strv_add_owned(&keys, xstrndup(key, strlen(key) - is_folder(key)));
    if (!is_folder(key)) {
        return store_delete(op->bucket, &keys, &op->progress, err);
    }
    if (!store_key_valid(op->bucket, keys.items[0], err)) {
        return false;
    }
    folder_prune(op->bucket, key);
    return true;
}

bool s3_objects_delete(struct s3_request *op)
{
    struct error err;
    if (s3_request_header(op, "if-match")) {
        return s3_request_unsupported(op, "a conditional delete");
    }
    return delete_key(op, op->target.path, &err) ? s3_request_reply(op, 204)
                                                 : s3_request_fail_with(op, &err);
}

static bool check_batch(struct s3_request *op)
{
    size_t count = 0;
    XML_EACH(object, op->document, "Object") {
        if (!xml_child(object, "Key") || ++count > S3_REQUEST_PAGE) {
            return s3_request_fail(op, 400, "MalformedXML",
                                   "name at most %d objects, each by its <Key>", S3_REQUEST_PAGE);
        }
        if (object->first_child != object->last_child) {
            return s3_request_unsupported(op, "deleting by version or on a condition");
        }
    }
    return true;
}

bool s3_objects_delete_many(struct s3_request *op)
{
    if (!check_batch(op)) {
        return false;
    }
    SCOPED(buf_done) struct buf out = {0};
    XML_EACH(object, op->document, "Object") {
        const char *key = xml_text(object, "Key");
        struct error err;
        if (!s3_request_may_change(op, key, &err) || !delete_key(op, key, &err)) {
            const char *code = s3_request_code(&err);
            buf_add_str(&out, "<Error>");
            xml_add_element(&out, "Key", key);
            xml_add_element(&out, "Code", code);
            xml_add_element(&out, "Message", xml_can_carry(err.text) ? err.text : code);
            buf_add_str(&out, "</Error>");
        } else if (!str_eq(xml_text(op->document, "Quiet"), "true")) {
            buf_add_str(&out, "<Deleted>");
            xml_add_element(&out, "Key", key);
            buf_add_str(&out, "</Deleted>");
        }
    }
    return s3_request_reply_xml(op, "DeleteResult", &out);
}
