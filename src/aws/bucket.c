#include "aws/bucket.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "aws/credentials.h"
#include "aws/digest.h"
#include "aws/endpoint.h"
#include "aws/retry.h"
#include "base/clock.h"
#include "base/mem.h"
#include "base/random.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"

/* How long a connection may be silent before a new one is tried; it doubles each time. A write
 * gets longer, because one that was given up may still take effect after a later one. */
#define READ_SILENCE_MS (3 * SECOND_MS)
#define WRITE_SILENCE_MS (20 * SECOND_MS)
#define SLOW_SILENCE_MS (5 * MINUTE_MS)

/* A try that has moved this recently is left to go on, whatever the idle timeout. */
#define MOVING_MS SECOND_MS

#define ANSWER_LIMIT_BYTES (8 * MIB)
#define EXPECT_FROM_BYTES (256 * KIB)

/* Corrections are new regions, clocks and credentials, and damaged bodies sent again. */
enum { MAX_CORRECTIONS = 4 };

struct bucket {
    char *name;
    const struct strv *env;
    _Atomic int64_t clock_offset_ms; /* the server's clock less ours */

    pthread_mutex_t lock;     /* guards loading, and after that only `endpoint.region` */
    struct http_client *http; /* NULL until the settings are loaded */
    struct endpoint endpoint;
    struct bucket_settings settings;
    struct strv encryption; /* headers */
    bool anonymous;
};

/* A call, across its tries. */
struct effort {
    struct bucket *bucket;
    struct bucket_call *call;
    struct progress *progress;
    int corrections;
    int64_t silence_ms;
    int64_t furthest; /* the most bytes that any try has moved */
    struct aws_credentials refused;

    /* Of the current try. */
    struct aws_credentials credentials;
    char region[64];
    int64_t clock_offset_ms;
    int64_t counted; /* in the progress */
};

enum step { STEP_SUCCEED, STEP_FAIL, STEP_AGAIN, STEP_WAIT };

struct bucket *bucket_new(const char *name, const struct strv *env)
{
    struct bucket *bucket = xmalloc(sizeof(*bucket));
    *bucket = (struct bucket){.name = xstrdup(name), .env = env, .lock = PTHREAD_MUTEX_INITIALIZER};
    return bucket;
}

void bucket_free(struct bucket *bucket)
{
    if (bucket) {
        http_client_free(bucket->http);
        endpoint_done(&bucket->endpoint);
        strv_done(&bucket->encryption);
        free(bucket->name);
        free(bucket);
    }
}

static bool load_encryption(const struct aws_config *config, struct strv *headers,
                            struct error *err)
{
    const char *key = aws_config_env(config, "SPOTTER_S3_KMS_KEY_ID");
    const char *kind = aws_config_env(config, "SPOTTER_S3_SSE") ?: (key ? "aws:kms" : NULL);
    if (!kind) {
        return true;
    }
    if (!str_eq(kind, "aws:kms") && !str_eq(kind, "aws:kms:dsse") &&
        (key || !str_eq(kind, "AES256"))) {
        return error_set(err, ERROR_INVALID,
                         "SPOTTER_S3_SSE is '%s'; write aws:kms, aws:kms:dsse or, without "
                         "SPOTTER_S3_KMS_KEY_ID, AES256",
                         kind);
    }
    strv_addf(headers, "x-amz-server-side-encryption: %s", kind);
    if (key) {
        strv_addf(headers, "x-amz-server-side-encryption-aws-kms-key-id: %s", key);
    }
    return true;
}

static bool wanted(const struct aws_config *config, const char *variable, const char *key)
{
    return strcasecmp(aws_config_setting(config, variable, key) ?: "", "when_required") != 0;
}

static bool load(struct bucket *bucket, struct error *err)
{
    SCOPED(aws_config_done) struct aws_config config = {.env = bucket->env};
    endpoint_done(&bucket->endpoint);
    if (!aws_config_load(&config, err) || !endpoint_load(&bucket->endpoint, &config, "s3", err) ||
        !load_encryption(&config, &bucket->encryption, err)) {
        return false;
    }
    bucket->settings.is_amazon = !bucket->endpoint.host;
    bucket->settings.host = bucket->endpoint.host;
    bucket->settings.base = bucket->endpoint.base;
    bucket->settings.trailers =
        wanted(&config, "AWS_REQUEST_CHECKSUM_CALCULATION", "request_checksum_calculation");
    bucket->settings.trust_etag =
        wanted(&config, "AWS_RESPONSE_CHECKSUM_VALIDATION", "response_checksum_validation");
    bucket->anonymous = aws_is_true(aws_config_env(&config, "AWS_NO_SIGN_REQUEST"));
    bucket->http = http_client_new(aws_config_ca_file(&config));
    return true;
}

