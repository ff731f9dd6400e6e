#include "mirror/flush.h"

#include "base/clock.h"
#include "base/log.h"
#include "mirror/commit.h"
#include "mirror/inspect.h"
#include "mirror/settle/crash_doubt.h"
#include "mirror/verify_stored.h"

enum { MAX_TRIES = 5, RETRY_MS = 50 };

/* Writers may be alive, so files that are young get their time to rest. Old ones have had it. */
static void await_rest(struct replica *replica)
{
    int64_t until_ms = 0;
    VEC_EACH(node, &replica->folder.pending) {
        if (node_is_data(*node)) {
            until_ms = MAX(until_ms, (*node)->changed_ms + SETTLE_QUIET_MS);
        }
    }
    if (until_ms > clock_now_ms()) {
        clock_sleep_ms(MIN(until_ms - clock_now_ms(), SETTLE_QUIET_MS));
        scanner_refresh(replica->scanner, SCAN_LAST);
    }
}

/* The folder may know better than the caller how its writers ended. */
static enum settle_phase reconsider(struct replica *replica, enum settle_phase phase)
{
    struct inventory *folder = &replica->folder;
    bool died =
        phase == SETTLE_END_ABNORMAL ||
        (phase == SETTLE_END_UNKNOWN ? death_is_last_news(folder)
                                     : replica_commits(replica) && death_is_evident(folder));
    folder->died_ms = died ? MIN(folder->died_ms, replica->halted_ms) : NEVER_MS;
    return died ? SETTLE_END_ABNORMAL : phase;
}

enum settle_phase flush_take_last_look(struct replica *replica, enum settle_phase phase)
{
    scanner_refresh(replica->scanner, SCAN_LAST);
    if (phase == SETTLE_END_UNKNOWN) {
        await_rest(replica);
    }
    VEC_EACH(node, &replica->folder.pending) {
        (*node)->doubted &= phase != SETTLE_END_CLEAN;
    }
    if (phase == SETTLE_END_ABNORMAL && replica_commits(replica)) {
        /* What this look was the first to find happened before the end, too. */
        VEC_EACH(node, &replica->folder.pending) {
            (*node)->changed_ms = MIN((*node)->changed_ms, replica->halted_ms);
        }
        death_cast_doubt(&replica->folder, replica->halted_ms);
    }
    VEC_EACH(node, &replica->folder.pending) {
        (*node)->probed = (*node)->probed && !replica->cut;
    }
    probe_all(replica, &(struct settle_moment){clock_now_ms(), phase, false});
    VEC_EACH(node, &replica->folder.pending) {
        if ((*node)->doubted) {
            ledger_note(replica->ledger, *node);
        }
    }
    phase = reconsider(replica, phase);
    ledger_set_death(replica->ledger, replica->folder.died_ms);
    ledger_flush(replica->ledger, &replica->folder);
    return phase;
}

static bool commit_rest(struct replica *replica, enum settle_phase phase, struct progress *progress,
                        struct error *err)
{
    for (int tries = 1;; tries++) {
        bool again;
        bool ok = commit_round(replica, phase, progress, &again, err);
        const struct node *node = replica_holdup(replica);
        again |= ok && node && !node->problem;
        if (again && tries < MAX_TRIES) {
            clock_sleep_ms(RETRY_MS);
            scanner_refresh(replica->scanner, SCAN_LAST);
            continue;
        }
        SCOPED(freep) char *holdup = ok && node ? replica_describe_holdup(replica, node) : NULL;
        return ok && (!(holdup || again) ||
                      error_set(err, ERROR_SYSTEM, "%s", holdup ?: "its files keep changing"));
    }
}

/* The folder may be deleted next, so what was sent long ago must still be there. */
static bool mend(struct replica *replica, enum settle_phase phase, struct progress *progress,
                 struct error *err)
{
    bool any_missing = false;
    return (!replica_commits(replica) || audit_run(replica, progress, &any_missing, err)) &&
           (!any_missing || commit_rest(replica, phase, progress, err));
}

/* Once all is committed, only a store that has gone away is a failure. */
static bool wind_up(struct replica *replica, struct progress *progress, struct error *err)
{
    if (!replica_run_chores(replica, progress, err)) {
        if (err->kind != ERROR_DENIED) {
            return false;
        }
        log_warning("%s: committed, but the prefix could not be tidied: %s", replica->label,
                    err->text);
        return true;
    }
    return !replica->claim || claim_release(replica->claim, progress, err) ||
           err->kind == ERROR_DENIED;
}

static bool finish_part(struct replica *replica, enum settle_phase phase, bool was_stopped,
                        struct progress *progress, struct error *err)
{
    replica_count_pending(replica);
    if (member_is_deposed(replica->member, err)) {
        struct member_status status;
        member_status(replica->member, &status);
        return !member_is_erased(replica->member) && replica->pending_since_ms == NEVER_MS &&
               status.waiting_wall_ms == NEVER_MS;
    }
    member_start(replica->member);
    enum seat_state how = was_stopped                    ? SEAT_LEFT_STOPPED
                          : phase == SETTLE_END_ABNORMAL ? SEAT_LEFT_FAILED
                                                         : SEAT_LEFT_CLEAN;
    return commit_rest(replica, phase, progress, err) && mend(replica, phase, progress, err) &&
           member_leave(replica->member, how, progress, err);
}

bool flush_run(struct replica *replica, enum settle_phase phase, bool was_stopped,
               struct progress *progress, struct error *err)
{
    if (replica->member) {
        return finish_part(replica, phase, was_stopped, progress, err);
    }
    if (!commit_rest(replica, phase, progress, err) || !mend(replica, phase, progress, err)) {
        struct error ignored;
        if (err->kind != ERROR_TRANSIENT && err->kind != ERROR_CANCELLED) {
            wind_up(replica, progress, &ignored);
        }
        return false;
    }
    return wind_up(replica, progress, err);
}
