#include "backend/local/local.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "backend/core/portblock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/random.h"
#include "spec/layout.h"
#include "spec/ports.h"
#include "spec/roster.h"
#include "sys/lock.h"
#include "sys/proc.h"
#include "sys/proctree.h"

enum { SWEEP_EVERY_MS = 20, SWEEP_MAX_ROUNDS = 1500, LAST_WORDS_MAX_BYTES = 1024 };

struct child {
    size_t host;
    pid_t pid; /* 0 once collected */
    struct proc_status status;
    int commands;
    int stderr_fd; /* -1 once its end has been told */
};

struct backend_run {
    struct backend_options options;
    VEC(struct child) children;
    struct portblock ports;
    int lock; /* the agents', which the next attempt's may have to share; or -1 */
    bool is_left_behind;
    int sweeps;
    struct loop_source *on_child;
    struct loop_source *timer;
};

static bool is_tracked(pid_t pid, void *arg)
{
    (void)arg;
    return proc_is_tracked(pid);
}

static void tell_end(const struct backend_run *run, struct child *child)
{
    char words[LAST_WORDS_MAX_BYTES];
    ssize_t len = pread(child->stderr_fd, words, sizeof(words) - 1, 0);
    words[MAX(len, 0)] = '\0';
    fd_close(&child->stderr_fd);
    const char *said = log_last_words(words);
    SCOPED(freep) char *status = proc_status_text(child->status);
    SCOPED(freep)
    char *how = xasprintf("the agent of %s %s%s%s%s", run->options.spec->hosts.items[child->host],
                          child->status.signal ? "was " : "", status, *said ? ": " : "", said);
    run->options.on_gone(child->host, how, run->options.arg);
}

/* What a dead agent leaves comes to this process, and must be gone before its files are read. */
static void watch(void *arg)
{
    struct backend_run *run = arg;
    bool any_child = proc_reap();
    size_t running = 0;
    size_t untold = 0;
    VEC_EACH(child, &run->children) {
        child->pid = child->pid && !proc_ended(child->pid, &child->status) ? child->pid : 0;
        running += child->pid != 0;
        untold += child->pid == 0 && child->stderr_fd >= 0;
    }
    if (untold == 0 || run->is_left_behind) {
        return;
    }
    SCOPED(proctree_done) struct proctree strays = {0};
    if (any_child) {
        proctree_scan(&strays, is_tracked, NULL);
    }
    if (strays.nodes.len > 0 && run->sweeps++ < SWEEP_MAX_ROUNDS) {
        proctree_kill(&strays, NULL);
        loop_timer_set(run->timer, SWEEP_EVERY_MS);
        return;
    }
    VEC_EACH(child, &run->children) {
        if (child->pid == 0 && child->stderr_fd >= 0) {
            tell_end(run, child);
        }
    }
    if (running == 0) {
        run->options.on_end(BACKEND_ENDED, NULL, run->options.arg);
    }
}

static void local_free(struct backend_run *run)
{
    if (!run) {
        return;
    }
    loop_source_free(run->on_child);
    loop_source_free(run->timer);
    VEC_EACH(child, &run->children) {
        fd_close(&child->commands);
        fd_close(&child->stderr_fd);
    }
    free(run->children.items);
    portblock_done(&run->ports);
    fd_close(&run->lock);
    free(run);
}
DEFINE_FREEP(struct backend_run, local_free)

static bool write_roster(struct backend_run *run, struct error *err)
{
    const struct backend_options *options = &run->options;
    size_t count = options->spec->hosts.len;
    /* One host can do without, and then has the usual ports. */
    if (!portblock_take(&run->ports, ports_block_size(count), err) && count > 1) {
        return false;
    }
    SCOPED(roster_done)
    struct roster roster = {.base_port = run->ports.base,
                            .secret = random_hex(ROSTER_SECRET_BYTES),
                            .has_retries = options->has_retries};
    for (size_t i = 0; i < count; i++) {
        strv_add_owned(&roster.addresses,
                       count > 1 ? portblock_address(&run->ports, i) : xstrdup("127.0.0.1"));
    }
    return roster_write(options->job_dir, options->attempt, &roster, err);
}

