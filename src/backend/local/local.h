/* local: runs agents as children of this process. */
#pragma once

#include "backend/core/backend.h"
#include "host/agent/agent.h"

extern const struct backend backend_local;

/* Starts only the agents of `hosts`, which has a flag for each, in an attempt that has its roster.
 * They hold the lock in `lock_dir`. The run is one of backend_local. */
struct backend_part {
    const bool *hosts;
    enum agent_mode mode;
    const char *lock_dir;
};

bool backend_local_start_part(struct loop *loop, const struct backend_options *options,
                              const struct backend_part *part, struct backend_run **ret_run,
                              struct error *err);
