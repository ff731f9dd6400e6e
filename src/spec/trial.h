/* trial: holds what a tuning job knows of its trials. docs/internals/formats.md has the stored
 * form. Pure. */
#pragma once

#include "base/strv.h"
#include "search/curve.h"
#include "spec/state.h"

/* The type of the events in LAYOUT_TRIALS. Each replaces the last one of its trial. */
#define EVENT_TRIAL "Trial"

/* Status fields of a tuning job. */
#define FIELD_RUNNING "Running" /* Trials: those that have not ended, as they are now */
#define FIELD_SEARCH "Search"   /* the counters and the best trials, as the API words them */

struct trial {
    size_t number; /* from 1 */
    char *name;
    size_t definition;
    json_t *values; /* the tuned hyperparameters */
    enum job_status status;
    bool is_partial; /* it was stopped, other than at its last step or, with a model, at its time
                        limit */
    int64_t created_ms;
    int64_t started_ms; /* these two are 0 until they have come */
    int64_t ended_ms;
    char *reason; /* of its failure or of a stop that was not the search's; or a stall's summary */
    struct curve curve;

    /* While it has reported nothing under the objective's exact name, the longer names that match.
     * If there is one, the curve has its values. If there are several, the curve is empty. */
    struct strv stand_ins;

    /* Only its controller knows these. */
    int64_t judged_step;
    bool has_overrun; /* it has reported more values than it may */
};

/* In the order of their numbers. All zeros is an empty list. */
struct trials {
    VEC(struct trial) all;
};

void trial_done(struct trial *trial);
void trials_done(struct trials *trials);

json_t *trial_to_json(const struct trial *trial, size_t curve_points);
struct trial trial_from_json(const json_t *json);

/* Adds the next trial, or replaces a known one that has not ended. Any other record is ignored. */
void trials_take(struct trials *trials, const json_t *json);

/* Forgets the values that it has reported. */
void trial_drop_curve(struct trial *trial);

bool trial_has_ended(const struct trial *trial);

/* Whether it has ended with a finite value, and has not failed. */
bool trial_has_score(const struct trial *trial);

/* Whether `trial` has a score and is better than `other`, which may be NULL. One that has run to
 * its end comes before any that has not, since it is the one with a model. */
bool trial_beats(const struct trial *trial, const struct trial *other, double sign);
const struct trial *trials_best(const struct trials *trials, double sign);

/* In the API's words: an ObjectiveStatus, and an object of the two kinds of counters. */
const char *trial_objective_status(const struct trial *trial);
json_t *trial_counters(const struct trials *trials);
