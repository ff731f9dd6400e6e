/* Uploads in parts. Completing one reads its parts back, so it needs no stored checksum. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "server/core/server_config.h"
#include "server/s3/s3_checksums.h"
#include "server/s3/s3_metadata.h"
#include "server/s3/s3_multipart_state.h"
#include "server/s3/s3_operations.h"
#include "store/folder.h"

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

/* As in S3, only a CRC can be of the whole object, and CRC64NVME is so unless told otherwise. */
static bool choose_checksum(struct s3_request *op, struct s3_pending *upload)
{
    const char *algorithm = s3_request_header(op, S3_CHECKSUMS_ALGORITHM);
    const char *type = s3_request_header(op, S3_CHECKSUMS_TYPE);
    enum digest_kind kind;
    if (!algorithm) {
        return true;
    }
    if (!s3_checksums_find_algorithm(algorithm, &kind)) {
        return s3_request_unsupported(op, algorithm);
    }
    upload->algorithm = xstrdup(digest_name(kind));
    upload->composite = type ? str_eq(type, S3_CHECKSUMS_COMPOSITE) : kind != DIGEST_CRC64NVME;
    return !type || upload->composite ||
           (str_eq(type, S3_CHECKSUMS_FULL) && digest_crc(kind) != CRC_NONE) ||
           s3_request_fail(op, 400, "InvalidRequest",
                           "the type of a checksum must be " S3_CHECKSUMS_COMPOSITE
                           ", or for a CRC " S3_CHECKSUMS_FULL);
}

static const char *checksum_type(const struct s3_pending *upload)
{
    return upload->composite ? S3_CHECKSUMS_COMPOSITE : S3_CHECKSUMS_FULL;
}

bool s3_multipart_create(struct s3_request *op)
{
    SCOPED(store_freep) struct store *uploads = uploads_of(op);
    SCOPED(s3_pending_done) struct s3_pending upload = S3_PENDING_NONE;
    if (!s3_objects_take_metadata(op, S3_METADATA_CONTENT | S3_METADATA_ENCRYPTION) ||
        !choose_checksum(op, &upload)) {
        return false;
    }
    upload.bucket = xstrdup(op->target.bucket);
    upload.key = xstrdup(op->target.path);
    strv_extend(&upload.metadata, op->metadata.items);
    struct error err;
    if (!s3_multipart_state_create(uploads, &upload, &op->progress, &err)) {
        return s3_request_fail_with(op, &err);
    }
    struct strv *headers = &op->exchange->reply.headers;
    s3_metadata_select(&upload.metadata, S3_METADATA_ENCRYPTION, headers);
    if (upload.algorithm) {
        strv_addf(headers, S3_CHECKSUMS_ALGORITHM ": %s", upload.algorithm);
        strv_addf(headers, S3_CHECKSUMS_TYPE ": %s", checksum_type(&upload));
    }
    SCOPED(buf_done) struct buf out = {0};
    add_target(&out, op);
    xml_add_element(&out, "UploadId", upload.id);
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

/* Whether the stored part has the draft's bytes. */
static bool is_stored(struct s3_request *op, const struct store *uploads, const char *key,
                      struct store_object *ret_object)
{
    SCOPED(fd_close) int fd = -1;
    struct error ignored;
    return folder_open_object(uploads, key, NULL, &fd, ret_object, &ignored) &&
           ret_object->size == lseek(op->draft.fd, 0, SEEK_END) &&
           draft_starts_like(&op->draft, fd, ret_object->size, &op->progress);
}

/* A part that is sent again keeps its file, and so its ETag. A client that has retried may hold the
 * answer to either try, and the two may arrive at once. */
static bool store_part(struct s3_request *op, const struct store *uploads, const char *key,
                       struct store_object *ret_object, struct error *err)
{
    const struct store_condition if_new = {.absent = true};
    op->draft.label = s3_metadata_format(&op->metadata);
    return draft_publish(&op->draft, key, &if_new, &op->progress, ret_object, err) ||
           (err->kind == ERROR_CONFLICT &&
            (is_stored(op, uploads, key, ret_object) ||
             draft_publish(&op->draft, key, &(struct store_condition){0}, &op->progress, ret_object,
                           err)));
}

static bool publish_part(struct s3_request *op, struct store_object *ret_object)
{
    SCOPED(held_done) struct held held = HELD_NONE;
    int64_t number = 0;
    if (!read_number(op, s3_request_param(op, "partNumber"), &number) ||
        !hold_unfinished(op, false, &held)) {
        return false;
    }
    /* A part that was copied, or sent without a checksum, still has the upload's kind. */
    const char *algorithm = held.upload.algorithm;
    if (algorithm && op->metadata.len == 0 && !s3_objects_sum_draft(op, algorithm)) {
        return false;
    }
    s3_metadata_select(&held.upload.metadata, S3_METADATA_ENCRYPTION, &op->metadata);
    SCOPED(freep) char *key = s3_multipart_state_part_key(&held.upload, number);
    struct error err;
    return store_part(op, held.uploads, key, ret_object, &err) || s3_objects_write_failed(op, &err);
}

bool s3_multipart_put(struct s3_request *op)
{
    struct store_object part;
    return publish_part(op, &part) && s3_objects_reply_stored(op, &part);
}

bool s3_multipart_copy(struct s3_request *op)
{
    SCOPED(strv_done) struct strv unused = {0};
    struct store_object part;
    return s3_multipart_put_begin(op) && s3_objects_append_source(op, &unused) &&
           publish_part(op, &part) && s3_objects_reply_copied(op, "CopyPartResult", &part);
}

/* What the request says about the whole object: checksums of its bytes, or of its parts' checksums,
 * which S3 calls composite. */
struct totals {
    struct s3_checksums of_bytes;
    struct s3_checksums of_parts;
    int64_t size;
    size_t parts;
};

static void totals_done(struct totals *totals)
{
    s3_checksums_done(&totals->of_bytes);
    s3_checksums_done(&totals->of_parts);
}

static void expect_totals(const struct s3_request *op, const struct s3_pending *upload,
                          struct totals *totals)
{
    bool composite = str_eq(s3_request_header(op, S3_CHECKSUMS_TYPE), S3_CHECKSUMS_COMPOSITE);
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        const char *claim = s3_request_header(op, s3_checksums_header(kind));
        if (claim) {
            SCOPED(freep) char *value = xstrndup(claim, strcspn(claim, "-"));
            bool of_parts = composite || strchr(claim, '-') || digest_crc(kind) == CRC_NONE;
            s3_checksums_expect(of_parts ? &totals->of_parts : &totals->of_bytes, kind, value);
        } else if (str_eq(upload->algorithm, digest_name(kind))) {
            s3_checksums_compute(upload->composite ? &totals->of_parts : &totals->of_bytes, kind);
        }
    }
}

