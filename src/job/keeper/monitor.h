/* monitor: looks at a job's numbers for its keeper. It reads the metric files, puts what they mean
 * into the state's status fields, and has the operator told. */
#pragma once

#include "job/record/job.h"
#include "sys/loop.h"

struct monitor;

struct monitor *monitor_new(struct loop *loop, struct job *job);

/* Call it at each tick; it works less often. Returns whether the state has changed. */
bool monitor_look(struct monitor *monitor);

/* Reads all that is left, before the verdict is given. A job that has `completed` is told of the
 * metrics that it never printed. */
void monitor_conclude(struct monitor *monitor, bool completed);

/* Once the verdict is recorded. Runs the loop until all notifications are delivered or given up. */
void monitor_tell_end(struct monitor *monitor);

void monitor_free(struct monitor *monitor);
