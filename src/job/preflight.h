/* preflight: finds what is wrong with a job before anything starts. It changes nothing. */
#pragma once

#include "db/db.h"

/* Blocks, for at most a few seconds on a store that does not answer. */
bool preflight(struct db *db, const struct spec *spec, struct error *err);
