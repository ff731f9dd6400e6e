/* processing: checks a CreateProcessingJob request, and compiles it into a plan (job_kind.h). Pure,
 * except that relative paths are made absolute. */
#pragma once

#include "base/json.h"

bool processing_compile(json_t *request, json_t *plans, struct error *err);
