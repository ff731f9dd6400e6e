/* The two processes between a launcher and one rank. */
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/str.h"
#include "host/handoff/portable_binary.h"
#include "host/process/supervisor.h"
#include "host/ranks/mpi_exit_hang.h"
#include "host/ranks/rank_socket.h"
#include "launch/mpirun.h"
#include "spec/roster.h"
#include "sys/procfs.h"

/* From the stand-in to the rank supervisor, which ignores it until it is ready. */
#define SIGNAL_THREAT SIGURG

int rank_stand_in_main(const char *rank)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    SCOPED(strv_done) struct strv argv = {0};
    portable_binary_add_self(&argv);
    strv_extend(&argv, (char *[]){"_minder", (char *)rank, NULL});
    struct error err;
    pid_t self;
    if (!proc_spawn(&(struct proc_options){.argv = argv.items, .new_session = true}, &self, &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    struct proc_status status;
    while (!proc_ended(self, &status)) {
        /* Open MPI begins to end its ranks with SIGCONT. */
        siginfo_t info;
        int signal = sigwaitinfo(&all, &info);
        if ((signal == SIGCONT || signal == SIGTERM) && info.si_pid == getppid()) {
            kill(self, SIGNAL_THREAT);
        }
    }
    return status.code;
}

struct rank_supervisor {
    struct loop *loop;
    int link;
    struct loop_source *on_link; /* NULL once the launcher supervisor has let go */
    struct supervisor *supervisor;
    struct rank_message end;
    bool stopping;
    struct file_ids open_at_stop;

    struct loop_source *looker; /* NULL unless this is an MPI rank */
    struct mpi_exit_hang epilogue;
    bool dismissed; /* it has been killed in MPI_Finalize, on its way to exit with 0 */
};

static void rank_supervisor_done(struct rank_supervisor *self)
{
    supervisor_free(self->supervisor);
    loop_free(self->loop);
    fd_close(&self->link);
    free(self->open_at_stop.items);
}

/* Only once the launcher supervisor has heard all, or it would take the launcher's end for an early
 * one. */
static void leave_if_free(struct rank_supervisor *self)
{
    if (self->end.kind == RANK_ENDED && !self->on_link) {
        loop_quit(self->loop);
    }
}

static void send_cut(const struct rank_supervisor *self, const struct file_ids *files)
{
    rank_socket_send(self->link, &(struct rank_message){.kind = RANK_CUT}, files->items,
                     files->len * sizeof(*files->items));
}

static bool is_running(const struct rank_supervisor *self)
{
    return self->end.kind != RANK_FAILED && self->end.kind != RANK_ENDED;
}

static void look_at_epilogue(void *arg)
{
    struct rank_supervisor *self = arg;
    if (is_running(self)) {
        const struct rank_message news = {RANK_EXIT_HANG,
                                          .number = (int)mpi_exit_hang_look(&self->epilogue)};
        rank_socket_send(self->link, &news, NULL, 0);
        loop_timer_set(self->looker, MPI_EXIT_HANG_EVERY_MS);
    }
}

static void on_dismissal(void *arg)
{
    struct rank_supervisor *self = arg;
    if (!is_running(self) || !self->epilogue.pid) {
        return;
    }
    SCOPED(proctree_done) struct proctree tree = {0};
    struct file_ids open = {0};
    proctree_scan_from(&tree, self->epilogue.pid);
    proctree_add_written(&tree, &open);
    send_cut(self, &open);
    free(open.items);
    self->dismissed = true;
    kill(TAKE_AND_SET(self->epilogue.pid, 0), SIGKILL);
    loop_timer_set(self->looker, NEVER_MS);
}

static void on_threat(void *arg)
{
    const struct rank_supervisor *self = arg;
    rank_socket_send(self->link, &(struct rank_message){.kind = RANK_THREATENED}, NULL, 0);
}

static void on_stop(void *arg)
{
    struct rank_supervisor *self = arg;
    if (self->supervisor && !TAKE_AND_SET(self->stopping, true)) {
        SCOPED(proctree_done) struct proctree tree = {0};
        supervisor_scan(self->supervisor, &tree);
        proctree_add_written(&tree, &self->open_at_stop);
        if (self->looker && mpi_exit_hang_begin(&self->epilogue, &tree)) {
            loop_timer_set(self->looker, MPI_EXIT_HANG_EVERY_MS);
        }
        supervisor_stop(self->supervisor);
    }
}

static void on_kill(void *arg)
{
    const struct rank_supervisor *self = arg;
    if (self->supervisor) {
        supervisor_kill(self->supervisor);
    }
}

static void on_hang_up(void *arg)
{
    struct rank_supervisor *self = arg;
    loop_source_free(TAKE(self->on_link));
    on_kill(self);
    leave_if_free(self);
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    const struct rank_supervisor *self = arg;
    rank_socket_send(self->link, &(struct rank_message){RANK_OUTPUT, .number = fd}, data, len);
}

static void on_failure(void *arg)
{
    struct rank_supervisor *self = arg;
    if (self->dismissed) {
        return;
    }
    self->end = (struct rank_message){.kind = RANK_FAILED,
                                      .status = supervisor_status(self->supervisor),
                                      .wall_ms = clock_wall_ms()};
    rank_socket_send(self->link, &self->end, NULL, 0);
}

static void on_end(const struct supervisor_result *result, void *arg)
{
    struct rank_supervisor *self = arg;
    const struct proc_status status = self->dismissed ? (struct proc_status){0} : result->status;
    send_cut(self, &result->cut);
    if (status.code != 0) {
        send_cut(self, &self->open_at_stop);
    }
    self->end = (struct rank_message){.kind = RANK_ENDED,
                                      .status = status,
                                      .wall_ms = self->end.wall_ms ?: clock_wall_ms(),
                                      .stopped = result->stopped};
    rank_socket_send(self->link, &self->end, NULL, 0);
    leave_if_free(self);
}

/* On the way here a launcher may have brought another host's variables, and a shell or sshd may
 * have dropped some of this host's. */
static void make_environment(pid_t launcher_supervisor, int rank, struct strv *env)
{
    SCOPED(strv_done) struct strv ours = {0};
    procfs_read_list(launcher_supervisor, "environ", &ours);
    strv_extend(env, environ);
    VEC_EACH(item, &ours) {
        SCOPED(freep) char *name = xstrndup(*item, strcspn(*item, "="));
        if (!getenv(name) || str_starts(name, "SM_") || str_eq(name, "PWD")) {
            strv_setenv(env, name, strv_getenv(&ours, name));
        }
    }
    SCOPED(freep) char *number = xasprintf("%d", rank);
    strv_setenv(env, RANKS_VARIABLE, number);
    strv_setenv(env, ROSTER_SECRET_VARIABLE, NULL);
}

static bool start_rank(struct rank_supervisor *self, pid_t launcher_supervisor, int rank,
                       struct error *err)
{
    SCOPED(strv_done) struct strv words = {0};
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(rank_args_done) struct rank_args args = {0};
    procfs_read_list(launcher_supervisor, "cmdline", &words);
    make_environment(launcher_supervisor, rank, &env);
    if (!words.items || !rank_args_parse(words.items, &args)) {
        return error_set(err, ERROR_CANCELLED, "the job has ended on this host");
    }
    const struct supervisor_options options = {
        .proc = {.argv = args.rank.items, .env = env.items, .cwd = strv_getenv(&env, "PWD")},
        .grace_ms = NEVER_MS,
        .passes_signals = true,
        .on_output = on_output,
        .on_end = on_end,
        .arg = self,
        .on_failure = on_failure,
    };
    return supervisor_start(self->loop, &options, &self->supervisor, err);
}

static bool mind(struct rank_supervisor *self, const char *rank, struct error *err)
{
    int64_t number;
    if (!str_to_int(getenv(rank) ?: rank, 0, INT32_MAX, &number)) {
        return error_set(err, ERROR_INVALID, "the launcher has put no number in %s", rank);
    }
    if (!loop_new(&self->loop, err)) {
        return false;
    }
    /* The launcher supervisor may signal as soon as it is called. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    loop_on_signal(self->loop, SIGTERM, on_stop, self);
    loop_on_signal(self->loop, SUPERVISOR_ORPHANED, on_kill, self);
    loop_on_signal(self->loop, SIGNAL_THREAT, on_threat, self);
    if (str_eq(rank, MPIRUN_RANK_VARIABLE)) {
        self->looker = loop_timer(self->loop, look_at_epilogue, self);
        loop_on_signal(self->loop, RANK_DISMISS, on_dismissal, self);
    }
    pid_t launcher_supervisor;
    if (!rank_socket_call(&self->link, &launcher_supervisor, err)) {
        return false;
    }
    rank_socket_send(self->link, &(struct rank_message){RANK_HELLO, .number = (int)number}, NULL,
                     0);
    self->on_link = loop_on_readable(self->loop, self->link, on_hang_up, self);
    if (!start_rank(self, launcher_supervisor, (int)number, err)) {
        SCOPED(freep) char *line = xasprintf("spotter: %s\n", err->text);
        on_output(STDERR_FILENO, line, strlen(line), self);
        on_end(&(struct supervisor_result){.status.code = EXIT_FAILURE}, self);
    }
    loop_run(self->loop);
    return true;
}

int rank_supervisor_main(const char *rank)
{
    SCOPED(rank_supervisor_done) struct rank_supervisor self = {.link = -1};
    struct error err;
    if (!mind(&self, rank, &err)) {
        log_error("start a rank: %s", err.text);
        return EXIT_FAILURE;
    }
    return ranks_code_for_launcher(&self.end);
}
