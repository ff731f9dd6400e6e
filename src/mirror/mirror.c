/* Two threads run between start and finish: one commits, and may block on the store for long; the
 * other tells of it meanwhile. */
#include "mirror/mirror.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "mirror/commit.h"
#include "mirror/flush.h"
#include "mirror/restore.h"
#include "store/unfinished.h"
#include "sys/thread.h"

#define LAG_WARNING_MS (30 * SECOND_MS)
#define TROUBLE_WARNING_MS (10 * SECOND_MS)
#define MAX_WARNING_GAP_MS (10 * MINUTE_MS)
#define MAX_RETRY_MS (30 * SECOND_MS)

enum {
    TICK_MS = 50,
    CALM_TICK_MS = 500,
    REST_FACTOR = 10, /* we rest this many times as long as a round that found nothing took */
    MAX_REST_MS = 2000,
    RELAY_MS = 20,
};

struct mirror {
    struct mirror_state core;
    bool claimed;
    bool restored;
    _Atomic int64_t restored_entries;

    bool started;
    int stop; /* an eventfd, readable once the threads are to end */
    pthread_t committer;
    pthread_t events;
    struct progress progress; /* the committer's */

    pthread_mutex_t lock; /* guards these */
    char *error;
    char *wait_reason; /* the oldest pending file, and why it waits */
};

bool mirror_open(const struct mirror_options *options, struct mirror **ret_mirror,
                 struct error *err)
{
    struct store *store = NULL;
    if (!store_open(options->uri, &store, err)) {
        return false;
    }
    SCOPED(mirror_freep) struct mirror *mirror = xmalloc(sizeof(*mirror));
    *mirror = (struct mirror){.stop = -1, .lock = PTHREAD_MUTEX_INITIALIZER};
    progress_init(&mirror->progress, NEVER_MS);
    if (!mirror_state_init(&mirror->core, options, store, err)) {
        return false;
    }
    SCOPED(freep) char *notes = path_join(mirror->core.state_dir, "uploads");
    unfinished_note_in(store, notes);
    *ret_mirror = TAKE(mirror);
    return true;
}

bool mirror_restore(struct mirror *mirror, struct progress *progress, struct error *err)
{
    struct mirror_state *core = &mirror->core;
    bool has_joined = mirror_state_join(core, progress, err);
    if (core->member) {
        member_start(core->member);
    }
    mirror->restored = has_joined && restore_run(core, progress, err);
    mirror->restored_entries = (int64_t)core->records.manifest.entries.len;
    return mirror->restored || error_wrap(err, "restore %s", core->label);
}

/* Returns whether that is news. */
static bool set_text(struct mirror *mirror, char **slot, const char *text)
{
    pthread_mutex_lock(&mirror->lock);
    bool is_news = !str_eq(*slot, text);
    str_assign(slot, text);
    pthread_mutex_unlock(&mirror->lock);
    return is_news;
}

void mirror_status(struct mirror *mirror, struct mirror_status *ret_status)
{
    const struct mirror_state *core = &mirror->core;
    int64_t since_ms = core->pending_since_ms;
    struct member_status shared = {.committed_wall_ms = core->committed_wall_ms,
                                   .waiting_wall_ms = NEVER_MS};
    if (core->member) {
        member_status(core->member, &shared);
    }
    if (shared.waiting_wall_ms != NEVER_MS) {
        since_ms = MIN(since_ms, clock_from_wall_ms(shared.waiting_wall_ms));
    }
    *ret_status = (struct mirror_status){
        .last_commit_ms = shared.committed_wall_ms,
        .pending_bytes = core->pending_bytes + shared.waiting_bytes,
        .lag_ms = since_ms == NEVER_MS ? 0 : MAX(clock_now_ms() - since_ms, 1),
        .restored_entries = mirror->restored_entries,
    };
    SCOPED(freep) char *trouble = progress_trouble(&mirror->progress);
    pthread_mutex_lock(&mirror->lock);
    snprintf(ret_status->last_error, sizeof(ret_status->last_error), "%s",
             trouble ?: mirror->error ?: shared.error);
    pthread_mutex_unlock(&mirror->lock);
}

