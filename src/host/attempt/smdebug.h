/* smdebug: gives smdebug its settings and its end marker. All here does nothing unless the job
 * wants that hook. */
#pragma once

#include "host/attempt/attempt.h"

/* Writes the files that smdebug reads. */
bool smdebug_configure(const struct attempt *attempt, struct error *err);

/* For a script that has no /opt/ml: says where those files are. */
void smdebug_add_variables(struct strv *env, const struct attempt *attempt);

/* Starts the mirror of the saved tensors. */
bool smdebug_start(const struct attempt *attempt, struct progress *progress, struct error *err);

/* Tells smdebug's readers that no more steps will come. Call it once all hosts' tensors are stored.
 */
bool smdebug_mark_end(const struct attempt *attempt, struct progress *progress, struct error *err);