bool bucket_settings(struct bucket *bucket, struct bucket_settings *ret_settings, struct error *err)
{
    pthread_mutex_lock(&bucket->lock);
    bool ok = bucket->http || load(bucket, err);
    *ret_settings = bucket->settings;
    pthread_mutex_unlock(&bucket->lock);
    return ok;
}

static void forget_answer(struct bucket_call *call)
{
    http_response_done(&call->response);
    xml_free(TAKE(call->answer));
    call->code = "";
}

void bucket_call_done(struct bucket_call *call)
{
    buf_done(&call->query);
    strv_done(&call->headers);
    buf_done(&call->document);
    forget_answer(call);
}

static void count_sent(struct effort *effort, int64_t bytes)
{
    effort->progress->done_bytes += bytes - effort->counted;
    effort->counted = bytes;
}

/* Only getting further than any earlier try renews the idle timeout. Sending the same bytes again,
 * into a frozen server's buffers or to one that fails each time, does not. */
static bool on_pulse(void *arg, const struct http_pulse *pulse, struct error *err)
{
    struct effort *effort = arg;
    struct progress *progress = effort->progress;
    if (effort->call->payload) {
        count_sent(effort, MIN(pulse->delivered, effort->call->payload->len));
    }
    if (pulse->delivered + pulse->received > effort->furthest) {
        effort->furthest = pulse->delivered + pulse->received;
        progress_touch(progress);
    }
    return (pulse->idle_ms < MOVING_MS && !progress->cancelled) || progress_check(progress, err);
}

static bool on_read(void *arg, char *data, size_t len, int64_t offset, struct error *err)
{
    const struct effort *effort = arg;
    return payload_read(effort->call->payload, data, len, offset, err);
}

static bool on_accept(void *arg, const struct http_response *response, struct error *err)
{
    const struct bucket_receiver *receiver = ((struct effort *)arg)->call->receiver;
    return receiver->accept(receiver->arg, response, err);
}

static bool on_write(void *arg, const char *data, size_t len, struct error *err)
{
    const struct bucket_receiver *receiver = ((struct effort *)arg)->call->receiver;
    return receiver->write(receiver->arg, data, len, err);
}

static const char *payload_hash_header(const struct bucket_call *call)
{
    return call->for_google ? "x-goog-content-sha256" : "x-amz-content-sha256";
}

/* Adds the headers that describe the body, which are the same for every try. A payload has exactly
 * one checksum, because R2 refuses a request with two. */
static bool describe_body(struct bucket_call *call, struct error *err)
{
    struct payload *payload = call->payload;
    struct strv *headers = &call->headers;
    const char *hash_header = payload_hash_header(call);
    struct wire_text text;
    if (!payload) {
        text = digest_hex(digest_of(DIGEST_SHA256, call->document.data, call->document.len));
        strv_addf(headers, "%s: %s", hash_header, text.text);
        return true;
    }
    payload->framed = payload->with_crc && payload->len > 0;
    if (payload->framed) {
        strv_addf(headers, "%s: STREAMING-UNSIGNED-PAYLOAD-TRAILER", hash_header);
        strv_add(headers, "x-amz-trailer: " PAYLOAD_TRAILER);
        strv_addf(headers, "x-amz-decoded-content-length: %" PRId64, payload->len);
        strv_add(headers, "content-encoding: aws-chunked");
        return true;
    }
    strv_addf(headers, "%s: UNSIGNED-PAYLOAD", hash_header);
    if (payload->with_crc) {
        strv_addf(headers, PAYLOAD_TRAILER ": %s", digest_format_crc32c(0).text);
        return true;
    }
    struct digest_value md5;
    if (!payload_md5(payload, &md5, err)) {
        return false;
    }
    strv_addf(headers, "content-md5: %s", digest_base64(md5).text);
    return true;
}

static struct endpoint_target aim(struct effort *effort)
{
    struct bucket *bucket = effort->bucket;
    const struct bucket_call *call = effort->call;
    pthread_mutex_lock(&bucket->lock);
    snprintf(effort->region, sizeof(effort->region), "%s", bucket->endpoint.region);
    struct endpoint_target target =
        endpoint_target(&bucket->endpoint, bucket->name, call->key, buf_str(&call->query));
    pthread_mutex_unlock(&bucket->lock);
    effort->clock_offset_ms = bucket->clock_offset_ms;
    return target;
}

