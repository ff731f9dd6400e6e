#include "host/term.h"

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
    return target->role == TERM_WRAPPER || target->role == TERM_TRAPPER ||
           target->role == TERM_RELAY;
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
        enum term_role role = plan->begun ? TERM_STRAY : TERM_SCRIPT;
        if (plan->is_relay && plan->is_relay(tree, node->pid)) {
            role = TERM_RELAY;
        } else if (named(node, shells)) {
            role = node->catches_term ? TERM_TRAPPER : TERM_WRAPPER;
        }
        VEC_PUSH(&plan->targets, (struct term_target){.pid = node->pid, .role = role});
    }
    plan->begun = true;
}

static bool has_target_below(const struct term_plan *plan, const struct proctree *tree, pid_t pid)
{
    VEC_EACH(node, &tree->nodes) {
        if (node->parent == pid && find_target(plan, node->pid)) {
            return true;
        }
    }
    return false;
}

void term_step(struct term_plan *plan, const struct proctree *tree,
               void (*send)(const struct term_target *target, void *arg), void *arg)
{
    add_targets(plan, tree);
    VEC_EACH(node, &tree->nodes) {
        struct term_target *target = find_target(plan, node->pid);
        if (target && !target->signalled && target->role != TERM_RELAY &&
            (target->role != TERM_TRAPPER || !has_target_below(plan, tree, node->pid))) {
            target->signalled = true;
            send(target, arg);
        }
    }
}

void term_plan_done(struct term_plan *plan)
{
    free(plan->targets.items);
    *plan = (struct term_plan){0};
}