static void expect_listed(const struct xml *part, const struct totals *totals,
                          struct s3_checksums *sums)
{
    for (enum digest_kind kind = 0; kind < DIGEST_MD5; kind++) {
        SCOPED(freep) char *name = xasprintf("Checksum%s", digest_name(kind));
        if (xml_child(part, name)) {
            s3_checksums_expect(sums, kind, xml_text(part, name));
        } else if (totals->of_parts.kinds[kind].expected) {
            s3_checksums_compute(sums, kind);
        }
    }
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
    expect_listed(listed, totals, &sums);
    if (!s3_checksums_add_file(&sums, &totals->of_bytes, fd, part.size, &err) ||
        !draft_append(&op->draft, fd, 0, part.size, &op->progress, &err)) {
        return s3_objects_write_failed(op, &err);
    }
    if (!s3_checksums_verify(&sums, &err)) {
        return s3_request_fail(op, 400, "InvalidPart", "part %" PRId64 ": %s", number, err.text);
    }
    s3_checksums_add_values(&totals->of_parts, &sums);
    totals->size += part.size;
    totals->parts++;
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

/* Joins the parts in op->draft, and adds the object's checksum to the upload's metadata. */
static bool assemble(struct s3_request *op, struct held *held)
{
    SCOPED(totals_done) struct totals totals = {0};
    expect_totals(op, &held->upload, &totals);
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
    if (totals.parts == 0) {
        return s3_request_fail(op, 400, "MalformedXML", "list at least one part");
    }
    if (!check_totals(op, &totals)) {
        return false;
    }
    s3_checksums_add_headers(&totals.of_bytes, 0, &held->upload.metadata);
    s3_checksums_add_headers(&totals.of_parts, totals.parts, &held->upload.metadata);
    return true;
}

static bool finish(struct s3_request *op, struct held *held)
{
    struct store_object object;
    struct error err;
    if (!s3_objects_draft(op, op->bucket) || !assemble(op, held)) {
        return false;
    }
    strv_extend(&op->metadata, held->upload.metadata.items);
    if (!s3_objects_publish(op, &object)) {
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
    s3_metadata_add_checksum_elements(&held.upload.metadata, true, &out);
    s3_metadata_select(&held.upload.metadata, S3_METADATA_ENCRYPTION, &op->exchange->reply.headers);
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
    const struct store *uploads;
    struct buf out;
    size_t room;
    int64_t last; /* the number after which parts are listed */
    bool truncated;
};

/* A folder store lists in name order, which is that of the numbers. */
static bool add_part(const char *key, const struct store_object *part, void *arg, struct error *err)
{
    struct part_page *page = arg;
    int64_t number;
    if (!str_to_int(path_base(key), page->last + 1, STORE_MAX_PARTS, &number)) {
        return true;
    }
    if (page->room == 0) {
        page->truncated = true;
        return true;
    }
    SCOPED(fd_close) int fd = -1;
    SCOPED(strv_done) struct strv metadata = {0};
    struct store_object opened;
    if (!folder_open_object(page->uploads, key, NULL, &fd, &opened, err) ||
        !s3_metadata_read(fd, part->etag, &metadata, err)) {
        return false;
    }
    buf_add_str(&page->out, "<Part>");
    s3_metadata_add_checksum_elements(&metadata, false, &page->out);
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
    page.uploads = held.uploads;
    if (!store_list(held.uploads, prefix, add_part, &page, &op->progress, &err)) {
        return s3_request_fail_with(op, &err);
    }
    add_target(&page.out, op);
    xml_add_element(&page.out, "UploadId", held.upload.id);
    if (held.upload.algorithm) {
        xml_add_element(&page.out, "ChecksumAlgorithm", held.upload.algorithm);
        xml_add_element(&page.out, "ChecksumType", checksum_type(&held.upload));
    }
    s3_request_add_truncated(&page.out, page.truncated);
    s3_request_add_number(&page.out, "NextPartNumberMarker", page.last);
    return s3_request_reply_xml(op, "ListPartsResult", &page.out);
}
