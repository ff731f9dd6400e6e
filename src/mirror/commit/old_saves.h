/* old_saves: drops the saves of a prefix that are older than its last safe one, while nobody
 * mirrors to it. The plain copy stays as it is. */
#pragma once

#include "base/vec.h"
#include "mirror/remote/prefix.h"

/* Starts as all zeros. */
struct old_saves {
    VEC(int64_t) spared; /* numbers that the caller wants kept */
    VEC(int64_t) numbers;
    int64_t bytes; /* that only those saves need */
};

void old_saves_done(struct old_saves *old);

/* Whether the prefix's last run is over, and nobody writes to it. The calls below need that. */
bool old_saves_is_idle(const struct prefix *prefix);

/* Fills `numbers`. It leaves out each job's last safe save, final saves, and all saves if a job has
 * failed to load the safe one. Pure. */
void old_saves_choose(struct old_saves *old, const struct head *head);

/* Sets `bytes`. */
bool old_saves_measure(struct old_saves *old, struct prefix *prefix, struct progress *progress,
                       struct error *err);

/* Takes them out of the loaded head with one conditional write, and then deletes their files. If it
 * is cut off, the next writer of the prefix deletes the rest. */
bool old_saves_drop(const struct old_saves *old, struct prefix *prefix, struct progress *progress,
                    struct error *err);