/* Returns false if it is time to stop. */
static bool rest(const struct mirror *mirror, int fd, int64_t duration_ms)
{
    struct pollfd fds[] = {{.fd = mirror->stop, .events = POLLIN}, {.fd = fd, .events = POLLIN}};
    poll(fds, ARRAY_LEN(fds), (int)MIN(MAX(duration_ms, 0), MINUTE_MS));
    return fds[0].revents == 0;
}

/* Returns whether the store did its part. */
static bool work(struct mirror *mirror)
{
    struct mirror_state *core = &mirror->core;
    struct error err;
    struct error tidying;
    bool again;
    scanner_refresh(core->scanner, SCAN_DUE);
    bool ok = commit_round(core, SETTLE_RUNNING, &mirror->progress, &again, &err);
    bool is_ordinary = !ok && again && (err.kind == ERROR_CONFLICT || err.kind == ERROR_NOT_FOUND);
    if (!mirror_state_run_chores(core, &mirror->progress, &tidying) && (ok || is_ordinary)) {
        err = tidying;
        ok = is_ordinary = false;
    }
    if (ok && core->lock && writer_lock_is_replaced(core->lock)) {
        ok = writer_lock_confirm(core->lock, &mirror->progress, &err);
    }
    progress_set_trouble(&mirror->progress, NULL);
    const struct node *node = mirror_state_holdup(core);
    SCOPED(freep) char *wait_reason = node ? mirror_state_describe_holdup(core, node) : NULL;
    set_text(mirror, &mirror->wait_reason, is_ordinary ? err.text : wait_reason);
    ok |= is_ordinary;
    const char *error = !ok ? err.text : node && node->problem ? wait_reason : NULL;
    if (!core->halted_ms && set_text(mirror, &mirror->error, error) && error) {
        log_warning("%s: %s", core->label, error);
    }
    return ok;
}

/* Whether what is pending, if anything, waits for something slower than a rest. */
static bool is_calm(const struct file_tree *folder)
{
    int64_t recent_ms = clock_now_ms() - 2 * SETTLE_QUIET_MS;
    VEC_EACH(node, &folder->pending) {
        if ((*node)->changed_ms > recent_ms || (*node)->verdict == VERDICT_COMMIT) {
            return false;
        }
    }
    return true;
}

static void *commit_until_stopped(void *arg)
{
    struct mirror *mirror = arg;
    struct mirror_state *core = &mirror->core;
    for (int64_t retry_ms = 0, waited_ms = 0;;) {
        int64_t cpu_ms = clock_thread_cpu_ms();
        int64_t committed_ms = core->committed_wall_ms;
        retry_ms = work(mirror) ? 0 : MIN(MAX(2 * retry_ms, SECOND_MS / 2), MAX_RETRY_MS);
        int64_t idle_ms =
            committed_ms == core->committed_wall_ms ? clock_thread_cpu_ms() - cpu_ms : 0;
        struct error ignored;
        bool is_replaced = core->member ? member_is_replaced(core->member, &ignored)
                                        : core->lock && writer_lock_is_replaced(core->lock);
        /* A wait for events counts towards the tick, so a folder at rest wakes us only once. */
        int64_t pause_ms = MAX(TICK_MS - waited_ms, 0) + MIN(REST_FACTOR * idle_ms, MAX_REST_MS);
        if (!rest(mirror, -1, MAX(retry_ms, pause_ms)) || (is_replaced && retry_ms > 0)) {
            return NULL;
        }
        int64_t now_ms = clock_now_ms();
        int64_t due_ms = scanner_due_ms(core->scanner) - now_ms;
        if (is_calm(&core->folder) &&
            !rest(mirror, scanner_events(core->scanner), MIN(due_ms, CALM_TICK_MS))) {
            return NULL;
        }
        waited_ms = clock_now_ms() - now_ms;
    }
}

