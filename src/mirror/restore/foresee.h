/* foresee: works out the head that the next run of a prefix will begin with, while the last writer
 * is still sending a save of which the kept files have a forecast. */
#pragma once

#include "mirror/commit/run_seats.h"
#include "mirror/remote/prefix.h"
#include "mirror/restore/kept.h"
#include "mirror/watch/watched.h"

/* Reads the prefix's head, and fills the empty `head`, whose new run has the id `run`. The
 * forecast's changes become a segment that only this process has. Returns false if the save cannot
 * be told yet, or if it may not be safe. */
bool foresee_head(struct prefix *prefix, struct kept *kept, struct watched *folder,
                  const struct run_plan *plan, uint32_t run, struct head *head,
                  struct progress *progress);

/* Fails unless a run that begins on the prefix's head starts from the files of `foreseen`. */
bool foresee_confirm(struct prefix *prefix, const struct run_plan *plan,
                     const struct journal *foreseen, struct progress *progress, struct error *err);
