/* The last flush. */
#include <inttypes.h>

#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "mirror/mirror_internal.h"
#include "mirror/remote/history.h"
#include "mirror/restore/keep.h"
#include "mirror/watch/verify_stored.h"
#include "store/unfinished.h"

enum { MAX_TRIES = 5, RETRY_MS = 50, COMMIT_POLL_MS = 5 };

struct flush {
    struct mirror *mirror;
    enum save_ending ending;
    int64_t ended_ms;
    struct progress *progress;
    char *open_file; /* what was said of a file that a live writer has open */
    bool may_forecast;
    bool has_lost; /* a file of a save, since the last look */
    bool has_kept;
};

static bool may_have_writers(enum save_ending ending)
{
    return ending == SAVE_ENDING_USER || ending == SAVE_ENDING_DETACHED;
}

/* A log that is still open goes as far as it has got, and holds up no save. */
static void release_open_logs(struct watched *folder)
{
    VEC_EACH(item, &folder->settle.open) {
        struct node *node = *item;
        node->habit.is_sure |= node->habit.kind == HABIT_APPENDED;
    }
}

static bool has_unstored_file(const struct watched *folder)
{
    VEC_EACH(item, &folder->tree.pending) {
        const struct node *node = *item;
        if (node->seen.type != ENTRY_NONE && node->seen.type != ENTRY_DIR && !node->habit.is_sure &&
            !node->is_companion && (node_is_member(node) || node->seen.version.size > 0)) {
            return true;
        }
    }
    return false;
}

static void capture_saves(struct flush *flush)
{
    struct capturer *capturer = &flush->mirror->capturer;
    struct watched *folder = capturer->folder;
    if (may_have_writers(flush->ending)) {
        release_open_logs(folder);
    }
    struct save_verdict verdict;
    while ((verdict = settle_end(&folder->settle, flush->ending, flush->ended_ms)).evidence ==
           EVIDENCE_NEXT_SAVE) {
        capturer_act(capturer, &verdict, false, flush->ended_ms);
    }
    bool has_ended_well = verdict.evidence == EVIDENCE_ENDING || verdict.evidence == EVIDENCE_USER;
    free(TAKE_AND_SET(
        flush->open_file,
        flush->ending == SAVE_ENDING_USER &&
                folder->settle.tracker.open_files + folder->settle.occasional.open_files > 0
            ? watched_describe(folder, verdict.path, verdict.reason)
            : NULL));
    SCOPED(freep)
    char *reason = verdict.reason ? watched_describe(folder, verdict.path, verdict.reason) : NULL;
    if (verdict.action != SAVE_WAIT) {
        capturer_act(capturer, &verdict, has_ended_well || !verdict.evidence, flush->ended_ms);
    }
    if (has_unstored_file(folder)) {
        const struct save_verdict rest = {
            SAVE_CAPTURE, .reason = reason ?: "its writer ended in the middle of it"};
        capturer_act(capturer, &rest, true, flush->ended_ms);
    }
}

static void capture_all(struct flush *flush)
{
    struct capturer *capturer = &flush->mirror->capturer;
    if (capturer->folder->has_saves) {
        capture_saves(flush);
    }
    capturer_take_loose(capturer, flush->ended_ms);
    sync_state_flush(&capturer->folder->state);
}

static void look_again(struct flush *flush)
{
    struct watched *folder = &flush->mirror->folder;
    scanner_refresh(folder->scanner, SCAN_ALL);
    for (size_t i = 0; folder->cut && i < folder->tree.pending.len; i++) {
        folder->tree.pending.items[i]->had_event = true;
        file_tree_touch(&folder->tree, folder->tree.pending.items[i]);
    }
    watched_look(folder, flush->ended_ms);
}

static bool drain(const struct flush *flush, struct error *err)
{
    const struct capturer *capturer = &flush->mirror->capturer;
    if (capturer->saves && !uploader_drain(capturer->saves, flush->progress, err)) {
        return false;
    }
    if (capturer->saves && uploader_status(capturer->loose).is_busy) {
        committer_wake(capturer->committer);
    }
    return uploader_drain(capturer->loose, flush->progress, err);
}

