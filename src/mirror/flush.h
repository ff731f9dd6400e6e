/* flush: runs a mirror's last round, once its own threads have ended. */
#pragma once

#include "mirror/mirror_state.h"

/* Returns the phase to flush in. Doubts go into the sync state first, so that they hold for whoever
 * comes to the folder next. Touches no network. */
enum settle_phase flush_take_last_look(struct mirror_state *mirror, enum settle_phase phase);

/* Commits or sets aside all that is left, sends again what the store has lost, and gives up the
 * claim or the seat. */
bool flush_run(struct mirror_state *mirror, enum settle_phase phase, bool was_stopped,
               struct progress *progress, struct error *err);
