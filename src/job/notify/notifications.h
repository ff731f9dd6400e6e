/* notifications: finds what an operator should hear of a job, and has not heard yet.
 * docs/reference/notifications.md describes the messages. */
#pragma once

#include "job/record/job.h"

/* The status field that remembers what has been told, also for a later keeper. */
#define FIELD_TOLD "Told"

/* Returns an array of messages, and notes them in `told`. It costs little when there are none. */
json_t *notifications_due(const struct job *job, json_t *told, int64_t wall_ms);
