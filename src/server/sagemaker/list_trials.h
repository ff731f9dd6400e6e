/* list_trials: answers ListTrainingJobsForHyperParameterTuningJob. */
#pragma once

#include "server/core/json_protocol.h"

bool list_trials(const struct call *call, struct error *err);
