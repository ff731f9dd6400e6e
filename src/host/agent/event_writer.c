#include "host/agent/event_writer.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/own_secrets.h"

bool event_writer_open(struct event_writer *events, const char *path, struct error *err)
{
    events->fields = json_object();
    return events_open(path, &events->events, err) && events_read(&events->events, NULL, NULL, err);
}

void event_writer_done(struct event_writer *events)
{
    json_decref(TAKE(events->fields));
    events_done(&events->events);
}

static void send(struct event_writer *events, const char *type, json_t *fields)
{
    struct error err;
    if (!events_append(&events->events, type, fields, &err)) {
        log_warning("%s", err.text);
    }
}

void event_writer_phase(struct event_writer *events, const char *status, const char *message)
{
    SCOPED(freep) char *masked = own_secrets_mask(message);
    send(events, EVENT_PHASE, json_pack("{ss so}", "Status", status, "Message", json_text(masked)));
}

void event_writer_field(struct event_writer *events, const char *name, json_t *value)
{
    value = value ?: json_null();
    if (!json_equal(json_object_get(events->fields, name) ?: json_null(), value)) {
        send(events, EVENT_FIELD,
             json_pack("{ss so}", "Name", name, "Value", own_secrets_mask_json(value)));
    }
    json_object_set_new(events->fields, name, value);
}

void event_writer_loss(struct event_writer *events, const char *host, const char *reason,
                       int64_t silent_ms)
{
    send(events, EVENT_LOST,
         json_pack("{so so sI}", "Host", json_text(host), "Reason", json_text(reason), "HeardMs",
                   (json_int_t)(clock_wall_ms() - silent_ms)));
}

void event_writer_transfer(struct event_writer *events, const char *label,
                           const struct progress *parts, size_t count)
{
    json_int_t done = 0;
    json_int_t total = 0;
    for (size_t i = 0; i < count; i++) {
        json_int_t planned = parts[i].total_bytes;
        done += planned > 0 ? MIN(parts[i].done_bytes, planned) : parts[i].done_bytes;
        total += planned;
    }
    event_writer_field(events, FIELD_TRANSFER,
                       done == 0 && total == 0 ? NULL
                                               : json_pack("{ss sI sI}", "Label", label,
                                                           "DoneBytes", done, "TotalBytes", total));
}

void event_writer_mirror(struct event_writer *events, const struct mirror_status *status)
{
    /* A lag is sent as its start, which stays the same while it grows, but for the clocks' jitter.
     */
    int64_t since_ms = status->lag_ms > 0 ? clock_wall_ms() - status->lag_ms : 0;
    int64_t sent_ms = json_get_int(json_object_get(events->fields, FIELD_MIRROR), "LagSinceMs", 0);
    json_t *reading = json_object();
    json_set_int(reading, "LastCommitMs", status->last_commit_ms);
    json_set_int(reading, "PendingBytes", status->pending_bytes);
    json_set_int(reading, "LagSinceMs", llabs(since_ms - sent_ms) < SECOND_MS ? sent_ms : since_ms);
    json_set_str(reading, "LastError", status->last_error);
    json_set_int(reading, "SafeSave", status->safe_save);
    json_set_int(reading, "SafeSaveMs", status->safe_save_ms);
    json_object_set_new(reading, "NaN", json_boolean(status->is_nan));
    json_set_str(reading, "Folder", *status->place ? status->place : NULL);
    event_writer_field(events, FIELD_MIRROR, reading);
}

void event_writer_release(struct event_writer *events, const struct outcome *outcome)
{
    send(events, EVENT_RELEASED, outcome_to_json(outcome));
}

bool event_writer_end(struct event_writer *events, const struct outcome *outcome, struct error *err)
{
    return events_append(&events->events, EVENT_ENDED, outcome_to_json(outcome), err);
}
