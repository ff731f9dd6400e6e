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

/* Makes s3:// mean the job's store in this process and in what it starts. Settings that already
 * lead there stay as they are, so the user may have changed keys or profiles since. Call it before
 * any thread. */
void own_store_use(const struct spec *spec);

/* Whether `uri`, which is one of the job's, means to this process what it meant to the job. */
bool own_store_check(const struct spec *spec, const char *uri, struct error *err);

/* Names the store that `env` leads to, or is NULL if the settings cannot be read. */
char *own_store_name(const struct strv *env);
