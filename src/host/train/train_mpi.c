/* MPI across hosts. mpirun runs on the master; on each other host, `train` runs Open MPI's daemon
 * in its place, so that the ranks there descend from it:
 *
 *   mpirun ── remote agent ┄┄ session ┄┄ master's train ┄┄ peer group ┄┄ worker's train ── sh ──
 * orted */
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "host/peer/peer_group.h"
#include "host/train/mpi_secret.h"
#include "host/train/mpi_session.h"
#include "host/train/train_internal.h"
#include "launch/mpirun.h"
#include "net/address.h"
#include "observe/failure/diagnoser.h"
#include "spec/ports.h"
#include "sys/procfs.h"

#define TOPIC_READY "ready"
#define TOPIC_RUN "run" /* {Host, Command} */
#define TOPIC_END "end" /* {Code, Stopped, Reason} */
#define SECRET_FILE "output/.spotter/mpi-secret"

/* For Open MPI to notice by itself that another host has ended. */
#define NOTICE_MS (5 * SECOND_MS)
/* From mpirun's end to that of the master's ranks, beyond their grace time. */
#define VERDICT_MS MINUTE_MS

enum { MASTER = 0 };

struct train_mpi {
    struct train *train;
    pid_t sshd;
    char *secret_file; /* on the master, if it made the secret */
    struct mpi_session *session;
    struct peer_group *peers; /* NULL with one host */
    struct loop_source *timer;

    size_t ready; /* on the master: workers that wait for their command */
    char *daemon; /* on a worker: that command */

    /* The first other host to end or be lost. */
    char *ending; /* says so; NULL while there is none */
    int code;
    bool stopped;
    bool is_cause; /* Open MPI's own words would not show it */
};

static struct train_mpi *ensure(struct train *train)
{
    if (!train->mpi) {
        train->mpi = xcalloc(1, sizeof(*train->mpi));
        train->mpi->train = train;
    }
    return train->mpi;
}

void train_mpi_free(struct train_mpi *mpi)
{
    if (!mpi) {
        return;
    }
    loop_source_free(mpi->timer);
    mpi_session_free(mpi->session);
    peer_group_free(mpi->peers);
    mpi_secret_stop(mpi->sshd);
    if (mpi->secret_file) {
        unlink(mpi->secret_file);
    }
    free(mpi->secret_file);
    free(mpi->daemon);
    free(mpi->ending);
    free(mpi);
}

/* Where the container may do that. Otherwise ranks have only the variables to go by. */
static void take_host_name(const char *name)
{
    char now[HOST_NAME_MAX + 1] = "";
    gethostname(now, HOST_NAME_MAX);
    if (!str_eq(now, name) && unshare(CLONE_NEWUTS) == 0) {
        (void)!sethostname(name, strlen(name));
    }
}

static bool share_secret(struct train *train, struct error *err)
{
    struct train_mpi *mpi = ensure(train);
    const char *master = train->config.master;
    SCOPED(freep) char *path = path_join(train->base, SECRET_FILE);
    if (!mpi_secret_start(&mpi->sshd, err)) {
        return false;
    }
    if (str_eq(train->config.current_host, master)) {
        mpi->secret_file = TAKE(path);
        return mpi_secret_offer_secret(mpi->secret_file, &train->secret, err);
    }
    struct mpi_secret_fetch fetch = {master, path, train->env.items, train->start_timeout_ms, NULL};
    bool ok = runner_prepare(train->runner, mpi_secret_fetch_secret, &fetch, NEVER_MS, err);
    train->secret = fetch.secret;
    return ok;
}

bool train_mpi_prepare(struct train *train, struct error *err)
{
    const struct config *config = &train->config;
    if (!train->alone || !launch_uses_mpirun(config)) {
        return true;
    }
    take_host_name(config->current_host);
    return train->secret || config->distribution_hosts->items.len == 1 || share_secret(train, err);
}

static bool is_sshd(pid_t child, void *arg)
{
    return child == ((const struct train_mpi *)arg)->sshd;
}

static bool has_rank(const struct proctree *tree)
{
    VEC_EACH(node, &tree->nodes) {
        SCOPED(strv_done) struct strv argv = {0};
        procfs_read_list(node->pid, "cmdline", &argv);
        if (strv_has(&argv, "_minder")) {
            return true;
        }
    }
    return false;
}

