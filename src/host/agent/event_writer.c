#include "host/agent/event_writer.h"

#include "base/clock.h"
#include "base/log.h"

bool reporter_open(struct reporter *reporter, const char *path, struct error *err)
{
    reporter->readings = json_object();
    return events_open(path, &reporter->events, err) &&
           events_read(&reporter->events, NULL, NULL, err);
}

void reporter_done(struct reporter *reporter)
{
    json_decref(TAKE(reporter->readings));
    events_done(&reporter->events);
}

static void send(struct reporter *reporter, const char *type, json_t *fields)
{
    struct error err;
    if (!events_append(&reporter->events, type, fields, &err)) {
        log_warning("%s", err.text);
    }
}

void reporter_phase(struct reporter *reporter, const char *status, const char *message)
{
    send(reporter, EVENT_PHASE,
         json_pack("{ss so}", "Status", status, "Message", json_text(message)));
}

void reporter_reading(struct reporter *reporter, const char *name, json_t *value)
{
    value = value ?: json_null();
    if (!json_equal(json_object_get(reporter->readings, name) ?: json_null(), value)) {
        send(reporter, EVENT_READING, json_pack("{ss sO}", "Name", name, "Value", value));
    }
    json_object_set_new(reporter->readings, name, value);
}

void reporter_loss(struct reporter *reporter, const char *host, const char *reason,
                   int64_t silent_ms)
{
    send(reporter, EVENT_LOST,
         json_pack("{so so sI}", "Host", json_text(host), "Reason", json_text(reason), "HeardMs",
                   (json_int_t)(clock_wall_ms() - silent_ms)));
}

void reporter_transfer(struct reporter *reporter, const char *label, const struct progress *parts,
                       size_t count)
{
    json_int_t done = 0;
    json_int_t total = 0;
    for (size_t i = 0; i < count; i++) {
        json_int_t planned = parts[i].total_bytes;
        done += planned > 0 ? MIN(parts[i].done_bytes, planned) : parts[i].done_bytes;
        total += planned;
    }
    reporter_reading(reporter, READING_TRANSFER,
                     done == 0 && total == 0 ? NULL
                                             : json_pack("{ss sI sI}", "Label", label, "DoneBytes",
                                                         done, "TotalBytes", total));
}

void reporter_mirror(struct reporter *reporter, const struct mirror_status *status)
{
    /* A lag is sent as its start, which stays the same while it grows, but for the clocks' jitter.
     */
    int64_t since_ms = status->lag_ms > 0 ? clock_wall_ms() - status->lag_ms : 0;
    int64_t sent_ms =
        json_get_int(json_object_get(reporter->readings, READING_MIRROR), "LagSinceMs", 0);
    json_t *reading = json_object();
    json_set_int(reading, "LastCommitMs", status->last_commit_ms);
    json_set_int(reading, "PendingBytes", status->pending_bytes);
    json_set_int(reading, "LagSinceMs", llabs(since_ms - sent_ms) < SECOND_MS ? sent_ms : since_ms);
    json_set_str(reading, "LastError", status->last_error);
    reporter_reading(reporter, READING_MIRROR, reading);
}

bool reporter_end(struct reporter *reporter, const struct outcome *outcome, struct error *err)
{
    return events_append(&reporter->events, EVENT_ENDED, outcome_to_json(outcome), err);
}
