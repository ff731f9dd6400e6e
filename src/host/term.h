/* term: which processes get SIGTERM when a workload is asked to stop. Pure.
 *
 * The script must get the signal exactly once, but a shell above it may swallow it, die of it or
 * pass it on. So the script is signalled directly. A shell without a trap is ended with it, lest
 * it go on to its next command. A shell with a trap gets the signal after the script has ended,
 * when passing it on does no harm. A script's own children are its own business, unless it leaves
 * them behind. */
#pragma once

#include "sys/proctree.h"

enum term_role {
    TERM_SCRIPT,  /* its exit status is the workload's */
    TERM_WRAPPER, /* a shell without a trap */
    TERM_TRAPPER, /* a shell with one */
    TERM_RELAY,   /* known to wait for the script and pass on its status: never signalled */
    TERM_STRAY,   /* left behind by a process that has ended since the stop began */
};

struct term_target {
    pid_t pid;
    enum term_role role;
    bool signalled;
};

typedef bool term_is_relay(const struct proctree *tree, pid_t pid);

/* All zeros before the first step, but for `is_relay`, which may be NULL. */
struct term_plan {
    term_is_relay *is_relay;
    VEC(struct term_target) targets;
    bool begun;
};

void term_plan_done(struct term_plan *plan);

/* Call with a new snapshot whenever a process may have ended. Calls `send` for each process
 * whose turn has come. */
void term_step(struct term_plan *plan, const struct proctree *tree,
               void (*send)(const struct term_target *target, void *arg), void *arg);
