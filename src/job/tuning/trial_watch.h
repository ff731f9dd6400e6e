/* trial_watch: follows the job of one running trial, and the values of the objective that it
 * reports. */
#pragma once

#include "job/record/job.h"
#include "spec/trial.h"

struct trial_watch;

/* ERROR_NOT_FOUND if the tuning job has no trial of that name. */
bool trial_watch_open(const struct job *tuner, const char *name, struct trial_watch **ret_watch,
                      struct error *err);
void trial_watch_free(struct trial_watch *watch);
DEFINE_FREEP(struct trial_watch, trial_watch_free)

const struct job *trial_watch_job(const struct trial_watch *watch);

/* Brings `trial` up to date, with the values of `metric` up to `last_step`. Sets `*changed` if
 * there was news. ERROR_NOT_FOUND if the job has been removed. */
bool trial_watch_look(struct trial_watch *watch, struct trial *trial, const char *metric,
                      int64_t last_step, bool *changed, struct error *err);
