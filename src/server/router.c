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

struct gate *gate_new(const struct server_config *config, const char *target)
{
    size_t path_len = strcspn(target, "?");
    struct gate *gate = xcalloc(1, sizeof(*gate));
    gate->exchange = (struct exchange){
        .config = config,
        .path = xstrndup(target, path_len),
        .query = xstrdup(target + path_len + (target[path_len] == '?')),
        .reply.fd = -1,
    };
    return gate;
}

void gate_free(struct gate *gate)
{
    struct exchange *exchange = &gate->exchange;
    if (gate->begun && gate->service->release) {
        gate->service->release(exchange);
    }
    if (gate->hashing) {
        digest_done(&gate->body_hash);
    }
    auth_done(&gate->auth);
    free(gate->secret_key);
    free(exchange->path);
    free(exchange->query);
    strv_done(&exchange->headers);
    buf_done(&exchange->body);
    strv_done(&exchange->reply.headers);
    buf_done(&exchange->reply.body);
    fd_close(&exchange->reply.fd);
    free(gate);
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

static bool refuse(struct gate *gate, int status, const char *code, const char *message)
{
    gate->service->refuse(&gate->exchange, status, code, message);
    return false;
}

static bool check_claims(struct gate *gate)
{
    const struct exchange *exchange = &gate->exchange;
    struct error err;
    bool parsed = auth_parse(&gate->auth, http_header(&exchange->headers, "authorization"), &err);
    const struct service *named = find_service(gate->auth.service);
    gate->service = named ?: look_alike(exchange);
    if (!parsed) {
        return refuse(gate, 403, "MissingAuthenticationToken", err.text);
    }
    if (!auth_check_headers(&gate->auth, exchange, clock_wall_ms(), &err)) {
        const char *code =
            err.kind == ERROR_TRANSIENT ? "RequestTimeTooSkewed" : "IncompleteSignature";
        return refuse(gate, 403, code, err.text);
    }
    if (!keys_find_secret(&exchange->config->key, gate->auth.access_key, &gate->secret_key, &err)) {
        return refuse(gate, 403, "InvalidAccessKeyId", err.text);
    }
    if (!named) {
        protocol_unsupported(&gate->exchange, gate->service, "The service", gate->auth.service);
        return false;
    }
    return true;
}

static bool check_signature(struct gate *gate, const char *payload_hash)
{
    struct error err;
    const struct auth *auth = &gate->auth;
    if (!auth_check_signature(auth, &gate->exchange, payload_hash, gate->secret_key, &err)) {
        return refuse(gate, 403, "SignatureDoesNotMatch", err.text);
    }
    if (!keys_permit(&gate->exchange.config->key, auth->access_key, auth->service, &err)) {
        return err.kind == ERROR_DENIED ? refuse(gate, 403, "InvalidAccessKeyId", err.text)
                                        : refuse(gate, 500, "InternalFailure", err.text);
    }
    return true;
}

/* A service that streams needs the signature checked first, so the body's hash comes as a header.
 */
static const char *declared_hash(const struct gate *gate)
{
    return http_header(&gate->exchange.headers, "x-amz-content-sha256");
}

static bool check_size(struct gate *gate, int64_t bytes)
{
    if (bytes <= BODY_MAX_BYTES) {
        return true;
    }
    SCOPED(freep)
    char *message = xasprintf("a request may be at most %s; put large data in S3",
                              units_size(BODY_MAX_BYTES).text);
    return refuse(gate, 413, "RequestEntityTooLarge", message);
}

static bool check_announced_size(struct gate *gate)
{
    const char *length = http_header(&gate->exchange.headers, "content-length");
    int64_t bytes;
    return gate->service->receive || !length || !str_to_int(length, 0, INT64_MAX, &bytes) ||
           check_size(gate, bytes);
}

void gate_begin(struct gate *gate)
{
    if (prometheus_is_asked(&gate->exchange)) {
        prometheus_answer(&gate->exchange);
        return;
    }
    if (web_claims(&gate->exchange)) {
        gate->service = &service_web;
        gate->begun = true;
        gate->service->begin(&gate->exchange);
        return;
    }
    if (!check_claims(gate) || !check_announced_size(gate)) {
        return;
    }
    const char *hash = gate->service->receive ? declared_hash(gate) : "";
    if (!hash || str_starts(hash, "STREAMING-AWS4-")) {
        refuse(gate, 400, "InvalidRequest",
               "x-amz-content-sha256 is required, and signed chunks are not supported");
        return;
    }
    if (gate->service->receive && !check_signature(gate, hash)) {
        return;
    }
    gate->hashing =
        !str_eq(hash, "UNSIGNED-PAYLOAD") && !str_eq(hash, "STREAMING-UNSIGNED-PAYLOAD-TRAILER");
    if (gate->hashing) {
        digest_init(&gate->body_hash, DIGEST_SHA256);
    }
    gate->begun = true;
    if (gate->service->begin) {
        gate->service->begin(&gate->exchange);
    }
}

void gate_receive(struct gate *gate, const char *data, size_t len)
{
    struct exchange *exchange = &gate->exchange;
    if (exchange->reply.status) {
        return;
    }
    if (gate->hashing) {
        digest_add(&gate->body_hash, data, len);
    }
    if (gate->service->receive) {
        gate->service->receive(exchange, data, len);
    } else if (check_size(gate, (int64_t)(exchange->body.len + len))) {
        buf_add(&exchange->body, data, len);
    }
}

static bool check_body(struct gate *gate)
{
    if (!gate->hashing) {
        return true;
    }
    struct wire_text hash = digest_hex(digest_finish(&gate->body_hash));
    if (!gate->service->receive) {
        return check_signature(gate, hash.text);
    }
    return str_eq(hash.text, declared_hash(gate)) ||
           refuse(gate, 400, "XAmzContentSHA256Mismatch",
                  "the body is not the one that was signed");
}

void gate_answer(struct gate *gate)
{
    if (!gate->exchange.reply.status && check_body(gate)) {
        gate->service->answer(&gate->exchange);
    }
}
