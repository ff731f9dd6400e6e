/* inspect: looks into the files of which a scan knows only the outside. */
#pragma once

#include "mirror/mirror_state.h"

/* Captures a file, and tells its node whether it is being written and whether it is whole.
 * NULL if it is gone or has a problem. */
struct snapshot *inspect_file(struct mirror_state *mirror, struct node *node,
                              enum settle_phase phase, int64_t idle_timeout_ms);

/* Probes each file that is ready for it. */
void inspect_all(struct mirror_state *mirror, const struct settle_moment *moment);
