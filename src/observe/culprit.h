/* culprit: which of several hosts' failures is the job's. Pure. */
#pragma once

#include "base/json.h"

/* `diagnoses` has an item for each host: a diagnosis (diagnoser.h or loss.h), the name of a host
 * whose script has ended well, or null.
 * Returns the job's diagnosis, with a bounded number of the others among its Effects and Others,
 * or NULL if no host has one. `ret_index`, which may be NULL, is the item that it was made from. */
json_t *culprit_pick(const json_t *diagnoses, size_t *ret_index);
