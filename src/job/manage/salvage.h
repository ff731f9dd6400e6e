/* salvage: stores what the last attempt of an ended job has left unstored. */
#pragma once

#include "job/record/job.h"

/* Waits for the job's last agents, and has what they left stored, unless newer checkpoints have
 * been since. Of files on other machines it can only warn. */
bool salvage_store(struct job *job, struct error *err);
