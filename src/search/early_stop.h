/* early_stop: judges whether a trial is worth going on with, and what it would have reached. Pure.
 */
#pragma once

#include "search/curve.h"

struct early_stop {
    enum {
        EARLY_STOP_OFF,
        EARLY_STOP_MEDIAN,  /* a value must beat the median of the others' means up to that step */
        EARLY_STOP_HALVING, /* at steps that triple, it must be in the best third */
    } rule;
    double sign;         /* -1 if higher is better, else 1 */
    int64_t first_step;  /* at which halving judges */
    int64_t last_step;   /* that a trial may reach, or INT64_MAX */
    int64_t usual_steps; /* that a whole trial is expected to take, or 0 */
};

struct early_stop_trial {
    const struct curve *curve;
    bool is_whole; /* it has run to its end */
};

/* Whether to stop the trial of `curve`, which was last judged at `judged_step`. It may be among
 * `trials`. */
bool early_stop_is_due(const struct early_stop *stop, const struct curve *curve,
                       int64_t judged_step, const struct early_stop_trial *trials, size_t count);

/* The loss, which is the value times the sign, that a stopped trial would have ended with. */
double early_stop_extend(const struct early_stop *stop, const struct curve *curve,
                         const struct early_stop_trial *trials, size_t count);
