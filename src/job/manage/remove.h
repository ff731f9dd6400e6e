/* remove: deletes a job's row, its folder, and what it has in places that Spotter chose. A URI that
 * the user named is never touched, nor are checkpoints that another job uses. */
#pragma once

#include "job/record/job.h"

/* Refuses a job that is running, and, unless forced, one with files that are not stored. */
bool remove_job(const struct job *job, bool force, struct error *err);
