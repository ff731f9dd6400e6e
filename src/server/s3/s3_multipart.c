/* Uploads in parts. Completing one reads its parts back, so their checksums need not be kept. */
#include <inttypes.h>
#include <string.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "server/core/server_config.h"
#include "server/s3/s3_checksums.h"
#include "server/s3/s3_multipart_state.h"
#include "server/s3/s3_operations.h"
#include "store/folder.h"

#define READ_BYTES (256 * KIB)

/* The upload that a request names, locked. */
struct held {
    struct store *uploads;
    struct s3_pending upload;
};

#define HELD_NONE ((struct held){.upload = S3_PENDING_NONE})

static void held_done(struct held *held)
{
    s3_pending_done(&held->upload);
    store_free(held->uploads);
}

static struct store *uploads_of(const struct s3_request *op)
{
    return s3_multipart_state_store(op->exchange->config->store_root);
}

static bool no_such_upload(struct s3_request *op)
{
    return s3_request_fail(
        op, 404, "NoSuchUpload",
        "this key has no such upload: it was completed or aborted, or has expired");
}

static bool hold_any(struct s3_request *op, bool alone, struct held *held)
{
    struct error err;
    held->uploads = uploads_of(op);
    if (!s3_multipart_state_open(held->uploads, s3_request_param(op, "uploadId"), alone,
                                 &op->progress, &held->upload, &err)) {
        return err.kind == ERROR_NOT_FOUND ? no_such_upload(op) : s3_request_fail_with(op, &err);
    }
    return (str_eq(held->upload.bucket, op->target.bucket) &&
            str_eq(held->upload.key, op->target.path)) ||
           no_such_upload(op);
}

static bool hold_unfinished(struct s3_request *op, bool alone, struct held *held)
{
    return hold_any(op, alone, held) && (!held->upload.etag || no_such_upload(op));
}

static void add_target(struct buf *out, const struct s3_request *op)
{
    xml_add_element(out, "Bucket", op->target.bucket);
    if (*op->target.path && xml_can_carry(op->target.path)) {
        xml_add_element(out, "Key", op->target.path);
    }
}

bool s3_multipart_create(struct s3_request *op)
{
    SCOPED(store_freep) struct store *uploads = uploads_of(op);
    SCOPED(freep) char *id = NULL;
    struct error err;
    if (!s3_multipart_state_create(uploads, op->target.bucket, op->target.path, &op->progress, &id,
                                   &err)) {
        return s3_request_fail_with(op, &err);
    }
    SCOPED(buf_done) struct buf out = {0};
    add_target(&out, op);
    xml_add_element(&out, "UploadId", id);
    return s3_request_reply_xml(op, "InitiateMultipartUploadResult", &out);
}

static bool read_number(struct s3_request *op, const char *text, int64_t *ret_number)
{
    return str_to_int(text ?: "", 1, STORE_MAX_PARTS, ret_number) ||
           s3_request_fail(op, 400, "InvalidArgument", "a part's number must be from 1 to %d",
                           STORE_MAX_PARTS);
}

bool s3_multipart_put_begin(struct s3_request *op)
{
    SCOPED(held_done) struct held held = HELD_NONE;
    int64_t number;
    return read_number(op, s3_request_param(op, "partNumber"), &number) &&
           hold_unfinished(op, false, &held) && s3_objects_draft(op, held.uploads);
}

static bool publish_part(struct s3_request *op, struct store_object *ret_object)
{
    SCOPED(held_done) struct held held = HELD_NONE;
    int64_t number = 0;
    if (!read_number(op, s3_request_param(op, "partNumber"), &number) ||
        !hold_unfinished(op, false, &held)) {
        return false;
    }
    SCOPED(freep) char *key = s3_multipart_state_part_key(&held.upload, number);
    struct error err;
    return draft_publish(&op->draft, key, &(struct store_condition){0}, &op->progress, ret_object,
                         &err) ||
           s3_objects_write_failed(op, &err);
}

bool s3_multipart_put(struct s3_request *op)
{
    struct store_object part;
    return publish_part(op, &part) && s3_objects_reply_stored(op, &part);
}

bool s3_multipart_copy(struct s3_request *op)
{
    struct store_object part;
    return s3_multipart_put_begin(op) && s3_objects_append_source(op) && publish_part(op, &part) &&
           s3_objects_reply_copied(op, "CopyPartResult", &part);
}

/* What the request says about the whole object: checksums of its bytes, or of its parts' checksums,
 * which S3 calls composite. */
struct totals {
    struct s3_checksums of_bytes;
    struct s3_checksums of_parts;
    int64_t size;
};

static void totals_done(struct totals *totals)
{
    s3_checksums_done(&totals->of_bytes);
    s3_checksums_done(&totals->of_parts);
}