/* The folder may be deleted next, so what was sent long ago must still be there. */
static bool verify(struct flush *flush, bool *ret_is_missing, struct error *err)
{
    struct mirror *mirror = flush->mirror;
    struct committer_status status = {0};
    if (mirror->capturer.committer) {
        committer_status(mirror->capturer.committer, &status);
    }
    if (status.is_replaced || (!mirror->has_earlier_commits && !status.committed_wall_ms)) {
        return true;
    }
    SCOPED(head_done) struct head head = committer_head(mirror->capturer.committer);
    if (!verify_stored(&mirror->folder, &mirror->prefix, &head, flush->progress, ret_is_missing,
                       err)) {
        return false;
    }
    if (*ret_is_missing) {
        committer_note_repair(mirror->capturer.committer);
    }
    return true;
}

static bool may_keep(const struct flush *flush)
{
    const struct mirror *mirror = flush->mirror;
    const struct watched *folder = &mirror->folder;
    SCOPED(freep) char *dir = fs_resolve(folder->dir);
    return mirror->keeping && !folder->state.has_given_up_files &&
           path_below(dir, mirror->keeping->within);
}

static void keep(struct flush *flush, bool with_forecast)
{
    struct mirror *mirror = flush->mirror;
    const struct mirror_keeping *keeping = mirror->keeping;
    const struct keep_order order = {keeping->dir, keeping->needed, keeping->copies_needed,
                                     mirror->is_started, with_forecast};
    if (keeping->prepare(keeping->arg)) {
        flush->has_kept = true;
        keep_files(&mirror->capturer, &mirror->prefix.segments, &order, flush->progress);
    }
}

/* A forecast is of saves only, so the head must have the other files first. */
static bool commit_loose(const struct flush *flush, struct error *err)
{
    const struct capturer *capturer = &flush->mirror->capturer;
    if (!uploader_drain(capturer->loose, flush->progress, err)) {
        return false;
    }
    if (committer_has_unheard_loose(capturer->committer)) {
        committer_wake(capturer->committer);
    }
    while (committer_has_unheard_loose(capturer->committer)) {
        if (!committer_check(capturer->committer, err) ||
            !progress_sleep(flush->progress, COMMIT_POLL_MS, err)) {
            return false;
        }
    }
    return true;
}

/* Lets the next attempt begin while the last save goes up. */
static bool forecast(struct flush *flush, struct error *err)
{
    struct mirror *mirror = flush->mirror;
    struct capturer *capturer = &mirror->capturer;
    if (!flush->may_forecast || !may_keep(flush) || !keep_can_forecast(capturer)) {
        return true;
    }
    mirror->keeping->on_forecast(mirror->keeping->arg);
    if (!commit_loose(flush, err)) {
        return false;
    }
    flush->has_lost = capturer_take_back(capturer, flush->ended_ms);
    if (keep_can_forecast(capturer)) {
        keep(flush, true);
    }
    return true;
}

static bool store_all(struct flush *flush, struct error *err)
{
    struct capturer *capturer = &flush->mirror->capturer;
    for (int tries = 1;; tries++) {
        bool is_missing = false;
        capture_all(flush);
        if (capturer->committer && !committer_has_seat(capturer->committer)) {
            return error_set(err, ERROR_INVALID, "this attempt never became the prefix's writer");
        }
        if ((tries == 1 &&
             (!verify(flush, &is_missing, err) || (!is_missing && !forecast(flush, err)))) ||
            !drain(flush, err)) {
            return false;
        }
        bool has_lost = capturer_take_back(capturer, flush->ended_ms);
        has_lost |= TAKE_AND_SET(flush->has_lost, false);
        if (!is_missing && !has_lost && !flush->open_file) {
            return true;
        }
        if (tries == MAX_TRIES || flush->has_kept) {
            return watched_find_problem(capturer->folder) ||
                   error_set(err, ERROR_SYSTEM, "%s",
                             flush->open_file ?: "its files keep changing");
        }
        clock_sleep_ms(is_missing ? 0 : RETRY_MS);
        flush->ended_ms = may_have_writers(flush->ending) ? clock_now_ms() : flush->ended_ms;
        look_again(flush);
    }
}

