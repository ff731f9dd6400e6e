/* scheduler: tells what a batch scheduler does to the processes that run under it. That concerns
 * `sync` and `train` in a user's own batch script as well, so it is no part of a back end. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Spotter's own task sets this to the job's id, as it hides the scheduler's variables. */
#define SCHEDULER_JOB_VARIABLE "SPOTTER_SLURM_JOB"

/* Whether this process is in a batch job of the user's own. */
bool scheduler_runs_us(void);

/* Whether it is below Spotter's task in one. Many clusters send their SIGTERM to every process of a
 * job, so one that has come here has come to our children too. */
bool scheduler_runs_our_task(void);

/* Whether `pid` is the scheduler's process that sends that signal. */
bool scheduler_is_sender(pid_t pid);

/* The folder that it gives the job on this node's disk, or NULL. */
const char *scheduler_scratch(void);
