/* late_notifier: sends the last notifications of a job on this machine whose keeper was killed. It
 * is a process of its own, so that a slow webhook holds up no command. */
#pragma once

#include "job/record/job.h"
#include "sys/loop.h"

/* For an agent that has ended and let go of its lock: nobody else may ever look at the job. */
void late_notifier_look(const char *job_dir);

bool late_notifier_main(const char *name, struct error *err);

/* Sends the news of a job that has ended, and runs the loop until it is delivered. */
void late_notifier_tell(struct loop *loop, struct job *job);
