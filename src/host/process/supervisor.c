#include "host/process/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "sys/pty.h"
#include "sys/scheduler.h"

enum {
    POLL_MS = 100,             /* the end of a grandchild raises no signal here */
    LINGER_MS = 1000,          /* for a `tee` to finish after the command has */
    KILL_WAIT_MS = 30000,      /* for a process in uninterruptible sleep */
    SCHEDULER_SIGNAL_MS = 500, /* for a scheduler to go round a job's nodes and processes */
    PIPE_BYTES = 256 * 1024,
};

enum phase { PHASE_RUNNING, PHASE_STOPPING, PHASE_LINGERING, PHASE_KILLING, PHASE_ENDED };

struct stream {
    struct supervisor *owner;
    int number;
    int fd;
    struct loop_source *source;
    bool is_terminal;
};

struct supervisor {
    struct supervisor_options options; /* the pointers in `proc` are dead after the start */
    enum phase phase;
    int64_t deadline_ms; /* when the phase is over */
    pid_t child;         /* 0 once collected */
    bool script_seen;    /* the result has the status of a script below a shell */
    struct sigterm_plan plan;
    struct supervisor_result result;
    struct stream streams[2];
    struct loop *loop;
    int64_t term_at_ms;           /* until then, a scheduler's signal may yet come */
    bool scheduler_has_signalled; /* and no step of the stop has been taken since */
    struct loop_source *on_term;
    struct loop_source *on_child;
    struct loop_source *on_resize;
    struct loop_source *on_user[2];
    struct loop_source *timer;
};

static void close_stream(struct stream *stream)
{
    loop_source_free(TAKE(stream->source));
    fd_close(&stream->fd);
}

static size_t pump(struct stream *stream)
{
    static char chunk[PIPE_BYTES];
    const struct supervisor_options *options = &stream->owner->options;
    ssize_t n = read(stream->fd, chunk, sizeof(chunk));
    if (n > 0) {
        options->on_output(stream->number, chunk, (size_t)n, options->arg);
        return (size_t)n;
    }
    if (n == 0 || errno != EAGAIN) {
        close_stream(stream);
    }
    return 0;
}

/* Output that was written before an error message is never passed on after it. */
static void on_readable(void *arg)
{
    struct stream *stream = arg;
    struct stream *out = &stream->owner->streams[0];
    if (stream != out && out->fd >= 0) {
        pump(out);
    }
    pump(stream);
}

/* Reads what is in the pipe now, and no more: a process outside the tree may hold it open.
 * A terminal cannot tell how much it holds, but it is less than a pipe. */
static void drain(struct stream *stream)
{
    int left = 0;
    if (stream->fd >= 0) {
        ioctl(stream->fd, FIONREAD, &left);
        left = stream->is_terminal ? PIPE_BYTES : left;
    }
    for (size_t n; left > 0 && (n = pump(stream)) > 0;) {
        left -= (int)n;
    }
    close_stream(stream);
}

static bool is_foreign(pid_t pid, void *arg)
{
    const struct supervisor *supervisor = arg;
    VEC_EACH(target, &supervisor->plan.targets) {
        if (target->pid == pid) {
            return false;
        }
    }
    return pid != supervisor->child && proc_is_tracked(pid);
}

void supervisor_scan(struct supervisor *supervisor, struct proctree *tree)
{
    proctree_scan(tree, is_foreign, supervisor);
}

static void send_signal(pid_t pid, int signal, void *arg)
{
    const struct supervisor *supervisor = arg;
    if (signal == SIGTERM && supervisor->scheduler_has_signalled) {
        return;
    }
    kill(pid, signal);
}

/* We inherit a script whose shell ends first, and then want its status. */
static void step_stop(struct supervisor *supervisor, const struct proctree *tree)
{
    struct sigterm_plan *plan = &supervisor->plan;
    size_t known = plan->targets.len;
    if (!plan->begun) {
        supervisor->result.unhandled = !supervisor->scheduler_has_signalled && tree->nodes.len > 0;
        VEC_EACH(node, &tree->nodes) {
            supervisor->result.unhandled &= !node->catches_term;
        }
    }
    sigterm_plan_step(plan, tree, clock_now_ms(), send_signal, supervisor);
    supervisor->scheduler_has_signalled = false;
    for (size_t i = known; i < plan->targets.len; i++) {
        const struct sigterm_target *target = &plan->targets.items[i];
        if (target->role == SIGTERM_SCRIPT || target->role == SIGTERM_LAUNCHER) {
            proc_track(target->pid);
        }
    }
}

