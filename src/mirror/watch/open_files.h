/* open_files: adds to a save the files that the script keeps open and changes in place, such as
 * memory maps. No lease can hold those still and their times may not move, so each save copies
 * them.
 */
#pragma once

#include "mirror/upload/capture.h"
#include "mirror/watch/watched.h"

/* Returns false, and leaves the folder's records as they were, if one of the files changed while it
 * was copied. With `insists`, such a copy is taken as it is. `batch` is that of the entries. */
bool open_files_capture(struct watched *folder, struct capture *capture, int64_t batch,
                        bool insists, int64_t now_ms);
