/* keeper: the process that sees one job through, and the only writer of its row while it lives.
 * policy.h decides; this acts. */
#pragma once

#include "base/error.h"

/* Fails only if it cannot record how the job ended. */
bool keeper_main(const char *name, struct error *err);
