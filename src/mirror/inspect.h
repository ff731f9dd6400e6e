/* probe: looks into the files of which a scan knows only the outside. */
#pragma once

#include "mirror/mirror_state.h"

/* Captures a file, and tells its node whether it is being written and whether it is whole.
 * NULL if it is gone or has a problem. */
struct capture *probe_file(struct replica *replica, struct node *node, enum settle_phase phase,
                           int64_t patience_ms);

/* Probes each file that is ready for it. */
void probe_all(struct replica *replica, const struct settle_moment *moment);
