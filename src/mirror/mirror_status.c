/* How far the mirror is behind, and why. */
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "mirror/mirror_internal.h"

#define LAG_WARNING_MS (30 * SECOND_MS)
#define TROUBLE_WARNING_MS (10 * SECOND_MS)
#define MAX_WARNING_GAP_MS (10 * MINUTE_MS)

/* The oldest change that is not committed, wherever on its way it is. */
struct lag {
    int64_t bytes;
    int64_t since_ms;
    char reason[512];
    char *error;
    bool is_lasting; /* the error is not one of a request that is being retried */
};

static void add_lag(struct lag *lag, int64_t bytes, int64_t since_ms, const char *reason)
{
    lag->bytes += bytes;
    if (since_ms < lag->since_ms) {
        lag->since_ms = since_ms;
        snprintf(lag->reason, sizeof(lag->reason), "%s", reason);
    }
}

static void add_uploads(struct lag *lag, struct uploader *uploader, struct mirror_status *status)
{
    const struct uploader_status uploads = uploader_status(uploader);
    add_lag(lag, uploads.bytes, uploads.since_ms,
            uploads.silent_ms > TROUBLE_WARNING_MS / 2 ? "the store does not answer"
                                                       : "the upload is still under way");
    lag->error = lag->error ?: uploader_trouble(uploader, &lag->is_lasting);
    status->last_commit_ms = uploads.sent_wall_ms;
}

static void add_commits(struct lag *lag, struct committer *committer, const char *local_reason,
                        struct mirror_status *status)
{
    struct committer_status commits;
    committer_status(committer, &commits);
    add_lag(lag, commits.waiting_bytes, commits.waiting_since_ms,
            *local_reason          ? local_reason
            : *commits.wait_reason ? commits.wait_reason
                                   : "the store is slow");
    lag->error = lag->error ?: committer_trouble(committer, &lag->is_lasting);
    status->last_commit_ms = commits.committed_wall_ms;
    status->safe_save = commits.safe_save;
    status->safe_save_ms = commits.safe_wall_ms;
    status->is_nan |= commits.is_nan;
}

static void measure(struct mirror *mirror, struct lag *lag, struct mirror_status *status)
{
    struct watcher_status watched;
    watcher_status(mirror->watcher, &watched);
    *status = (struct mirror_status){.restored_entries = mirror->restored_entries,
                                     .start_save = mirror->start_save,
                                     .is_nan = watched.is_loss_nan,
                                     .has_written = watched.has_written};
    memcpy(status->place, watched.place, sizeof(status->place));
    memcpy(status->stray, watched.stray, sizeof(status->stray));
    pthread_mutex_lock(&mirror->lock);
    *lag = (struct lag){.since_ms = NEVER_MS,
                        .error = xstrdup(mirror->error
                                             ?: watched.is_problem ? watched.reason
                                                                   : NULL),
                        .is_lasting = watched.is_problem};
    pthread_mutex_unlock(&mirror->lock);
    add_lag(lag, watched.bytes, watched.since_ms,
            *watched.reason ? watched.reason : "its files keep changing");
    const struct capturer *capturer = &mirror->capturer;
    if (mirror->has_entered) {
        add_uploads(lag, capturer->loose, status);
    }
    if (mirror->has_entered && capturer->saves) {
        add_uploads(lag, capturer->saves, status);
        add_commits(lag, capturer->committer, watched.reason, status);
    }
    status->pending_bytes = lag->bytes;
    status->lag_ms = lag->since_ms == NEVER_MS ? 0 : MAX(clock_now_ms() - lag->since_ms, 1);
    snprintf(status->last_error, sizeof(status->last_error), "%s", lag->error ?: "");
    free(TAKE(lag->error));
}

void mirror_status(struct mirror *mirror, struct mirror_status *ret_status)
{
    struct lag lag;
    measure(mirror, &lag, ret_status);
}

bool mirror_report(void *arg, struct progress *progress, int64_t *due_ms, struct error *err)
{
    (void)progress;
    (void)err;
    struct mirror *mirror = arg;
    const char *label = mirror->folder.label;
    struct lag lag;
    struct mirror_status status;
    measure(mirror, &lag, &status);
    int64_t now_ms = clock_now_ms();
    if (!*status.last_error) {
        mirror->has_told_error = false;
    } else if (lag.is_lasting && !TAKE_AND_SET(mirror->has_told_error, true)) {
        log_warning("%s: %s", label, status.last_error);
    }
    if (status.lag_ms >= (*status.last_error ? TROUBLE_WARNING_MS : LAG_WARNING_MS)) {
        if (now_ms - mirror->warned_ms >= mirror->warning_gap_ms) {
            log_warning("%s: lagging by %s, with %s not committed: %s", label,
                        units_time(status.lag_ms / SECOND_MS * SECOND_MS).text,
                        units_size(status.pending_bytes).text,
                        *status.last_error ? status.last_error : lag.reason);
            mirror->warned_ms = now_ms;
            mirror->warning_gap_ms =
                MIN(MAX(2 * mirror->warning_gap_ms, LAG_WARNING_MS), MAX_WARNING_GAP_MS);
        }
    } else if (mirror->warning_gap_ms > 0 && status.lag_ms < TROUBLE_WARNING_MS) {
        log_info("%s: caught up", label);
        mirror->warning_gap_ms = 0;
    }
    *due_ms = now_ms + SECOND_MS;
    return true;
}
