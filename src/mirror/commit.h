/* commit: runs one round of the mirror: look, settle, snapshot, upload, commit.
 *
 * No upload overwrites what the last commit needs. A new name is sent to its plain key; any other
 * file goes to a side copy, which is copied over the plain object after the commit (publish.h). */
#pragma once

#include "mirror/mirror_state.h"

/* Commits what is ready, and at an end sets aside what is not. Sets *ret_again if a file changed
 * under it, which is no fault of the store's, whether or not the round failed for it. */
bool commit_round(struct mirror_state *mirror, enum settle_phase phase, struct progress *progress,
                  bool *ret_again, struct error *err);
