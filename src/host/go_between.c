#include "host/go_between.h"

#include <string.h>

#include "base/str.h"
#include "observe/procfs.h"

typedef bool process_test(const struct proctree_node *node);

static bool has_below(const struct proctree *tree, pid_t pid, process_test *test)
{
    VEC_EACH(node, &tree->nodes) {
        if (node->parent == pid && (test(node) || has_below(tree, node->pid, test))) {
            return true;
        }
    }
    return false;
}

/* In any version and under any name, the toolkit is where the SM_* variables begin. */
static bool has_variables(pid_t pid)
{
    SCOPED(strv_done) struct strv env = {0};
    procfs_read_list(pid, "environ", &env);
    return strv_getenv(&env, "SM_TRAINING_ENV") != NULL;
}

static bool is_below_toolkit(const struct proctree_node *node)
{
    return has_variables(node->pid);
}

static bool is_child_of_driver(const struct proctree_node *node)
{
    SCOPED(strv_done) struct strv argv = {0};
    procfs_read_list(node->parent, "cmdline", &argv);
    return argv.len == 2 && strstr(argv.items[1], "/sm_drivers/distributed_drivers/") &&
           str_ends(argv.items[1], "_driver.py");
}

bool go_between_is(const struct proctree *tree, pid_t pid)
{
    return has_below(tree, pid, is_child_of_driver) ||
           (!has_variables(pid) && has_below(tree, pid, is_below_toolkit));
}
