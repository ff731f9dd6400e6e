/* observer: the keeper's look at a job's numbers. It reads the metric files, puts what they mean
 * into the state's readings, and has the operator told. */
#pragma once

#include "job/record/job.h"
#include "sys/loop.h"

struct observer;

struct observer *observer_new(struct loop *loop, struct job *job);

/* Call it at each tick; it works less often. Returns whether the state has changed. */
bool observer_look(struct observer *observer);

/* Reads all that is left, before the verdict is given. */
void observer_conclude(struct observer *observer);

/* Once the verdict is recorded. Runs the loop until all notifications are delivered or given up. */
void observer_tell_end(struct observer *observer);

void observer_free(struct observer *observer);
