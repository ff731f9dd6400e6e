/* execution: declares one run of a pipeline, as the files of this folder share it. */
#pragma once

#include "pipeline/definition.h"
#include "server/sagemaker/resources.h"

/* In the record. */
#define EXECUTION_STATUS "PipelineExecutionStatus"
#define EXECUTION_DEFINITION RESOURCE_OWN ".Definition" /* as text */
#define EXECUTION_VALUES RESOURCE_OWN ".Values"         /* of the parameters, by name */
#define EXECUTION_STEPS                                                                            \
    RESOURCE_OWN ".Steps" /* those that have begun, by name, as the API has them */

/* In each of those steps. */
#define STEP_STATUS "StepStatus"
#define STEP_MADE RESOURCE_OWN ".Made" /* the name of its job, model or package */
#define STEP_CACHE_KEY RESOURCE_OWN ".CacheKey"
#define STEP_RETRY_AT RESOURCE_OWN ".RetryAtMs"

struct execution {
    const struct server_config *config;
    struct db *db;
    const char *name; /* PIPELINE/execution/ID */
    json_t *record;
    struct definition definition;
};

/* `execution` has its first three members, and needs execution_done either way. */
bool execution_load(struct execution *execution, struct error *err);
void execution_done(struct execution *execution);

/* NULL if the step has not begun. */
json_t *execution_state_of(const struct execution *execution, const char *step);

/* The name of what this attempt at the step makes. It is the same whenever it is asked for, so that
 * a server that is killed and started again makes nothing twice. */
char *execution_name_for(const struct execution *execution, const struct step *step);

/* Calls the API from within. It takes the reference to `input`. */
bool execution_call(const struct execution *execution, struct operation operation, json_t *input,
                    json_t **ret_output, struct error *err);

/* execution_values.c: `value`, which is part of `step`, with its expressions worked out. */
bool execution_resolve(const struct execution *execution, const struct step *step,
                       const json_t *value, json_t **ret_value, struct error *err);

/* execution_steps.c: brings the record up to date, and starts at most one step. Returns whether it
 * did, in which case more may be due. It does not save the record. */
bool execution_advance(struct execution *execution);
