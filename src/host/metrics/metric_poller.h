/* collector: a source of metrics, which is asked in rounds on a thread that may never come back. */
#pragma once

#include "observe/metrics/points.h"
#include "sys/loop.h"

struct collector_kind {
    /* On the loop's thread, before a round. Returns false to put it off. May be NULL. */
    bool (*prepare)(void *state, void *arg);
    /* On the thread. Returns the time to the next round. Once `ending`, that is 0 if it has more,
     * or else NEVER_MS. */
    int64_t (*collect)(void *state, bool ending, struct points *out);
    loop_callback *discard; /* frees the state, on either thread */
};

/* On the loop's thread, after each round. */
typedef void collector_receiver(struct points *points, void *arg);

struct collector;

/* Owns `state`. The first round waits for collector_wake. */
struct collector *collector_new(struct loop *loop, const struct collector_kind *kind, void *state,
                                collector_receiver *receive, void *arg);
void collector_free(struct collector *collector);

/* Has a round start within `delay_ms`, or as soon after as the one that is out is back. */
void collector_wake(struct collector *collector, int64_t delay_ms);

/* Starts the last rounds. NULL counts as one that has ended. */
void collector_end(struct collector *collector);
bool collector_has_ended(const struct collector *collector);
