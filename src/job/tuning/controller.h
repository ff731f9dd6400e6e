/* controller: sees a tuning job through, in the place of a keeper and with the same lock, FIFO and
 * row. sweep.h decides; this acts.
 *
 * All that it knows is in its trials' jobs and in LAYOUT_TRIALS. So it may be killed at any moment,
 * and whoever next loads the job starts another (job/record/job.h). A trial's keeper does so as it
 * ends. */
#pragma once

#include "job/tuning/trial_start.h"

/* A failure leaves the search to a later controller. */
bool controller_main(const char *name, trial_equipper *equip, struct error *err);
