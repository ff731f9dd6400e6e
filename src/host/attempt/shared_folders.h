/* shared_folders: makes sure that a cluster's nodes see the folders in which a job's results go.
 * A node would otherwise make one on its own disk, and the results would be lost there. So the
 * submitting machine makes them, and a node only looks. */
#pragma once

#include "spec/spec.h"

bool shared_folders_create(const char *job_dir, const struct spec *spec, struct error *err);
bool shared_folders_check(const char *job_dir, const struct spec *spec, struct error *err);