struct proc_status supervisor_status(const struct supervisor *supervisor)
{
    return supervisor->result.status;
}

static void tell_failure(struct supervisor *supervisor)
{
    if (supervisor->options.on_failure) {
        TAKE(supervisor->options.on_failure)(supervisor->options.arg);
    }
}

static void collect(struct supervisor *supervisor)
{
    struct proc_status status;
    if (supervisor->child && proc_ended(supervisor->child, &status)) {
        supervisor->child = 0;
        if (!supervisor->script_seen) {
            supervisor->result.status = status;
        }
    }
    VEC_EACH(target, &supervisor->plan.targets) {
        if (target->pid != supervisor->child && proc_ended(target->pid, &status) &&
            (!supervisor->script_seen || supervisor->result.status.code == 0)) {
            supervisor->script_seen = true;
            supervisor->result.status = status;
        }
    }
    if (supervisor->result.status.code != 0) {
        tell_failure(supervisor);
    }
}

static void enter(struct supervisor *supervisor, enum phase phase, int64_t duration_ms)
{
    supervisor->phase = phase;
    supervisor->deadline_ms = duration_ms == NEVER_MS ? NEVER_MS : clock_now_ms() + duration_ms;
}

static void finish(struct supervisor *supervisor)
{
    supervisor->phase = PHASE_ENDED;
    proc_reap();
    collect(supervisor);
    if (supervisor->child) {
        supervisor->result.status = (struct proc_status){128 + SIGKILL, SIGKILL};
    }
    VEC_EACH(target, &supervisor->plan.targets) {
        proc_forget(target->pid);
    }
    drain(&supervisor->streams[0]);
    drain(&supervisor->streams[1]);
    supervisor->options.on_end(&supervisor->result, supervisor->options.arg);
}

/* After a failure, leftovers are to be expected. After a success, they may have been the work. */
static void warn_of_leftovers(const struct proctree *tree)
{
    enum { NAMES_MAX = 5 };
    SCOPED(strv_done) struct strv names = {0};
    VEC_EACH(node, &tree->nodes) {
        SCOPED(freep) char *name = utf8_printable(node->name);
        if (names.len < NAMES_MAX && !strv_has(&names, name)) {
            strv_add(&names, name);
        }
    }
    SCOPED(freep) char *list = strv_join(&names, ", ");
    log_warning("the command has ended, so killing the %zu process%s that it left running (%s); if "
                "that was work, run it in the foreground, or end the shell script with 'wait'",
                tree->nodes.len, tree->nodes.len == 1 ? "" : "es", list);
}

/* Acts on what is still running. Returns false when there is no point in waiting for it. */
static bool press(struct supervisor *supervisor, const struct proctree *tree)
{
    if (supervisor->phase == PHASE_STOPPING && clock_now_ms() >= supervisor->term_at_ms) {
        step_stop(supervisor, tree);
    }
    if (clock_now_ms() >= supervisor->deadline_ms) {
        if (supervisor->phase == PHASE_KILLING) {
            log_warning("%zu processes did not end within %s of SIGKILL; going on without them",
                        tree->nodes.len, units_time(KILL_WAIT_MS).text);
            return false;
        }
        if (supervisor->phase == PHASE_LINGERING && supervisor->result.status.code == 0) {
            warn_of_leftovers(tree);
        }
        supervisor->result.killed = supervisor->phase == PHASE_STOPPING;
        enter(supervisor, PHASE_KILLING, KILL_WAIT_MS);
    }
    if (supervisor->phase == PHASE_KILLING) {
        if (supervisor->options.kill_is_failure) {
            tell_failure(supervisor);
        }
        proctree_kill(tree, &supervisor->result.cut);
        if (supervisor->child) {
            kill(supervisor->child, SIGKILL); /* even where /proc shows nothing */
        }
    }
    return true;
}

