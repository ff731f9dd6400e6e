#include "launch/cohort.h"

#include <signal.h>

static void enter(struct cohort *cohort, enum cohort_phase phase, int64_t deadline_ms)
{
    cohort->phase = phase;
    cohort->deadline_ms = deadline_ms;
}

static bool is_by_term(struct proc_status status)
{
    return status.code == 128 + SIGTERM;
}

void cohort_stop(struct cohort *cohort)
{
    if (cohort->phase == COHORT_RUNNING) {
        cohort->phase = COHORT_STOPPING;
    }
}

void cohort_rank_failed(struct cohort *cohort, struct proc_status status, int64_t now_ms)
{
    if (cohort->phase == COHORT_RUNNING) {
        cohort->status = status;
        enter(cohort, COHORT_PAUSING, now_ms + MIN(COHORT_PAUSE_MS, cohort->grace_ms));
    } else if (cohort->phase == COHORT_STOPPING &&
               (cohort->status.code == 0 || is_by_term(cohort->status))) {
        cohort->status = status;
    }
}

void cohort_rank_ended(struct cohort *cohort, struct proc_status status)
{
    cohort->ended++;
    cohort->any_clean |= status.code == 0;
}

void cohort_launcher_ended(struct cohort *cohort, struct proc_status status, int64_t now_ms)
{
    cohort->launcher_ended = true;
    bool early = cohort->ended < cohort->started;
    if (cohort->phase == COHORT_RUNNING && (status.code != 0 || early)) {
        cohort_rank_failed(cohort, status.code ? status : (struct proc_status){.code = 1}, now_ms);
    }
}

static void advance(struct cohort *cohort, bool idle, int64_t now_ms)
{
    bool passes_on = cohort->serves_others && !cohort->launcher_ended;
    /* The pause is for the other hosts' ranks too, if this launcher would end them. */
    if (cohort->phase == COHORT_PAUSING &&
        (now_ms >= cohort->deadline_ms || (idle && !passes_on))) {
        enter(cohort, COHORT_ENDING, now_ms + MIN(COHORT_GRACE_MS, cohort->grace_ms));
    } else if (cohort->phase == COHORT_ENDING && now_ms >= cohort->deadline_ms) {
        enter(cohort, COHORT_KILLING, NEVER_MS);
    }
    if (idle && (cohort->phase == COHORT_ENDING || cohort->phase == COHORT_KILLING)) {
        enter(cohort, COHORT_RELEASED, now_ms + (passes_on ? COHORT_PAUSE_MS : 0));
    }
}

struct cohort_wish cohort_step(struct cohort *cohort, int64_t now_ms)
{
    bool idle = cohort->ended == cohort->started;
    advance(cohort, idle, now_ms);
    struct cohort_wish wish = {.done = idle && cohort->launcher_ended, .wait_ms = NEVER_MS};
    switch (cohort->phase) {
    case COHORT_RUNNING:
        break;
    case COHORT_STOPPING:
        wish.ranks = COHORT_TERM;
        wish.kill_launcher = cohort->threatened
                                 ? cohort->ended + cohort->in_epilogue == cohort->started
                                 : idle && !(cohort->serves_others && cohort->started > 0);
        wish.freeze_launcher = cohort->threatened && !wish.kill_launcher;
        break;
    case COHORT_PAUSING:
        wish.wait_ms = cohort->deadline_ms - now_ms;
        break;
    case COHORT_ENDING:
        wish.ranks = COHORT_TERM;
        wish.wait_ms = cohort->deadline_ms - now_ms;
        break;
    case COHORT_KILLING:
        wish.ranks = COHORT_KILL;
        break;
    case COHORT_RELEASED:
        wish.ranks = COHORT_KILL;
        wish.kill_launcher = now_ms >= cohort->deadline_ms;
        wish.release = !wish.kill_launcher;
        wish.wait_ms = wish.release ? cohort->deadline_ms - now_ms : NEVER_MS;
        break;
    }
    return wish;
}

struct proc_status cohort_status(const struct cohort *cohort)
{
    if (cohort->phase != COHORT_STOPPING) {
        return cohort->status;
    }
    if (cohort->started == 0) {
        return (struct proc_status){128 + SIGTERM, SIGTERM};
    }
    /* Often only the rank that saves has a handler. Its save is no worse for that. */
    return cohort->any_clean && is_by_term(cohort->status) ? (struct proc_status){0}
                                                           : cohort->status;
}
