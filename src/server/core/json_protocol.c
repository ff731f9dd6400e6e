#include "server/core/json_protocol.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/str.h"
#include "http/http.h"

/* Requests are stored, wrapped and sent back, so they must stay far from any parser's limit. */
enum { MAX_DEPTH = 32 };

static void reply_json(struct exchange *exchange, int status, const json_t *json)
{
    SCOPED(freep)
    char *text = mem_checked(json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(15)));
    exchange->reply.status = status;
    strv_add(&exchange->reply.headers, "Content-Type: application/x-amz-json-1.1");
    buf_add_str(&exchange->reply.body, text);
}

void json_protocol_refuse(struct exchange *exchange, int status, const char *code,
                          const char *message)
{
    SCOPED_JSON json_t *json = json_pack("{ss so}", "__type", code, "message", json_text(message));
    reply_json(exchange, status, json);
}

void json_protocol_unsupported(struct exchange *exchange, const struct service *service,
                               const char *what, const char *name)
{
    SCOPED(freep)
    char *message = xasprintf("%s %.128s is not supported by this Spotter server", what, name);
    service->refuse(exchange, 400, "UnsupportedOperation", message);
}

static void report(struct exchange *exchange, const struct json_api *api, const char *operation,
                   const struct error *err)
{
    const char *code = NULL;
    switch (err->kind) {
    case ERROR_INVALID:
    case ERROR_DENIED:
        code = api->invalid;
        break;
    case ERROR_NOT_FOUND:
        code = api->not_found;
        break;
    case ERROR_CONFLICT:
        code = api->conflict;
        break;
    case ERROR_SYSTEM:
    case ERROR_CORRUPT:
    case ERROR_TRANSIENT:
    case ERROR_CANCELLED:
        log_error("%s: %s", operation, err->text);
        break;
    }
    json_protocol_refuse(exchange, code ? 400 : 500, code ?: "InternalFailure", err->text);
}

static bool is_within(json_t *value, int depth)
{
    if (depth == 0) {
        return !json_is_object(value) && !json_is_array(value);
    }
    bool within = true;
    for (size_t i = 0; within && i < json_array_size(value); i++) {
        within = is_within(json_array_get(value, i), depth - 1);
    }
    for (void *at = json_object_iter(value); within && at; at = json_object_iter_next(value, at)) {
        within = is_within(json_object_iter_value(at), depth - 1);
    }
    return within;
}

static bool run(const struct operation *operation, const struct exchange *exchange, json_t *output,
                struct error *err)
{
    SCOPED_JSON json_t *input = NULL;
    SCOPED(db_freep) struct db *db = NULL;
    return json_parse(buf_str(&exchange->body), exchange->body.len, &input, err) &&
           (json_is_object(input) || error_set(err, ERROR_INVALID, "the body must be an object")) &&
           (is_within(input, MAX_DEPTH) ||
            error_set(err, ERROR_INVALID, "the body is nested more than %d deep", MAX_DEPTH)) &&
           db_open(&db, err) &&
           operation->run(&(struct call){exchange->config, db, input, output, operation->kind,
                                         operation->type},
                          err);
}

void json_protocol_answer(struct exchange *exchange, const struct json_api *api)
{
    const char *target = http_header(&exchange->headers, "x-amz-target") ?: "(none)";
    const char *name = str_after(target, api->target_prefix) ?: target;
    const struct operation *operation = api->operations;
    while (operation->name && !str_eq(operation->name, name)) {
        operation++;
    }
    SCOPED_JSON json_t *output = json_object();
    struct error err;
    if (!operation->name) {
        json_protocol_unsupported(exchange, api->service, "The operation", name);
    } else if (run(operation, exchange, output, &err)) {
        reply_json(exchange, 200, output);
    } else {
        report(exchange, api, name, &err);
    }
}

bool call_text(const struct call *call, const char *name, const char **value, struct error *err)
{
    const json_t *member = json_object_get(call->input, name);
    if (member && !json_is_string(member)) {
        return error_set(err, ERROR_INVALID, "%s must be a string", name);
    }
    *value = json_string_value(member) ?: *value;
    return true;
}

bool call_required(const struct call *call, const char *name, const char **ret_value,
                   struct error *err)
{
    *ret_value = json_get_str(call->input, name);
    return *ret_value || error_set(err, ERROR_INVALID, "%s is required, as a string", name);
}

bool call_choice(const struct call *call, const char *name, const char *choices, const char **value,
                 struct error *err)
{
    SCOPED(strv_done) struct strv allowed = {0};
    strv_split(&allowed, choices, ", ");
    return call_text(call, name, value, err) &&
           (!*value || strv_has(&allowed, *value) ||
            error_set(err, ERROR_INVALID, "%s must be one of %s", name, choices));
}

bool call_int(const struct call *call, const char *name, int64_t min, int64_t max, int64_t *value,
              struct error *err)
{
    const json_t *member = json_object_get(call->input, name);
    int64_t number = json_integer_value(member);
    if (member && (!json_is_integer(member) || number < min || number > max)) {
        return error_set(err, ERROR_INVALID, "%s must be a number from %" PRId64 " to %" PRId64,
                         name, min, max);
    }
    *value = member ? number : *value;
    return true;
}
