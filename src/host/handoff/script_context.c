#include "host/handoff/script_context.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/mem.h"
#include "base/str.h"
#include "sys/namespace.h"
#include "sys/proc.h"
#include "sys/procfs.h"
#include "sys/proctree.h"

#define FILE_NAME "spotter-context-1" /* ends with the version of its format */
#define TOOLKIT_MARK "SM_TRAINING_ENV"

/* The file holds the folder and then each variable, all ended by NUL, and one more NUL. */
void script_context_publish(char *const *env, const char *cwd)
{
    SCOPED(freep) char *own = getcwd(NULL, 0);
    SCOPED(buf_done) struct buf text = {0};
    buf_add_str(&text, cwd ?: own ?: "/");
    for (; *env; env++) {
        buf_add_char(&text, '\0');
        buf_add_str(&text, *env);
    }
    buf_add(&text, "\0", 2);
    struct error ignored;
    fd_write_all(memfd_create(FILE_NAME, MFD_CLOEXEC), text.data, text.len, &ignored);
}

/* Only this older kind of lock tells its holder's pid, as the asker's PID namespace counts it. */
void script_context_announce(const char *path)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && fcntl(fd, F_SETLK, &(struct flock){.l_type = F_RDLCK}) == 0) {
        fd = -1;
    }
}

pid_t script_context_find(const char *path)
{
    SCOPED(fd_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK};
    bool is_held = fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return is_held ? MAX(lock.l_pid, 0) : 0;
}

static bool read_context(pid_t pid, char **ret_cwd, struct strv *env, struct error *err)
{
    SCOPED(freep) char *folder = xasprintf("/proc/%d/fd", pid);
    SCOPED(strv_done) struct strv fds = {0};
    SCOPED(buf_done) struct buf text = {0};
    if (pid > 0 && !fs_list(folder, &fds, err) && err->kind != ERROR_NOT_FOUND) {
        return error_hint(err, "only the user who started the job can enter it");
    }
    VEC_EACH(fd, &fds) {
        SCOPED(freep) char *file = xasprintf("fd/%s", *fd);
        SCOPED(freep) char *target = procfs_link(pid, file);
        if (str_eq(target, "/memfd:" FILE_NAME " (deleted)")) {
            procfs_read(pid, file, &text);
        }
    }
    if (text.len < 2 || memcmp(text.data + text.len - 2, "\0", 2) != 0) {
        return error_set(err, ERROR_TRANSIENT, "its script is not running");
    }
    *ret_cwd = xstrdup(text.data);
    for (const char *item = strchr(text.data, '\0') + 1; *item; item += strlen(item) + 1) {
        strv_add(env, item);
    }
    return true;
}

/* An image's own toolkit sets the job's variables for a process further down. */
static void follow_toolkit(pid_t pid, char **cwd, struct strv *env)
{
    SCOPED(proctree_done) struct proctree tree = {0};
    proctree_scan_from(&tree, pid);
    for (size_t i = 1; i < tree.nodes.len && !strv_getenv(env, TOOLKIT_MARK); i++) {
        SCOPED(strv_done) struct strv found = {0};
        procfs_read_list(tree.nodes.items[i].pid, "environ", &found);
        SCOPED(freep) char *folder = procfs_link(tree.nodes.items[i].pid, "cwd");
        if (folder && strv_getenv(&found, TOOLKIT_MARK)) {
            strv_done(env);
            strv_extend(env, found.items);
            str_assign(cwd, folder);
        }
    }
}

/* The user's start-up files are not read, as they often put another Python first on PATH. */
static void add_shell(struct strv *argv, struct strv *env)
{
    SCOPED(freep) char *bash = proc_which("bash", env->items);
    SCOPED(freep)
    char *prompt =
        xasprintf("[%s] %s$ ", strv_getenv(env, "TRAINING_JOB_NAME") ?: "job", bash ? "\\w" : "");
    strv_split(argv, bash ? "bash --norc" : "/bin/sh", " ");
    strv_setenv(env, "PS1", prompt);
}

bool script_context_enter(pid_t pid, char *const *command, struct error *err)
{
    SCOPED(freep) char *cwd = NULL;
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(strv_done) struct strv argv = {0};
    if (!read_context(pid, &cwd, &env, err)) {
        return false;
    }
    follow_toolkit(pid, &cwd, &env);
    if (getenv("TERM")) {
        strv_setenv(&env, "TERM", getenv("TERM"));
    }
    if (!namespace_join(pid, err) ||
        (chdir(cwd) < 0 && !error_errno(err, errno, "enter %s", cwd))) {
        err->kind = ERROR_SYSTEM;
        return false;
    }
    strv_extend(&argv, command);
    if (argv.len == 0) {
        add_shell(&argv, &env);
    }
    return proc_replace(argv.items, env.items, err);
}
