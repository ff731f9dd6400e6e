/* keep: takes the files of a folder whose writers are gone, and makes them kept files (kept.h).
 * Those that the store has are moved. Those that are still going up are copied, so that nothing
 * that the next script does, and no kill, can harm the only copy. */
#pragma once

#include "base/strv.h"
#include "mirror/restore/kept.h"
#include "mirror/watch/capturer.h"

struct keep_order {
    const char *dir;
    const struct strv *needed; /* the real paths of folders out of which nothing may be moved */
    bool copies_needed;        /* and which are not about to be deleted */
    bool has_watched;          /* this process saw the files being written or restored */
    bool with_forecast;
};

/* Whether the folder, once all in it has been captured, is exactly the run's newest save. */
bool keep_can_forecast(struct capturer *capturer);

/* Whatever fails only leaves files to be fetched. Afterwards the folder must not be looked at
 * again, since files that were moved would count as deleted. */
void keep_files(struct capturer *capturer, struct segments *segments,
                const struct keep_order *order, struct progress *progress);
