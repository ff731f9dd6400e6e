/* tuning_request: checks a CreateHyperParameterTuningJob request, and compiles each of its
 * definitions into the plan (job_kind.h) of a trial that has no tuned values yet. Pure, except that
 * it draws a seed if the request has none. */
#pragma once

#include "base/json.h"

bool tuning_request_compile(json_t *request, json_t *plans, struct error *err);

/* The way back: the TrainingJobDefinition whose trials are like that training request. */
json_t *tuning_request_definition(const json_t *training);