static void expect_totals(const struct s3_request *op, struct totals *totals)
{
    bool composite = str_eq(s3_request_header(op, "x-amz-checksum-type"), "COMPOSITE");
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        const char *claim = s3_request_header(op, s3_checksums_header(kind));
        if (claim) {
            SCOPED(freep) char *value = xstrndup(claim, strcspn(claim, "-"));
            bool of_parts = composite || strchr(claim, '-') || digest_crc(kind) == CRC_NONE;
            s3_checksums_expect(of_parts ? &totals->of_parts : &totals->of_bytes, kind, value);
        }
    }
}

static void expect_listed(const struct xml *part, struct s3_checksums *sums)
{
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        SCOPED(freep) char *name = xasprintf("Checksum%s", digest_name(kind));
        if (xml_child(part, name)) {
            s3_checksums_expect(sums, kind, xml_text(part, name));
        }
    }
}

static bool read_back(int fd, int64_t size, struct s3_checksums *sums, struct totals *totals,
                      struct error *err)
{
    if (!s3_checksums_any(sums) && !s3_checksums_any(&totals->of_bytes)) {
        return true;
    }
    SCOPED(freep) char *block = xmalloc(READ_BYTES);
    for (int64_t at = 0; at < size; at += READ_BYTES) {
        size_t len = (size_t)MIN(size - at, READ_BYTES);
        if (!fd_pread_all(fd, block, len, at, err)) {
            return false;
        }
        s3_checksums_add(sums, block, len);
        s3_checksums_add(&totals->of_bytes, block, len);
    }
    return true;
}

static bool append_part(struct s3_request *op, const struct held *held, const struct xml *listed,
                        int64_t number, struct totals *totals)
{
    SCOPED(freep) char *key = s3_multipart_state_part_key(&held->upload, number);
    SCOPED(freep) char *etag = s3_request_bare_etag(xml_text(listed, "ETag") ?: "");
    SCOPED(fd_close) int fd = -1;
    struct store_object part;
    struct error err;
    if (!folder_open_object(held->uploads, key, etag, &fd, &part, &err)) {
        return err.kind == ERROR_NOT_FOUND || err.kind == ERROR_CONFLICT
                   ? s3_request_fail(op, 400, "InvalidPart",
                                     "part %" PRId64 " was not uploaded, or has another ETag",
                                     number)
                   : s3_request_fail_with(op, &err);
    }
    SCOPED(s3_checksums_done) struct s3_checksums sums = {0};
    expect_listed(listed, &sums);
    if (!read_back(fd, part.size, &sums, totals, &err) ||
        !draft_append(&op->draft, fd, 0, part.size, &op->progress, &err)) {
        return s3_objects_write_failed(op, &err);
    }
    if (!s3_checksums_verify(&sums, &err)) {
        return s3_request_fail(op, 400, "InvalidPart", "part %" PRId64 ": %s", number, err.text);
    }
    s3_checksums_add_values(&totals->of_parts, &sums);
    totals->size += part.size;
    return true;
}

static bool check_totals(struct s3_request *op, struct totals *totals)
{
    const char *stated = s3_request_header(op, "x-amz-mp-object-size");
    int64_t size;
    if (stated && !str_to_int(stated, totals->size, totals->size, &size)) {
        return s3_request_fail(op, 400, "InvalidRequest",
                               "the parts have %" PRId64 " bytes, not %s", totals->size, stated);
    }
    struct error err;
    return (s3_checksums_verify(&totals->of_bytes, &err) &&
            s3_checksums_verify(&totals->of_parts, &err)) ||
           s3_request_fail(op, 400, "BadDigest", "%s", err.text);
}

static bool assemble(struct s3_request *op, const struct held *held)
{
    SCOPED(totals_done) struct totals totals = {0};
    expect_totals(op, &totals);
    int64_t previous = 0;
    XML_EACH(listed, op->document, "Part") {
        int64_t number = 0;
        if (!read_number(op, xml_text(listed, "PartNumber"), &number)) {
            return false;
        }
        if (number <= TAKE_AND_SET(previous, number)) {
            return s3_request_fail(op, 400, "InvalidPartOrder", "list the parts by rising number");
        }
        if (!append_part(op, held, listed, number, &totals)) {
            return false;
        }
    }
    return previous > 0 ? check_totals(op, &totals)
                        : s3_request_fail(op, 400, "MalformedXML", "list at least one part");
}

static bool finish(struct s3_request *op, struct held *held)
{
    struct store_object object;
    struct error err;
    if (!s3_objects_draft(op, op->bucket) || !assemble(op, held) ||
        !s3_objects_publish(op, &object)) {
        return false;
    }
    /* The object is there, so this is no reason to tell the client otherwise. */
    if (!s3_multipart_state_mark_complete(held->uploads, &held->upload, object.etag, &op->progress,
                                          &err)) {
        log_warning("%s", err.text);
    }
    return true;
}

