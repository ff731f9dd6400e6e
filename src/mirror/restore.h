/* restore: brings the last commit into the folder. Nothing there changes until every file has been
 * downloaded and verified, and no file that the store never had is ever destroyed. */
#pragma once

#include "mirror/mirror_state.h"

bool restore_run(struct mirror_state *mirror, struct progress *progress, struct error *err);

/* The same, from the records as they have been loaded. */
bool restore_once(struct mirror_state *mirror, struct progress *progress, struct error *err);
