/* The S3 service: which operation a request is. One that is not wholly understood is refused. */
#include <string.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/vec.h"
#include "server/core/server_config.h"
#include "server/s3/s3_body.h"
#include "server/s3/s3_operations.h"
#include "store/embedded.h"
#include "sys/thread.h"

/* For another writer's lock. */
#define IDLE_TIMEOUT_MS (10 * MINUTE_MS)

#define PULSE_MS (2 * SECOND_MS)

enum scope { SERVICE, NEW_BUCKET, BUCKET, OBJECT, COPY };

struct s3_route {
    const char *method;
    enum scope scope;
    const char *needs;  /* query parameters */
    const char *allows; /* further ones */
    s3_operation *answer;
    s3_operation *begin;
    const char *document; /* the body's root element */
};

#define LISTING "prefix delimiter encoding-type max-keys "
#define OVERRIDES                                                                                  \
    "response-cache-control response-content-disposition response-content-encoding "               \
    "response-content-language response-content-type response-expires"

static const struct s3_route routes[] = {
    {"GET", SERVICE, "", "prefix max-buckets", .answer = s3_buckets_list},
    {"PUT", NEW_BUCKET, "", "", .answer = s3_buckets_create},
    {"HEAD", BUCKET, "", "", .answer = s3_buckets_head},
    {"DELETE", BUCKET, "", "", .answer = s3_buckets_delete},
    {"GET", BUCKET, "location", "", .answer = s3_buckets_location},
    {"GET", BUCKET, "", LISTING "marker", .answer = s3_buckets_list_objects},
    {"GET", BUCKET, "list-type", LISTING "continuation-token start-after fetch-owner",
     .answer = s3_buckets_list_objects},
    {"GET", BUCKET, "uploads", "prefix encoding-type max-uploads key-marker upload-id-marker",
     .answer = s3_multipart_list},
    {"POST", BUCKET, "delete", "", s3_objects_delete_many, .document = "Delete"},
    {"HEAD", OBJECT, "", OVERRIDES, .answer = s3_objects_get},
    {"GET", OBJECT, "", OVERRIDES, .answer = s3_objects_get},
    {"GET", OBJECT, "attributes", "", .answer = s3_objects_attributes},
    {"GET", OBJECT, "tagging", "", .answer = s3_objects_tags},
    {"PUT", OBJECT, "", "", s3_objects_put, .begin = s3_objects_put_begin},
    {"PUT", COPY, "", "", .answer = s3_objects_copy},
    {"DELETE", OBJECT, "", "", .answer = s3_objects_delete},
    {"POST", OBJECT, "uploads", "", .answer = s3_multipart_create},
    {"PUT", OBJECT, "uploadId partNumber", "", s3_multipart_put, .begin = s3_multipart_put_begin},
    {"PUT", COPY, "uploadId partNumber", "", .answer = s3_multipart_copy},
    {"POST", OBJECT, "uploadId", "", s3_multipart_complete, .document = "CompleteMultipartUpload"},
    {"DELETE", OBJECT, "uploadId", "", .answer = s3_multipart_abort},
    {"GET", OBJECT, "uploadId", "max-parts part-number-marker", .answer = s3_multipart_list_parts},
};

/* Starts of headers that ask for a promise, so that ignoring them would break it. */
static const char *const refused_headers[] = {
    "x-amz-server-side-encryption-customer-",
    "x-amz-copy-source-server-side-encryption-customer-",
    "x-amz-object-lock-",
    "x-amz-bucket-object-lock-enabled: true",
    "x-amz-write-offset-bytes",
    "x-amz-if-match-",
    "x-amz-rename-source",
};

static bool read_query(struct s3_request *op)
{
    SCOPED(strv_done) struct strv pairs = {0};
    strv_split(&pairs, op->exchange->query, "&");
    VEC_EACH(pair, &pairs) {
        char *rest = *pair;
        SCOPED(freep) char *name = wire_decode(strsep(&rest, "="));
        SCOPED(freep) char *value = wire_decode(rest ?: "");
        if (!name || !value || map_has(&op->params, name)) {
            return s3_request_fail(op, 400, "InvalidArgument",
                                   "a query parameter is repeated, or holds a NUL");
        }
        /* Some SDKs label their requests with this one. */
        if (!str_eq(name, "x-id")) {
            map_put(&op->params, name, TAKE(value));
        }
    }
    const char *encoding = s3_request_param(op, "encoding-type");
    return !encoding || str_eq(encoding, "url") ||
           s3_request_fail(op, 400, "InvalidArgument", "encoding-type must be url");
}

static bool read_target(struct s3_request *op)
{
    if (str_eq(op->exchange->path, "/")) {
        return true;
    }
    if (!s3_request_parse_path(op, op->exchange->path, &op->target)) {
        return false;
    }
    op->bucket = embedded_bucket(op->exchange->config->store_root, op->target.bucket);
    return true;
}

static enum scope scope_of(const struct s3_request *op)
{
    if (!op->bucket) {
        return SERVICE;
    }
    if (!*op->target.path) {
        return str_eq(op->exchange->method, "PUT") ? NEW_BUCKET : BUCKET;
    }
    return s3_request_header(op, "x-amz-copy-source") ? COPY : OBJECT;
}

static size_t count_present(const struct s3_request *op, const char *names, size_t *ret_total)
{
    SCOPED(strv_done) struct strv list = {0};
    strv_split(&list, names, " ");
    size_t present = 0;
    VEC_EACH(name, &list) {
        present += map_has(&op->params, *name);
    }
    *ret_total = list.len;
    return present;
}

