/* Writing objects: whole, and in parts. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "aws/digest.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "store/s3_upload.h"
#include "store/unfinished.h"

#define ABORT_TIMEOUT_MS SECOND_MS

static struct payload payload_from(const struct store_source *source, int64_t offset, int64_t len,
                                   bool with_crc)
{
    return (struct payload){.read = source->read,
                            .arg = source->arg,
                            .start = offset,
                            .len = len,
                            .with_crc = with_crc};
}

static bool best_checksum(struct store *store, enum s3_checksum *ret_checksum, struct error *err)
{
    struct bucket_settings settings;
    if (!bucket_settings(s3_of(store)->bucket, &settings, err)) {
        return false;
    }
    *ret_checksum = settings.trailers ? s3_of(store)->checksum : S3_MD5;
    return true;
}

/* Records that the store takes no checksum that is better than this one. */
static void settle_for(struct store *store, enum s3_checksum checksum)
{
    enum s3_checksum known = s3_of(store)->checksum;
    while (known < checksum &&
           !atomic_compare_exchange_weak(&s3_of(store)->checksum, &known, checksum)) {
    }
}

/* Whether a call may have been refused for its kind of checksum. Stores agree on no way of saying
 * so, and Google blames the signature. Only a try with another kind can tell. */
static bool checksum_is_suspect(struct store *store, const struct bucket_call *call)
{
    int status = call->response.status;
    return (status == 400 || status == 411 || status == 501 ||
            str_eq(call->code, "SignatureDoesNotMatch")) &&
           !call->response.interrupted && !s3_is_amazon(store);
}

/* The same for a payload's CRC. A store that reports a mismatch has understood it. */
static bool trailer_is_suspect(struct store *store, const struct bucket_call *call)
{
    return call->payload->with_crc && !s3_of(store)->framing_proven &&
           !str_eq(call->code, "BadDigest") && !str_eq(call->code, "XAmzContentChecksumMismatch") &&
           checksum_is_suspect(store, call);
}

/* Compares the CRC that the store says it got, if it says, with the one that was sent. */
static bool check_echo(struct store *store, const char *echo, uint32_t crc32c, struct error *err)
{
    uint64_t stored;
    if (!echo || !digest_parse_crc(DIGEST_CRC32C, echo, &stored)) {
        return true;
    }
    s3_of(store)->framing_proven = true;
    return stored == crc32c ||
           error_set(err, ERROR_CORRUPT,
                     "the upload arrived corrupt: its CRC32C checksum is %s, but the store has %s",
                     digest_format_crc32c(crc32c).text, echo);
}

/* A store that does not know the aws-chunked framing may keep it as part of the object. So one that
 * has never echoed a checksum has an object measured. */
static bool check_framing(struct store *store, const char *key, const struct store_object *sent,
                          struct progress *progress, struct error *err)
{
    struct store_object stored;
    if (s3_of(store)->framing_proven) {
        return true;
    }
    if (!s3_stat(store, key, progress, &stored, err)) {
        return err->kind == ERROR_DENIED || err->kind == ERROR_NOT_FOUND;
    }
    if (!str_eq(stored.etag, sent->etag)) {
        return true;
    }
    if (stored.size != sent->size) {
        settle_for(store, S3_MD5);
        return error_set(err, ERROR_CORRUPT,
                         "the store kept %" PRId64 " bytes for %" PRId64 "; if it takes no "
                         "checksums, set AWS_REQUEST_CHECKSUM_CALCULATION=when_required",
                         stored.size, sent->size);
    }
    s3_of(store)->framing_proven = true;
    return true;
}

bool s3_describe_written(const struct bucket_call *call, int64_t size, struct store_object *object,
                         struct error *err)
{
    const struct strv *headers = &call->response.headers;
    *object = (struct store_object){.size = size};
    if (!wire_parse_time(xml_text(call->answer, "LastModified"), &object->modified_ms)) {
        object->modified_ms = http_header_time_ms(headers, "date");
    }
    return s3_set_etag(object, xml_text(call->answer, "ETag") ?: http_header(headers, "etag"), err);
}