static void add_headers(const struct effort *effort, const struct endpoint_target *target,
                        struct strv *headers)
{
    const struct bucket_call *call = effort->call;
    strv_addf(headers, "host: %s", target->host);
    strv_extend(headers, call->headers.items);
    if (call->creates && !call->for_google) {
        strv_extend(headers, effort->bucket->encryption.items);
    }
    if (call->receiver) {
        call->receiver->prepare(call->receiver->arg, headers);
    }
    if (effort->credentials.access_key) {
        struct sigv4_request signable = {
            .method = call->method,
            .path = target->path,
            .query = buf_str(&call->query),
            .headers = headers,
            .payload_hash = http_header(headers, payload_hash_header(call)),
            .region = effort->region,
            .service = call->for_google ? "storage" : "s3",
        };
        int64_t wall_ms = clock_wall_ms() + effort->clock_offset_ms;
        (call->for_google ? sigv4_sign_for_google : sigv4_sign)(&signable, &effort->credentials,
                                                                wall_ms);
    }
    /* A server that refuses early and hangs up can look like a broken network. So ask first. */
    if (call->tries > 1 && call->payload && call->payload->len >= EXPECT_FROM_BYTES) {
        strv_add(headers, "expect: 100-continue");
    }
}

static bool send_request(struct effort *effort, struct error *err)
{
    struct bucket_call *call = effort->call;
    SCOPED(endpoint_target_done) struct endpoint_target target = aim(effort);
    SCOPED(strv_done) struct strv headers = {0};
    add_headers(effort, &target, &headers);
    struct http_request request = {
        .method = call->method,
        .url = target.url,
        .headers = &headers,
        .silence_ms = effort->silence_ms,
        .limit = ANSWER_LIMIT_BYTES,
        .progress = effort->progress,
        .expected_bytes = call->expected_bytes,
        .body = call->document.data,
        .body_len = call->payload ? payload_wire_len(call->payload) : (int64_t)call->document.len,
        .read = call->payload ? on_read : NULL,
        .accept = call->receiver ? on_accept : NULL,
        .write = call->receiver ? on_write : NULL,
        .watch = on_pulse,
        .arg = effort,
    };
    return http_send(effort->bucket->http, &request, &call->response, err);
}

/* Whether the answer is a success, and not an error or half a document inside a 200. */
static bool read_answer(struct bucket_call *call)
{
    const struct http_response *response = &call->response;
    struct error ignored;
    if (response->body.len > 0) {
        (void)xml_parse(response->body.data, response->body.len, &call->answer, &ignored);
    }
    const char *name = call->answer ? call->answer->name : NULL;
    if (str_eq(name, "Error")) {
        call->code = xml_text(call->answer, "Code") ?: "";
        return false;
    }
    call->code = http_header(&response->headers, "x-minio-error-code") ?: "";
    return response->status / 100 == 2 && (!call->answer_name || str_eq(name, call->answer_name)) &&
           (!call->payload || http_header(&response->headers, "etag"));
}

static void describe_refusal(const struct effort *effort, const struct retry_verdict *verdict,
                             struct error *err)
{
    const struct bucket_call *call = effort->call;
    const char *code = call->code;
    const char *words = xml_text(call->answer, "Message") ?: (*code ? "refused" : NULL);
    SCOPED(freep) char *message = utf8_printable(words ?: "the answer is not that of an S3 store");
    if (str_ends(message, ".")) {
        message[strlen(message) - 1] = '\0';
    }
    if (str_eq(code, "NoSuchKey")) {
        (void)error_set(err, verdict->kind, "there is no such object");
    } else if (str_eq(code, "NoSuchBucket")) {
        (void)error_set(err, verdict->kind, "the bucket %s does not exist at %s",
                        effort->bucket->name, effort->bucket->endpoint.host ?: "Amazon S3");
    } else {
        (void)error_set(err, verdict->kind, "%s%s (%.64s%sHTTP %d)",
                        verdict->kind == ERROR_CORRUPT ? "the upload arrived corrupt: " : "",
                        message, code, *code ? ", " : "", call->response.status);
    }
    if (verdict->kind == ERROR_DENIED && effort->bucket->anonymous) {
        (void)error_hint(err, "unset AWS_NO_SIGN_REQUEST to use credentials");
        return;
    }
    if (verdict->kind == ERROR_DENIED) {
        (void)error_hint(err, "the credentials came from %s", effort->credentials.origin);
    }
    if (verdict->hint) {
        (void)error_hint(err, "%s", verdict->hint);
    }
}

/* The region that a refusal names as the bucket's, if it is not the one that we signed for. */
static bool adopt_region(struct effort *effort)
{
    struct bucket *bucket = effort->bucket;
    const struct bucket_call *call = effort->call;
    const char *region = http_header(&call->response.headers, "x-amz-bucket-region");
    region = region ?: xml_text(call->answer, "Region");
    int status = call->response.status;
    if ((status / 100 != 3 && status != 400) || !endpoint_region_valid(region) ||
        str_eq(region, effort->region)) {
        return false;
    }
    pthread_mutex_lock(&bucket->lock);
    str_assign(&bucket->endpoint.region, region);
    pthread_mutex_unlock(&bucket->lock);
    return true;
}