static bool matches(const struct s3_request *op, const struct s3_route *route)
{
    size_t needed;
    size_t allowed;
    return str_eq(op->exchange->method, route->method) && scope_of(op) == route->scope &&
           count_present(op, route->needs, &needed) == needed &&
           needed + count_present(op, route->allows, &allowed) == op->params.len;
}

static bool find_route(struct s3_request *op)
{
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (matches(op, &routes[i])) {
            op->route = &routes[i];
            return true;
        }
    }
    const struct exchange *exchange = op->exchange;
    SCOPED(freep)
    char *what = xasprintf("the operation %s %s%s%s", exchange->method, exchange->path,
                           *exchange->query ? "?" : "", exchange->query);
    return s3_request_unsupported(op, what);
}

static bool check_headers(struct s3_request *op)
{
    VEC_EACH(header, &op->exchange->headers) {
        for (size_t i = 0; i < ARRAY_LEN(refused_headers); i++) {
            if (strncasecmp(*header, refused_headers[i], strlen(refused_headers[i])) == 0) {
                SCOPED(freep) char *name = xstrndup(*header, strcspn(*header, ":"));
                return s3_request_unsupported(op, name);
            }
        }
    }
    return true;
}

/* DeleteObjects names its keys in the body, and checks each by itself. */
static bool check_permission(struct s3_request *op)
{
    const struct s3_route *route = op->route;
    bool only_reads = str_eq(route->method, "GET") || str_eq(route->method, "HEAD");
    struct error err;
    return only_reads || route->scope == NEW_BUCKET || route->answer == s3_objects_delete_many ||
           s3_request_may_change(op, op->target.path, &err) || s3_request_fail_with(op, &err);
}

static bool prepare(struct s3_request *op)
{
    const char *external = op->exchange->config->s3_endpoint;
    if (external) {
        return s3_request_fail(
            op, 400, "InvalidRequest",
            "this server keeps no objects: its store is %s; set AWS_ENDPOINT_URL_S3 "
            "to that, as `spotter env` does",
            external);
    }
    if (!read_query(op) || !read_target(op) || !find_route(op) || !check_headers(op)) {
        return false;
    }
    const struct s3_route *route = op->route;
    return (route->scope < BUCKET || s3_request_need_bucket(op, op->bucket)) &&
           (route->scope < OBJECT || s3_request_need_valid_key(op, op->bucket, op->target.path)) &&
           check_permission(op) && (!route->begin || route->begin(op)) &&
           s3_body_begin(op, route->answer != s3_multipart_complete);
}

static void on_begin(struct exchange *exchange)
{
    struct s3_request *op = exchange->state = xmalloc(sizeof(*op));
    *op = (struct s3_request){.exchange = exchange, .draft = DRAFT_NONE};
    progress_init(&op->progress, IDLE_TIMEOUT_MS);
    prepare(op);
}

static void on_receive(struct exchange *exchange, const char *data, size_t len)
{
    s3_body_receive(exchange->state, data, len);
}

static void *work(void *arg)
{
    struct s3_request *op = arg;
    op->route->answer(op);
    return NULL;
}

static bool worker_has_ended(struct s3_request *op)
{
    op->working = !thread_join_within(op->worker, PULSE_MS);
    return !op->working;
}

/* No white space may precede an XML declaration. */
static bool await_worker(struct exchange *exchange)
{
    struct s3_request *op = exchange->state;
    if (!worker_has_ended(op)) {
        return false;
    }
    buf_add_str(&exchange->reply.body,
                str_after(op->shadow.reply.body.data, S3_REQUEST_XML_DECLARATION));
    return true;
}

/* As S3 does, a long copy answers 200 early, and gives its result or its error in the body. */
static void answer_slowly(struct s3_request *op)
{
    struct reply *reply = &op->exchange->reply;
    op->shadow = *op->exchange;
    op->exchange = &op->shadow;
    op->worker = thread_start(work, op);
    if (worker_has_ended(op)) {
        *reply = TAKE_AND_SET(op->shadow.reply, (struct reply){0});
        return;
    }
    reply->status = 200;
    reply->await = await_worker;
    strv_add(&reply->headers, "Content-Type: application/xml");
}

static void on_answer(struct exchange *exchange)
{
    struct s3_request *op = exchange->state;
    progress_touch(&op->progress);
    const struct s3_route *route = op->route;
    if (!s3_body_finish(op) || (route->document && !s3_body_parse(op, route->document))) {
        return;
    }
    if (route->scope == COPY || route->answer == s3_multipart_complete) {
        answer_slowly(op);
    } else {
        route->answer(op);
    }
}

static void on_release(struct exchange *exchange)
{
    struct s3_request *op = TAKE(exchange->state);
    if (op) {
        if (op->working) {
            op->progress.cancelled = true;
            pthread_join(op->worker, NULL);
        }
        strv_done(&op->shadow.reply.headers);
        buf_done(&op->shadow.reply.body);
        xml_free(op->document);
        strv_done(&op->metadata);
        draft_done(&op->draft);
        s3_body_free(op->body);
        map_done_with(&op->params, free);
        store_free(op->bucket);
        uri_done(&op->target);
        free(op);
    }
}

const struct service service_s3 = {
    .name = "s3",
    .begin = on_begin,
    .receive = on_receive,
    .answer = on_answer,
    .release = on_release,
    .refuse = s3_request_refuse,
};
