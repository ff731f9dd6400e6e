/* rank_group: decides when a host's ranks and their launcher are ended, and what status they make.
 * Pure. */
#pragma once

#include "base/clock.h"
#include "sys/proc.h"

/* After one rank or host has failed, the others have this long to end by themselves. The first to
 * die is often a victim, and the guilty one has yet to print its traceback. */
#define RANK_GROUP_PAUSE_MS (5 * SECOND_MS)

/* And then at most this long from SIGTERM to SIGKILL, as under torchrun. */
#define RANK_GROUP_GRACE_MS (30 * SECOND_MS)

enum rank_group_phase {
    RANK_GROUP_RUNNING,
    RANK_GROUP_STOPPING, /* on request; the caller's own supervisor keeps the time */
    RANK_GROUP_PAUSING,  /* this and the rest follow a failure */
    RANK_GROUP_ENDING,
    RANK_GROUP_KILLING,
    RANK_GROUP_RELEASED, /* the launcher has learned of it, and ends the other hosts' ranks */
};

/* All zeros to begin with, but for the first two. */
struct rank_group {
    int64_t grace_ms;
    bool serves_others; /* as in launch.h */

    enum rank_group_phase phase;
    int64_t deadline_ms; /* of a phase that follows a failure */
    int started;
    int ended;
    int in_epilogue; /* running ranks whose scripts are over, and that wait for the launcher */
    bool any_clean;  /* a rank has exited with 0 */
    bool launcher_ended;
    bool threatened;           /* the launcher has begun to end the ranks, as after an MPI_Abort */
    struct proc_status status; /* of the failure that counts */
};

void rank_group_stop(struct rank_group *rank_group);

/* A rank's failure is told at once, and its end when all that it left running is gone too. */
void rank_group_rank_failed(struct rank_group *rank_group, struct proc_status status,
                            int64_t now_ms);
void rank_group_rank_ended(struct rank_group *rank_group, struct proc_status status);
void rank_group_launcher_ended(struct rank_group *rank_group, struct proc_status status,
                               int64_t now_ms);

struct rank_group_action {
    enum { RANK_GROUP_LET_RUN, RANK_GROUP_TERM, RANK_GROUP_KILL } ranks;
    bool release;         /* let the launcher see that ranks have failed */
    bool freeze_launcher; /* an MPI rank does not outlive its daemon */
    bool kill_launcher;
    bool done;
    int64_t wait_ms; /* ask again after so long, if nothing happens before */
};

struct rank_group_action rank_group_step(struct rank_group *rank_group, int64_t now_ms);

/* Once it is done. */
struct proc_status rank_group_status(const struct rank_group *rank_group);
