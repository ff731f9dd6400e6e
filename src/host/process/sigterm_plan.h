/* sigterm_plan: decides which processes get SIGTERM when a script is asked to stop. Pure.
 *
 * The script must get the signal exactly once, but a shell above it may swallow it, die of it or
 * pass it on. So the script is signalled directly. A shell without a trap is ended with it, lest it
 * go on to its next command. A shell with a trap gets the signal after the script has ended, when
 * passing it on does no harm. A script's own children are its own business, unless it leaves them
 * behind.
 *
 * torchrun kills its ranks 30 s after a signal, or after the first has failed. So the ranks are
 * signalled directly too, and it is frozen shortly before it would kill those still saving. Not
 * sooner, as they may need the store that it serves. */
#pragma once

#include "sys/proctree.h"

enum {
    SIGTERM_FREEZE_AFTER_MS = 25000, /* the end of a launcher's first rank */
    SIGTERM_LEAVE_WITHIN_MS = 10000, /* of its last, or it is waiting for other hosts */
};

enum sigterm_role {
    SIGTERM_SCRIPT,   /* its exit status is the script's */
    SIGTERM_WRAPPER,  /* a shell without a trap */
    SIGTERM_TRAPPER,  /* a shell with one */
    SIGTERM_RELAY,    /* known to wait for the script and pass on its status: never signalled */
    SIGTERM_LAUNCHER, /* torchrun, with ranks below it */
    SIGTERM_STRAY,    /* left behind by a process that has ended since the stop began */
};

struct sigterm_target {
    pid_t pid;
    enum sigterm_role role;
    bool signalled;
    /* Of a launcher. */
    size_t ranks;       /* at the last step */
    int64_t turn_at_ms; /* when it is frozen, or without ranks signalled; 0 if not yet known */
    bool frozen;
};

/* SIGTERM_RELAY, SIGTERM_LAUNCHER, or SIGTERM_SCRIPT for any other process. */
typedef enum sigterm_role sigterm_recogniser(const struct proctree *tree, pid_t pid);

/* All zeros before the first step, but for `recognise`, which may be NULL. */
struct sigterm_plan {
    sigterm_recogniser *recognise;
    VEC(struct sigterm_target) targets;
    bool begun;
};

void sigterm_plan_done(struct sigterm_plan *plan);

typedef void sigterm_sender(pid_t pid, int signal, void *arg);

/* Call with a new snapshot whenever a process may have ended. Calls `send` for each process
 * whose turn has come. */
void sigterm_plan_step(struct sigterm_plan *plan, const struct proctree *tree, int64_t now_ms,
                       sigterm_sender *send, void *arg);