/* A client whose answer was lost asks again, and gets the same one. */
bool s3_multipart_complete(struct s3_request *op)
{
    SCOPED(held_done) struct held held = HELD_NONE;
    if (!hold_any(op, true, &held) || (!held.upload.etag && !finish(op, &held))) {
        return false;
    }
    SCOPED(buf_done) struct buf out = {0};
    add_target(&out, op);
    s3_request_add_etag(&out, held.upload.etag);
    return s3_request_reply_xml(op, "CompleteMultipartUploadResult", &out);
}

bool s3_multipart_abort(struct s3_request *op)
{
    SCOPED(held_done) struct held held = HELD_NONE;
    struct error err;
    if (!hold_unfinished(op, true, &held)) {
        return false;
    }
    return s3_multipart_state_remove(held.uploads, held.upload.id, &err)
               ? s3_request_reply(op, 204)
               : s3_request_fail_with(op, &err);
}

static bool is_asked_for(const struct s3_request *op, const struct s3_pending *upload)
{
    const char *after_id = s3_request_param(op, "upload-id-marker");
    int order = strcmp(upload->key, s3_request_param(op, "key-marker") ?: "");
    return str_eq(upload->bucket, op->target.bucket) &&
           str_starts(upload->key, s3_request_param(op, "prefix") ?: "") &&
           (order > 0 || (order == 0 && !str_empty(after_id) && strcmp(upload->id, after_id) > 0));
}

static bool add_uploads(struct s3_request *op, struct buf *out, const struct s3_pendings *list,
                        size_t room)
{
    const struct s3_pending *last = NULL;
    VEC_EACH(upload, &list->all) {
        if (!is_asked_for(op, upload)) {
            continue;
        }
        if (room-- == 0) {
            s3_request_add_truncated(out, last != NULL);
            xml_add_element(out, "NextUploadIdMarker", last ? last->id : "");
            return s3_request_add_key(op, out, "NextKeyMarker", last ? last->key : "");
        }
        buf_add_str(out, "<Upload>");
        if (!s3_request_add_key(op, out, "Key", upload->key)) {
            return false;
        }
        xml_add_element(out, "UploadId", upload->id);
        s3_request_add_time(out, "Initiated", upload->created_ms);
        buf_add_str(out, "</Upload>");
        last = upload;
    }
    s3_request_add_truncated(out, false);
    return true;
}

bool s3_multipart_list(struct s3_request *op)
{
    SCOPED(store_freep) struct store *uploads = uploads_of(op);
    SCOPED(s3_pendings_done) struct s3_pendings list = {0};
    struct error err;
    if (!s3_multipart_state_list(uploads, &list, &err)) {
        return s3_request_fail_with(op, &err);
    }
    SCOPED(buf_done) struct buf out = {0};
    size_t limit = 0;
    add_target(&out, op);
    return s3_request_page_size(op, "max-uploads", &limit) &&
           s3_request_add_key(op, &out, "EncodingType", s3_request_param(op, "encoding-type")) &&
           add_uploads(op, &out, &list, limit) &&
           s3_request_reply_xml(op, "ListMultipartUploadsResult", &out);
}

struct part_page {
    struct buf out;
    size_t room;
    int64_t last; /* the number after which parts are listed */
    bool truncated;
};

/* A folder store lists in name order, which is that of the numbers. */
static bool add_part(const char *key, const struct store_object *part, void *arg, struct error *err)
{
    (void)err;
    struct part_page *page = arg;
    int64_t number;
    if (!str_to_int(path_base(key), page->last + 1, STORE_MAX_PARTS, &number)) {
        return true;
    }
    if (page->room == 0) {
        page->truncated = true;
        return true;
    }
    buf_add_str(&page->out, "<Part>");
    s3_request_add_number(&page->out, "PartNumber", number);
    s3_request_add_time(&page->out, "LastModified", part->modified_ms);
    s3_request_add_etag(&page->out, part->etag);
    s3_request_add_number(&page->out, "Size", part->size);
    buf_add_str(&page->out, "</Part>");
    page->room--;
    page->last = number;
    return true;
}

static void part_page_done(struct part_page *page)
{
    buf_done(&page->out);
}

bool s3_multipart_list_parts(struct s3_request *op)
{
    SCOPED(held_done) struct held held = HELD_NONE;
    SCOPED(part_page_done) struct part_page page = {0};
    const char *marker = s3_request_param(op, "part-number-marker") ?: "0";
    if (!hold_unfinished(op, false, &held) || !s3_request_page_size(op, "max-parts", &page.room) ||
        (!str_eq(marker, "0") && !read_number(op, marker, &page.last))) {
        return false;
    }
    SCOPED(freep) char *prefix = xasprintf("%s/", held.upload.id);
    struct error err;
    if (!store_list(held.uploads, prefix, add_part, &page, &op->progress, &err)) {
        return s3_request_fail_with(op, &err);
    }
    add_target(&page.out, op);
    xml_add_element(&page.out, "UploadId", held.upload.id);
    s3_request_add_truncated(&page.out, page.truncated);
    s3_request_add_number(&page.out, "NextPartNumberMarker", page.last);
    return s3_request_reply_xml(op, "ListPartsResult", &page.out);
}
