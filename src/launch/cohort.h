/* cohort: when a host's ranks and their launcher are ended, and what status they make. Pure. */
#pragma once

#include "base/clock.h"
#include "sys/proc.h"

/* After one rank or host has failed, the others have this long to end by themselves. The first to
 * die is often a victim, and the guilty one has yet to print its traceback. */
#define COHORT_PAUSE_MS (5 * SECOND_MS)

/* And then at most this long from SIGTERM to SIGKILL, as under torchrun. */
#define COHORT_GRACE_MS (30 * SECOND_MS)

enum cohort_phase {
    COHORT_RUNNING,
    COHORT_STOPPING, /* on request; the caller's own supervisor keeps the time */
    COHORT_PAUSING,  /* this and the rest follow a failure */
    COHORT_ENDING,
    COHORT_KILLING,
    COHORT_RELEASED, /* the launcher has learned of it, and ends the other hosts' ranks */
};

/* All zeros to begin with, but for the first two. */
struct cohort {
    int64_t grace_ms;
    bool serves_others; /* as in launch.h */

    enum cohort_phase phase;
    int64_t deadline_ms; /* of a phase that follows a failure */
    int started;
    int ended;
    int in_epilogue; /* running ranks whose scripts are over, and that wait for the launcher */
    bool any_clean;  /* a rank has exited with 0 */
    bool launcher_ended;
    bool threatened;           /* the launcher has begun to end the ranks, as after an MPI_Abort */
    struct proc_status status; /* of the failure that counts */
};

void cohort_stop(struct cohort *cohort);

/* A rank's failure is told at once, and its end when all that it left running is gone too. */
void cohort_rank_failed(struct cohort *cohort, struct proc_status status, int64_t now_ms);
void cohort_rank_ended(struct cohort *cohort, struct proc_status status);
void cohort_launcher_ended(struct cohort *cohort, struct proc_status status, int64_t now_ms);

struct cohort_wish {
    enum { COHORT_LET_RUN, COHORT_TERM, COHORT_KILL } ranks;
    bool release;         /* let the launcher see that ranks have failed */
    bool freeze_launcher; /* an MPI rank does not outlive its daemon */
    bool kill_launcher;
    bool done;
    int64_t wait_ms; /* ask again after so long, if nothing happens before */
};

struct cohort_wish cohort_step(struct cohort *cohort, int64_t now_ms);

/* Once it is done. */
struct proc_status cohort_status(const struct cohort *cohort);
