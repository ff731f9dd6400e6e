/* eventfiles: the scalars in the event files that a script writes, read as they grow.
 * One thread at a time, and not the loop's. */
#pragma once

#include "base/strv.h"
#include "observe/metrics/points.h"

struct eventfiles;

/* Nothing is read until the file `started_path` exists. What was written before it, as restored
 * files were, is not this script's work and does not count, and nor does a copy of any file.
 * `fence` is as for eventsearch_open, or NULL. */
struct eventfiles *eventfiles_new(const char *fence, const struct strv *roots,
                                  const char *started_path);
void eventfiles_free(struct eventfiles *events);

/* Looks for files that are new. */
void eventfiles_search(struct eventfiles *events);

/* Adds a batch of the points that are new. Returns whether it paused before it had them all. */
bool eventfiles_read(struct eventfiles *events, struct points *out);
