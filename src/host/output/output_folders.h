/* output_folders: makes and stores the folders of a job's `outputs`, file by file. Each host stores
 * its own. These calls block. */
#pragma once

#include "host/attempt/attempt.h"

/* Creates them, and starts a mirror on each continuous one. It follows the inputs, since one of
 * those may hold an output. */
bool output_folders_start(struct attempt *attempt, struct progress *progress, struct error *err);

/* Tries them all, and gives the first error. A salvage calls it without the start. */
bool output_folders_store(struct attempt *attempt, const struct mirror_ending *ending,
                          struct progress *progress, struct error *err);

/* Once all is stored. */
bool output_folders_remove(const struct attempt *attempt, struct error *err);
