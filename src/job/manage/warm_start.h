/* warm_start: gives a new tuning job the trials of the earlier ones that its request names. They
 * are copied into its settings, so those jobs may be removed afterwards. */
#pragma once

#include "db/db.h"

/* Does nothing if the request names none. */
bool warm_start_gather(struct db *db, struct spec *spec, struct error *err);