static void note_ending(struct mirror *mirror, enum save_ending ending)
{
    static const enum seat_state states[] = {
        [SAVE_ENDING_EXITED] = SEAT_EXITED,  [SAVE_ENDING_DETACHED] = SEAT_STOPPED,
        [SAVE_ENDING_OBEYED] = SEAT_STOPPED, [SAVE_ENDING_SIGNALLED] = SEAT_STOPPED,
        [SAVE_ENDING_CRASHED] = SEAT_FAILED, [SAVE_ENDING_REBOOTED] = SEAT_FAILED,
    };
    struct sync_record *record = &mirror->folder.state.record;
    record->script = states[ending];
    record->is_in_doubt = false;
    record->died_ns = ending == SAVE_ENDING_EXITED ? 0 : clock_wall_ns();
}

/* Sets how the writers ended. A mirror that has not watched them may know that better than its
 * caller. */
static bool take_last_look(struct flush *flush, const struct mirror_ending *ending,
                           struct error *err)
{
    struct mirror *mirror = flush->mirror;
    struct watched *folder = &mirror->folder;
    flush->ending = ending->how;
    if (mirror->is_started) {
        watcher_stop(mirror->watcher);
    }
    mirror->capturer.is_last = true; /* until now the capturer was the watcher's */
    if (mirror->is_started) {
        bool has_completed = ending->how == SAVE_ENDING_EXITED;
        watcher_search_again(mirror->watcher, has_completed);
        folder->settle.has_ended = true;
        folder->cut = ending->cut && ending->cut->len > 0 ? ending->cut : NULL;
        capturer_take_back(&mirror->capturer, flush->ended_ms);
        look_again(flush);
        folder->cut = NULL;
        watcher_warn_of_strays(mirror->watcher, has_completed);
        note_ending(mirror, ending->how);
    } else if (!mirror->has_entered && !mirror_enter(mirror, SCAN_ALL, flush->progress, err)) {
        return false;
    } else if (folder->has_saves) {
        folder->settle.has_ended = true;
        enum save_ending recorded = mirror_recall_past(mirror);
        flush->ended_ms = clock_now_ms();
        if (ending->how == SAVE_ENDING_USER || recorded != SAVE_ENDING_USER) {
            flush->ending = recorded;
        } else if (folder->state.record.script == SEAT_EXITED) {
            flush->ending = SAVE_ENDING_EXITED;
        } else {
            settle_doubt(&folder->settle);
            flush->ending = folder->state.is_known ? ending->how : SAVE_ENDING_REBOOTED;
        }
    }
    mirror->capturer.is_complete =
        flush->ending == SAVE_ENDING_EXITED ||
        (flush->ending == SAVE_ENDING_USER && folder->settle.open.len == 0);
    return true;
}

static void warn_of_unfinished(const struct mirror *mirror)
{
    SCOPED(head_done) struct head head = committer_head(mirror->capturer.committer);
    const struct seat *seat = &head.run.seats.items[mirror->folder.host];
    const struct save *last = head.saves.len > 0 ? &head.saves.items[head.saves.len - 1] : NULL;
    const struct save *safe = history_safe(&head);
    bool is_own = seat->parts.len > 0 || seat->news.retracted;
    if (!last || last->state != SAVE_STATE_UNFINISHED || last->run != head.run.number ||
        !(head.run.seats.len == 1 ? is_own : run_is_over(&head.run))) {
        return;
    }
    SCOPED(freep)
    char *instead = safe ? xasprintf("a restore gives save %" PRId64, safe->number)
                         : xstrdup("there is no whole one");
    log_warning("%s: save %" PRId64 " is stored as unfinished, since %s; %s", mirror->folder.label,
                last->number, last->note ?: "", instead);
}

