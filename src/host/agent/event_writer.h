/* event_writer: writes the agent's event file. */
#pragma once

#include "mirror/mirror.h"
#include "spec/events.h"

struct event_writer {
    struct events events;
    json_t *fields; /* as last sent */
};

#define EVENT_WRITER_INIT                                                                          \
    {                                                                                              \
        .events.fd = -1                                                                            \
    }

/* Goes on after the events that are there. */
bool event_writer_open(struct event_writer *events, const char *path, struct error *err);
void event_writer_done(struct event_writer *events);

/* An event that cannot be written is logged and left out. */
void event_writer_phase(struct event_writer *events, const char *status, const char *message);

/* Takes the reference; NULL withdraws the status field. Only changes are sent, so that a quiet week
 * adds nothing to the file. */
void event_writer_field(struct event_writer *events, const char *name, json_t *value);

/* Another host has not been heard for `silent_ms`. */
void event_writer_loss(struct event_writer *events, const char *host, const char *reason,
                       int64_t silent_ms);

void event_writer_transfer(struct event_writer *events, const char *label,
                           const struct progress *parts, size_t count);
void event_writer_mirror(struct event_writer *events, const struct mirror_status *status);

bool event_writer_end(struct event_writer *events, const struct outcome *outcome,
                      struct error *err);

/* Tells the outcome so far, and that the next attempt need not wait for the rest. */
void event_writer_release(struct event_writer *events, const struct outcome *outcome);
