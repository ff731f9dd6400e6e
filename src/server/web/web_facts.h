/* web_facts: gives the facts by which the page tells jobs apart. */
#pragma once

#include "job/record/job.h"

/* Masks the job's secrets, as describe_hide_secrets does, and returns {Parameters, Tags, Metrics}.
 * Each is an object by name, and Metrics holds the last values. */
json_t *web_facts_take(struct job *job);

/* Notes in the Goals of `output` whether the metric's "Lowest" or "Highest" value is best, or "" if
 * its name does not tell. */
void web_facts_add_goal(json_t *output, const char *metric);

/* The same for all of the Metrics in `facts`. */
void web_facts_add_goals(json_t *output, const json_t *facts);

/* Adds Now. Ages are by the server's clock, since the browser's may be another. */
void web_facts_add_now(json_t *output, int64_t wall_ms);
