/* sdk_mpi_check: detects SDK v3's own MPI driver, which never calls `train`. On each host it starts
 * sshd on port 22 and appends the job's environment to /etc/environment, so it can run only in
 * containers. */
#pragma once

#include "base/progress.h"
#include "spec/spec.h"

/* Nothing in the request shows it, so this reads the script that starts SDK v3's jobs. */
bool sdk_mpi_check_find(const struct spec *spec, struct progress *progress, bool *ret_used,
                        struct error *err);

/* Refuses such a job where it cannot run. `remote` says that each host has a machine of its own. */
bool sdk_mpi_check_check(const struct spec *spec, bool remote, struct progress *progress,
                         struct error *err);
