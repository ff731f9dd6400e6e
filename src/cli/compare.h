/* compare: shows several jobs in a plot for each metric, and in a table of final values. */
#pragma once

#include "cli/targets.h"

/* `wanted` has names and patterns; if it is empty, the loss is plotted. `host` may be NULL. */
bool compare_jobs(const struct targets *targets, const struct strv *wanted, const char *host,
                  struct error *err);
