/* describe: describes a job in the words of SageMaker's API. Times are in seconds since 1970. */
#pragma once

#include "job/record/job.h"

/* The last message of a trial that its tuning job has stopped early. */
#define DESCRIBE_CUT "Stopped early by its tuning job"

/* Null for a time that has not come. */
json_t *describe_time(int64_t wall_ms);

/* When the job left the queue, or 0. */
int64_t describe_start_ms(const struct state *state);

/* A secondary status, with "Training" in the word of the job's kind. */
const char *describe_phase(const struct spec *spec, const struct transition *transition);

/* Masks the secrets in a loaded job's request, settings and state. It is then fit only to be
 * shown. */
void describe_hide_secrets(struct job *job);

/* An entry of ListTrainingJobs. */
json_t *describe_summary(const struct job *job);

/* What a list of jobs must not hide: {Stalled, Frozen, NaN, LagSeconds}. The first two hold only
 * while the job runs. The lag is 0 unless the store fails, or it is longer than an upload's. */
json_t *describe_troubles(const struct state *state, int64_t wall_ms);

/* The answer to DescribeTrainingJob, and what Spotter adds under "Spotter". A job of another kind
 * is described by its plan; see describe_kind.h for its own answer. */
json_t *describe_job(const struct job *job, int64_t wall_ms);

/* Its Spotter.Mirror. */
json_t *describe_mirror(const struct state *state, int64_t wall_ms);

/* How long the job has run, or ran. */
int64_t describe_duration_ms(const struct job *job, int64_t wall_ms);

/* Consecutive hosts, as "algo-1" or "algo-1 to algo-4". */
char *describe_hosts(const struct spec *spec, size_t first, size_t count);

/* What the job runs, as one would type it. */
char *describe_command(const struct spec *spec);

/* Whether the job's last save or loss was not finite. */
bool describe_is_nan(const struct state *state);

/* The report of the stall that the job is in or has ended of, or NULL. */
json_t *describe_stall(const struct state *state, int64_t wall_ms);

/* What its cluster calls the job, or NULL. */
char *describe_cluster_id(const struct job *job);
