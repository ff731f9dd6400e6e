/* uploader: sends captures in order on a thread of its own, and offers each as a part. Captures
 * that have to wait are joined, so a slow link skips saves and never falls further behind. A
 * finite save is never skipped for one with NaNs. Any thread may call these functions. */
#pragma once

#include "mirror/settle/nan_judge.h"
#include "mirror/upload/upload.h"

struct uploader_options {
    struct upload_site site; /* less `reserved`, `stored` and the origin's serial */
    struct segments *segments;
    size_t hosts; /* which have to skip the same saves */
};

struct uploader;

/* Takes over `judge`, unless that is NULL, as for loose files. `stored` has the files of its kind
 * that the store begins with. */
struct uploader *uploader_new(const struct uploader_options *options, struct nan_judge *judge,
                              const struct view *stored);
void uploader_free(struct uploader *uploader);

/* Takes over `capture`. */
void uploader_push(struct uploader *uploader, struct capture *capture);

/* Moves into `lost` the paths whose captured versions were not stored, or not to their ends. Each
 * has its problem, to be freed, or NULL if it had only changed. */
void uploader_take_lost(struct uploader *uploader, struct map *lost);

struct uploader_status {
    int64_t bytes;    /* that are yet to be sent */
    int64_t since_ms; /* of the oldest change among them, or NEVER_MS */
    bool is_busy;
    int64_t silent_ms; /* for how long the store has taken nothing of them */
    int64_t sent_serial;
    int64_t sent_wall_ms;
};

struct uploader_status uploader_status(struct uploader *uploader);
char *uploader_trouble(struct uploader *uploader, bool *has_failed); /* as in worker.h */

/* Sends what waits at once, and blocks until it has. A last capture does not wake the committer. */
bool uploader_drain(struct uploader *uploader, struct progress *progress, struct error *err);
