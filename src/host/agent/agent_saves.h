/* agent_saves: tells the user when a retry or a resumed job lacks the work of the run before it.
 *
 * An attempt that leaves something like a save outside the mirrored folder notes that file in the
 * job's folder, so that the next run can name it. The first host speaks for all. */
#pragma once

#include "host/attempt/attempt.h"

/* Call it after the checkpoints have been restored. */
void agent_saves_explain_start(const struct attempt *attempt);

/* Call it after their last flush. */
void agent_saves_note_end(const struct attempt *attempt);