static void await_scheduler(struct supervisor *supervisor)
{
    int64_t wait_ms = MIN(SCHEDULER_SIGNAL_MS, supervisor->options.grace_ms / 10);
    supervisor->term_at_ms = supervisor->on_term ? clock_now_ms() + wait_ms : 0;
}

static void advance(void *arg)
{
    struct supervisor *supervisor = arg;
    bool any_child = proc_reap();
    if (supervisor->phase == PHASE_ENDED) {
        return;
    }
    collect(supervisor);
    if (supervisor->phase == PHASE_RUNNING) {
        if (supervisor->child) {
            return;
        }
        enter(supervisor, PHASE_LINGERING, LINGER_MS);
        await_scheduler(supervisor);
    }
    if (supervisor->phase == PHASE_LINGERING && clock_now_ms() < supervisor->term_at_ms) {
        loop_timer_set(supervisor->timer, POLL_MS);
        return;
    }
    SCOPED(proctree_done) struct proctree tree = {0};
    if (any_child) {
        supervisor_scan(supervisor, &tree);
    }
    if (any_child && tree.nodes.len == 0) {
        supervisor_scan(supervisor, &tree); /* one scan misses a process that changes parents */
    }
    if ((tree.nodes.len == 0 && !supervisor->child) || !press(supervisor, &tree)) {
        finish(supervisor);
        return;
    }
    loop_timer_set(supervisor->timer, POLL_MS);
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (supervisor->options.on_stop) {
        TAKE(supervisor->options.on_stop)(supervisor->options.arg);
    }
    collect(supervisor);
    if (supervisor->phase == PHASE_RUNNING && supervisor->child) {
        supervisor->result.stopped = true;
        await_scheduler(supervisor);
        enter(supervisor, PHASE_STOPPING, supervisor->options.grace_ms);
    }
    loop_timer_set(supervisor->timer, 0);
}

static void note_sender(void *arg)
{
    struct supervisor *supervisor = arg;
    if (supervisor->phase != PHASE_ENDED && !supervisor->plan.begun &&
        scheduler_is_sender(loop_signal_sender(supervisor->loop))) {
        supervisor->scheduler_has_signalled = true;
        /* A command that got the signal before us may have exited with 0, and is not complete. */
        supervisor->result.stopped = true;
    }
}

void supervisor_kill(struct supervisor *supervisor)
{
    supervisor_stop(supervisor);
    if (supervisor->phase == PHASE_STOPPING) {
        supervisor->result.killed = true;
        enter(supervisor, PHASE_KILLING, KILL_WAIT_MS);
    }
}

void supervisor_stop_within(struct supervisor *supervisor, int64_t grace_ms)
{
    if (grace_ms == 0) {
        supervisor_kill(supervisor);
        return;
    }
    supervisor_stop(supervisor);
    int64_t now_ms = clock_now_ms();
    if (supervisor->phase == PHASE_STOPPING && grace_ms < supervisor->deadline_ms - now_ms) {
        supervisor->deadline_ms = now_ms + grace_ms;
    }
}

static void copy_window_sizes(void *arg)
{
    const struct supervisor *supervisor = arg;
    for (size_t i = 0; i < ARRAY_LEN(supervisor->streams); i++) {
        const struct stream *stream = &supervisor->streams[i];
        if (stream->is_terminal) {
            pty_copy_size(stream->fd, stream->number);
        }
    }
}

/* Like pipe2. `given` is a master to use, or NULL. */
static bool open_terminal(const int *given, int ends[2])
{
    SCOPED(fd_close) int master = given ? fcntl(*given, F_DUPFD_CLOEXEC, 0) : pty_open();
    if (master < 0 || (ends[1] = pty_open_slave(master)) < 0) {
        return false;
    }
    ends[0] = TAKE_FD(master);
    return true;
}

/* This process leads the session, and not the command. A leader's end sends SIGHUP to the rest,
 * which would cut short the save of a script below a shell. */
static bool take_terminal(void)
{
    if (!isatty(STDOUT_FILENO)) {
        return false;
    }
    sigset_t hang_up;
    sigemptyset(&hang_up);
    sigaddset(&hang_up, SIGHUP);
    sigprocmask(SIG_BLOCK, &hang_up, NULL);
    setsid();
    return ioctl(STDOUT_FILENO, TIOCSCTTY, 0) == 0;
}

