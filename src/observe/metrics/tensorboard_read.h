/* tensorboard_read: reads the scalars in a script's event files as they grow. One thread at a time,
 * and not the loop's. */
#pragma once

#include "base/strv.h"
#include "observe/metrics/points.h"

struct tensorboard_read;

/* `fence` is as for tensorboard_find_open, or NULL. */
struct tensorboard_read *tensorboard_read_new(const char *fence, const struct strv *roots);
void tensorboard_read_free(struct tensorboard_read *events);

/* Looks for files that are new. What was written before the script started, as restored files were,
 * is not its work and does not count, and nor does a copy of any file. */
void tensorboard_read_search(struct tensorboard_read *events, int64_t started_ns);

/* Adds a batch of the points that are new. Returns whether it paused before it had them all. */
bool tensorboard_read_read(struct tensorboard_read *events, struct points *out);
