/* term: which processes get SIGTERM when a workload is asked to stop. Pure.
 *
 * The script must get the signal exactly once, but a shell above it may swallow it, die of it or
 * pass it on. So the script is signalled directly. A shell without a trap is ended with it, lest
 * it go on to its next command. A shell with a trap gets the signal after the script has ended,
 * when passing it on does no harm. A script's own children are its own business, unless it leaves
 * them behind.
 *
 * torchrun kills its ranks 30 s after a signal, or after the first has failed. So the ranks are
 * signalled directly too, and it is frozen shortly before it would kill those still saving. Not
 * sooner, as they may need the store that it serves. */
#pragma once

#include "sys/proctree.h"

enum {
    TERM_FREEZE_AFTER_MS = 25000, /* the end of a launcher's first rank */
    TERM_LEAVE_WITHIN_MS = 10000, /* of its last, or it is waiting for other hosts */
};

enum term_role {
    TERM_SCRIPT,   /* its exit status is the workload's */
    TERM_WRAPPER,  /* a shell without a trap */
    TERM_TRAPPER,  /* a shell with one */
    TERM_RELAY,    /* known to wait for the script and pass on its status: never signalled */
    TERM_LAUNCHER, /* torchrun, with ranks below it */
    TERM_STRAY,    /* left behind by a process that has ended since the stop began */
};

struct term_target {
    pid_t pid;
    enum term_role role;
    bool signalled;
    /* Of a launcher. */
    size_t ranks;       /* at the last step */
    int64_t turn_at_ms; /* when it is frozen, or without ranks signalled; 0 if not yet known */
    bool frozen;
};

/* TERM_RELAY, TERM_LAUNCHER, or TERM_SCRIPT for any other process. */
typedef enum term_role term_recogniser(const struct proctree *tree, pid_t pid);

/* All zeros before the first step, but for `recognise`, which may be NULL. */
struct term_plan {
    term_recogniser *recognise;
    VEC(struct term_target) targets;
    bool begun;
};

void term_plan_done(struct term_plan *plan);

typedef void term_sender(pid_t pid, int signal, void *arg);

/* Call with a new snapshot whenever a process may have ended. Calls `send` for each process
 * whose turn has come. */
void term_step(struct term_plan *plan, const struct proctree *tree, int64_t now_ms,
               term_sender *send, void *arg);
