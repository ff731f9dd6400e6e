/* saved_together: finds the files of a folder that were last saved as one set. Pure. */
#pragma once

#include "base/clock.h"
#include "mirror/local/file_tree.h"

#define SAVED_TOGETHER_WINDOW_MS                                                                   \
    (30 * SECOND_MS) /* files saved this close together are one set                                \
                      */

/* Whether the committed versions of two files were saved together. */
bool saved_together_last_time(const struct node *a, const struct node *b);

/* Whether a file that followed `node` in the last save, under a fixed name or one with the save's
 * number, can still be expected at `now_ms`. */
bool saved_together_is_awaited(const struct node *node, int64_t now_ms);