/* A host that has not stored all has failed, however its script ended, so its part is awaited. */
static bool leave(const struct flush *flush, const struct mirror_ending *ending, bool is_stored,
                  struct error *err)
{
    struct mirror *mirror = flush->mirror;
    struct committer *committer = mirror->capturer.committer;
    struct committer_status status;
    struct watcher_status watched;
    watcher_status(mirror->watcher, &watched);
    committer_tell(committer, &mirror->capturer.news.seat);
    enum seat_state state = mirror->folder.state.record.script ?: SEAT_STOPPED;
    bool ok =
        committer_leave(committer, is_stored ? state : SEAT_FAILED,
                        ending->has_failed_to_load && !watched.has_written && mirror->start_save,
                        flush->progress, err);
    committer_status(committer, &status);
    /* What a successor has found in the store is not lost. */
    return ok || (status.is_replaced && status.waiting_since_ms == NEVER_MS &&
                  status.committed[0] == mirror->capturer.serials[0]);
}

static bool finish(struct mirror *mirror, const struct mirror_ending *ending,
                   struct progress *progress, struct error *err)
{
    struct watched *folder = &mirror->folder;
    struct flush flush = {
        .mirror = mirror, .ended_ms = watcher_halt(mirror->watcher), .progress = progress};
    if (!mirror->has_entered && folder->hosts > 1 && folder->state.record.hosts == 0 &&
        !tree_has_files(folder->named_dir)) {
        return true; /* it never got as far as to run the script */
    }
    if (!take_last_look(&flush, ending, err)) {
        return false;
    }
    flush.may_forecast = mirror->keeping && mirror->keeping->on_forecast && mirror->is_started &&
                         !ending->has_failed_to_load;
    progress_touch(progress);
    bool ok = store_all(&flush, err);
    free(flush.open_file);
    watcher_publish(mirror->watcher);
    struct error later;
    bool may_leave = folder->has_saves && (ok || err->kind == ERROR_SYSTEM);
    bool has_left = may_leave && leave(&flush, ending, ok, ok ? err : &later);
    capturer_take_back(&mirror->capturer, flush.ended_ms);
    sync_state_flush(&folder->state);
    if (!ok || (may_leave && !has_left)) {
        return false;
    }
    if (has_left) {
        warn_of_unfinished(mirror);
    }
    unfinished_abort(mirror->prefix.store, progress);
    const struct node *problem = watched_find_problem(folder);
    SCOPED(freep)
    char *text = problem ? watched_describe(folder, problem->path, problem->problem) : NULL;
    if (!problem && may_keep(&flush)) {
        keep(&flush, false);
    }
    return !problem || error_set(err, ERROR_SYSTEM, "%s", text);
}

bool mirror_finish(struct mirror *mirror, const struct mirror_ending *ending,
                   struct progress *progress, struct error *err)
{
    struct watched *folder = &mirror->folder;
    worker_stop(mirror->reporter);
    if (finish(mirror, ending, progress, err)) {
        return true;
    }
    (void)error_wrap(err, "store %s", folder->label);
    pthread_mutex_lock(&mirror->lock);
    str_assign(&mirror->error, err->text);
    pthread_mutex_unlock(&mirror->lock);
    SCOPED(freep) char *state_dir = NULL;
    struct error ignored;
    if (folder->has_saves && mirror_find_state_dir(mirror, &state_dir, &ignored) &&
        !str_eq(state_dir, folder->state_dir)) {
        sync_state_export(&folder->state, state_dir);
    }
    return ending->how != SAVE_ENDING_USER && err->kind != ERROR_CONFLICT &&
           mirror_say_how_to_finish(folder->named_dir, mirror->uri, err);
}