static bool open_stream(struct loop *loop, struct stream *stream, int *ret_write_fd,
                        struct error *err)
{
    int ends[2];
    const struct supervisor_options *options = &stream->owner->options;
    stream->is_terminal =
        (options->terminal || (options->keeps_terminal && isatty(stream->number))) &&
        open_terminal(options->terminal, ends);
    if (!stream->is_terminal && pipe2(ends, O_CLOEXEC) < 0) {
        return error_errno(err, errno, "create a pipe");
    }
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    fcntl(ends[0], F_SETPIPE_SZ, PIPE_BYTES);
    stream->fd = ends[0];
    stream->source = loop_on_readable(loop, ends[0], on_readable, stream);
    *ret_write_fd = ends[1];
    return true;
}

static void pass_on(const struct supervisor *supervisor, int signal)
{
    if (supervisor->child) {
        kill(supervisor->child, signal);
    }
}

static void pass_usr1(void *supervisor)
{
    pass_on(supervisor, SIGUSR1);
}

static void pass_usr2(void *supervisor)
{
    pass_on(supervisor, SIGUSR2);
}

bool supervisor_start(struct loop *loop, const struct supervisor_options *options,
                      struct supervisor **ret_supervisor, struct error *err)
{
    SCOPED(supervisor_freep) struct supervisor *supervisor = xcalloc(1, sizeof(*supervisor));
    supervisor->options = *options;
    supervisor->plan.recognise = options->recognise;
    supervisor->streams[0] = (struct stream){supervisor, STDOUT_FILENO, .fd = -1};
    supervisor->streams[1] = (struct stream){supervisor, STDERR_FILENO, .fd = -1};
    supervisor->on_child = loop_on_signal(loop, SIGCHLD, advance, supervisor);
    supervisor->timer = loop_timer(loop, advance, supervisor);
    if (scheduler_runs_our_task()) {
        supervisor->loop = loop;
        supervisor->on_term = loop_on_signal(loop, SIGTERM, note_sender, supervisor);
    }

    SCOPED(fd_close) int out = -1;
    SCOPED(fd_close) int errors = -1;
    if (options->on_output &&
        (!open_stream(loop, &supervisor->streams[0], &out, err) ||
         (!options->terminal && !open_stream(loop, &supervisor->streams[1], &errors, err)))) {
        return false;
    }
    if (options->keeps_terminal) {
        supervisor->on_resize = loop_on_signal(loop, SIGWINCH, copy_window_sizes, supervisor);
        copy_window_sizes(supervisor);
    }
    if (options->passes_signals) {
        supervisor->on_user[0] = loop_on_signal(loop, SIGUSR1, pass_usr1, supervisor);
        supervisor->on_user[1] = loop_on_signal(loop, SIGUSR2, pass_usr2, supervisor);
    }
    struct proc_options proc = options->proc;
    proc.in_foreground = options->gives_terminal && take_terminal();
    const int fds[] = {proc.in_foreground ? STDOUT_FILENO : STDIN_FILENO,
                       out < 0 ? STDOUT_FILENO : out,
                       options->terminal ? out
                       : errors < 0      ? STDERR_FILENO
                                         : errors,
                       options->extra_fd ? *options->extra_fd : -1};
    proc.fds = fds;
    proc.fd_count = ARRAY_LEN(fds) - !options->extra_fd;
    proc.new_session = !proc.in_foreground;
    proc.death_signal = proc.death_signal ?: SIGKILL;
    if (!options->leaves_orphans) {
        proc_become_reaper();
    }
    if (!proc_spawn(&proc, &supervisor->child, err)) {
        return false;
    }
    *ret_supervisor = TAKE(supervisor);
    return true;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor) {
        return;
    }
    close_stream(&supervisor->streams[0]);
    close_stream(&supervisor->streams[1]);
    loop_source_free(supervisor->on_child);
    loop_source_free(supervisor->on_term);
    loop_source_free(supervisor->on_resize);
    loop_source_free(supervisor->on_user[0]);
    loop_source_free(supervisor->on_user[1]);
    loop_source_free(supervisor->timer);
    sigterm_plan_done(&supervisor->plan);
    free(supervisor->result.cut.items);
    free(supervisor);
}
