/* s3_write_guard: keeps a job's key from changing another job's code, checkpoints and results. */
#pragma once

#include "base/error.h"

/* Whether the job of that name may write or delete `key`, which is "" for the bucket itself.
 * ERROR_DENIED says whose it is. Any thread may call. */
bool s3_write_guard_check(const char *store_root, const char *job_name, const char *bucket,
                          const char *key, struct error *err);
