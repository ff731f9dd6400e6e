/* Writing objects: whole, in parts, and as copies. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "aws/digest.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "base/vec.h"
#include "store/s3_driver.h"
#include "store/transfer.h"
#include "store/unfinished.h"

/* S3 copies 5 GB in one request, but in silence. Parts show progress, and go side by side. */
#define COPY_PART_BYTES (128 * MIB)
#define ABORT_TIMEOUT_MS SECOND_MS

enum { COPY_TRIES = 16 };

struct part {
    char *etag; /* NULL until it has been sent */
    int64_t len;
    uint32_t crc32c;
};

struct s3_upload {
    struct store_upload upload;
    char *key;
    char *id;
    char *note;                        /* to remove once it is completed or aborted; or NULL */
    _Atomic enum s3_checksum checksum; /* lowered if the store refuses it after all */
    atomic_bool framed; /* the store has accepted a part in the aws-chunked framing */
    bool completed;
    atomic_bool vanished; /* the store has said that it is not open */
    pthread_mutex_t lock; /* guards `parts` */
    VEC(struct part) parts;
};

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

static bool describe_written(const struct bucket_call *call, int64_t size,
                             struct store_object *object, struct error *err)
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
           describe_written(call, call->payload->len, &receipt->object, err);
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

/* Sets *try_plainer if the store may take the upload with a plainer checksum. */
static bool begin(struct store *store, const char *key, enum s3_checksum checksum,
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
        if (begin(store, key, checksum, progress, ret_upload, &again, err)) {
            settle_for(store, checksum);
            return true;
        }
    }
    return s3_fail(store, "write", key, err);
}

static void address_part(struct bucket_call *call, const struct s3_upload *upload, int number)
{
    buf_printf(&call->query, "partNumber=%d", number);
    wire_add_param(&call->query, "uploadId", upload->id);
}

static void record_part(struct s3_upload *upload, int number, const struct store_receipt *receipt)
{
    pthread_mutex_lock(&upload->lock);
    while (upload->parts.len < (size_t)number) {
        VEC_PUSH(&upload->parts, (struct part){0});
    }
    struct part *part = &upload->parts.items[number - 1];
    free(part->etag);
    *part = (struct part){xasprintf("\"%s\"", receipt->object.etag), receipt->object.size,
                          receipt->crc32c};
    pthread_mutex_unlock(&upload->lock);
}

static enum outcome send_part(struct s3_upload *upload, int number, struct payload payload,
                              struct progress *progress, struct error *err)
{
    struct store *store = upload->upload.store;
    struct store_receipt receipt;
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "PUT", .payload = &payload};
    address_part(&call, upload, number);
    if (!send_payload(store, upload->key, &call, progress, &receipt, err)) {
        return trailer_is_suspect(store, &call) ? TRAILER_REFUSED : FAILED;
    }
    upload->framed |= payload.framed;
    record_part(upload, number, &receipt);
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
        const struct part *part = &upload->parts.items[i];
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

static bool complete(struct s3_upload *upload, struct progress *progress,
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
            return complete(upload, progress, total, err);
        }
        upload->vanished = str_eq(call.code, "NoSuchUpload");
        upload->completed = upload->vanished && already_complete(upload, progress, total);
        return upload->completed;
    }
    upload->completed = true;
    return describe_written(&call, total->object.size, &total->object, err) &&
           (!upload->framed || check_framing(store, upload->key, &total->object, progress, err));
}

bool s3_upload_complete(struct store_upload *base, struct progress *progress,
                        struct store_receipt *ret_receipt, struct error *err)
{
    struct s3_upload *upload = (struct s3_upload *)base;
    struct store_receipt total = {0};
    if (!complete(upload, progress, &total, err)) {
        return s3_fail(base->store, "write", upload->key, err);
    }
    settle_for(base->store, upload->checksum);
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
           describe_written(call, len, object, err);
}

static bool copy_part(struct store_upload *upload, int number, const struct transfer_part *part,
                      void *arg, struct progress *progress, struct error *err)
{
    (void)upload, (void)progress;
    const struct copy *copy = arg;
    int64_t offset = part->origin_offset;
    int64_t len = part->len;
    struct store_receipt receipt = {0};
    SCOPED(bucket_call_done) struct bucket_call call = {.answer_name = "CopyPartResult"};
    address_part(&call, copy->upload, number);
    strv_addf(&call.headers, "x-amz-copy-source-range: bytes=%" PRId64 "-%" PRId64, offset,
              offset + len - 1);
    if (!send_copy(copy, &call, len, &receipt.object, err)) {
        copy->upload->vanished |= str_eq(call.code, "NoSuchUpload");
        return false;
    }
    record_part(copy->upload, number, &receipt);
    return true;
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
        if (!begin(copy->store, copy->to, S3_MD5, copy->progress, &upload, &(bool){false}, err)) {
            return false;
        }
        copy->upload = (struct s3_upload *)upload;
        bool ok = transfer_parts(upload, &plan, copy->progress, err) &&
                  (copy->pinned || source_unchanged(copy, err)) &&
                  complete(copy->upload, copy->progress, total, err);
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
