/* tuning: reads what a CreateHyperParameterTuningJob request asks of the search. Pure. */
#pragma once

#include "search/early_stop.h"
#include "search/suggest.h"

#define TUNING_CONFIG "HyperParameterTuningJobConfig"

/* The hyperparameter by which the SDKs and the toolkit know a trial. */
#define TUNING_METRIC_PARAMETER "_tuning_objective_metric"

enum { TUNING_MAX_TRIALS = 10000, TUNING_MAX_PARALLEL = 1000 };

/* One kind of trial. Most searches have only one. */
struct tuning_definition {
    const char *name; /* or NULL */
    const char *metric;
    const char *regex;    /* of that metric, or NULL */
    const json_t *config; /* its TrainingJobDefinition */
    struct space space;
};

/* All zeros is an empty one. */
struct tuning {
    VEC(struct tuning_definition) definitions;
    enum suggest_method method;
    struct early_stop stop; /* whose sign says whether higher is better */
    uint64_t seed;
    size_t max_trials;
    size_t max_parallel;

    /* What ends the search before its last trial. */
    int64_t max_run_ms; /* or NEVER_MS */
    double target;      /* or NAN */
    size_t patience;    /* trials without a better one, or 0 */
    bool ends_on_convergence;
};

/* The request has the right shape, and must outlive `tuning`. Call tuning_done either way. */
bool tuning_read(struct tuning *tuning, const json_t *request, struct error *err);
void tuning_done(struct tuning *tuning);

/* The request's TrainingJobDefinition of that index, or NULL after the last. */
json_t *tuning_definition_at(const json_t *request, size_t index);

/* Its objective and its ranges, which may be the whole job's. */
json_t *tuning_objective_of(const json_t *request, const json_t *definition);
json_t *tuning_ranges_of(const json_t *request, const json_t *definition);

/* The number of epochs among hyperparameters, by its usual names, or 0. */
int64_t tuning_epochs(const json_t *parameters);
