/* local_work: decides what becomes of the files that are in a folder when a save is restored. */
#pragma once

#include "mirror/watch/recall.h"

/* All zeros is an empty one. These are sets of paths. */
struct local_work {
    struct map unwanted; /* are unfinished, or of a save that has been passed over */
    struct map stored;   /* are in a kept save, so that they need no shelter */
};

void local_work_done(struct local_work *work);

struct local_work_query {
    struct segments *segments;
    const struct head *head;
    const struct save *save; /* that is being restored; or NULL */
    bool is_exact;           /* newer work is not wanted either */
    bool is_for_script;
};

/* The folder has been surveyed, and what it has of the save is held. */
bool local_work_judge(struct local_work *work, struct watched *folder,
                      const struct local_work_query *query, struct progress *progress,
                      struct error *err);
