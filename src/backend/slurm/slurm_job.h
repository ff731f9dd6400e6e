/* slurm_job: submits, queries and cancels the Slurm job that a job has at present. They run with
 * the environment in which the job was submitted. All calls block, each command for at most a
 * minute. */
#pragma once

#include "spec/spec.h"

#define SLURM_JOB_PROGRAM "spotter" /* in the job's folder */

/* Its record in the job's folder. One Slurm job runs an attempt each time that it is requeued. */
struct slurm_job {
    char *id;    /* NULL until sbatch has answered */
    char *token; /* a batch step with another one is a leftover, and does nothing */
    int first_attempt;
    int64_t time_left_ms; /* the job's, at that attempt's start */
};

/* All zeros if there is no record. */
bool slurm_job_read(const char *job_dir, struct slurm_job *ret_job, struct error *err);
void slurm_job_done(struct slurm_job *job);

/* Keeps this program and its environment in the job's folder, unless they are there. So a later
 * keeper submits as the first one did, and an upgrade does not change the nodes' program. */
bool slurm_job_prepare(const char *job_dir, struct error *err);

/* `job` has its first attempt and its time. ERROR_TRANSIENT if the controller does not answer. */
bool slurm_job_submit(const char *job_dir, const struct spec *spec, struct slurm_job *job,
                      struct error *err);

/* From the batch step: records its id, if the submitter did not live to. */
bool slurm_job_confirm(const char *job_dir, struct slurm_job *job, const char *id,
                       struct error *err);

/* `ret_state` is "" for a job that Slurm has forgotten. */
bool slurm_job_ask(const char *job_dir, const char *id, char **ret_state, char **ret_reason,
                   struct error *err);

/* As `visit` of struct backend. */
bool slurm_job_visit(const struct spec *spec, const char *job_dir, const char *node,
                     char *const *words, struct error *err);

/* Spares a requeued job Slurm's wait of two minutes, where that is allowed. */
void slurm_job_hurry(const char *job_dir, const char *id);

/* The end of what the batch step and Slurm have printed, or NULL if the job never ran. */
char *slurm_job_output(const char *job_dir, const char *id);

/* Takes the token from the record, and cancels the job if it may still be there. */
void slurm_job_cancel(const char *job_dir, bool still_there);

/* Removes what slurm_job_prepare has kept. */
void slurm_job_clear(const char *job_dir);

/* Any of Slurm's commands, in `env` (NULL: ours). The error has its message. */
bool slurm_command(char *const *argv, char *const *env, char **ret_output, struct error *err);
