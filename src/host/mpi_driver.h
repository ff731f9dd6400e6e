/* mpi_driver: SDK v3's own MPI driver, which never calls `train`. On each host it starts sshd on
 * port 22 and appends the job's environment to /etc/environment, so it can run only in containers.
 */
#pragma once

#include "host/attempt.h"

/* Nothing in the request shows it, so this can be asked only once the inputs are there. */
bool mpi_driver_is_used(const struct attempt *attempt);

/* Refuses such a job where it cannot run. */
bool mpi_driver_check(const struct attempt *attempt, struct error *err);
