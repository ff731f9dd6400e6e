/* sweep: decides what a tuning job does next, from its trials alone. So a controller that has been
 * revived comes to the same decisions. Pure. */
#pragma once

#include "base/error.h"
#include "spec/trial.h"
#include "spec/tuning.h"

struct sweep {
    struct tuning tuning;
    struct trials trials;
    struct trials earlier; /* of a warm start, which only teach */
    bool is_stopping;      /* on request */
    bool is_held;          /* no trial may start for now */
    bool has_converged;
};

void sweep_done(struct sweep *sweep);

/* Once a trial has reported the objective under its exact name, no longer name counts in any trial.
 * This drops such values. sweep_step does that too. */
void sweep_drop_stand_ins(struct sweep *sweep);

struct sweep_action {
    enum {
        SWEEP_WAIT,
        SWEEP_START, /* the next trial, of `definition` and with `values` */
        SWEEP_CUT,   /* `trial`, which is behind the others or has reached its last step */
        SWEEP_STOP,  /* `trial`, since the search is over */
        SWEEP_END,   /* with `status` and `message` */
    } what;
    struct trial *trial; /* is JOB_STOPPING from now on */
    size_t definition;
    json_t *values;
    enum job_status status;
    char *message;
};

void sweep_action_done(struct sweep_action *action);

/* Call it, and do what it says, until that is SWEEP_WAIT or SWEEP_END. */
struct sweep_action sweep_step(struct sweep *sweep, int64_t elapsed_ms);
