/* capturer: carries out the verdicts on a folder. It captures the changes that a verdict is about,
 * hands them to the uploaders, and notes them in the sync state. One thread at a time uses it. */
#pragma once

#include "mirror/settle/host_news.h"
#include "mirror/upload/uploader.h"
#include "mirror/watch/watched.h"

struct capturer {
    struct watched *folder;
    struct committer *committer; /* NULL for a folder without saves */
    struct uploader *saves;      /* likewise */
    struct uploader *loose;
    int64_t run_number;

    int64_t serials[2]; /* of the last capture of each kind */
    struct part last;   /* what was last said of a save */
    int64_t last_count;
    int64_t unsteady_since_ms; /* when an open file first changed while it was copied, or 0 */
    struct host_news news;
    bool is_loss_nan;  /* now */
    bool was_loss_nan; /* at the last capture */
    bool is_last;      /* the writers are gone, so files need not be held */
    bool is_complete;  /* and have ended well */
};

/* Goes on from the seat, which is NULL for a new one. */
void capturer_resume(struct capturer *capturer, const struct seat *seat);
void capturer_done(struct capturer *capturer);

/* Returns false if the folder has changed meanwhile. With `takes_all`, a capture has every file
 * that is not stored in another way. */
bool capturer_act(struct capturer *capturer, const struct save_verdict *verdict, bool takes_all,
                  int64_t now_ms);

/* Captures the nodes of recall_vouched as a whole save. */
void capturer_vouch(struct capturer *capturer, const struct nodes *vouched, int64_t now_ms);

/* Captures the loose files that are due. */
void capturer_take_loose(struct capturer *capturer, int64_t now_ms);

/* Makes pending again what the uploaders have lost, and notes what has been stored. Returns whether
 * a file of a save was lost. */
bool capturer_take_back(struct capturer *capturer, int64_t now_ms);
