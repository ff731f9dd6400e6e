/* keeper: sees one job through, as a process that is the only writer of the job's row while it
 * lives. policy.h decides; this acts. */
#pragma once

#include "backend/core/backend.h"

/* Fails only if it cannot record how the job ended. */
bool keeper_main(const char *name, struct error *err);

/* The same on a loop that has other work, and that must not be run afterwards. */
bool keeper_run(struct loop *loop, const char *name, struct backend_hub *hub, struct error *err);
