#include "server/router.h"

#include <string.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "base/units.h"
#include "http/http.h"
#include "server/core/access_keys.h"
#include "server/core/json_protocol.h"
#include "server/core/server_config.h"
#include "server/monitoring/prometheus.h"
#include "server/web/web.h"

/* For a service that gets its body whole. The largest valid CreateTrainingJob is smaller. */
#define BODY_MAX_BYTES (2 * MIB)

static const struct service *const services[] = {
    &service_s3, &service_sagemaker, &service_logs, &service_cloudwatch, &service_sts, &service_iam,
};

struct router *router_new(const struct server_config *config, const char *target)
{
    size_t path_len = strcspn(target, "?");
    struct router *router = xcalloc(1, sizeof(*router));
    router->exchange = (struct exchange){
        .config = config,
        .path = xstrndup(target, path_len),
        .query = xstrdup(target + path_len + (target[path_len] == '?')),
        .reply.fd = -1,
    };
    return router;
}

void router_free(struct router *router)
{
    struct exchange *exchange = &router->exchange;
    if (router->begun && router->service->release) {
        router->service->release(exchange);
    }
    if (router->hashing) {
        digest_done(&router->body_hash);
    }
    auth_done(&router->auth);
    presigned_done(&router->url);
    free(router->secret_key);
    free(exchange->path);
    free(exchange->query);
    strv_done(&exchange->headers);
    buf_done(&exchange->body);
    strv_done(&exchange->reply.headers);
    buf_done(&exchange->reply.body);
    fd_close(&exchange->reply.fd);
    free(router);
}

static const struct service *find_service(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(services); i++) {
        if (str_eq(services[i]->name, name)) {
            return services[i];
        }
    }
    return NULL;
}

/* For a request that names no service of ours: one whose errors its client can read. */
static const struct service *look_alike(const struct exchange *exchange)
{
    const char *type = http_header(&exchange->headers, "content-type") ?: "";
    if (strstr(type, "json")) {
        return &service_sagemaker;
    }
    return str_starts(type, "application/x-www-form-urlencoded") ? &service_sts : &service_s3;
}

static bool refuse(struct router *router, int status, const char *code, const char *message)
{
    router->service->refuse(&router->exchange, status, code, message);
    return false;
}

static bool check_url(struct router *router)
{
    struct error err;
    router->service = &service_s3;
    if (!presigned_parse(&router->url, &router->auth, &router->exchange, &err)) {
        return refuse(router, 403, "AuthorizationQueryParametersError", err.text);
    }
    return presigned_check_time(&router->url, &router->auth, clock_wall_ms(), &err) ||
           refuse(router, 403, "AccessDenied", err.text);
}

static bool check_authorization(struct router *router)
{
    const struct exchange *exchange = &router->exchange;
    struct error err;
    bool parsed = auth_parse(&router->auth, http_header(&exchange->headers, "authorization"), &err);
    router->service = find_service(router->auth.service) ?: look_alike(exchange);
    /* Calls of models are signed with the same name as the rest of SageMaker. */
    if (router->service == &service_sagemaker && str_starts(exchange->path, "/endpoints/")) {
        router->service = &service_runtime;
    }
    if (!parsed) {
        return refuse(router, 403, "MissingAuthenticationToken", err.text);
    }
    if (!auth_check_headers(&router->auth, exchange, clock_wall_ms(), &err)) {
        const char *code =
            err.kind == ERROR_TRANSIENT ? "RequestTimeTooSkewed" : "IncompleteSignature";
        return refuse(router, 403, code, err.text);
    }
    return true;
}

static bool check_claims(struct router *router)
{
    const struct exchange *exchange = &router->exchange;
    struct error err;
    if (!(presigned_is_used(exchange) ? check_url(router) : check_authorization(router))) {
        return false;
    }
    if (!access_keys_find_secret(&exchange->config->key, router->auth.access_key,
                                 &router->secret_key, &err)) {
        return refuse(router, 403, "InvalidAccessKeyId", err.text);
    }
    if (!find_service(router->auth.service)) {
        json_protocol_unsupported(&router->exchange, router->service, "The service",
                                  router->auth.service);
        return false;
    }
    return true;
}

