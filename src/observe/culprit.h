/* culprit: which of several hosts' failures is the job's. Pure. */
#pragma once

#include "base/json.h"

/* `diagnoses` has an item for each host: null, a diagnosis (diagnoser.h), or for a host that was
 * lost {Kind: "host", Host, Cause, Reason, TimeMs}, where TimeMs is when it was last heard from.
 * Returns the job's diagnosis, with a bounded number of the others among its Effects and Others,
 * or NULL if no host has one. `ret_index`, which may be NULL, is the item that it was made from. */
json_t *culprit_pick(const json_t *diagnoses, size_t *ret_index);
