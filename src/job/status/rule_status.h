/* referee: runs a job's Debugger rules for its keeper, and keeps their statuses in its state. */
#pragma once

#include "formats/metricfile.h"
#include "job/record/job.h"

/* Statuses, as DebugRuleEvaluationStatuses; Stopper, as referee_stopper gives it. */
#define READING_RULES "Rules"

/* With its name, the last status message of a job that a rule has stopped. */
#define REFEREE_STOPPED_BY "Stopped by the rule "

struct referee;

/* NULL for a job without rules, which all here accept. What an earlier keeper settled stands. */
struct referee *referee_new(struct job *job);
void referee_free(struct referee *referee);

void referee_point(struct referee *referee, size_t series, size_t host,
                   const struct metric_point *point);

/* Returns whether the state has changed. */
bool referee_review(struct referee *referee);

/* After the last point. `blind` says that some could not be read. */
void referee_conclude(struct referee *referee, bool blind);

/* As the keeper last recorded them, or NULL. */
json_t *referee_statuses(const struct state *state);

/* The name of the rule that asks for the job to be stopped, or NULL. */
const char *referee_stopper(const struct state *state);

/* Adds the statuses of Debugger and profiler rules to an answer to DescribeTrainingJob. */
void referee_describe(const struct job *job, json_t *answer);
