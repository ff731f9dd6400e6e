#include "aws/sts.h"

#include "aws/digest.h"
#include "aws/endpoint.h"
#include "aws/retry.h"
#include "aws/source.h"
#include "base/clock.h"
#include "base/mem.h"
#include "formats/xml.h"
#include "http/http.h"

#define SILENCE_MS (10 * SECOND_MS)

enum { ANSWER_LIMIT_BYTES = 256 * 1024 };

struct exchange {
    struct endpoint endpoint;
    struct http_client *http;
    const struct aws_credentials *caller; /* NULL for a web identity */
    struct buf form;
    struct http_response response;
};

static void exchange_done(struct exchange *exchange)
{
    endpoint_done(&exchange->endpoint);
    http_client_free(exchange->http);
    buf_done(&exchange->form);
    http_response_done(&exchange->response);
}

static bool fill_form(struct buf *form, const char *action, const struct sts_role *role,
                      struct error *err)
{
    SCOPED(freep) char *token = NULL;
    if (role->token_file && !source_read_token(role->token_file, &token, err)) {
        return false;
    }
    const char *const fields[][2] = {
        {"Action", action},
        {"Version", "2011-06-15"},
        {"RoleArn", role->arn},
        {"RoleSessionName", role->session_name ?: "spotter"},
        {"ExternalId", role->external_id},
        {"DurationSeconds", role->duration_s},
        {"WebIdentityToken", token},
    };
    for (size_t i = 0; i < ARRAY_LEN(fields); i++) {
        if (fields[i][1]) {
            wire_add_param(form, fields[i][0], fields[i][1]);
        }
    }
    return true;
}

static bool post(struct exchange *exchange, int64_t wall_ms, struct error *err)
{
    const struct buf *form = &exchange->form;
    SCOPED(endpoint_target_done)
    struct endpoint_target target = endpoint_target(&exchange->endpoint, NULL, NULL, "");
    SCOPED(strv_done) struct strv headers = {0};
    strv_addf(&headers, "host: %s", target.host);
    strv_add(&headers, "content-type: application/x-www-form-urlencoded");
    if (exchange->caller) {
        struct wire_text hash = digest_hex(digest_of(DIGEST_SHA256, form->data, form->len));
        struct sigv4_request signable = {
            "POST", target.path, "", &headers, hash.text, exchange->endpoint.region, "sts"};
        sigv4_sign(&signable, exchange->caller, wall_ms);
    }
    struct http_request request = {
        .method = "POST",
        .url = target.url,
        .headers = &headers,
        .silence_ms = SILENCE_MS,
        .limit = ANSWER_LIMIT_BYTES,
        .body = form->data,
        .body_len = (int64_t)form->len,
    };
    http_response_done(&exchange->response);
    return http_send(exchange->http, &request, &exchange->response, err);
}

static bool post_in_time(struct exchange *exchange, struct error *err)
{
    if (!post(exchange, clock_wall_ms(), err)) {
        return false;
    }
    int64_t server_ms = http_header_time_ms(&exchange->response.headers, "date");
    return !retry_clock_is_off(exchange->response.status, clock_wall_ms(), server_ms) ||
           post(exchange, server_ms, err);
}

static bool read_answer(const struct http_response *response, const char *action,
                        const char *origin, struct aws_credentials *out, struct error *err)
{
    SCOPED(xml_freep) struct xml *root = NULL;
    SCOPED(freep) char *result = xasprintf("%sResult", action);
    (void)xml_parse(buf_str(&response->body), response->body.len, &root, err);
    const struct xml *keys = xml_child(xml_child(root, result), "Credentials");
    if (response->status == 200 && keys) {
        return source_keys(xml_text(keys, "AccessKeyId"), xml_text(keys, "SecretAccessKey"),
                           xml_text(keys, "SessionToken"), xml_text(keys, "Expiration"), origin,
                           out, err);
    }
    const struct xml *refusal = xml_child(root, "Error");
    const char *code = xml_text(refusal, "Code") ?: "";
    bool transient = retry_judge(response->status, code).remedy == RETRY_LATER;
    return error_set(err, transient ? ERROR_TRANSIENT : ERROR_DENIED, "%s (%s%sHTTP %d)",
                     xml_text(refusal, "Message") ?: "STS gave no credentials", code,
                     *code ? ", " : "", response->status);
}

bool sts_assume(const struct aws_config *config, const struct sts_role *role,
                const struct aws_credentials *caller, struct aws_credentials *ret_credentials,
                struct error *err)
{
    const char *action = role->token_file ? "AssumeRoleWithWebIdentity" : "AssumeRole";
    SCOPED(freep) char *origin = xasprintf("role %s", role->arn);
    SCOPED(exchange_done)
    struct exchange exchange = {
        .http = http_client_new(aws_config_ca_file(config)),
        .caller = role->token_file ? NULL : caller,
    };
    return (endpoint_load(&exchange.endpoint, config, "sts", err) &&
            fill_form(&exchange.form, action, role, err) && post_in_time(&exchange, err) &&
            read_answer(&exchange.response, action, origin, ret_credentials, err)) ||
           error_wrap(err, "assume %s", origin);
}
