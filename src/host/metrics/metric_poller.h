/* metric_poller: polls one source of metrics, on a thread that may never come back. */
#pragma once

#include "observe/metrics/points.h"
#include "sys/loop.h"

struct metric_poller_kind {
    /* On the loop's thread, before a round. Returns false to put it off. May be NULL. */
    bool (*prepare)(void *state, void *arg);
    /* On the thread. Returns the time to the next round. Once `ending`, that is 0 if it has more,
     * or else NEVER_MS. */
    int64_t (*collect)(void *state, bool ending, struct points *out);
    loop_callback *discard; /* frees the state, on either thread */
};

/* On the loop's thread, after each round. */
typedef void metric_poller_receiver(struct points *points, void *arg);

struct metric_poller;

/* Owns `state`. The first round waits for metric_poller_wake. */
struct metric_poller *metric_poller_new(struct loop *loop, const struct metric_poller_kind *kind,
                                        void *state, metric_poller_receiver *receive, void *arg);
void metric_poller_free(struct metric_poller *poller);

/* Has a round start within `delay_ms`, or as soon after as the one that is out is back. */
void metric_poller_wake(struct metric_poller *poller, int64_t delay_ms);

/* Starts the last rounds. NULL counts as one that has ended. */
void metric_poller_end(struct metric_poller *poller);
bool metric_poller_has_ended(const struct metric_poller *poller);
