/* Reading objects: all from one version, resumed where a connection broke, and checked. */
#include <inttypes.h>
#include <string.h>

#include "aws/verify.h"
#include "base/mem.h"
#include "base/str.h"
#include "store/s3_driver.h"

#define WITH_CHECKSUM "x-amz-checksum-mode: ENABLED"
#define UNKNOWN INT64_MAX

struct download {
    struct store *store;
    const char *key;
    const struct store_sink *sink;
    struct progress *progress;
    bool whole;
    int64_t start;
    int64_t offset; /* of the next byte for the sink */
    int64_t end;    /* or UNKNOWN */
    const char *pinned_etag;
    struct store_object object;
    struct verifier verifier;
};

static void download_done(struct download *download)
{
    verifier_done(&download->verifier);
}

static int64_t header_number(const struct strv *headers, const char *name)
{
    int64_t number;
    return str_to_int(http_header(headers, name) ?: "", 0, INT64_MAX, &number) ? number : UNKNOWN;
}

static bool describe(const struct strv *headers, struct store_object *ret_object, struct error *err)
{
    struct store_object object = {
        .size = header_number(headers, "content-length"),
        .modified_ms = http_header_time_ms(headers, "last-modified"),
    };
    if (!s3_set_etag(&object, http_header(headers, "etag"), err)) {
        return false;
    }
    struct verify_claim claim;
    if (verify_find_claim(headers, false, &claim) && claim.parts == 0 &&
        digest_parse_crc(claim.kind, claim.value, &object.crc)) {
        object.crc_kind = digest_crc(claim.kind);
    }
    *ret_object = object;
    return true;
}

bool s3_changed(struct error *err)
{
    return error_set(err, ERROR_CONFLICT, "another writer has changed it");
}

/* The size of one of the parts that the object was uploaded in, or 0 if the store does not say.
 * SeaweedFS does not, which is as well: the ETags of the parts that it copies are not MD5s. */
static int64_t part_size(const struct download *download, int64_t number)
{
    SCOPED(bucket_call_done) struct bucket_call call = {.method = "HEAD"};
    struct error ignored;
    buf_printf(&call.query, "partNumber=%" PRId64, number);
    strv_addf(&call.headers, "if-match: \"%s\"", download->object.etag);
    (void)s3_call(download->store, download->key, &call, download->progress, &ignored);
    int64_t size = header_number(&call.response.headers, "content-length");
    return call.response.status != 206 || size == UNKNOWN ? 0 : size;
}

/* A checksum of parts is followed on the guess that they are all as long as the first. */
static void start_verifying(struct download *download, const struct strv *headers)
{
    struct bucket_settings settings;
    struct verify_claim claim;
    struct error ignored;
    int64_t size = download->object.size;
    verifier_done(&download->verifier);
    if (!bucket_settings(s3_of(download->store)->bucket, &settings, &ignored) ||
        !verify_find_claim(headers, settings.trust_etag, &claim)) {
        return;
    }
    int64_t first = claim.parts > 0 ? part_size(download, 1) : size;
    if (claim.parts == 0 || (first > 0 && (size - 1) / first + 1 == claim.parts)) {
        verifier_init(&download->verifier, &claim, first);
    }
}

/* A mismatch means nothing if that guess was wrong. */
static bool finish_verifying(struct download *download, struct error *err)
{
    struct verifier *verifier = &download->verifier;
    if (verifier_finish(verifier, err)) {
        return true;
    }
    for (int64_t number = 2; number < verifier->claim.parts; number++) {
        int64_t size = part_size(download, number);
        if (size > 0 && size != verifier->part_size) {
            return true;
        }
    }
    return false;
}

static void on_prepare(void *arg, struct strv *headers)
{
    const struct download *download = arg;
    if (download->whole && download->offset == 0) {
        strv_add(headers, WITH_CHECKSUM);
    } else if (download->end == UNKNOWN) {
        strv_addf(headers, "range: bytes=%" PRId64 "-", download->offset);
    } else {
        strv_addf(headers, "range: bytes=%" PRId64 "-%" PRId64, download->offset,
                  download->end - 1);
    }
    if (download->pinned_etag) {
        strv_addf(headers, "if-match: \"%s\"", download->pinned_etag);
    }
}