/* Sends an object or a part. */
static bool send_payload(struct store *store, const char *key, struct bucket_call *call,
                         struct progress *progress, struct store_receipt *receipt,
                         struct error *err)
{
    if (!s3_call(store, key, call, progress, err)) {
        return false;
    }
    const char *echo = http_header(&call->response.headers, PAYLOAD_TRAILER);
    receipt->crc32c = call->payload->crc32c;
    return check_echo(store, call->payload->framed ? echo : NULL, receipt->crc32c, err) &&
           s3_describe_written(call, call->payload->len, &receipt->object, err);
}

static bool is_for_google(const struct s3_write *write)
{
    return write->condition && str_starts(write->condition, "x-goog-");
}

enum outcome { WRITTEN, FAILED, TRAILER_REFUSED, FRAMING_KEPT };

static enum outcome write_with(struct store *store, struct s3_write *write, bool with_crc,
                               struct progress *progress, struct error *err)
{
    struct payload payload = payload_from(write->source, 0, write->size, with_crc);
    SCOPED(bucket_call_done)
    struct bucket_call call = {.method = "PUT", .creates = true, .payload = &payload};
    if (write->condition) {
        strv_add(&call.headers, write->condition);
        call.for_google = is_for_google(write);
    }
    bool ok = send_payload(store, write->key, &call, progress, &write->receipt, err);
    write->receipt.was_repeated |= call.tries > 1;
    write->is_google = http_header(&call.response.headers, S3_GENERATION_HEADER);
    if (!ok) {
        if (write->condition && str_eq(call.code, "NoSuchKey")) {
            err->kind = ERROR_CONFLICT;
        }
        return trailer_is_suspect(store, &call) ? TRAILER_REFUSED : FAILED;
    }
    if (payload.framed &&
        !check_framing(store, write->key, &write->receipt.object, progress, err)) {
        return err->kind == ERROR_CORRUPT ? FRAMING_KEPT : FAILED;
    }
    return WRITTEN;
}

/* A write with a condition is never the one that shows whether a store knows the framing. If the
 * store kept the framing, the condition would no longer hold for a second try. */
static bool may_have_trailer(struct store *store, const struct s3_write *write)
{
    bool is_safe = !write->condition || s3_of(store)->framing_proven || s3_is_amazon(store);
    return is_safe && write->size > 0 && !is_for_google(write);
}

bool s3_write(struct store *store, struct s3_write *write, struct progress *progress,
              struct error *err)
{
    enum s3_checksum checksum;
    if (!best_checksum(store, &checksum, err)) {
        return false;
    }
    bool with_crc = checksum != S3_MD5 && may_have_trailer(store, write);
    enum outcome outcome = write_with(store, write, with_crc, progress, err);
    if (outcome == WRITTEN || outcome == FAILED) {
        return outcome == WRITTEN;
    }
    if (outcome == FRAMING_KEPT) {
        progress_advance(progress, -write->size);
    }
    if (write_with(store, write, false, progress, err) != WRITTEN) {
        return false;
    }
    settle_for(store, S3_MD5);
    return true;
}

