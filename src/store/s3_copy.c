/* Copying inside the store: whole objects, and single parts of an upload. */
#include <inttypes.h>
#include <string.h>

#include "aws/digest.h"
#include "aws/retry.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "store/s3_upload.h"
#include "store/transfer.h"

/* S3 copies 5 GB in one request, but in silence. Parts show progress, and go side by side. */
#define COPY_PART_BYTES (128 * MIB)

enum { COPY_TRIES = 16, PART_TRIES = 4 };

struct copy {
    struct store *store;
    const char *from;
    const struct store_object *source;
    const char *to;
    struct progress *progress;
    int64_t part_size;
    bool pinned; /* each request names the source's version */
    struct s3_upload *upload;
};

static bool send_copy(const struct copy *copy, struct bucket_call *call, int64_t len,
                      struct store_object *object, struct error *err)
{
    SCOPED(freep) char *from = s3_full_key(copy->store, copy->from);
    struct buf header = {0};
    buf_printf(&header, "x-amz-copy-source: /%s/", s3_of(copy->store)->bucket_name);
    wire_add_encoded(&header, from, "/");
    strv_add_owned(&call->headers, buf_take(&header));
    if (copy->pinned) {
        strv_addf(&call->headers, "x-amz-copy-source-if-match: \"%s\"", copy->source->etag);
    }
    call->method = "PUT";
    call->slow = true;
    return s3_call(copy->store, copy->to, call, copy->progress, err) &&
           s3_describe_written(call, len, object, err);
}

/* Makes a range of the source a part of the upload. The answer is left in `call`. */
static bool copy_range(const struct copy *copy, int number, int64_t offset, int64_t len,
                       struct bucket_call *call, struct store_receipt *receipt, struct error *err)
{
    call->answer_name = "CopyPartResult";
    s3_upload_address_part(call, copy->upload, number);
    /* Amazon is documented to copy a range only from an object of more than 5 MB. */
    if (len < copy->source->size) {
        strv_addf(&call->headers, "x-amz-copy-source-range: bytes=%" PRId64 "-%" PRId64, offset,
                  offset + len - 1);
    }
    if (!send_copy(copy, call, len, &receipt->object, err)) {
        copy->upload->vanished |= str_eq(call->code, "NoSuchUpload");
        return false;
    }
    s3_upload_record_part(copy->upload, number, receipt);
    return true;
}

static bool copy_part(struct store_upload *upload, int number, const struct transfer_part *part,
                      void *copy, struct progress *progress, struct error *err)
{
    (void)upload, (void)progress;
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    return copy_range(copy, number, part->origin_offset, part->len, &call,
                      &(struct store_receipt){0}, err);
}

static bool source_unchanged(const struct copy *copy, struct error *err)
{
    struct store_object found;
    return s3_stat(copy->store, copy->from, copy->progress, &found, err) &&
           (str_eq(found.etag, copy->source->etag) || s3_changed(err));
}

/* Hosts that share a prefix copy to the same keys, and one that leaves may abort all uploads of a
 * key: see unfinished.h. */
static bool copy_in_parts(struct copy *copy, struct store_receipt *total, struct error *err)
{
    size_t count = (size_t)((copy->source->size - 1) / copy->part_size + 1);
    SCOPED(freep) struct transfer_part *parts = xcalloc(count, sizeof(*parts));
    for (size_t i = 0; i < count; i++) {
        int64_t at = (int64_t)i * copy->part_size;
        parts[i] = (struct transfer_part){at, MIN(copy->part_size, copy->source->size - at),
                                          copy->from, at};
    }
    struct transfer_plan plan = {parts, count, .copy = copy_part, .arg = copy};
    for (int tries = 1;; tries++) {
        SCOPED(store_upload_freep) struct store_upload *upload = NULL;
        if (!s3_upload_start(copy->store, copy->to, S3_MD5, copy->progress, &upload, &(bool){false},
                             err)) {
            return false;
        }
        copy->upload = (struct s3_upload *)upload;
        bool ok = transfer_parts(upload, &plan, copy->progress, err) &&
                  (copy->pinned || source_unchanged(copy, err)) &&
                  s3_upload_finish(copy->upload, copy->progress, total, err);
        if (ok || !copy->upload->vanished || tries == COPY_TRIES) {
            return ok;
        }
    }
}

static bool copy_whole(const struct copy *copy, struct store_receipt *total, struct error *err)
{
    SCOPED(bucket_call_done)
    struct bucket_call call = {.creates = true, .answer_name = "CopyObjectResult"};
    return send_copy(copy, &call, copy->source->size, &total->object, err);
}

static bool copy_object(struct copy *copy, struct store_receipt *total, struct error *err)
{
    if (copy->source->size <= copy->part_size && copy->pinned) {
        return copy_whole(copy, total, err);
    }
    /* Google copies no parts, but a whole object of any size. */
    return copy_in_parts(copy, total, err) ||
           (err->kind == ERROR_INVALID && copy->pinned && copy_whole(copy, total, err));
}

/* SeaweedFS calls a missing source a bad argument, and fails the condition on any source that was
 * uploaded in parts. So look for ourselves, and then copy in parts, checking before they show. */
static bool copy_despite(struct copy *copy, struct store_receipt *total, struct error *err)
{
    struct error refusal = *err;
    if ((refusal.kind != ERROR_CONFLICT && refusal.kind != ERROR_INVALID) ||
        !source_unchanged(copy, err)) {
        return false;
    }
    *err = refusal;
    copy->pinned = false;
    return refusal.kind == ERROR_CONFLICT && copy->source->size > 0 &&
           copy_object(copy, total, err);
}

