/* describe_kind: describes a job as the API of its own kind does. */
#pragma once

#include "job/record/job.h"

/* An entry of the kind's List call. */
json_t *describe_kind_summary(const struct job *job);

/* The answer to its Describe call, and what Spotter adds under "Spotter". */
json_t *describe_kind(const struct job *job, int64_t wall_ms);
