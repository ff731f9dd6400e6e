/* trial_start: starts a tuning job's trial, as an ordinary training job. */
#pragma once

#include "job/manage/submit.h"
#include "spec/trial.h"

/* Gives a prepared trial what only a higher layer can, such as a key of its own. */
typedef bool trial_equipper(struct submission *submission, struct error *err);

/* The same for every controller of that tuning job, so that no trial can be started twice. */
char *trial_start_name(const struct spec *tuner, size_t number);

bool trial_start(const struct job *tuner, const struct trial *trial, trial_equipper *equip,
                 struct error *err);