bool s3_copy(struct store *store, const char *from, const struct store_object *source,
             const char *to, struct progress *progress, struct store_object *ret_object,
             struct error *err)
{
    int64_t part_size = MAX(store_part_size(source->size), COPY_PART_BYTES);
    struct copy copy = {store, from, source, to, progress, part_size, .pinned = true};
    struct store_receipt total = {0};
    if (!copy_object(&copy, &total, err) && !copy_despite(&copy, &total, err)) {
        return s3_fail(store, "copy", from, err);
    }
    *ret_object = total.object;
    return true;
}

bool s3_copies_parts(struct store *store)
{
    return !s3_of(store)->refuses_part_copies;
}

/* Tells whether the answer proves that the part has the source's bytes. Without a CRC, most stores
 * give their MD5 as the ETag; SeaweedFS does not, nor any store for bytes that KMS encrypts. */
static bool check_copied(const struct bucket_call *call, const struct store_part_copy *part,
                         const char *etag, bool *ret_is_checked, struct error *err)
{
    uint64_t crc;
    if (digest_parse_crc(DIGEST_CRC32C, xml_text(call->answer, "ChecksumCRC32C") ?: "", &crc)) {
        *ret_is_checked = true;
        return crc == part->crc32c || error_set(err, ERROR_CORRUPT, STORE_COPY_DIFFERS);
    }
    struct digest_value md5 = {0};
    const struct payload payload = {part->source->read, part->source->arg, part->offset,
                                    .len = part->len};
    if (!strchr(etag, '-') && !payload_md5(&payload, &md5, err)) {
        return false;
    }
    *ret_is_checked = md5.len > 0 && str_eq(digest_hex(md5).text, etag);
    return true;
}

/* The request names no version, since the bytes are checked, and SeaweedFS would refuse it. The
 * tries are few, because sending the bytes may work where copying them never will. */
static bool copy_for_upload(struct s3_upload *upload, int number,
                            const struct store_part_copy *part, struct progress *progress,
                            bool *ret_is_checked, bool *ret_has_crc, struct error *err)
{
    const struct copy copy = {upload->upload.store, part->from, part->base,
                              upload->key,          progress,   .upload = upload};
    for (int tries = 1;; tries++) {
        struct store_receipt receipt = {.crc32c = part->crc32c};
        SCOPED(bucket_call_done) struct bucket_call call = {.once = true};
        if (copy_range(&copy, number, part->from_offset, part->len, &call, &receipt, err)) {
            *ret_has_crc = xml_text(call.answer, "ChecksumCRC32C");
            return check_copied(&call, part, receipt.object.etag, ret_is_checked, err);
        }
        if (err->kind != ERROR_TRANSIENT || tries == PART_TRIES ||
            !progress_sleep(progress, retry_pause_ms(tries, (uint32_t)random_number()), err)) {
            return false;
        }
    }
}

/* Puts a new upload without CRCs in the place of one that has not been sent any part. */
static bool begin_anew(struct s3_upload *upload, struct progress *progress, struct error *err)
{
    SCOPED(store_upload_freep) struct store_upload *other = NULL;
    if (!s3_upload_start(upload->upload.store, upload->key, S3_MD5, progress, &other,
                         &(bool){false}, err)) {
        return false;
    }
    struct s3_upload *fresh = (struct s3_upload *)other;
    fresh->id = TAKE_AND_SET(upload->id, fresh->id);
    fresh->note = TAKE_AND_SET(upload->note, fresh->note);
    upload->checksum = S3_MD5;
    return true;
}

static bool is_refusal(const struct error *err)
{
    return err->kind == ERROR_INVALID || err->kind == ERROR_DENIED;
}

/* The first copy shows what the store can do. In an upload with CRCs, MinIO refuses it, and
 * SeaweedFS gives it none. */
static bool copy_first(struct s3_upload *upload, int number, const struct store_part_copy *part,
                       struct progress *progress, bool *ret_is_checked, struct error *err)
{
    struct s3_store *s3 = s3_of(upload->upload.store);
    bool has_crc = false;
    if (upload->checksum != S3_MD5 && !s3->copies_without_crc) {
        bool ok = copy_for_upload(upload, number, part, progress, ret_is_checked, &has_crc, err);
        if (ok ? has_crc : !is_refusal(err)) {
            return ok;
        }
    }
    if (upload->checksum != S3_MD5 && !begin_anew(upload, progress, err)) {
        return false;
    }
    if (copy_for_upload(upload, number, part, progress, ret_is_checked, &has_crc, err)) {
        s3->copies_without_crc = true;
        return true;
    }
    return false;
}

bool s3_upload_copy_part(struct store *store, struct store_upload *base, int number,
                         const struct store_part_copy *part, struct progress *progress,
                         bool *ret_is_checked, struct error *err)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    bool ok;
    if (upload->has_copies) {
        ok = copy_for_upload(upload, number, part, progress, ret_is_checked, &(bool){false}, err);
    } else {
        upload->has_copies = true;
        ok = copy_first(upload, number, part, progress, ret_is_checked, err);
    }
    const struct copy copy = {store, part->from, part->base, .progress = progress};
    if (ok) {
        progress_advance(progress, part->len);
    } else if (is_refusal(err) && source_unchanged(&copy, err)) {
        s3_of(store)->refuses_part_copies = true; /* the fault was not the source's */
    }
    return ok || s3_fail(store, "copy", part->from, err);
}
