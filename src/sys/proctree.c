#include "sys/proctree.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"

/* Fields of /proc/PID/stat, counted from the one after the command name. */
enum { STAT_STATE = 0, STAT_PARENT = 1, STAT_THREADS = 17, STAT_STARTED = 19, STAT_CAUGHT = 31 };

static bool read_start(pid_t pid, const char *file, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t len = fd < 0 ? -1 : read(fd, text, size - 1);
    text[MAX(len, 0)] = '\0';
    return len > 0;
}

static void read_stat(pid_t pid, struct strv *fields)
{
    char text[1024];
    const char *name_end = read_start(pid, "stat", text, sizeof(text)) ? strrchr(text, ')') : NULL;
    strv_split(fields, name_end ? name_end + 1 : "", " ");
}

int64_t proctree_start_time(pid_t pid)
{
    SCOPED(strv_done) struct strv fields = {0};
    read_stat(pid, &fields);
    int64_t started;
    if (fields.len <= STAT_STARTED ||
        !str_to_int(fields.items[STAT_STARTED], 1, INT64_MAX, &started)) {
        return pid > 0 && kill(pid, 0) < 0 && errno == ESRCH ? 0 : -1;
    }
    return strchr("ZX", fields.items[STAT_STATE][0]) ? 0 : started;
}

static bool read_node(pid_t pid, struct proctree_node *ret_node)
{
    SCOPED(strv_done) struct strv fields = {0};
    read_stat(pid, &fields);
    int64_t parent;
    int64_t caught;
    if (fields.len <= STAT_CAUGHT ||
        !str_to_int(fields.items[STAT_PARENT], 0, INT32_MAX, &parent) ||
        !str_to_int(fields.items[STAT_CAUGHT], 0, INT64_MAX, &caught)) {
        return false;
    }
    /* A process whose first thread has ended looks like a zombie while its others run. */
    if (strchr("ZX", fields.items[STAT_STATE][0]) && str_eq(fields.items[STAT_THREADS], "1")) {
        return false;
    }
    *ret_node = (struct proctree_node){.pid = pid,
                                       .parent = (pid_t)parent,
                                       .catches_term = caught >> (SIGTERM - 1) & 1,
                                       .stopped = fields.items[STAT_STATE][0] == 'T'};
    return true;
}

static void add_details(struct proctree_node *node)
{
    char text[4096];
    read_start(node->pid, "cmdline", text, sizeof(text));
    snprintf(node->name, sizeof(node->name), "%.31s", path_base(text));
    snprintf(text, sizeof(text), "/proc/%d/fd/0", node->pid);
    SCOPED(freep) char *input = fs_readlink(AT_FDCWD, text);
    node->reads_pipe = input && str_starts(input, "pipe:");
}

static void scan_all(struct proctree *all)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored; /* without /proc there is nothing to be found */
    fs_list("/proc", &names, &ignored);
    VEC_EACH(name, &names) {
        int64_t pid;
        struct proctree_node node;
        if (str_to_int(*name, 1, INT32_MAX, &pid) && read_node((pid_t)pid, &node)) {
            VEC_PUSH(&all->nodes, node);
        }
    }
}

/* Adds all that is below the nodes that `tree` has. */
static void add_descendants(struct proctree *tree, struct proctree *all)
{
    for (size_t i = 0; i < tree->nodes.len; i++) {
        add_details(&tree->nodes.items[i]);
        VEC_EACH(node, &all->nodes) {
            if (node->parent == tree->nodes.items[i].pid) {
                VEC_PUSH(&tree->nodes, *node);
                node->parent = 0; /* pids reused during the scan cannot make a cycle */
            }
        }
    }
}

void proctree_scan(struct proctree *tree, bool (*exclude)(pid_t child, void *arg), void *arg)
{
    SCOPED(proctree_done) struct proctree all = {0};
    scan_all(&all);
    pid_t self = getpid();
    VEC_EACH(node, &all.nodes) {
        if (node->parent == self && !exclude(node->pid, arg)) {
            node->parent = 0;
            VEC_PUSH(&tree->nodes, *node);
        }
    }
    add_descendants(tree, &all);
}

void proctree_scan_from(struct proctree *tree, pid_t root)
{
    SCOPED(proctree_done) struct proctree all = {0};
    scan_all(&all);
    VEC_EACH(node, &all.nodes) {
        if (node->pid == root) {
            node->parent = 0;
            VEC_PUSH(&tree->nodes, *node);
        }
    }
    add_descendants(tree, &all);
}

void proctree_done(struct proctree *tree)
{
    free(tree->nodes.items);
    *tree = (struct proctree){0};
}

void proctree_visit_written(pid_t pid, proctree_file_visitor *visit, void *arg)
{
    SCOPED(freep) char *dir = xasprintf("/proc/%d/fd", pid);
    SCOPED(strv_done) struct strv names = {0};
    struct error ignored;
    fs_list(dir, &names, &ignored);
    VEC_EACH(name, &names) {
        SCOPED(freep) char *path = path_join(dir, *name);
        struct stat link; /* its mode is the descriptor's access mode */
        struct stat file;
        if (lstat(path, &link) == 0 && (link.st_mode & S_IWUSR) && stat(path, &file) == 0 &&
            S_ISREG(file.st_mode)) {
            visit(path, &file, arg);
        }
    }
}

static void add_file(const char *link, const struct stat *st, void *arg)
{
    (void)link;
    struct file_ids *files = arg;
    VEC_PUSH(files, (struct file_id){st->st_dev, st->st_ino});
}

void proctree_add_written(const struct proctree *tree, struct file_ids *files)
{
    VEC_EACH(node, &tree->nodes) {
        proctree_visit_written(node->pid, add_file, files);
    }
}

void proctree_kill(const struct proctree *tree, struct file_ids *cut)
{
    /* All are stopped first, so that none reacts to another's death or opens one more file. */
    VEC_EACH(node, &tree->nodes) {
        kill(node->pid, SIGSTOP);
    }
    if (cut) {
        proctree_add_written(tree, cut);
    }
    VEC_EACH(node, &tree->nodes) {
        kill(node->pid, SIGKILL);
    }
}