/* The ranks would die with it, so in a stop this waits for them to save. */
static void kill_open_mpi(void *arg)
{
    static const char *const names[] = {"mpirun",  "mpirun.real", "orterun", "orted",
                                        "prterun", "prte",        "prted"};
    struct train_mpi *mpi = arg;
    SCOPED(proctree_done) struct proctree tree = {0};
    proctree_scan(&tree, is_sshd, mpi);
    if (runner_is_stopped(mpi->train->runner) && has_rank(&tree)) {
        loop_timer_set(mpi->timer, SECOND_MS);
        return;
    }
    VEC_EACH(node, &tree.nodes) {
        for (size_t i = 0; i < ARRAY_LEN(names); i++) {
            if (str_eq(node->name, names[i])) {
                kill(node->pid, SIGKILL);
                mpi->is_cause = true;
            }
        }
    }
    runner_wake(mpi->train->runner);
}

/* Takes `text`. */
static void note_ending(struct train_mpi *mpi, char *text, int code, bool stopped)
{
    if (mpi->ending) {
        free(text);
        return;
    }
    mpi->ending = text;
    mpi->code = code;
    mpi->stopped = stopped;
    loop_timer_set(mpi->timer, NOTICE_MS);
    runner_wake(mpi->train->runner);
}

static void on_alarm(const struct peer_alarm *alarm, void *arg)
{
    struct train_mpi *mpi = arg;
    mpi->is_cause |= !mpi->ending;
    note_ending(mpi, xstrdup(alarm->text), EXIT_FAILURE, false);
}

static void on_end(size_t from, const json_t *body, void *arg)
{
    struct train_mpi *mpi = arg;
    if (from == peer_group_self(mpi->peers)) {
        return;
    }
    int code = (uint8_t)json_get_int(body, "Code", EXIT_FAILURE);
    const char *reason = json_get_str(body, "Reason");
    char *text = reason ? xstrdup(diagnoser_bare(reason))
                        : xasprintf("MPI ended with code %d on host %s", code,
                                    peer_group_name(mpi->peers, from));
    note_ending(mpi, text, code, json_get_bool(body, "Stopped"));
}

static void on_ready(size_t from, const json_t *body, void *arg)
{
    (void)from;
    (void)body;
    struct train_mpi *mpi = arg;
    mpi->ready++;
    runner_wake(mpi->train->runner);
}

static void on_request(const char *host, const char *command, void *arg)
{
    struct train_mpi *mpi = arg;
    const struct config *config = &mpi->train->config;
    if (pyvalue_has_str(config->distribution_hosts, host) && !str_eq(host, config->master)) {
        peer_group_tell_all(mpi->peers, TOPIC_RUN,
                            json_pack("{ss so}", "Host", host, "Command", json_text(command)));
        return;
    }
    note_ending(mpi,
                xasprintf("mpirun wants to start ranks on %s, which is none of the job's other "
                          "hosts; leave hosts out of the custom MPI options",
                          host),
                EXIT_FAILURE, false);
    kill_open_mpi(mpi);
}

static void on_run(size_t from, const json_t *body, void *arg)
{
    (void)from;
    struct train_mpi *mpi = arg;
    if (str_eq(json_get_str(body, "Host"), mpi->train->config.current_host)) {
        str_assign(&mpi->daemon, json_get_str(body, "Command"));
        runner_wake(mpi->train->runner);
    }
}

/* The master's address if that is a loopback one, as when the hosts share a machine; else NULL. */
static char *find_loopback(const struct config *config)
{
    struct sockaddr_in address;
    struct error unknown;
    SCOPED(freep)
    char *text =
        str_eq(config->interface, "lo") && address_find(config->master, 0, &address, &unknown)
            ? address_text(&address)
            : NULL;
    return text && str_starts(text, "127.") ? TAKE(text) : NULL;
}