/* "bytes FIRST-LAST/SIZE" */
static bool parse_range(const char *text, int64_t *ret_first, int64_t *ret_size)
{
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, text ?: "", " -/");
    return words.len == 4 && str_to_int(words.items[1], 0, INT64_MAX, ret_first) &&
           str_to_int(words.items[3], 0, INT64_MAX, ret_size);
}

static bool on_accept(void *arg, const struct http_response *response, struct error *err)
{
    struct download *download = arg;
    const struct strv *headers = &response->headers;
    struct store_object object;
    int64_t first = 0;
    if (!describe(headers, &object, err)) {
        return false;
    }
    if (download->pinned_etag && !str_eq(object.etag, download->pinned_etag)) {
        return s3_changed(err);
    }
    if ((response->status == 206 &&
         !parse_range(http_header(headers, "content-range"), &first, &object.size)) ||
        first != download->offset) {
        return error_set(err, ERROR_INVALID, "the store did not send the range that was asked for");
    }
    if (download->offset == download->start) {
        download->object = object;
        if (download->whole) {
            start_verifying(download, headers);
        }
    }
    return true;
}

static bool on_write(void *arg, const char *data, size_t len, struct error *err)
{
    struct download *download = arg;
    const struct store_sink *sink = download->sink;
    if ((int64_t)len > download->end - download->offset) {
        return error_set(err, ERROR_INVALID, "the store sent more than was asked for");
    }
    if (!sink->write(sink->arg, data, len, download->offset, err)) {
        return false;
    }
    verifier_add(&download->verifier, data, len);
    download->pinned_etag = download->object.etag;
    download->offset += (int64_t)len;
    progress_advance(download->progress, (int64_t)len);
    return true;
}

static bool receive(struct download *download, struct bucket_call *call, struct error *err)
{
    struct bucket_receiver receiver = {on_prepare, on_accept, on_write, download};
    *call = (struct bucket_call){.method = "GET", .receiver = &receiver};
    call->expected_bytes = download->end == UNKNOWN ? 0 : download->end - download->offset;
    bool ok = s3_call(download->store, download->key, call, download->progress, err);
    call->receiver = NULL;
    return ok;
}

static bool discard(void *arg, const void *data, size_t len, int64_t offset, struct error *err)
{
    (void)data, (void)offset, (void)err;
    struct progress *progress = arg;
    progress_advance(progress, -(int64_t)len);
    return true;
}

/* The answer to a HEAD has no body, so a missing key looks like a missing bucket, and an expired
 * token like a wrong region. A GET of one byte gives the reason, and corrects what can be. */
static bool explain_head(struct store *store, const char *key, struct progress *progress,
                         struct error *err)
{
    struct store_sink sink = {discard, progress};
    struct download probe = {
        .store = store, .key = key, .sink = &sink, .progress = progress, .end = 1};
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    return receive(&probe, &call, err) || call.response.status == 416;
}

/* Leaves the headers in `call`. */
static bool head(struct store *store, const char *key, struct bucket_call *call,
                 struct progress *progress, struct store_object *ret_object, struct error *err)
{
    for (int round = 0;; round++) {
        bucket_call_done(call);
        *call = (struct bucket_call){.method = "HEAD"};
        strv_add(&call->headers, WITH_CHECKSUM);
        if (s3_call(store, key, call, progress, err)) {
            return describe(&call->response.headers, ret_object, err) &&
                   (ret_object->size != UNKNOWN ||
                    error_set(err, ERROR_INVALID, "the answer has no Content-Length"));
        }
        int status = call->response.status;
        if (round == 2 || *call->code || status < 300 || status >= 500 ||
            err->kind == ERROR_TRANSIENT || !explain_head(store, key, progress, err)) {
            return false;
        }
    }
}

