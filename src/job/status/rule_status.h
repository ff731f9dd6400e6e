/* rule_status: runs a job's Debugger rules for its keeper, and keeps their statuses in its
 * state. */
#pragma once

#include "formats/metricfile.h"
#include "job/record/job.h"

/* Statuses, as DebugRuleEvaluationStatuses; Stopper, as rule_status_stopper gives it. */
#define FIELD_RULES "Rules"

/* With its name, the last status message of a job that a rule has stopped. */
#define RULE_STATUS_STOPPED_BY "Stopped by the rule "

struct rule_status;

/* NULL for a job without rules, which all here accept. What an earlier keeper settled stands. */
struct rule_status *rule_status_new(struct job *job);
void rule_status_free(struct rule_status *rule_status);

void rule_status_point(struct rule_status *rule_status, size_t series, size_t host,
                       const struct metric_point *point);

/* Returns whether the state has changed. */
bool rule_status_review(struct rule_status *rule_status);

/* After the last point. `blind` says that some could not be read. */
void rule_status_conclude(struct rule_status *rule_status, bool blind);

/* As the keeper last recorded them, or NULL. */
json_t *rule_status_statuses(const struct state *state);

/* The name of the rule that asks for the job to be stopped, or NULL. */
const char *rule_status_stopper(const struct state *state);

/* Adds the statuses of Debugger and profiler rules to an answer to DescribeTrainingJob. */
void rule_status_describe(const struct job *job, json_t *answer);
