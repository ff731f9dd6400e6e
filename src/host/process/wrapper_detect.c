#include "host/process/wrapper_detect.h"

#include <string.h>

#include "base/str.h"
#include "sys/procfs.h"

/* In any version and under any name, each is where its variable begins. */
#define TOOLKIT_MARK "SM_TRAINING_ENV"
#define TORCHRUN_MARK "TORCHELASTIC_RUN_ID"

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

static bool has_variable(pid_t pid, const char *name)
{
    SCOPED(strv_done) struct strv env = {0};
    procfs_read_list(pid, "environ", &env);
    return strv_getenv(&env, name) != NULL;
}

static bool is_below_toolkit(const struct proctree_node *node)
{
    return has_variable(node->pid, TOOLKIT_MARK);
}

static bool is_child_of_driver(const struct proctree_node *node)
{
    SCOPED(strv_done) struct strv argv = {0};
    procfs_read_list(node->parent, "cmdline", &argv);
    return argv.len == 2 && strstr(argv.items[1], "/sm_drivers/distributed_drivers/") &&
           str_ends(argv.items[1], "_driver.py");
}

static bool is_torchrun(const struct proctree *tree, pid_t pid)
{
    VEC_EACH(node, &tree->nodes) {
        if (node->parent == pid && has_variable(node->pid, TORCHRUN_MARK)) {
            return !has_variable(pid, TORCHRUN_MARK);
        }
    }
    return false;
}

enum sigterm_role wrapper_detect_role(const struct proctree *tree, pid_t pid)
{
    if (has_below(tree, pid, is_child_of_driver) ||
        (!has_variable(pid, TOOLKIT_MARK) && has_below(tree, pid, is_below_toolkit))) {
        return SIGTERM_RELAY;
    }
    return is_torchrun(tree, pid) ? SIGTERM_LAUNCHER : SIGTERM_SCRIPT;
}