bool s3_stat(struct store *store, const char *key, struct progress *progress,
             struct store_object *ret_object, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    return head(store, key, &call, progress, ret_object, err);
}

bool s3_stat_generation(struct store *store, const char *key, struct progress *progress,
                        struct store_object *ret_object, int64_t *ret_generation, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    if (!head(store, key, &call, progress, ret_object, err)) {
        return false;
    }
    int64_t generation = header_number(&call.response.headers, S3_GENERATION_HEADER);
    *ret_generation = generation == UNKNOWN ? 0 : generation;
    return true;
}

bool s3_head(struct store *store, const char *key, struct progress *progress,
             struct store_object *ret_object, struct error *err)
{
    return s3_stat(store, key, progress, ret_object, err) || s3_fail(store, "read", key, err);
}

/* HTTP cannot ask for no bytes, so a range that is empty or starts at the end takes a HEAD. */
static bool get_nothing(struct download *download, struct error *err)
{
    struct store_object object;
    if (!s3_stat(download->store, download->key, download->progress, &object, err)) {
        return false;
    }
    if (download->pinned_etag && !str_eq(object.etag, download->pinned_etag)) {
        return s3_changed(err);
    }
    download->object = object;
    return download->offset <= object.size ||
           error_set(err, ERROR_INVALID, "the range is outside the object");
}

static bool get(struct download *download, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    if (download->offset < 0 || download->end < download->offset) {
        return error_set(err, ERROR_INVALID, "the range is outside the object");
    }
    if (download->offset == download->end) {
        return get_nothing(download, err);
    }
    if (!receive(download, &call, err)) {
        if (call.response.status != 416) {
            return call.response.status == 412 ? s3_changed(err) : false;
        }
        if (!get_nothing(download, err)) {
            return false;
        }
    }
    struct store_object *object = &download->object;
    if (object->size == UNKNOWN) {
        object->size = download->offset;
    }
    if (download->offset != MIN(download->end, object->size)) {
        return error_set(err, ERROR_CORRUPT, "the store sent fewer bytes than it has");
    }
    return finish_verifying(download, err);
}

bool s3_get(struct store *store, const char *key, const struct store_range *range,
            const struct store_sink *sink, struct progress *progress,
            struct store_object *ret_object, struct error *err)
{
    SCOPED(download_done)
    struct download download = {
        .store = store,
        .key = key,
        .sink = sink,
        .progress = progress,
        .whole = !range,
        .end = UNKNOWN,
    };
    if (range) {
        download.start = download.offset = range->offset;
        download.pinned_etag = range->etag;
        if (__builtin_add_overflow(range->offset, range->len, &download.end)) {
            download.end = UNKNOWN;
        }
    }
    if (!get(&download, err)) {
        return s3_fail(store, "read", key, err);
    }
    *ret_object = download.object;
    return true;
}

struct read_back {
    const struct store_source *copy;
    struct progress *progress;
};

static bool read_back(void *arg, void *data, size_t len, int64_t offset, struct error *err)
{
    const struct read_back *back = arg;
    if (!back->copy->read(back->copy->arg, data, len, offset, err)) {
        return false;
    }
    progress_touch(back->progress);
    return progress_check(back->progress, err);
}

static bool verify(struct download *download, const struct store_object *object,
                   const struct store_source *copy, struct error *err)
{
    SCOPED(bucket_call_done) struct bucket_call call = {0};
    if (!head(download->store, download->key, &call, download->progress, &download->object, err)) {
        return false;
    }
    if (!str_eq(download->object.etag, object->etag)) {
        return s3_changed(err);
    }
    start_verifying(download, &call.response.headers);
    struct read_back back = {copy, download->progress};
    return verifier_read(&download->verifier, object->size, read_back, &back, err) &&
           finish_verifying(download, err);
}

bool s3_verify(struct store *store, const char *key, const struct store_object *object,
               const struct store_source *copy, struct progress *progress, struct error *err)
{
    SCOPED(download_done)
    struct download download = {.store = store, .key = key, .progress = progress};
    return verify(&download, object, copy, err) || s3_fail(store, "read", key, err);
}
