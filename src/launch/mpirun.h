/* mpirun: builds the command line that the launchers on Open MPI share. Only the master runs it. */
#pragma once

#include "launch/launch.h"

#define MPIRUN_RANK_VARIABLE "OMPI_COMM_WORLD_RANK"

struct mpirun_line {
    const char *custom;  /* the hyperparameter with the user's options */
    const char *total;   /* the one with the number of all ranks, or NULL */
    struct strv options; /* the launcher's own, word by word */
    struct strv wrapper; /* a program that starts each rank, with its options */
};

void mpirun_line_done(struct mpirun_line *line);

/* Adds "-x NAME=VALUE" to the options. */
void mpirun_export(struct mpirun_line *line, const char *name, const char *value);

/* The same for one of the toolkit's settings for AWS's network. It is left out elsewhere, and the
 * job's own value wins. */
void mpirun_tune(struct mpirun_line *line, const struct launch_job *job,
                 const struct launch_plan *plan, const char *name, const char *value);

/* The job's instance type, and what its network adapter can do. */
const char *mpirun_instance_type(const struct launch_job *job);
enum launch_fabric mpirun_fabric(const struct launch_job *job);

bool mpirun_is_installed(const struct launch_plan *plan, const char *program);

/* Runs the job's Python, to see whether it has mpi4py. */
bool mpirun_plan(const struct launch_job *job, const struct mpirun_line *line,
                 struct launch_plan *plan, struct error *err);

/* The start of the first message that Open MPI has put between two rules of dashes, on one line.
 * Warnings do not count. NULL if there is none. */
char *mpirun_complaint(const char *output);

/* mpirun's shell command for a remote daemon, changed so that the daemon takes the shell's place
 * and keeps its blocked signals. */
char *mpirun_daemon_line(const char *command);
