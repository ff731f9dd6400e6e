/* own_variables: remembers the environment that a controller was started with. One that is revived
 * by another process then gives its jobs the same, and nothing else of that process's.
 *
 * Of a secret only the name is recorded. Its value has to come from the reviver. */
#pragma once

#include "base/error.h"
#include "base/strv.h"

bool own_variables_record(const char *job_dir, char *const *env, struct error *err);
bool own_variables_recall(const char *job_dir, struct strv *out, struct error *err);

/* Names the recorded secrets that this process lacks. */
void own_variables_warn(const char *job_dir);