static void warn_of_lag(struct mirror *mirror, const struct mirror_status *status)
{
    pthread_mutex_lock(&mirror->lock);
    SCOPED(freep) char *wait_reason = xstrdup(mirror->wait_reason);
    pthread_mutex_unlock(&mirror->lock);
    struct member_status shared = {0};
    if (mirror->core.member) {
        member_status(mirror->core.member, &shared);
    }
    bool is_sending = mirror->progress.done_bytes < mirror->progress.total_bytes;
    int64_t silent_ms = clock_now_ms() - mirror->progress.moved_at_ms;
    const char *why = status->last_error[0]                ? status->last_error
                      : shared.wait_reason[0]              ? shared.wait_reason
                      : !is_sending                        ? wait_reason ?: "the store is slow"
                      : silent_ms > TROUBLE_WARNING_MS / 2 ? "the store does not answer"
                                                           : "the upload is still under way";
    log_warning("%s: lagging by %s, with %s not committed: %s", mirror->core.label,
                units_time(status->lag_ms / SECOND_MS * SECOND_MS).text,
                units_size(status->pending_bytes).text, why);
}

static void *report_until_stopped(void *arg)
{
    struct mirror *mirror = arg;
    int64_t warned_ms = 0;
    for (int64_t gap_ms = 0; rest(mirror, -1, SECOND_MS);) {
        if (mirror->restored) {
            sync_state_show_life(mirror->core.sync_state);
        }
        struct mirror_status status;
        mirror_status(mirror, &status);
        if (status.lag_ms >= (status.last_error[0] ? TROUBLE_WARNING_MS : LAG_WARNING_MS)) {
            if (clock_now_ms() - warned_ms >= gap_ms) {
                warn_of_lag(mirror, &status);
                warned_ms = clock_now_ms();
                gap_ms = MIN(MAX(2 * gap_ms, LAG_WARNING_MS), MAX_WARNING_GAP_MS);
            }
        } else if (gap_ms > 0 && status.lag_ms < TROUBLE_WARNING_MS) {
            log_info("%s: caught up", mirror->core.label);
            gap_ms = 0;
        }
    }
    return NULL;
}

/* The last writer may have committed more since our restore, as we waited for it to leave. */
static bool lock(struct mirror *mirror, enum scan_effort effort, struct progress *progress,
                 struct error *err)
{
    struct mirror_state *core = &mirror->core;
    if (core->member || membership_is_remembered(core->state_dir)) {
        mirror->claimed = mirror_state_survey_part(core, effort, progress, err);
        return mirror->claimed;
    }
    if (core->group.hosts) {
        return error_set(err, ERROR_INVALID,
                         "this host never restored, so it has no part in the prefix");
    }
    int64_t restored_commit = core->records.head.commit;
    if (!mirror_state_await(core, effort, progress, err)) {
        return false;
    }
    if (mirror->restored && core->records.head.commit != restored_commit &&
        !(restore_once(core, progress, err) && mirror_state_survey(core, effort, err))) {
        return false;
    }
    mirror->claimed = (mirror->restored || mirror_state_check_not_behind(core, err)) &&
                      mirror_state_lock(core, progress, err);
    return mirror->claimed;
}

bool mirror_start(struct mirror *mirror, struct progress *progress, struct error *err)
{
    struct mirror_state *core = &mirror->core;
    mirror->stop = eventfd(0, EFD_CLOEXEC);
    if (mirror->stop < 0) {
        return error_errno(err, errno, "mirror %s", core->label);
    }
    if (!lock(mirror, SCAN_FRESH, progress, err)) {
        return error_wrap(err, "mirror %s", core->label);
    }
    if (core->member) {
        if (member_is_replaced(core->member, err)) {
            return error_wrap(err, "mirror %s", core->label);
        }
        member_start(core->member);
    }
    core->folder.died_ms = NEVER_MS;
    /* Whoever restores first is about to run a command. */
    sync_state_set_running(core->sync_state, mirror->restored);
    sync_state_show_life(core->sync_state);
    sync_state_flush(core->sync_state, &core->folder);
    mirror->started = true;
    mirror->committer = thread_start(commit_until_stopped, mirror);
    mirror->events = thread_start(report_until_stopped, mirror);
    return true;
}