static bool check_signature(struct router *router, const char *payload_hash)
{
    struct error err;
    const struct auth *auth = &router->auth;
    struct exchange *exchange = &router->exchange;
    bool in_url = router->url.version != 0;
    if (in_url ? !presigned_check_signature(&router->url, auth, exchange, router->secret_key, &err)
               : !auth_check_signature(auth, exchange, payload_hash, router->secret_key, &err)) {
        return refuse(router, 403, "SignatureDoesNotMatch", err.text);
    }
    if (in_url) {
        presigned_unwrap(&router->url, exchange);
    }
    if (!access_keys_permit(&exchange->config->key, auth->access_key, auth->service, &err)) {
        return err.kind == ERROR_DENIED ? refuse(router, 403, "InvalidAccessKeyId", err.text)
                                        : refuse(router, 500, "InternalFailure", err.text);
    }
    if (!str_eq(auth->access_key, exchange->config->key.access_key)) {
        exchange->job_name = access_keys_job_name(auth->access_key);
    }
    return true;
}

/* A service that streams needs the signature checked first, so the body's hash comes as a header.
 */
static const char *declared_hash(const struct router *router)
{
    const char *name = "x-amz-content-sha256";
    const char *hash = http_header(&router->exchange.headers, name);
    return hash || !router->url.version
               ? hash
               : http_header(&router->url.headers, name) ?: AUTH_UNSIGNED_PAYLOAD;
}

static bool check_size(struct router *router, int64_t bytes)
{
    int64_t limit = router->service->body_max_bytes ?: BODY_MAX_BYTES;
    if (bytes <= limit) {
        return true;
    }
    SCOPED(freep)
    char *message =
        xasprintf("a request may be at most %s; put large data in S3", units_size(limit).text);
    return refuse(router, 413, "RequestEntityTooLarge", message);
}

static bool check_announced_size(struct router *router)
{
    const char *length = http_header(&router->exchange.headers, "content-length");
    int64_t bytes;
    return router->service->receive || !length || !str_to_int(length, 0, INT64_MAX, &bytes) ||
           check_size(router, bytes);
}

void router_begin(struct router *router)
{
    if (prometheus_is_asked(&router->exchange)) {
        prometheus_answer(&router->exchange);
        return;
    }
    if (web_claims(&router->exchange)) {
        router->service = &service_web;
        router->begun = true;
        router->service->begin(&router->exchange);
        return;
    }
    if (!check_claims(router) || !check_announced_size(router)) {
        return;
    }
    const char *hash = router->service->receive ? declared_hash(router) : "";
    if (!hash || str_starts(hash, "STREAMING-AWS4-")) {
        refuse(router, 400, "InvalidRequest",
               "x-amz-content-sha256 is required, and signed chunks are not supported");
        return;
    }
    if (router->service->receive && !check_signature(router, hash)) {
        return;
    }
    router->hashing =
        !str_eq(hash, AUTH_UNSIGNED_PAYLOAD) && !str_eq(hash, "STREAMING-UNSIGNED-PAYLOAD-TRAILER");
    if (router->hashing) {
        digest_init(&router->body_hash, DIGEST_SHA256);
    }
    router->begun = true;
    if (router->service->begin) {
        router->service->begin(&router->exchange);
    }
}

void router_receive(struct router *router, const char *data, size_t len)
{
    struct exchange *exchange = &router->exchange;
    if (exchange->reply.status) {
        return;
    }
    if (router->hashing) {
        digest_add(&router->body_hash, data, len);
    }
    if (router->service->receive) {
        router->service->receive(exchange, data, len);
    } else if (check_size(router, (int64_t)(exchange->body.len + len))) {
        buf_add(&exchange->body, data, len);
    }
}

static bool check_body(struct router *router)
{
    if (!router->hashing) {
        return true;
    }
    struct wire_text hash = digest_hex(digest_finish(&router->body_hash));
    if (!router->service->receive) {
        return check_signature(router, hash.text);
    }
    return str_eq(hash.text, declared_hash(router)) ||
           refuse(router, 400, "XAmzContentSHA256Mismatch",
                  "the body is not the one that was signed");
}

void router_answer(struct router *router)
{
    if (!router->exchange.reply.status && check_body(router)) {
        router->service->answer(&router->exchange);
    }
}
