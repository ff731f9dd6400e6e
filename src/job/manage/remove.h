/* remove: deletes a job's row, its folder, and what it wrote in places that Spotter chose. A URI
 * that the user named is never touched, nor is a file that another job uses. */
#pragma once

#include "job/manage/place_users.h"
#include "job/record/job.h"

/* Refuses a job that is running. Unless forced, it also refuses one with files that are not stored,
 * or if the only copy of sizeable files would go. */
bool remove_job(const struct job *job, bool force, struct place_users *users, struct error *err);

/* The same for all the jobs that a controller has started, which count as one for their size. */
bool remove_job_children(const struct job *job, bool force, struct place_users *users,
                         struct error *err);
