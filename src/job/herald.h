/* herald: sends the last notifications of a job on this machine whose keeper was killed. It is a
 * process of its own, so that a slow webhook holds up no command. */
#pragma once

#include "job/job.h"

/* Among the readings of a job that was ended in place of its keeper. */
#define READING_NO_KEEPER "NoKeeper"

/* Starts it, once for such a job, if the job has a target and its agents are gone. */
void herald_start_if_due(const struct job *job);

/* For an agent that has ended and let go of its lock: nobody else may ever look at the job. */
void herald_look(const char *job_dir);

bool herald_main(const char *name, struct error *err);
