/* stalled_grace: ends the grace time of a stalled script that makes no use of it. A handler for
 * SIGTERM often only sets a flag, which a script that is stuck never reads. */
#pragma once

#include "base/strv.h"
#include "host/process/supervisor.h"

struct stalled_grace;

/* Gives the script's processes. Returns false if none of them is left. */
typedef bool stalled_grace_scan(struct proctree *tree, bool *ret_contained, void *arg);

/* Call once the script has been asked to stop. `folders` are those in which it may save. */
struct stalled_grace *stalled_grace_start(struct loop *loop, struct supervisor *supervisor,
                                          const struct strv *folders, stalled_grace_scan *scan,
                                          void *arg);

/* Both accept NULL. */
void stalled_grace_note_output(struct stalled_grace *grace);
void stalled_grace_free(struct stalled_grace *grace);
