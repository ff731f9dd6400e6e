/* relay: stands in for a keeper that runs in a cluster, with the same lock, FIFO and row. It
 * submits the job, copies its stream into the job's folder, passes commands on, and clears the
 * cluster at the end. The job does not need it in between, and any command starts a new one. */
#pragma once

#include "base/error.h"

/* Fails only if it cannot use the job's folder or row. */
bool relay_main(const char *name, struct error *err);