static bool adopt_clock(struct effort *effort)
{
    const struct http_response *response = &effort->call->response;
    int64_t server_ms = http_header_time_ms(&response->headers, "date");
    int64_t now_ms = clock_wall_ms();
    if (!retry_clock_is_off(response->status, now_ms + effort->clock_offset_ms, server_ms)) {
        return false;
    }
    effort->bucket->clock_offset_ms = server_ms - now_ms;
    return true;
}

/* Whether to ask the source again: not if it has just given the refused ones a second time. */
static bool doubt_credentials(struct effort *effort)
{
    if (credentials_equal(&effort->refused, &effort->credentials)) {
        return false;
    }
    aws_credentials_done(&effort->refused);
    effort->refused = TAKE_AND_SET(effort->credentials, (struct aws_credentials){0});
    return true;
}

static enum step judge_refusal(struct effort *effort, struct error *err)
{
    struct retry_verdict verdict = retry_judge(effort->call->response.status, effort->call->code);
    describe_refusal(effort, &verdict, err);
    if (effort->corrections < MAX_CORRECTIONS &&
        (adopt_region(effort) || adopt_clock(effort) || verdict.remedy == RETRY_RESEND ||
         (verdict.remedy == RETRY_NEW_KEYS && doubt_credentials(effort)))) {
        effort->corrections++;
        return STEP_AGAIN;
    }
    if (verdict.kind == ERROR_NOT_FOUND || verdict.kind == ERROR_CONFLICT) {
        progress_touch(effort->progress); /* an answer, from a store that works */
    }
    return verdict.remedy == RETRY_LATER ? STEP_WAIT : STEP_FAIL;
}

static enum step try_once(struct effort *effort, struct error *err)
{
    struct bucket_call *call = effort->call;
    forget_answer(call);
    aws_credentials_done(&effort->credentials);
    call->tries++;
    if (effort->progress->cancelled && !progress_check(effort->progress, err)) {
        return STEP_FAIL;
    }
    if (!effort->bucket->anonymous &&
        !credentials_get(effort->bucket->env, &effort->refused, effort->progress,
                         &effort->credentials, err)) {
        return err->kind == ERROR_TRANSIENT ? STEP_WAIT : STEP_FAIL;
    }
    int64_t began_ms = clock_now_ms();
    if (send_request(effort, err)) {
        return read_answer(call) ? STEP_SUCCEED : judge_refusal(effort, err);
    }
    if (call->response.interrupted || err->kind != ERROR_TRANSIENT) {
        return STEP_FAIL;
    }
    if (clock_now_ms() - began_ms >= effort->silence_ms) {
        effort->silence_ms = MIN(2 * effort->silence_ms, SLOW_SILENCE_MS);
    }
    if (call->response.status == 0) {
        (void)error_hint(err, "check the network and AWS_ENDPOINT_URL");
    }
    return STEP_WAIT;
}

static bool persist(struct effort *effort, struct error *err)
{
    const struct bucket_call *call = effort->call;
    struct progress *progress = effort->progress;
    for (int failures = 0;;) {
        int64_t moved_at_ms = progress->moved_at_ms;
        enum step step = try_once(effort, err);
        count_sent(effort, step == STEP_SUCCEED && call->payload ? call->payload->len : 0);
        if (step == STEP_SUCCEED) {
            progress_touch(progress);
            if (failures > 0) {
                progress_set_trouble(progress, NULL);
            }
            return true;
        }
        if (step == STEP_FAIL || (step == STEP_WAIT && call->once)) {
            return false;
        }
        if (step == STEP_WAIT) {
            /* A download that is cut again and again, but gains each time, need not slow down. */
            bool gained = call->receiver && call->response.status / 100 == 2 &&
                          progress->moved_at_ms != moved_at_ms;
            failures = gained ? 1 : failures + 1;
            uint32_t random = (uint32_t)random_number();
            progress_set_trouble(progress, err);
            if (!progress_sleep(progress, retry_pause_ms(failures, random), err)) {
                return false;
            }
        }
    }
}

static void effort_done(struct effort *effort)
{
    aws_credentials_done(&effort->credentials);
    aws_credentials_done(&effort->refused);
}

bool bucket_call(struct bucket *bucket, struct bucket_call *call, struct progress *progress,
                 struct error *err)
{
    bool reads = str_eq(call->method, "GET") || str_eq(call->method, "HEAD");
    SCOPED(effort_done)
    struct effort effort = {
        .bucket = bucket,
        .call = call,
        .progress = progress,
        .silence_ms = call->slow ? SLOW_SILENCE_MS
                      : reads    ? READ_SILENCE_MS
                                 : WRITE_SILENCE_MS,
    };
    call->code = "";
    call->tries = 0;
    return bucket_settings(bucket, &(struct bucket_settings){0}, err) && describe_body(call, err) &&
           persist(&effort, err);
}
