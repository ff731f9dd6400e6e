#include "mirror/flush.h"

#include "base/clock.h"
#include "base/log.h"
#include "mirror/commit.h"
#include "mirror/inspect.h"
#include "mirror/settle/crash_doubt.h"
#include "mirror/verify_stored.h"

enum { MAX_TRIES = 5, RETRY_MS = 50 };

/* Writers may be alive, so files that are young get their time to rest. Old ones have had it. */
static void await_rest(struct mirror_state *mirror)
{
    int64_t until_ms = 0;
    VEC_EACH(node, &mirror->folder.pending) {
        if (node_is_data(*node)) {
            until_ms = MAX(until_ms, (*node)->changed_ms + SETTLE_QUIET_MS);
        }
    }
    if (until_ms > clock_now_ms()) {
        clock_sleep_ms(MIN(until_ms - clock_now_ms(), SETTLE_QUIET_MS));
        scanner_refresh(mirror->scanner, SCAN_LAST);
    }
}

/* The folder may know better than the caller how its writers ended. */
static enum settle_phase reconsider(struct mirror_state *mirror, enum settle_phase phase)
{
    struct file_tree *folder = &mirror->folder;
    bool died = phase == SETTLE_END_ABNORMAL ||
                (phase == SETTLE_END_UNKNOWN
                     ? crash_doubt_is_last_news(folder)
                     : mirror_state_commits(mirror) && crash_doubt_is_evident(folder));
    folder->died_ms = died ? MIN(folder->died_ms, mirror->halted_ms) : NEVER_MS;
    return died ? SETTLE_END_ABNORMAL : phase;
}

enum settle_phase flush_take_last_look(struct mirror_state *mirror, enum settle_phase phase)
{
    scanner_refresh(mirror->scanner, SCAN_LAST);
    if (phase == SETTLE_END_UNKNOWN) {
        await_rest(mirror);
    }
    VEC_EACH(node, &mirror->folder.pending) {
        (*node)->doubted &= phase != SETTLE_END_CLEAN;
    }
    if (phase == SETTLE_END_ABNORMAL && mirror_state_commits(mirror)) {
        /* What this look was the first to find happened before the end, too. */
        VEC_EACH(node, &mirror->folder.pending) {
            (*node)->changed_ms = MIN((*node)->changed_ms, mirror->halted_ms);
        }
        crash_doubt_cast_doubt(&mirror->folder, mirror->halted_ms);
    }
    VEC_EACH(node, &mirror->folder.pending) {
        (*node)->probed = (*node)->probed && !mirror->cut;
    }
    inspect_all(mirror, &(struct settle_moment){clock_now_ms(), phase, false});
    VEC_EACH(node, &mirror->folder.pending) {
        if ((*node)->doubted) {
            sync_state_note(mirror->sync_state, *node);
        }
    }
    phase = reconsider(mirror, phase);
    sync_state_set_death(mirror->sync_state, mirror->folder.died_ms);
    sync_state_flush(mirror->sync_state, &mirror->folder);
    return phase;
}

static bool commit_rest(struct mirror_state *mirror, enum settle_phase phase,
                        struct progress *progress, struct error *err)
{
    for (int tries = 1;; tries++) {
        bool again;
        bool ok = commit_round(mirror, phase, progress, &again, err);
        const struct node *node = mirror_state_holdup(mirror);
        again |= ok && node && !node->problem;
        if (again && tries < MAX_TRIES) {
            clock_sleep_ms(RETRY_MS);
            scanner_refresh(mirror->scanner, SCAN_LAST);
            continue;
        }
        SCOPED(freep)
        char *wait_reason = ok && node ? mirror_state_describe_holdup(mirror, node) : NULL;
        return ok && (!(wait_reason || again) ||
                      error_set(err, ERROR_SYSTEM, "%s", wait_reason ?: "its files keep changing"));
    }
}

/* The folder may be deleted next, so what was sent long ago must still be there. */
static bool mend(struct mirror_state *mirror, enum settle_phase phase, struct progress *progress,
                 struct error *err)
{
    bool any_missing = false;
    return (!mirror_state_commits(mirror) || verify_stored(mirror, progress, &any_missing, err)) &&
           (!any_missing || commit_rest(mirror, phase, progress, err));
}

/* Once all is committed, only a store that has gone away is a failure. */
static bool wind_up(struct mirror_state *mirror, struct progress *progress, struct error *err)
{
    if (!mirror_state_run_chores(mirror, progress, err)) {
        if (err->kind != ERROR_DENIED) {
            return false;
        }
        log_warning("%s: committed, but the prefix could not be tidied: %s", mirror->label,
                    err->text);
        return true;
    }
    return !mirror->lock || writer_lock_release(mirror->lock, progress, err) ||
           err->kind == ERROR_DENIED;
}

static bool finish_part(struct mirror_state *mirror, enum settle_phase phase, bool was_stopped,
                        struct progress *progress, struct error *err)
{
    mirror_state_count_pending(mirror);
    if (member_is_replaced(mirror->member, err)) {
        struct member_status status;
        member_status(mirror->member, &status);
        return !member_is_erased(mirror->member) && mirror->pending_since_ms == NEVER_MS &&
               status.waiting_wall_ms == NEVER_MS;
    }
    member_start(mirror->member);
    enum seat_state how = was_stopped                    ? SEAT_LEFT_STOPPED
                          : phase == SETTLE_END_ABNORMAL ? SEAT_LEFT_FAILED
                                                         : SEAT_LEFT_CLEAN;
    return commit_rest(mirror, phase, progress, err) && mend(mirror, phase, progress, err) &&
           member_leave(mirror->member, how, progress, err);
}

bool flush_run(struct mirror_state *mirror, enum settle_phase phase, bool was_stopped,
               struct progress *progress, struct error *err)
{
    if (mirror->member) {
        return finish_part(mirror, phase, was_stopped, progress, err);
    }
    if (!commit_rest(mirror, phase, progress, err) || !mend(mirror, phase, progress, err)) {
        struct error ignored;
        if (err->kind != ERROR_TRANSIENT && err->kind != ERROR_CANCELLED) {
            wind_up(mirror, progress, &ignored);
        }
        return false;
    }
    return wind_up(mirror, progress, err);
}
