#include "launch/rank_group.h"

#include <signal.h>

static void enter(struct rank_group *rank_group, enum rank_group_phase phase, int64_t deadline_ms)
{
    rank_group->phase = phase;
    rank_group->deadline_ms = deadline_ms;
}

static bool is_by_term(struct proc_status status)
{
    return status.code == 128 + SIGTERM;
}

void rank_group_stop(struct rank_group *rank_group)
{
    if (rank_group->phase == RANK_GROUP_RUNNING) {
        rank_group->phase = RANK_GROUP_STOPPING;
    }
}

void rank_group_rank_failed(struct rank_group *rank_group, struct proc_status status,
                            int64_t now_ms)
{
    if (rank_group->phase == RANK_GROUP_RUNNING) {
        rank_group->status = status;
        enter(rank_group, RANK_GROUP_PAUSING,
              now_ms + MIN(RANK_GROUP_PAUSE_MS, rank_group->grace_ms));
    } else if (rank_group->phase == RANK_GROUP_STOPPING &&
               (rank_group->status.code == 0 || is_by_term(rank_group->status))) {
        rank_group->status = status;
    }
}

void rank_group_rank_ended(struct rank_group *rank_group, struct proc_status status)
{
    rank_group->ended++;
    rank_group->any_clean |= status.code == 0;
}

void rank_group_launcher_ended(struct rank_group *rank_group, struct proc_status status,
                               int64_t now_ms)
{
    rank_group->launcher_ended = true;
    bool early = rank_group->ended < rank_group->started;
    if (rank_group->phase == RANK_GROUP_RUNNING && (status.code != 0 || early)) {
        rank_group_rank_failed(rank_group, status.code ? status : (struct proc_status){.code = 1},
                               now_ms);
    }
}

static void advance(struct rank_group *rank_group, bool idle, int64_t now_ms)
{
    bool passes_on = rank_group->serves_others && !rank_group->launcher_ended;
    /* The pause is for the other hosts' ranks too, if this launcher would end them. */
    if (rank_group->phase == RANK_GROUP_PAUSING &&
        (now_ms >= rank_group->deadline_ms || (idle && !passes_on))) {
        enter(rank_group, RANK_GROUP_ENDING,
              now_ms + MIN(RANK_GROUP_GRACE_MS, rank_group->grace_ms));
    } else if (rank_group->phase == RANK_GROUP_ENDING && now_ms >= rank_group->deadline_ms) {
        enter(rank_group, RANK_GROUP_KILLING, NEVER_MS);
    }
    if (idle &&
        (rank_group->phase == RANK_GROUP_ENDING || rank_group->phase == RANK_GROUP_KILLING)) {
        enter(rank_group, RANK_GROUP_RELEASED, now_ms + (passes_on ? RANK_GROUP_PAUSE_MS : 0));
    }
}

struct rank_group_action rank_group_step(struct rank_group *rank_group, int64_t now_ms)
{
    bool idle = rank_group->ended == rank_group->started;
    advance(rank_group, idle, now_ms);
    struct rank_group_action wish = {.done = idle && rank_group->launcher_ended,
                                     .wait_ms = NEVER_MS};
    switch (rank_group->phase) {
    case RANK_GROUP_RUNNING:
        break;
    case RANK_GROUP_STOPPING:
        wish.ranks = RANK_GROUP_TERM;
        wish.kill_launcher =
            rank_group->threatened
                ? rank_group->ended + rank_group->in_epilogue == rank_group->started
                : idle && !(rank_group->serves_others && rank_group->started > 0);
        wish.freeze_launcher = rank_group->threatened && !wish.kill_launcher;
        break;
    case RANK_GROUP_PAUSING:
        wish.wait_ms = rank_group->deadline_ms - now_ms;
        break;
    case RANK_GROUP_ENDING:
        wish.ranks = RANK_GROUP_TERM;
        wish.wait_ms = rank_group->deadline_ms - now_ms;
        break;
    case RANK_GROUP_KILLING:
        wish.ranks = RANK_GROUP_KILL;
        break;
    case RANK_GROUP_RELEASED:
        wish.ranks = RANK_GROUP_KILL;
        wish.kill_launcher = now_ms >= rank_group->deadline_ms;
        wish.release = !wish.kill_launcher;
        wish.wait_ms = wish.release ? rank_group->deadline_ms - now_ms : NEVER_MS;
        break;
    }
    return wish;
}

struct proc_status rank_group_status(const struct rank_group *rank_group)
{
    if (rank_group->phase != RANK_GROUP_STOPPING) {
        return rank_group->status;
    }
    if (rank_group->started == 0) {
        return (struct proc_status){128 + SIGTERM, SIGTERM};
    }
    /* Often only the rank that saves has a handler. Its save is no worse for that. */
    return rank_group->any_clean && is_by_term(rank_group->status) ? (struct proc_status){0}
                                                                   : rank_group->status;
}
