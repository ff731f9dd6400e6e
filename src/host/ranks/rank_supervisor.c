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

/* From the stand-in to the minder, which ignores it until it is ready. */
#define SIGNAL_THREAT SIGURG

int ranks_stand_in_main(const char *rank)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);

    SCOPED(strv_done) struct strv argv = {0};
    container_kit_add_self(&argv);
    strv_extend(&argv, (char *[]){"_minder", (char *)rank, NULL});
    struct error err;
    pid_t minder;
    if (!proc_spawn(&(struct proc_options){.argv = argv.items, .new_session = true}, &minder,
                    &err)) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    struct proc_status status;
    while (!proc_ended(minder, &status)) {
        /* Open MPI begins to end its ranks with SIGCONT. */
        siginfo_t info;
        int signal = sigwaitinfo(&all, &info);
        if ((signal == SIGCONT || signal == SIGTERM) && info.si_pid == getppid()) {
            kill(minder, SIGNAL_THREAT);
        }
    }
    return status.code;
}

struct minder {
    struct loop *loop;
    int link;
    struct loop_source *on_link; /* NULL once the hub has let go */
    struct supervisor *supervisor;
    struct ranks_message end;
    bool stopping;
    struct file_ids open_at_stop;

    struct loop_source *looker; /* NULL unless this is an MPI rank */
    struct epilogue epilogue;
    bool dismissed; /* it has been killed in MPI_Finalize, on its way to exit with 0 */
};

static void minder_done(struct minder *minder)
{
    supervisor_free(minder->supervisor);
    loop_free(minder->loop);
    fd_close(&minder->link);
    free(minder->open_at_stop.items);
}

/* Only once the hub has heard all, or it would take the launcher's end for an early one. */
static void leave_if_free(struct minder *minder)
{
    if (minder->end.kind == RANKS_ENDED && !minder->on_link) {
        loop_quit(minder->loop);
    }
}

static void send_cut(const struct minder *minder, const struct file_ids *files)
{
    ranks_link_send(minder->link, &(struct ranks_message){.kind = RANKS_CUT}, files->items,
                    files->len * sizeof(*files->items));
}

static bool is_running(const struct minder *minder)
{
    return minder->end.kind != RANKS_FAILED && minder->end.kind != RANKS_ENDED;
}

static void look_at_epilogue(void *arg)
{
    struct minder *minder = arg;
    if (is_running(minder)) {
        const struct ranks_message news = {RANKS_EPILOGUE,
                                           .number = (int)epilogue_look(&minder->epilogue)};
        ranks_link_send(minder->link, &news, NULL, 0);
        loop_timer_set(minder->looker, EPILOGUE_EVERY_MS);
    }
}

static void on_dismissal(void *arg)
{
    struct minder *minder = arg;
    if (!is_running(minder) || !minder->epilogue.pid) {
        return;
    }
    SCOPED(proctree_done) struct proctree tree = {0};
    struct file_ids open = {0};
    proctree_scan_from(&tree, minder->epilogue.pid);
    proctree_add_written(&tree, &open);
    send_cut(minder, &open);
    free(open.items);
    minder->dismissed = true;
    kill(TAKE_AND_SET(minder->epilogue.pid, 0), SIGKILL);
    loop_timer_set(minder->looker, NEVER_MS);
}

static void on_threat(void *arg)
{
    const struct minder *minder = arg;
    ranks_link_send(minder->link, &(struct ranks_message){.kind = RANKS_THREATENED}, NULL, 0);
}

static void on_stop(void *arg)
{
    struct minder *minder = arg;
    if (minder->supervisor && !TAKE_AND_SET(minder->stopping, true)) {
        SCOPED(proctree_done) struct proctree tree = {0};
        supervisor_scan(minder->supervisor, &tree);
        proctree_add_written(&tree, &minder->open_at_stop);
        if (minder->looker && epilogue_begin(&minder->epilogue, &tree)) {
            loop_timer_set(minder->looker, EPILOGUE_EVERY_MS);
        }
        supervisor_stop(minder->supervisor);
    }
}

static void on_kill(void *arg)
{
    const struct minder *minder = arg;
    if (minder->supervisor) {
        supervisor_kill(minder->supervisor);
    }
}

static void on_hang_up(void *arg)
{
    struct minder *minder = arg;
    loop_source_free(TAKE(minder->on_link));
    on_kill(minder);
    leave_if_free(minder);
}

