/* own_variables: remembers the environment that a controller was started with. One that is revived
 * by another process then gives its jobs the same, and nothing else of that process's.
 *
 * Of a secret only the name is recorded. Its value has to come from the reviver. A controller that
 * lacks one starts no jobs, and gives way to one that a later process starts with all of them. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "spec/spec.h"

bool own_variables_record(const char *job_dir, char *const *env, struct error *err);

/* Gives the environment of the next controller, and notes whether that lacks a secret. A secret
 * that this process has with the value "unset" is struck from the record. The caller holds the
 * job's keeper lock. */
bool own_variables_recall(const struct spec *spec, const char *job_dir, struct strv *out,
                          struct error *err);

/* Whether the last controller was started without a secret. */
bool own_variables_are_lacking(const char *job_dir);

/* Names the recorded secrets that this process lacks, and says what to do. NULL if it has all. */
char *own_variables_complaint(const struct spec *spec, const char *job_dir);
