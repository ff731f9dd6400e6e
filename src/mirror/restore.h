/* restore: brings the last commit into the folder. Nothing there changes until every file has been
 * downloaded and verified, and no file that the store lacks is ever destroyed. */
#pragma once

#include "mirror/replica.h"

bool restore_run(struct replica *replica, struct progress *progress, struct error *err);
