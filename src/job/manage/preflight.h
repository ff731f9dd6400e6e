/* preflight: finds what is wrong with a job before anything starts. It changes nothing. */
#pragma once

#include "base/clock.h"
#include "db/db.h"

/* How long a command waits for a store that does not answer. */
#define PREFLIGHT_TIMEOUT_MS (8 * SECOND_MS)

/* Blocks, for at most a few seconds on a store that does not answer. */
bool preflight(struct db *db, const struct spec *spec, struct error *err);

/* One of those checks: ERROR_CONFLICT if a job is writing to the same checkpoints. */
bool preflight_checkpoints_free(struct db *db, const struct spec *spec, struct error *err);
