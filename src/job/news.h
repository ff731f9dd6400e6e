/* news: what an operator should hear of a job, and has not heard yet. Pure.
 * docs/notifications.md describes the messages. */
#pragma once

#include "base/json.h"

/* The reading that remembers what has been told, also for a later keeper. */
#define READING_TOLD "Told"

/* `description` is describe_job's. Returns an array of messages, and notes them in `told`. */
json_t *news_find(const json_t *description, json_t *told, int64_t wall_ms);
