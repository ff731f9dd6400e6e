/* keeper: sees one job through, as a process that is the only writer of the job's row while it
 * lives. policy.h decides; this acts. */
#pragma once

#include "base/error.h"

/* Fails only if it cannot record how the job ended. */
bool keeper_main(const char *name, struct error *err);
