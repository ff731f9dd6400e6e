/* model_copy: brings a job's model, unpacked, into a folder that may have other files. */
#pragma once

#include "base/progress.h"
#include "job/record/job.h"

/* Fails unless the job has ended with a model, and says what the user can have instead. */
bool model_copy_check(const struct job *job, struct error *err);

/* Warns if the job did not complete. */
void model_copy_warn(const struct job *job);

/* Blocks. The model is unpacked aside first, so a failure to fetch it changes nothing. So does a
 * name that is taken (ERROR_CONFLICT), unless it is a file's and `replaces` is set. */
bool model_copy(const struct spec *spec, const char *dir, bool replaces, struct progress *progress,
                struct error *err);
