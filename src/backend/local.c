#include "backend/backend.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "spec/layout.h"
#include "sys/lock.h"
#include "sys/proc.h"
#include "sys/proctree.h"

enum { SWEEP_EVERY_MS = 20, SWEEP_MAX_ROUNDS = 1500, LAST_WORDS_MAX_BYTES = 1024 };

struct backend_run {
    struct backend_options options;
    pid_t agent; /* 0 once collected */
    struct proc_status status;
    int commands;
    int stderr_fd;
    int sweeps;
    struct loop_source *on_child;
    struct loop_source *timer;
};

static bool is_tracked(pid_t pid, void *arg)
{
    (void)arg;
    return proc_is_tracked(pid);
}

static char *describe_end(const struct backend_run *run)
{
    char words[LAST_WORDS_MAX_BYTES];
    ssize_t len = pread(run->stderr_fd, words, sizeof(words) - 1, 0);
    words[MAX(len, 0)] = '\0';
    const char *said = str_trim(words);
    SCOPED(freep) char *status = proc_status_text(run->status);
    return xasprintf("the agent of " LAYOUT_FIRST_HOST " %s%s%s%s",
                     run->status.signal ? "was " : "", status, *said ? ": " : "",
                     str_after(said, "spotter: error: ") ?: said);
}

/* What a dead agent leaves comes to this process, and must be gone before its files are read. */
static void watch(void *arg)
{
    struct backend_run *run = arg;
    bool any_child = proc_reap();
    if (run->agent && !proc_ended(run->agent, &run->status)) {
        return;
    }
    run->agent = 0;
    SCOPED(proctree_done) struct proctree strays = {0};
    if (any_child) {
        proctree_scan(&strays, is_tracked, NULL);
    }
    if (strays.nodes.len > 0 && run->sweeps++ < SWEEP_MAX_ROUNDS) {
        proctree_kill(&strays, NULL);
        loop_timer_set(run->timer, SWEEP_EVERY_MS);
        return;
    }
    loop_source_free(TAKE(run->on_child));
    loop_source_free(TAKE(run->timer));
    SCOPED(freep) char *how = describe_end(run);
    run->options.on_gone(how, run->options.arg);
}

static void local_free(struct backend_run *run)
{
    if (run) {
        loop_source_free(run->on_child);
        loop_source_free(run->timer);
        fd_close(&run->commands);
        fd_close(&run->stderr_fd);
        free(run);
    }
}
DEFINE_FREEP(struct backend_run, local_free)

static bool spawn_agent(struct backend_run *run, struct error *err)
{
    const struct backend_options *options = &run->options;
    SCOPED(freep) char *lock_path = path_join(options->job_dir, LAYOUT_AGENT_LOCK);
    SCOPED(freep)
    char *stderr_path =
        layout_attempt_file(options->job_dir, options->attempt, LAYOUT_FIRST_HOST, LAYOUT_CRASH);
    SCOPED(fd_close) int lock = -1;
    int pipe_fds[2];
    if (!lock_take(lock_path, &lock, err)) {
        return false;
    }
    run->stderr_fd = open(stderr_path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (run->stderr_fd < 0 || pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) < 0) {
        return error_errno(err, errno, "open %s", stderr_path);
    }
    SCOPED(fd_close) int agent_end = pipe_fds[0];
    run->commands = pipe_fds[1];
    const int fds[] = {-1, -1,
                       run->stderr_fd, [AGENT_COMMAND_FD] = agent_end, [AGENT_LOCK_FD] = lock};
    SCOPED(freep) char *attempt = xasprintf("%d", options->attempt);
    char *const argv[] = {"spotter",
                          "_agent",
                          (char *)options->job_dir,
                          LAYOUT_FIRST_HOST,
                          attempt,
                          options->mode == AGENT_SALVAGE ? "salvage" : "run",
                          NULL};
    const struct proc_options proc = {.program = PROC_SELF,
                                      .argv = argv,
                                      .fds = fds,
                                      .fd_count = ARRAY_LEN(fds),
                                      .only_these_fds = true,
                                      .new_session = true};
    return proc_spawn(&proc, &run->agent, err);
}

static bool local_start(struct loop *loop, const struct backend_options *options,
                        struct backend_run **ret_run, struct error *err)
{
    SCOPED(local_freep) struct backend_run *run = xmalloc(sizeof(*run));
    *run = (struct backend_run){.options = *options, .commands = -1, .stderr_fd = -1};
    run->on_child = loop_on_signal(loop, SIGCHLD, watch, run);
    run->timer = loop_timer(loop, watch, run);
    if (!options->contained) {
        proc_become_reaper();
    }
    if (!spawn_agent(run, err)) {
        return error_wrap(err, "start the agent");
    }
    *ret_run = TAKE(run);
    return true;
}

static void local_send(struct backend_run *run, enum command command)
{
    /* If this fails the agent is dead or frozen, and the keeper has a deadline for that. */
    (void)!write(run->commands, &(char){(char)command}, 1);
}

static void local_destroy(struct backend_run *run)
{
    if (run->agent) {
        kill(run->agent, SIGKILL);
    }
}

const struct backend backend_local = {local_start, local_send, local_destroy, local_free};
