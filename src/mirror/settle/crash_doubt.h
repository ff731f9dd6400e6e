/* crash_doubt: decides which of a folder's files a writer's abnormal end may have cut short.
 * Pure. */
#pragma once

#include "mirror/local/file_tree.h"

/* Marks the files that a writer who died at `ended_ms` may have had open. Call it before they are
 * probed again: it goes by what was last seen while that writer lived. */
void crash_doubt_cast_doubt(struct file_tree *folder, int64_t ended_ms);

/* Whether a save is provably cut short where earlier ones were whole, whatever the exit code was:
 * a shell or a signal handler may turn a death into 0. Call it once the files are probed. */
bool crash_doubt_is_evident(const struct file_tree *folder);

/* Whether its writers are known to have died, and nobody has saved since. */
bool crash_doubt_is_last_news(const struct file_tree *folder);