bool s3_upload_start(struct store *store, const char *key, enum s3_checksum checksum,
                     struct progress *progress, struct store_upload **ret_upload, bool *try_plainer,
                     struct error *err)
{
    SCOPED(bucket_call_done)
    struct bucket_call call = {
        .method = "POST", .creates = true, .answer_name = "InitiateMultipartUploadResult"};
    wire_add_param(&call.query, "uploads", "");
    if (checksum != S3_MD5) {
        strv_add(&call.headers, "x-amz-checksum-algorithm: CRC32C");
    }
    if (checksum == S3_CRC_OF_WHOLE) {
        strv_add(&call.headers, "x-amz-checksum-type: FULL_OBJECT");
    }
    SCOPED(freep) char *note = unfinished_note(store, key);
    if (!s3_call(store, key, &call, progress, err)) {
        *try_plainer = checksum != S3_MD5 && checksum_is_suspect(store, &call);
        return false;
    }
    const char *id = xml_text(call.answer, "UploadId");
    if (str_empty(id)) {
        return error_set(err, ERROR_INVALID, "the answer has no UploadId");
    }
    struct s3_upload *upload = xmalloc(sizeof(*upload));
    *upload = (struct s3_upload){
        .upload = {store},
        .key = xstrdup(key),
        .id = xstrdup(id),
        .note = call.tries == 1 ? TAKE(note) : NULL, /* another try may have begun one too */
        .checksum = checksum,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    *ret_upload = &upload->upload;
    return true;
}

bool s3_upload_begin(struct store *store, const char *key, struct progress *progress,
                     struct store_upload **ret_upload, struct error *err)
{
    enum s3_checksum checksum = S3_MD5;
    for (bool again = best_checksum(store, &checksum, err); again; checksum++) {
        again = false;
        if (s3_upload_start(store, key, checksum, progress, ret_upload, &again, err)) {
            settle_for(store, checksum);
            return true;
        }
    }
    return s3_fail(store, "write", key, err);
}

void s3_upload_address_part(struct bucket_call *call, const struct s3_upload *upload, int number)
{
    buf_printf(&call->query, "partNumber=%d", number);
    wire_add_param(&call->query, "uploadId", upload->id);
}

void s3_upload_record_part(struct s3_upload *upload, int number,
                           const struct store_receipt *receipt)
{
    pthread_mutex_lock(&upload->lock);
    while (upload->parts.len < (size_t)number) {
        VEC_PUSH(&upload->parts, (struct s3_part){0});
    }
    struct s3_part *part = &upload->parts.items[number - 1];
    free(part->etag);
    *part = (struct s3_part){xasprintf("\"%s\"", receipt->object.etag), receipt->object.size,
                             receipt->crc32c};
    pthread_mutex_unlock(&upload->lock);
}

static enum outcome send_part(struct s3_upload *upload, int number, struct payload payload,
                              struct progress *progress, struct error *err)
{
    struct store *store = upload->upload.store;
    struct store_receipt receipt;
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "PUT", .payload = &payload};
    s3_upload_address_part(&call, upload, number);
    if (!send_payload(store, upload->key, &call, progress, &receipt, err)) {
        return trailer_is_suspect(store, &call) ? TRAILER_REFUSED : FAILED;
    }
    upload->framed |= payload.framed;
    s3_upload_record_part(upload, number, &receipt);
    return WRITTEN;
}

/* A store that knows no CRCs may ignore the request for them as an upload begins, and refuse only
 * the parts. */
bool s3_upload_part(struct store_upload *base, int number, const struct store_source *source,
                    int64_t offset, int64_t len, struct progress *progress, struct error *err)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    struct payload payload = payload_from(source, offset, len, upload->checksum != S3_MD5);
    enum outcome outcome = send_part(upload, number, payload, progress, err);
    if (outcome == TRAILER_REFUSED) {
        payload.with_crc = false;
        outcome = send_part(upload, number, payload, progress, err);
        if (outcome == WRITTEN) {
            upload->checksum = S3_MD5;
        }
    }
    return outcome == WRITTEN || s3_fail(base->store, "write", upload->key, err);
}

/* Writes the list of parts into the call, and their sum into `total`. */
static bool list_parts(const struct s3_upload *upload, struct bucket_call *call,
                       struct store_receipt *total, struct error *err)
{
    struct buf *document = &call->document;
    *total = (struct store_receipt){0};
    buf_add_str(document, "<CompleteMultipartUpload>");
    for (size_t i = 0; i < MAX(upload->parts.len, 1); i++) {
        if (i == upload->parts.len || !upload->parts.items[i].etag) {
            return error_set(err, ERROR_INVALID, "part %zu was never sent", i + 1);
        }
        const struct s3_part *part = &upload->parts.items[i];
        buf_printf(document, "<Part><PartNumber>%zu</PartNumber>", i + 1);
        xml_add_element(document, "ETag", part->etag);
        if (upload->checksum != S3_MD5) {
            xml_add_element(document, "ChecksumCRC32C", digest_format_crc32c(part->crc32c).text);
        }
        buf_add_str(document, "</Part>");
        total->crc32c = crc32c_join(total->crc32c, part->crc32c, part->len);
        total->object.size += part->len;
    }
    buf_add_str(document, "</CompleteMultipartUpload>");
    /* MinIO miscounts the CRC of nothing. */
    if (upload->checksum == S3_CRC_OF_WHOLE && total->object.size > 0) {
        strv_addf(&call->headers, PAYLOAD_TRAILER ": %s", digest_format_crc32c(total->crc32c).text);
        strv_add(&call->headers, "x-amz-checksum-type: FULL_OBJECT");
        strv_addf(&call->headers, "x-amz-mp-object-size: %" PRId64, total->object.size);
    }
    return true;
}