void mirror_halt(struct mirror *mirror)
{
    atomic_compare_exchange_strong(&mirror->core.halted_ms, &(int64_t){0}, clock_now_ms());
}

static void cancel_commit(struct mirror *mirror)
{
    mirror->progress.cancelled = true;
    mirror->core.publish.removal.cancelled = true;
}

/* Lets a commit that is under way go on for as long as `progress`, which may be NULL, allows. */
static bool stop_threads(struct mirror *mirror, struct progress *progress, struct error *err)
{
    if (!TAKE_AND_SET(mirror->started, false)) {
        return true;
    }
    struct progress *own = &mirror->progress;
    eventfd_write(mirror->stop, 1);
    pthread_join(mirror->events, NULL);
    int64_t relayed = own->done_bytes;
    int64_t moved_ms = own->moved_at_ms;
    if (progress) {
        progress->total_bytes += MAX(own->total_bytes - relayed, 0);
    } else {
        cancel_commit(mirror);
    }
    bool ok = true;
    while (!thread_join_within(mirror->committer, RELAY_MS)) {
        if (!progress || !ok) {
            continue;
        }
        if (TAKE_AND_SET(moved_ms, own->moved_at_ms) != moved_ms) {
            int64_t before = TAKE_AND_SET(relayed, own->done_bytes);
            progress_advance(progress, relayed - before);
        }
        SCOPED(freep) char *trouble = progress_trouble(own);
        (void)error_set(err, ERROR_TRANSIENT, "%s", trouble ?: "");
        progress_set_trouble(progress, trouble ? err : NULL);
        ok = progress_check(progress, err);
        if (!ok) {
            cancel_commit(mirror);
        }
    }
    return ok;
}

void mirror_free(struct mirror *mirror)
{
    if (mirror) {
        struct error ignored;
        mirror_halt(mirror);
        stop_threads(mirror, NULL, &ignored);
        mirror_state_done(&mirror->core);
        fd_close(&mirror->stop);
        free(mirror->error);
        free(mirror->wait_reason);
        free(mirror);
    }
}

static bool finish(struct mirror *mirror, const struct mirror_ending *ending,
                   struct progress *progress, struct error *err)
{
    static const enum settle_phase phases[] = {
        [MIRROR_END_UNKNOWN] = SETTLE_END_UNKNOWN,
        [MIRROR_END_CLEAN] = SETTLE_END_CLEAN,
        [MIRROR_END_ABNORMAL] = SETTLE_END_ABNORMAL,
    };
    struct mirror_state *core = &mirror->core;
    bool stopped = stop_threads(mirror, progress, err);
    /* Not before, since the committer reads it. */
    core->cut = ending->cut && ending->cut->len > 0 ? ending->cut : NULL;
    if (core->group.hosts && !core->member && !tree_has_files(core->dir) &&
        !membership_is_remembered(core->state_dir)) {
        return true; /* it never got as far as to run the script */
    }
    if (!mirror->claimed && !lock(mirror, SCAN_LAST, progress, err)) {
        return false;
    }
    enum settle_phase phase = flush_take_last_look(core, phases[ending->how]);
    if (!stopped) {
        return false;
    }
    progress_touch(progress);
    if (!flush_run(core, phase, ending->was_stopped, progress, err)) {
        return false;
    }
    unfinished_abort(core->store, progress);
    return true;
}

bool mirror_finish(struct mirror *mirror, const struct mirror_ending *ending,
                   struct progress *progress, struct error *err)
{
    struct mirror_state *core = &mirror->core;
    mirror_halt(mirror);
    bool ok = finish(mirror, ending, progress, err) || error_wrap(err, "store %s", core->label);
    core->cut = NULL;
    if (!ok && core->kind == MIRROR_CHECKPOINTS) {
        mirror_state_export(core);
    }
    progress_set_trouble(&mirror->progress, NULL);
    set_text(mirror, &mirror->error, ok ? NULL : err->text);
    return ok;
}