static bool start_peer_group(struct train_mpi *mpi, struct error *err)
{
    const struct train *train = mpi->train;
    const struct config *config = &train->config;
    struct loop *loop = runner_loop(train->runner);
    SCOPED(strv_done) struct strv hosts = {0};
    VEC_EACH(host, &config->distribution_hosts->items) {
        strv_add(&hosts, (*host)->text);
    }
    SCOPED(freep) char *local = find_loopback(config);
    const struct peer_group_options options = {
        .hosts = hosts.items,
        .self = launch_index_of(config->distribution_hosts, config->current_host),
        .leader = local ?: config->master,
        .listens_on_all = !local,
        .port = ports_get(train->base_port, PORT_MPI_AGENT, 0),
        .secret = train->secret,
        .start_timeout_ms = train->start_timeout_ms,
        .host_timeout_ms = train->host_timeout_ms,
        .on_alarm = on_alarm,
        .arg = mpi,
    };
    mpi->timer = loop_timer(loop, kill_open_mpi, mpi);
    if (!peer_group_start(loop, &options, &mpi->peers, err)) {
        return false;
    }
    peer_group_subscribe(mpi->peers, TOPIC_READY, on_ready, mpi);
    peer_group_subscribe(mpi->peers, TOPIC_RUN, on_run, mpi);
    peer_group_subscribe(mpi->peers, TOPIC_END, on_end, mpi);
    if (options.self != MASTER) {
        peer_group_tell_leader(mpi->peers, TOPIC_READY, NULL);
        return true;
    }
    return mpi_session_listen(mpi->session, loop, on_request, mpi, err);
}

static bool may_start(void *arg)
{
    const struct train_mpi *mpi = arg;
    return mpi->ending || mpi->daemon || mpi->ready == peer_group_size(mpi->peers) - 1;
}

static bool recorder(struct train_mpi *mpi, struct error *err)
{
    struct train *train = mpi->train;
    if (!start_peer_group(mpi, err) || !runner_wait(train->runner, may_start, mpi, NEVER_MS, err)) {
        return false;
    }
    bool is_master = peer_group_self(mpi->peers) == MASTER;
    if (mpi->ending && (mpi->is_cause || mpi->stopped || is_master)) {
        return error_set(err, mpi->stopped ? ERROR_CANCELLED : ERROR_SYSTEM, "%s", mpi->ending);
    }
    if (!is_master) {
        /* If mpirun has ended without a call on this host, there is only its status to take. */
        strv_done(&train->plan.command);
        SCOPED(freep) char *line = mpirun_daemon_line(mpi->ending ? "" : mpi->daemon);
        strv_extend(&train->plan.command, (char *[]){"/bin/sh", "-c", line, NULL});
    }
    return true;
}

bool train_mpi_join(struct train *train, struct error *err)
{
    if (!launch_uses_mpirun(&train->config) || train->plan.command.len == 0) {
        return true;
    }
    struct train_mpi *mpi = ensure(train);
    if (!mpi_session_new(&train->env, &mpi->session, err)) {
        return false;
    }
    if (train->config.distribution_hosts->items.len == 1) {
        return true;
    }
    if (train->chatty) {
        log_info("waiting for the other hosts to be ready for MPI");
    }
    return recorder(mpi, err);
}

static bool has_ending(void *mpi)
{
    return ((const struct train_mpi *)mpi)->ending != NULL;
}

static void take_ending(const struct train_mpi *mpi)
{
    struct train *train = mpi->train;
    struct script_report *report = &train->end.report;
    if (mpi->code == 0 || (report->status.code != 0 && !mpi->is_cause)) {
        return;
    }
    report->status = (struct proc_status){.code = mpi->code};
    report->stopped = mpi->stopped;
    train->for_peer |= !mpi->is_cause;
    /* Without a reason from us, an agent looks for one on this host too. */
    if (train->alone || mpi->is_cause) {
        free(report->failure);
        report->failure = xasprintf("%s%s", train->alone ? DIAGNOSER_PREFIX : "", mpi->ending);
    }
}

void train_mpi_conclude(struct train *train)
{
    struct train_mpi *mpi = train->mpi;
    if (!mpi || !mpi->peers) {
        return;
    }
    const struct script_report *report = &train->end.report;
    bool is_master = peer_group_self(mpi->peers) == MASTER;
    struct error stop;
    if (!is_master && report->status.code == 0 &&
        runner_wait(train->runner, has_ending, mpi, train->grace_ms + VERDICT_MS, &stop)) {
        note_ending(mpi,
                    xasprintf("MPI has ended, but host %s has not said how", train->config.master),
                    EXIT_FAILURE, false);
    }
    bool stopped = runner_is_stopped(train->runner);
    if (mpi->ending && !stopped && report->started) {
        take_ending(mpi);
    }
    if (is_master || report->status.code != 0) {
        json_t *end = json_pack("{si sb}", "Code", report->status.code, "Stopped", stopped);
        json_set_str(end, "Reason", report->failure);
        (is_master ? peer_group_tell_all : peer_group_tell_leader)(mpi->peers, TOPIC_END, end);
    }
    loop_source_free(TAKE(mpi->timer));
    mpi_session_free(TAKE(mpi->session));
    peer_group_free(TAKE(mpi->peers));
}
