/* join: gets a host a seat in a prefix's run, and begins that run if nobody has. */
#pragma once

#include "base/clock.h"
#include "mirror/commit/run_seats.h"
#include "mirror/remote/prefix.h"

/* A head that has not changed for this long has no live writer. */
#define JOIN_LAPSE_MS (30 * SECOND_MS)

struct join_request {
    struct run_plan plan;
    size_t host;
    bool has_earlier_run; /* in which this folder had the same seat, and goes on if it can */
    uint32_t earlier_run;
    bool needs_earlier_run; /* it may not begin another */
    uint32_t new_run;       /* the id of a run that it begins; 0 for any */

    /* If set, is called before a run is begun over the prefix's head, and may refuse. */
    bool (*may_begin)(void *arg, struct progress *progress, struct error *err);
    void *arg;
};

/* All zeros before joining. */
struct membership {
    size_t host;
    struct seat seat; /* as this host has it */
    bool continues;   /* its earlier run */
    bool follows_death;
    bool made_head;
    int64_t written_ms; /* by clock_boot_ms, when it began to write the head; 0 if it has not */
};

uint32_t join_new_run_id(void);

/* The prefix's head then has the run. ERROR_CONFLICT names another writer. */
bool join_run(struct prefix *prefix, const struct join_request *request,
              struct membership *membership, struct progress *progress, struct error *err);
