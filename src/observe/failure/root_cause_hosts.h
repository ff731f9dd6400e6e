/* root_cause_hosts: decides which of several hosts' failures is the job's. Pure. */
#pragma once

#include "base/json.h"

/* `diagnoses` has an item for each host: a diagnosis (diagnoser.h, or below), the name of a host
 * whose script has ended well, or null.
 * Returns the job's diagnosis, with a bounded number of the others among its Effects and Others,
 * or NULL if no host has one. `ret_index`, which may be NULL, is the item that it was made from. */
json_t *root_cause_hosts_pick(const json_t *diagnoses, size_t *ret_index);

/* An item for that list: the diagnosis of a host that cannot give its own. */
json_t *root_cause_hosts_of_host(const char *host, const char *reason, int64_t last_heard_wall_ms);
