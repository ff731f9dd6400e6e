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

static struct sigterm_target *find_target(const struct sigterm_plan *plan, pid_t pid)
{
    VEC_EACH(target, &plan->targets) {
        if (target->pid == pid) {
            return target;
        }
    }
    return NULL;
}

static bool stands_above(const struct sigterm_target *target)
{
    return target->role != SIGTERM_SCRIPT && target->role != SIGTERM_STRAY;
}

/* Takes in our own children, and the children of shells that this same call took in. What a shell
 * starts later, such as the commands of its trap, is left alone. */
static void add_targets(struct sigterm_plan *plan, const struct proctree *tree)
{
    size_t known = plan->targets.len;
    VEC_EACH(node, &tree->nodes) {
        const struct sigterm_target *parent = find_target(plan, node->parent);
        bool reached = node->parent == 0 ||
                       (parent && stands_above(parent) && parent >= plan->targets.items + known);
        if (!reached || find_target(plan, node->pid) ||
            (node->reads_pipe && named(node, filters))) {
            continue;
        }
        enum sigterm_role role =
            plan->recognise ? plan->recognise(tree, node->pid) : SIGTERM_SCRIPT;
        if (role == SIGTERM_SCRIPT && named(node, shells)) {
            role = node->catches_term ? SIGTERM_TRAPPER : SIGTERM_WRAPPER;
        } else if (role == SIGTERM_SCRIPT && plan->begun) {
            role = SIGTERM_STRAY;
        }
        VEC_PUSH(&plan->targets, (struct sigterm_target){.pid = node->pid, .role = role});
    }
    plan->begun = true;
}

static size_t count_below(const struct sigterm_plan *plan, const struct proctree *tree, pid_t pid)
{
    size_t count = 0;
    VEC_EACH(node, &tree->nodes) {
        count += node->parent == pid && find_target(plan, node->pid);
    }
    return count;
}

static int launcher_signal(struct sigterm_target *launcher, size_t ranks, int64_t now_ms)
{
    if (ranks < launcher->ranks && (ranks == 0 || launcher->turn_at_ms == 0)) {
        launcher->turn_at_ms = now_ms + (ranks ? SIGTERM_FREEZE_AFTER_MS : SIGTERM_LEAVE_WITHIN_MS);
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
static int next_signal(struct sigterm_target *target, size_t below, int64_t now_ms)
{
    switch (target->role) {
    case SIGTERM_RELAY:
        return 0;
    case SIGTERM_LAUNCHER:
        return launcher_signal(target, below, now_ms);
    case SIGTERM_TRAPPER:
        return below == 0 ? SIGTERM : 0;
    case SIGTERM_SCRIPT:
    case SIGTERM_WRAPPER:
    case SIGTERM_STRAY:
        break;
    }
    return SIGTERM;
}

void sigterm_plan_step(struct sigterm_plan *plan, const struct proctree *tree, int64_t now_ms,
                       sigterm_sender *send, void *arg)
{
    add_targets(plan, tree);
    VEC_EACH(node, &tree->nodes) {
        struct sigterm_target *target = find_target(plan, node->pid);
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

void sigterm_plan_done(struct sigterm_plan *plan)
{
    free(plan->targets.items);
    *plan = (struct sigterm_plan){0};
}
