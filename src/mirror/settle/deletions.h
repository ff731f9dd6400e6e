/* deletions: decides whether what was deleted in the folder may leave the commit too. Pure. */
#pragma once

#include "mirror/settle/settle.h"

/* They may once something else to resume from is committed, or is about to be: so call it when the
 * files have their verdicts. They never may if no file would be left. */
bool deletions_are_due(const struct file_tree *folder, enum settle_phase phase, int64_t now_ms);
