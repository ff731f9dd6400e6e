/* trial_list: reads a tuning job's trials, and puts them into words: the API's, and a person's. */
#pragma once

#include "job/record/job.h"
#include "spec/trial.h"
#include "spec/tuning.h"

/* All zeros to begin with. */
struct trial_list {
    struct tuning tuning;
    json_t *request; /* that it was read from */
    struct trials trials;
    int64_t offset;
};

void trial_list_done(struct trial_list *list);

/* Adds what is new since the last call, up to the state that `job` was loaded with. */
bool trial_list_read(struct trial_list *list, const struct job *job, struct error *err);

/* Puts FIELD_RUNNING, FIELD_SEARCH and the best value into the tuning job's state. */
void trial_list_publish(struct job *job, const struct tuning *tuning, const struct trials *trials,
                        const struct trials *earlier);

/* An entry of ListTrainingJobsForHyperParameterTuningJob. */
json_t *trial_list_summary(const struct trial *trial, const struct tuning *tuning,
                           const char *tuner);

/* "lr=0.01 depth=3" */
char *trial_list_values(const struct trial *trial);

/* A sentence on how the trial has ended. */
char *trial_list_tell(const struct trial *trial, const char *metric);

/* Loads the best trial in the place of a tuning job, for what only a trial has, such as a model.
 * Any other job stays. */
bool trial_list_take_best(struct job *job, struct error *err);
