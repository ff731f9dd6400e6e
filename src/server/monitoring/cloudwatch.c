/* CloudWatch's metrics, read-only. Clients speak JSON to it, and older ones the query protocol. */
#include <string.h>

#include "aws/wire.h"
#include "base/clock.h"
#include "base/str.h"
#include "base/units.h"
#include "formats/xml.h"
#include "http/http.h"
#include "server/core/query_protocol.h"
#include "server/monitoring/cloudwatch_statistics.h"

#define OPERATION "GetMetricStatistics"
#define INVALID "InvalidParameterValue"

enum { MAX_MEMBERS = 5 };

static bool is_form(const struct exchange *exchange)
{
    return str_starts(http_header(&exchange->headers, "content-type") ?: "",
                      "application/x-www-form-urlencoded");
}

/* NULL if it is absent. */
PRINTF_LIKE(2, 3) static json_t *form_text(const struct exchange *exchange, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    SCOPED(freep) char *name = xvasprintf(fmt, args);
    va_end(args);
    SCOPED(freep) char *value = query_protocol_value(exchange, name);
    return *value ? json_text(value) : NULL;
}

static json_t *form_time(const struct exchange *exchange, const char *name)
{
    SCOPED(freep) char *text = query_protocol_value(exchange, name);
    int64_t wall_ms;
    return wire_parse_time(text, &wall_ms) ? json_real((double)wall_ms / SECOND_MS) : NULL;
}

static json_t *read_form(const struct exchange *exchange)
{
    json_t *dimensions = json_array();
    json_t *statistics = json_array();
    for (int i = 1; i <= MAX_MEMBERS; i++) {
        json_array_append_new(statistics, form_text(exchange, "Statistics.member.%d", i));
        json_t *name = form_text(exchange, "Dimensions.member.%d.Name", i);
        if (name) {
            json_array_append_new(dimensions,
                                  json_pack("{so so*}", "Name", name, "Value",
                                            form_text(exchange, "Dimensions.member.%d.Value", i)));
        }
    }
    SCOPED(freep) char *period = query_protocol_value(exchange, "Period");
    int64_t period_s = 0;
    str_to_int(period, 0, INT32_MAX, &period_s);
    return json_pack("{so* so* so* so* sI so so}", "Namespace", form_text(exchange, "Namespace"),
                     "MetricName", form_text(exchange, "MetricName"), "StartTime",
                     form_time(exchange, "StartTime"), "EndTime", form_time(exchange, "EndTime"),
                     "Period", (json_int_t)period_s, "Dimensions", dimensions, "Statistics",
                     statistics);
}

static void add_datapoint(struct buf *out, json_t *datapoint)
{
    buf_add_str(out, "<member>");
    const char *name;
    const json_t *value;
    json_object_foreach(datapoint, name, value) {
        if (json_is_real(value)) {
            buf_printf(out, "<%s>%.17g</%s>", name, json_real_value(value), name);
        } else {
            struct units_text time = units_utc("%FT%TZ", json_integer_value(value) * SECOND_MS);
            xml_add_element(out, name, json_string_value(value) ?: time.text);
        }
    }
    buf_add_str(out, "</member>");
}

static void answer_form(struct exchange *exchange)
{
    SCOPED(freep) char *action = query_protocol_value(exchange, "Action");
    if (!str_eq(action, OPERATION)) {
        json_protocol_unsupported(exchange, &service_cloudwatch, "The action", action);
        return;
    }
    SCOPED_JSON json_t *input = read_form(exchange);
    SCOPED_JSON json_t *output = json_object();
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    if (!db_open(&db, &err) ||
        !cloudwatch_statistics_get(&(struct call){exchange->config, db, input, .output = output},
                                   &err)) {
        bool invalid = err.kind == ERROR_INVALID;
        query_protocol_refuse(exchange, invalid ? 400 : 500, invalid ? INVALID : "InternalFailure",
                              err.text);
        return;
    }
    SCOPED(buf_done) struct buf result = {0};
    const char *label = json_get_str(output, "Label");
    const json_t *datapoints = json_object_get(output, "Datapoints");
    xml_add_element(&result, "Label", xml_can_carry(label) ? label : "");
    buf_add_str(&result, "<Datapoints>");
    for (size_t i = 0; i < json_array_size(datapoints); i++) {
        add_datapoint(&result, json_array_get(datapoints, i));
    }
    buf_add_str(&result, "</Datapoints>");
    query_protocol_reply(exchange, OPERATION, result.data);
}

static void answer(struct exchange *exchange)
{
    static const struct operation operations[] = {{OPERATION, .run = cloudwatch_statistics_get},
                                                  {0}};
    static const struct json_api api = {
        .service = &service_cloudwatch,
        .target_prefix = "GraniteServiceVersion20100801.",
        .operations = operations,
        .invalid = INVALID,
    };
    if (is_form(exchange)) {
        answer_form(exchange);
    } else {
        json_protocol_answer(exchange, &api);
    }
}

static void refuse(struct exchange *exchange, int status, const char *code, const char *message)
{
    (is_form(exchange) ? query_protocol_refuse : json_protocol_refuse)(exchange, status, code,
                                                                       message);
}

const struct service service_cloudwatch = {"monitoring", .answer = answer, .refuse = refuse};
