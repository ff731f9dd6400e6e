/* metric_goal: tells from a metric's name whether a lower or a higher value is better. Pure. */
#pragma once

#include <stdbool.h>

enum metric_goal { METRIC_GOAL_UNKNOWN, METRIC_GOAL_LOWEST, METRIC_GOAL_HIGHEST };

/* Lowest for a loss, an error or a time; highest for an accuracy, a reward or a throughput. */
enum metric_goal metric_goal_of(const char *name);

/* Orders two values as for qsort, the better first. An unknown goal counts as the lowest. A value
 * that is not finite is worse than all others. */
int metric_goal_compare(enum metric_goal goal, double a, double b);