static bool spawn_agent(const struct backend_options *options, struct child *child,
                        enum agent_mode mode, int lock, struct error *err)
{
    char *host = options->spec->hosts.items[child->host];
    SCOPED(freep) char *dir = layout_attempt_dir(options->job_dir, options->attempt, host);
    SCOPED(freep) char *stderr_path = path_join(dir, LAYOUT_CRASH);
    if (!fs_mkdirs(dir, 0777, err)) {
        return false;
    }
    int pipe_fds[2];
    child->stderr_fd = open(stderr_path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (child->stderr_fd < 0 || pipe2(pipe_fds, O_CLOEXEC | O_NONBLOCK) < 0) {
        return error_errno(err, errno, "open %s", stderr_path);
    }
    SCOPED(fd_close) int agent_end = pipe_fds[0];
    child->commands = pipe_fds[1];
    const int own[] = {-1, -1,
                       child->stderr_fd, [AGENT_COMMAND_FD] = agent_end, [AGENT_LOCK_FD] = lock};
    size_t fd_count = ARRAY_LEN(own) + options->gpu_lock_count;
    SCOPED(freep) int *fds = xcalloc(fd_count, sizeof(*fds));
    for (size_t i = 0; i < fd_count; i++) {
        fds[i] = i < ARRAY_LEN(own) ? own[i] : options->gpu_locks[i - ARRAY_LEN(own)];
    }
    SCOPED(freep) char *attempt = xasprintf("%d", options->attempt);
    char *const argv[] = {"spotter", "_agent", (char *)options->job_dir,
                          host,      attempt,  mode == AGENT_SALVAGE ? "salvage" : "run",
                          NULL};
    const struct proc_options proc = {.program = PROC_SELF,
                                      .argv = argv,
                                      .fds = fds,
                                      .fd_count = fd_count,
                                      .only_these_fds = true,
                                      .new_session = true};
    return proc_spawn(&proc, &child->pid, err);
}

/* If one cannot start, those before it take the end of their commands for a stop. */
static bool spawn_agents(struct backend_run *run, const struct backend_part *part,
                         struct error *err)
{
    const struct backend_options *options = &run->options;
    SCOPED(freep) char *lock_path = path_join(part->lock_dir, LAYOUT_AGENT_LOCK);
    SCOPED(fd_close)
    int lock = options->trailing ? fcntl(options->trailing->lock, F_DUPFD_CLOEXEC, 0) : -1;
    if ((lock < 0 && !lock_take(lock_path, &lock, err)) ||
        (!part->hosts && !write_roster(run, err))) {
        return false;
    }
    for (size_t i = 0; i < options->spec->hosts.len; i++) {
        if (part->hosts && !part->hosts[i]) {
            continue;
        }
        VEC_PUSH(&run->children, (struct child){.host = i, .commands = -1, .stderr_fd = -1});
        if (!spawn_agent(options, &run->children.items[run->children.len - 1], part->mode, lock,
                         err)) {
            return false;
        }
    }
    run->lock = options->has_retries ? TAKE_FD(lock) : -1;
    return true;
}

bool backend_local_start_part(struct loop *loop, const struct backend_options *options,
                              const struct backend_part *part, struct backend_run **ret_run,
                              struct error *err)
{
    SCOPED(local_freep) struct backend_run *run = xmalloc(sizeof(*run));
    *run = (struct backend_run){.options = *options, .lock = -1};
    run->on_child = loop_on_signal(loop, SIGCHLD, watch, run);
    run->timer = loop_timer(loop, watch, run);
    if (!options->spec->needs_engine) { /* what a container's agent leaves is the engine's */
        proc_become_reaper();
    }
    if (!spawn_agents(run, part, err)) {
        return error_wrap(err, "start the agent");
    }
    *ret_run = TAKE(run);
    return true;
}

static bool local_start(struct loop *loop, const struct backend_options *options,
                        struct backend_run **ret_run, struct error *err)
{
    const struct backend_part all = {.mode = AGENT_RUN, .lock_dir = options->job_dir};
    return backend_local_start_part(loop, options, &all, ret_run, err);
}

static void local_send(struct backend_run *run, enum command command)
{
    VEC_EACH(child, &run->children) {
        /* If this fails the agent is dead or frozen, and the keeper has a deadline for that. */
        (void)!write(child->commands, &(char){(char)command}, 1);
    }
}

static void local_destroy(struct backend_run *run, size_t host)
{
    VEC_EACH(child, &run->children) {
        if (child->host == host && child->pid) {
            kill(child->pid, SIGKILL);
        }
    }
}

/* Several hosts still use their ports, to merge their results. */
static void local_leave_behind(struct backend_run *run)
{
    run->is_left_behind = true;
    if (run->options.spec->hosts.len == 1) {
        portblock_done(&run->ports);
    }
}

const struct backend backend_local = {
    .name = "local",
    .shares_files = true,
    .start = local_start,
    .send = local_send,
    .destroy = local_destroy,
    .leave_behind = local_leave_behind,
    .free = local_free,
};
