#include "host/process/sigterm_plan.h"

#include <signal.h>

#include "base/str.h"

static const char *const shells[] = {"sh", "bash", "dash", "ash", "ksh", "zsh", "fish", NULL};

/* These end when their input does. Signalled, they would break the pipe under a saving script. */
static const char *const filters[] = {"tee", "cat", "grep", "sed", "awk",    "gawk", "mawk",
                                      "tr",  "cut", "ts",   "pv",  "logger", NULL};

static bool named(const struct proctree_node *node, const char *const *names)
{
    while (*names && !str_eq(node->name, *names)) {
        names++;
    }
    return *names != NULL;
}

static struct term_target *find_target(const struct term_plan *plan, pid_t pid)
{
    VEC_EACH(target, &plan->targets) {
        if (target->pid == pid) {
            return target;
        }
    }
    return NULL;
}

static bool stands_above(const struct term_target *target)
{
    return target->role != TERM_SCRIPT && target->role != TERM_STRAY;
}

/* Takes in our own children, and the children of shells that this same call took in. What a shell
 * starts later, such as the commands of its trap, is left alone. */
static void add_targets(struct term_plan *plan, const struct proctree *tree)
{
    size_t known = plan->targets.len;
    VEC_EACH(node, &tree->nodes) {
        const struct term_target *parent = find_target(plan, node->parent);
        bool reached = node->parent == 0 ||
                       (parent && stands_above(parent) && parent >= plan->targets.items + known);
        if (!reached || find_target(plan, node->pid) ||
            (node->reads_pipe && named(node, filters))) {
            continue;
        }
        enum term_role role = plan->recognise ? plan->recognise(tree, node->pid) : TERM_SCRIPT;
        if (role == TERM_SCRIPT && named(node, shells)) {
            role = node->catches_term ? TERM_TRAPPER : TERM_WRAPPER;
        } else if (role == TERM_SCRIPT && plan->begun) {
            role = TERM_STRAY;
        }
        VEC_PUSH(&plan->targets, (struct term_target){.pid = node->pid, .role = role});
    }
    plan->begun = true;
}

static size_t count_below(const struct term_plan *plan, const struct proctree *tree, pid_t pid)
{
    size_t count = 0;
    VEC_EACH(node, &tree->nodes) {
        count += node->parent == pid && find_target(plan, node->pid);
    }
    return count;
}

static int launcher_signal(struct term_target *launcher, size_t ranks, int64_t now_ms)
{
    if (ranks < launcher->ranks && (ranks == 0 || launcher->turn_at_ms == 0)) {
        launcher->turn_at_ms = now_ms + (ranks ? TERM_FREEZE_AFTER_MS : TERM_LEAVE_WITHIN_MS);
    }
    launcher->ranks = ranks;
    if (ranks == 0 && TAKE_AND_SET(launcher->frozen, false)) {
        return SIGCONT;
    }
    if (ranks == 0) {
        return now_ms >= launcher->turn_at_ms ? SIGTERM : 0;
    }
    bool due = launcher->turn_at_ms != 0 && now_ms >= launcher->turn_at_ms;
    return due && !TAKE_AND_SET(launcher->frozen, true) ? SIGSTOP : 0;
}

/* 0 if its turn has not come. */
static int next_signal(struct term_target *target, size_t below, int64_t now_ms)
{
    switch (target->role) {
    case TERM_RELAY:
        return 0;
    case TERM_LAUNCHER:
        return launcher_signal(target, below, now_ms);
    case TERM_TRAPPER:
        return below == 0 ? SIGTERM : 0;
    case TERM_SCRIPT:
    case TERM_WRAPPER:
    case TERM_STRAY:
        break;
    }
    return SIGTERM;
}

void term_step(struct term_plan *plan, const struct proctree *tree, int64_t now_ms,
               term_sender *send, void *arg)
{
    add_targets(plan, tree);
    VEC_EACH(node, &tree->nodes) {
        struct term_target *target = find_target(plan, node->pid);
        int signal = target && !target->signalled
                         ? next_signal(target, count_below(plan, tree, node->pid), now_ms)
                         : 0;
        if (signal) {
            target->signalled = signal == SIGTERM;
            send(target->pid, signal, arg);
        }
        /* Not to all: it would hang a process that a tracer is just stopping, as a sanitizer does.
         */
        if (signal == SIGTERM && node->stopped) {
            send(target->pid, SIGCONT, arg);
        }
    }
}

void term_plan_done(struct term_plan *plan)
{
    free(plan->targets.items);
    *plan = (struct term_plan){0};
}
