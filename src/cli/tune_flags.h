/* tune_flags: turns the options of `spotter tune` into a CreateHyperParameterTuningJob request.
 * Pure. */
#pragma once

#include "base/json.h"

/* Negative numbers were not given. */
struct tune_flags {
    const char *minimize;
    const char *maximize;
    struct strv spaces;
    int64_t trials;
    int64_t parallel;
    int64_t seed;
    const char *strategy;
    bool stops_early;
    struct strv warm_starts;
};

void tune_flags_done(struct tune_flags *flags);

/* `training` is the request that each trial is to be like. */
bool tune_flags_request(const struct tune_flags *flags, const json_t *training,
                        json_t **ret_request, struct error *err);
