/* policy: reads a step's CacheConfig and RetryPolicies. Pure. */
#pragma once

#include "base/json.h"

#define POLICY_SERVICE_FAULT "Step.SERVICE_FAULT" /* the step could not be started */
#define POLICY_JOB_FAULT                                                                           \
    "SageMaker.JOB_INTERNAL_ERROR" /* its job failed, and not by the script                        \
                                    */

bool policy_check(const json_t *step, struct error *err);

/* How old a result may be for the step to reuse it: 0 if it reuses none, or NEVER_MS. */
int64_t policy_cache_ms(const json_t *step);

/* Equal for two runs if the second may reuse the first. It leaves out where the results go. */
char *policy_cache_key(const json_t *arguments);

/* The pause before a further attempt, or NEVER_MS if there is none. */
int64_t policy_retry_ms(const json_t *step, const char *exception, int64_t attempts,
                        int64_t elapsed_ms);
