#include "job/record/spawn_detached.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/backends.h"
#include "base/fs.h"
#include "base/home.h"
#include "base/mem.h"
#include "base/path.h"
#include "spec/layout.h"
#include "sys/proc.h"

/* Open for writing too, so that the keeper never reads an end of file. */
bool spawn_detached_open_control(const char *job_dir, int *ret_fd, struct error *err)
{
    SCOPED(freep) char *path = path_join(job_dir, LAYOUT_CONTROL);
    bool there = mkfifo(path, 0600) == 0 || errno == EEXIST;
    *ret_fd = there ? open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    return *ret_fd >= 0 || error_errno(err, errno, "create %s", path);
}

/* It keeps our working directory, which variables such as AWS_CONFIG_FILE may be relative to. */
static bool spawn(char *command, const char *job_dir, const int *fds, size_t fd_count,
                  char *const *env, struct error *err)
{
    SCOPED(freep) char *home = NULL;
    if (!home_path("", &home, err)) {
        return false;
    }
    SCOPED(strv_done) struct strv own = {0};
    strv_extend(&own, env ?: environ);
    strv_setenv(&own, "SPOTTER_HOME", home);
    strv_setenv(&own, NOTIFIER_VARIABLE, NULL); /* it is in the spec, and not for the script */
    const struct proc_options options = {
        .program = PROC_SELF,
        .argv = (char *[]){"spotter", command, (char *)path_base(job_dir), NULL},
        .env = own.items,
        .fds = fds,
        .fd_count = fd_count,
        .only_these_fds = true,
        .new_session = true,
    };
    pid_t pid;
    if (!proc_spawn(&options, &pid, err)) {
        return false;
    }
    proc_forget(pid);
    return true;
}

bool spawn_detached_keeper(const struct spec *spec, const char *job_dir, int lock, int control,
                           char *const *env, struct error *err)
{
    SCOPED(freep) char *crash_path = path_join(job_dir, LAYOUT_CRASH);
    SCOPED(fd_close) int crash = open(crash_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    const int fds[] = {-1, -1, crash, [KEEPER_LOCK_FD] = lock, [KEEPER_CONTROL_FD] = control};
    char *command = spec->kind->is_controller   ? "_controller"
                    : backend_of(spec)->cluster ? "_relay"
                                                : "_keeper";
    return spawn(command, job_dir, fds, ARRAY_LEN(fds), env, err) ||
           error_wrap(err, "start the keeper");
}

bool spawn_detached_late_notifier(const char *job_dir, struct error *err)
{
    const int fds[] = {-1, -1, -1};
    return spawn("_herald", job_dir, fds, ARRAY_LEN(fds), NULL, err);
}