static void on_output(int fd, const char *data, size_t len, void *arg)
{
    const struct minder *minder = arg;
    ranks_link_send(minder->link, &(struct ranks_message){RANKS_OUTPUT, .number = fd}, data, len);
}

static void on_failure(void *arg)
{
    struct minder *minder = arg;
    if (minder->dismissed) {
        return;
    }
    minder->end = (struct ranks_message){.kind = RANKS_FAILED,
                                         .status = supervisor_status(minder->supervisor),
                                         .wall_ms = clock_wall_ms()};
    ranks_link_send(minder->link, &minder->end, NULL, 0);
}

static void on_end(const struct supervisor_result *result, void *arg)
{
    struct minder *minder = arg;
    const struct proc_status status = minder->dismissed ? (struct proc_status){0} : result->status;
    send_cut(minder, &result->cut);
    if (status.code != 0) {
        send_cut(minder, &minder->open_at_stop);
    }
    minder->end = (struct ranks_message){.kind = RANKS_ENDED,
                                         .status = status,
                                         .wall_ms = minder->end.wall_ms ?: clock_wall_ms(),
                                         .stopped = result->stopped};
    ranks_link_send(minder->link, &minder->end, NULL, 0);
    leave_if_free(minder);
}

/* On the way here a launcher may have brought another host's variables, and a shell or sshd may
 * have dropped some of this host's. */
static void make_environment(pid_t hub, int rank, struct strv *env)
{
    SCOPED(strv_done) struct strv ours = {0};
    procfs_read_list(hub, "environ", &ours);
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

static bool start_rank(struct minder *minder, pid_t hub, int rank, struct error *err)
{
    SCOPED(strv_done) struct strv words = {0};
    SCOPED(strv_done) struct strv env = {0};
    SCOPED(ranks_orders_done) struct ranks_orders orders = {0};
    procfs_read_list(hub, "cmdline", &words);
    make_environment(hub, rank, &env);
    if (!words.items || !ranks_orders_parse(words.items, &orders)) {
        return error_set(err, ERROR_CANCELLED, "the job has ended on this host");
    }
    const struct supervisor_options options = {
        .proc = {.argv = orders.rank.items, .env = env.items, .cwd = strv_getenv(&env, "PWD")},
        .grace_ms = NEVER_MS,
        .passes_signals = true,
        .on_output = on_output,
        .on_end = on_end,
        .arg = minder,
        .on_failure = on_failure,
        .failure_arg = minder,
    };
    return supervisor_start(minder->loop, &options, &minder->supervisor, err);
}

static bool mind(struct minder *minder, const char *rank, struct error *err)
{
    int64_t number;
    if (!str_to_int(getenv(rank) ?: rank, 0, INT32_MAX, &number)) {
        return error_set(err, ERROR_INVALID, "the launcher has put no number in %s", rank);
    }
    if (!loop_new(&minder->loop, err)) {
        return false;
    }
    /* The hub may signal as soon as it is called. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    loop_on_signal(minder->loop, SIGTERM, on_stop, minder);
    loop_on_signal(minder->loop, SUPERVISOR_ORPHANED, on_kill, minder);
    loop_on_signal(minder->loop, SIGNAL_THREAT, on_threat, minder);
    if (str_eq(rank, MPIRUN_RANK_VARIABLE)) {
        minder->looker = loop_timer(minder->loop, look_at_epilogue, minder);
        loop_on_signal(minder->loop, RANKS_DISMISS, on_dismissal, minder);
    }
    pid_t hub;
    if (!ranks_link_call(&minder->link, &hub, err)) {
        return false;
    }
    ranks_link_send(minder->link, &(struct ranks_message){RANKS_HELLO, .number = (int)number}, NULL,
                    0);
    minder->on_link = loop_on_readable(minder->loop, minder->link, on_hang_up, minder);
    if (!start_rank(minder, hub, (int)number, err)) {
        SCOPED(freep) char *line = xasprintf("spotter: %s\n", err->text);
        on_output(STDERR_FILENO, line, strlen(line), minder);
        on_end(&(struct supervisor_result){.status.code = EXIT_FAILURE}, minder);
    }
    loop_run(minder->loop);
    return true;
}

int ranks_minder_main(const char *rank)
{
    SCOPED(minder_done) struct minder minder = {.link = -1};
    struct error err;
    if (!mind(&minder, rank, &err)) {
        log_error("start a rank: %s", err.text);
        return EXIT_FAILURE;
    }
    return ranks_code_for_launcher(&minder.end);
}
