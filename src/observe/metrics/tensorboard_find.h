/* tensorboard_find: finds the event files in a job's folders, and names their runs. */
#pragma once

#include "base/strv.h"

/* As open(2) for reading. With a `fence`, a folder that `path` is below, it follows no link after
 * that folder. */
int tensorboard_find_open(const char *fence, const char *path, int flags);

/* Adds the paths of the event files below `root`, relative to it and sorted. Stays out of hidden
 * folders, links and `other_roots`. Looks at the nearest first, and returns false if it has met one
 * of its limits. Blocks. */
bool tensorboard_find_find(const char *fence, const char *root, const struct strv *other_roots,
                           struct strv *out);

/* A relative folder without the parts that say nothing or differ at each start, such as "runs" and
 * a date, so that a metric has one name in all attempts and jobs. Pure. */
char *tensorboard_find_run_name(const char *folder);
