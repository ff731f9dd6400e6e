/* own_store: remembers which store a job's s3:// URIs mean, so that a process with other AWS
 * settings finds the job's results. Keys are never recorded. */
#pragma once

#include "spec/spec.h"

/* Adds to the spec's settings the variables of `env` that lead to the store: the endpoint, the
 * region, the profile and the like. An empty `env` stands for this process's. */
void own_store_record(struct spec *spec, const struct strv *env);

/* Fills the empty `out` with this process's environment, changed to lead to the job's store. It is
 * for store_open_in. This process's keys stay only if the job had its keys in variables too. */
void own_store_environment(const struct spec *spec, struct strv *out);
