/* python_record: keeps, in a job's folder, which Python the script had at its last start.
 *
 * It is an object with Path, Version, and Packages by name. OnlyDefault is true if the job's
 * command was free to start another. The record is no part of the job's row, which is written at
 * every change and read for every listing. */
#pragma once

#include "base/json.h"

bool python_record_write(const char *job_dir, json_t *python, struct error *err);

/* Returns NULL if there is none, or if a newer release has written it. */
json_t *python_record_read(const char *job_dir);
