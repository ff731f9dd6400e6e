/* mirroring: runs the blocking steps of `sync`, `restore` and `get`, with a meter, and answers
 * signals meanwhile. */
#pragma once

#include "cli/meter.h"
#include "mirror/mirror.h"
#include "sys/loop.h"

#define MIRRORING_TIMEOUT_MS (10 * MINUTE_MS)

struct mirroring;

typedef bool mirroring_step(struct mirroring *mirroring, struct error *err);

struct mirroring {
    struct loop *loop;
    struct mirror *mirror;
    struct progress progress;
    struct mirror_ending ending;
    int64_t timeout_ms;
    int signals; /* SIGINT, SIGTERM and SIGHUP so far */
    int last_signal;
    int cancel_at;            /* a step is cancelled when the count reaches this */
    loop_callback *on_signal; /* if set, is called with this struct */
    void *arg;
};

/* For steps that need no mirror. Call mirroring_done either way. */
bool mirroring_begin(struct mirroring *mirroring, int64_t timeout_ms, struct error *err);

/* Checks the URI, then opens a mirror whose state lies below the home. Its errors are wrong calls.
 * Call mirroring_done either way. */
bool mirroring_open(struct mirroring *mirroring, struct mirror_options options, int64_t timeout_ms,
                    struct error *err);
void mirroring_done(struct mirroring *mirroring);

/* Runs `step` on a thread, and the loop until it has ended. `label` is for the meter. */
bool mirroring_run(struct mirroring *mirroring, const char *label, mirroring_step *step,
                   struct error *err);

/* Reports a step's failure, and returns the exit code. */
int mirroring_fail(const struct mirroring *mirroring, const struct error *err);
