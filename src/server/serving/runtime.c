/* InvokeEndpoint, which passes a request to a model and its answer back. */
#include <string.h>

#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "http/model_call.h"
#include "server/serving/endpoints.h"
#include "server/serving/routes.h"

#define PAYLOAD_MAX_BYTES (6 * MIB)
#define ANSWER_MS MINUTE_MS
#define RESTART_MS (50 * SECOND_MS) /* boto3 waits a minute for the answer */

enum { POLL_MS = 50, QUOTED_BYTES = 2048 };

static void reply_error(struct exchange *exchange, int status, const char *code, json_t *body)
{
    SCOPED(freep) char *text = json_compact(body);
    json_decref(body);
    exchange->reply.status = status;
    strv_add(&exchange->reply.headers, "Content-Type: application/json");
    strv_addf(&exchange->reply.headers, "x-amzn-ErrorType: %s", code);
    buf_add_str(&exchange->reply.body, text);
}

static void refuse(struct exchange *exchange, int status, const char *code, const char *message)
{
    reply_error(exchange, status, code, json_pack("{so}", "Message", json_text(message)));
}

/* The status is 0 if the model gave none. */
static void blame_model(struct exchange *exchange, const struct route *route, int status,
                        const char *words)
{
    SCOPED(freep) char *start = xstrndup(words, utf8_prefix(words, QUOTED_BYTES));
    SCOPED(freep)
    char *message = xasprintf("Received %s error (%d) from primary with message \"%s\". See "
                              "'spotter logs %s'.",
                              status / 100 == 4 ? "client" : "server", status, start, route->job);
    reply_error(exchange, 424, "ModelError",
                json_pack("{so si so}", "Message", json_text(message), "OriginalStatusCode", status,
                          "OriginalMessage", json_text(start)));
}

static void copy_header(struct strv *to, const struct strv *from, const char *name)
{
    const char *value = http_header(from, name);
    if (!str_empty(value) && http_can_carry(name, value)) {
        strv_addf(to, "%s: %s", name, value);
    }
}

/* False if the model is not there, and has been sent nothing. */
static bool pass_on(struct exchange *exchange, const struct route *route)
{
    SCOPED(strv_done) struct strv headers = {0};
    copy_header(&headers, &exchange->headers, "content-type");
    copy_header(&headers, &exchange->headers, "accept");
    copy_header(&headers, &exchange->headers, "x-amzn-sagemaker-custom-attributes");
    copy_header(&headers, &exchange->headers, "x-amzn-sagemaker-inference-id");
    const struct model_call call = {route->door,
                                    .path = "/invocations",
                                    .headers = &headers,
                                    .body = buf_str(&exchange->body),
                                    .body_len = exchange->body.len,
                                    .timeout_ms = ANSWER_MS,
                                    .limit = PAYLOAD_MAX_BYTES};
    SCOPED(http_response_done) struct http_response response = {0};
    struct error err;
    if (!model_call_send(&call, &response, &err)) {
        if (err.kind == ERROR_NOT_FOUND) {
            return false;
        }
        blame_model(exchange, route, 0, err.text);
    } else if (response.status / 100 != 2) {
        blame_model(exchange, route, response.status, buf_str(&response.body));
    } else {
        exchange->reply.status = 200;
        exchange->reply.body = TAKE_AND_SET(response.body, exchange->reply.body);
        copy_header(&exchange->reply.headers, &response.headers, "content-type");
        copy_header(&exchange->reply.headers, &response.headers,
                    "x-amzn-sagemaker-custom-attributes");
        strv_addf(&exchange->reply.headers, "x-Amzn-Invoked-Production-Variant: %s",
                  route->variant);
    }
    return true;
}

static bool try_route(struct exchange *exchange, const char *name)
{
    SCOPED(routes_leave) struct route route = {0};
    return routes_enter(name, &route) && pass_on(exchange, &route);
}

/* Fails unless the endpoint is in service, or soon will be again. */
static bool check_endpoint(const struct exchange *exchange, const char *name, struct error *err)
{
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED_JSON json_t *record = NULL;
    if (!db_open(&db, err) || !endpoints_settle(exchange->config, db, name, &record, err)) {
        return false;
    }
    const char *status = json_get_str(record, "EndpointStatus");
    const char *reason = json_get_str(record, "FailureReason");
    return str_eq(status, "InService") || str_ends(status, "Updating") ||
           error_set(err, ERROR_INVALID, "the endpoint %s is %s%s%s", name, status,
                     reason ? ": " : "", reason ?: "");
}

static void answer(struct exchange *exchange)
{
    const char *rest = str_after(exchange->path, "/endpoints/");
    SCOPED(freep) char *name = xstrndup(rest, strcspn(rest, "/"));
    if (!str_eq(exchange->method, "POST") || !str_eq(rest + strlen(name), "/invocations")) {
        json_protocol_unsupported(exchange, &service_runtime, "The call", exchange->path);
        return;
    }
    int64_t deadline_ms = clock_now_ms() + RESTART_MS;
    for (int64_t pause_ms = 0; !try_route(exchange, name); pause_ms = POLL_MS) {
        struct error err;
        clock_sleep_ms(pause_ms);
        if (!check_endpoint(exchange, name, &err)) {
            bool is_ours = err.kind != ERROR_INVALID && err.kind != ERROR_NOT_FOUND;
            refuse(exchange, is_ours ? 500 : 400, is_ours ? "InternalFailure" : "ValidationError",
                   err.text);
            return;
        }
        if (clock_now_ms() > deadline_ms) {
            refuse(exchange, 503, "ServiceUnavailable", "the model is still starting again");
            return;
        }
    }
}

const struct service service_runtime = {"sagemaker", .answer = answer, .refuse = refuse,
                                        .body_max_bytes = PAYLOAD_MAX_BYTES};
