/* reporter: the agent's end of its event file. */
#pragma once

#include "mirror/mirror.h"
#include "spec/events.h"

struct reporter {
    struct events events;
    json_t *readings; /* as last sent */
};

#define REPORTER_INIT                                                                              \
    {                                                                                              \
        .events.fd = -1                                                                            \
    }

/* Goes on after the events that are there. */
bool reporter_open(struct reporter *reporter, const char *path, struct error *err);
void reporter_done(struct reporter *reporter);

/* An event that cannot be written is logged and left out. */
void reporter_phase(struct reporter *reporter, const char *status, const char *message);

/* Takes the reference; NULL withdraws the reading. Only changes are sent, so that a quiet week adds
 * nothing to the file. */
void reporter_reading(struct reporter *reporter, const char *name, json_t *value);

/* Another host has not been heard for `silent_ms`. */
void reporter_loss(struct reporter *reporter, const char *host, const char *reason,
                   int64_t silent_ms);

void reporter_transfer(struct reporter *reporter, const char *label, const struct progress *parts,
                       size_t count);
void reporter_mirror(struct reporter *reporter, const struct mirror_status *status);

bool reporter_end(struct reporter *reporter, const struct outcome *outcome, struct error *err);
