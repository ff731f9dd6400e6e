/* verify_stored: checks that the store still has what the last commit needs. A lifecycle rule, a
 * purge or a person may have removed objects since they were sent. */
#pragma once

#include "mirror/mirror_state.h"

/* Makes the folder's files pending again if their objects are gone or have another size, and sets
 * *ret_any. A journal that is gone is ERROR_CORRUPT. What came back after we deleted it is left to
 * the chores. */
bool verify_stored(struct mirror_state *mirror, struct progress *progress, bool *ret_any,
                   struct error *err);