/* The ETag that S3 gives an unencrypted object of these parts: the MD5 of their MD5s. */
static char *etag_of_parts(const struct s3_upload *upload)
{
    SCOPED(digest_done) struct digest digest = {0};
    digest_init(&digest, DIGEST_MD5);
    VEC_EACH(part, &upload->parts) {
        for (const char *hex = part->etag + 1; hex[0] && hex[1]; hex += 2) {
            unsigned char byte = (unsigned char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16);
            digest_add(&digest, &byte, 1);
        }
    }
    return xasprintf("%s-%zu", digest_hex(digest_finish(&digest)).text, upload->parts.len);
}

/* Whether the upload is gone because an earlier try, whose answer was lost, completed it. */
static bool already_complete(const struct s3_upload *upload, struct progress *progress,
                             struct store_receipt *total)
{
    struct store_object found;
    struct error ignored;
    if (!s3_stat(upload->upload.store, upload->key, progress, &found, &ignored) ||
        found.size != total->object.size) {
        return false;
    }
    SCOPED(freep) char *etag = etag_of_parts(upload);
    total->object = found;
    return str_eq(found.etag, etag) ||
           (upload->checksum != S3_MD5 && found.crc_kind == CRC_32C && found.crc == total->crc32c);
}

bool s3_upload_finish(struct s3_upload *upload, struct progress *progress,
                      struct store_receipt *total, struct error *err)
{
    struct store *store = upload->upload.store;
    SCOPED(bucket_call_done)
    struct bucket_call call = {
        .method = "POST", .slow = true, .answer_name = "CompleteMultipartUploadResult"};
    wire_add_param(&call.query, "uploadId", upload->id);
    if (!list_parts(upload, &call, total, err)) {
        return false;
    }
    if (!s3_call(store, upload->key, &call, progress, err)) {
        /* The store may have taken the request for a CRC of the whole as one for CRCs of parts. */
        if (upload->checksum == S3_CRC_OF_WHOLE && checksum_is_suspect(store, &call)) {
            upload->checksum = S3_CRC_OF_PARTS;
            return s3_upload_finish(upload, progress, total, err);
        }
        /* Cloudflare's R2 is documented to take only parts of one size. */
        if (upload->has_copies && call.response.status == 400 && err->kind != ERROR_CORRUPT) {
            s3_of(store)->refuses_part_copies = true;
        }
        upload->vanished = str_eq(call.code, "NoSuchUpload");
        upload->completed = upload->vanished && already_complete(upload, progress, total);
        return upload->completed;
    }
    upload->completed = true;
    return s3_describe_written(&call, total->object.size, &total->object, err) &&
           (!upload->framed || check_framing(store, upload->key, &total->object, progress, err));
}

bool s3_upload_complete(struct store_upload *base, struct progress *progress,
                        struct store_receipt *ret_receipt, struct error *err)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    struct store_receipt total = {0};
    if (!s3_upload_finish(upload, progress, &total, err)) {
        return s3_fail(base->store, "write", upload->key, err);
    }
    if (!upload->has_copies) {
        settle_for(base->store, upload->checksum);
    }
    *ret_receipt = total;
    return true;
}

static bool give_up(const struct s3_upload *upload)
{
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "DELETE", .once = true};
    struct progress progress;
    struct error ignored;
    progress_init(&progress, ABORT_TIMEOUT_MS);
    wire_add_param(&call.query, "uploadId", upload->id);
    return s3_call(upload->upload.store, upload->key, &call, &progress, &ignored);
}

void s3_upload_free(struct store_upload *base)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    if ((upload->completed || give_up(upload)) && upload->note) {
        unlink(upload->note);
    }
    VEC_EACH(part, &upload->parts) {
        free(part->etag);
    }
    free(upload->parts.items);
    free(upload->key);
    free(upload->id);
    free(upload->note);
    free(upload);
}
