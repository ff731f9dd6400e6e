#include "backend/kubernetes/pod.h"

#include <limits.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/core/backend_cluster.h"
#include "backend/core/last_word.h"
#include "backend/kubernetes/hub_protocol.h"
#include "backend/kubernetes/kube_options.h"
#include "backend/kubernetes/pod_folders.h"
#include "backend/kubernetes/pod_layout.h"
#include "backend/kubernetes/pod_link.h"
#include "backend/kubernetes/pod_setup.h"
#include "backend/local/node_agent.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "base/units.h"
#include "formats/metricfile.h"
#include "spec/layout.h"
#include "spec/roster.h"
#include "sys/proc.h"
#include "sys/procfs.h"

#define KEEPER_ORDERS POD_KEEPER_HOME "/" POD_ORDERS
#define KEEPER_PAUSE_MS (2 * SECOND_MS)

enum { TICK_MS = 100, STILL_RUNS = -1 };

struct pod {
    struct pod_setup setup;
    struct loop *loop;
    struct loop_source *ticker;
    struct pod_link *link;
    struct file_feed feed;
    struct logfile_reader *echo;

    /* It outlasts the container: Attempt, How once that is over, Boot, Starts and FailingMs. */
    json_t *record;

    struct node_agent agent;
    bool is_busy;
    json_t *start;       /* the order for an attempt that is yet to begin */
    struct buf commands; /* that have come for it */
    struct timespec pulse;
    bool is_leaving;
    bool has_ended; /* the job has */

    pid_t keeper;
    int keeper_code;
    int64_t keeper_ended_ms;
};

static const char *host_of(const struct pod *pod)
{
    return pod->setup.spec->hosts.items[pod->setup.host];
}

static int attempt_of(const struct pod *pod)
{
    return (int)json_get_int(pod->record, "Attempt", 0);
}

static const char *name_of(const struct pod *pod)
{
    return json_get_str(pod->setup.orders, KEEPER_ORDERS_NODE);
}

static bool save_record(const struct pod *pod, struct error *err)
{
    return json_replace(POD_RECORD, pod->record, 0600, err);
}

/* ---- The host's files ---- */

static void feed_attempt(struct pod *pod)
{
    SCOPED(host_paths_done) struct host_paths paths = host_paths_of(host_of(pod), attempt_of(pod));
    SCOPED(freep) char *dir = path_dir(paths.events);
    SCOPED(freep) char *place = path_join(dir, LAYOUT_PLACE);
    SCOPED(freep) char *message = path_join(dir, LAYOUT_MESSAGE);
    /* The events come last, since the keeper acts on them. */
    const char *const all[] = {paths.log, paths.metrics, LAYOUT_PYTHON, LAYOUT_STRAY,
                               place,     message,       paths.events};
    struct file_feed last =
        TAKE_AND_SET(pod->feed, (struct file_feed){.job_dir = pod->setup.job_dir});
    for (size_t i = 0; i < ARRAY_LEN(all); i++) {
        const json_t *start = json_object_get(json_object_get(pod->record, "Starts"), all[i]);
        file_feed_add(&pod->feed, all[i], json_get_int(start, "Own", 0),
                      json_get_int(start, "Theirs", 0));
        if (i < last.files.len && str_eq(last.files.items[i].path, all[i])) {
            pod->feed.files.items[i].offset = last.files.items[i].offset;
        }
    }
    file_feed_done(&last);
}

static bool begin_log(const char *path, const json_t *start, struct error *err)
{
    (void)start;
    SCOPED(logfile_writer_freep) struct logfile_writer *log = NULL;
    return logfile_writer_open(path, &log, err);
}

/* A file numbers its series in the order in which it has met them. */
static bool begin_metrics(const char *path, const json_t *start, struct error *err)
{
    SCOPED(metricfile_writer_freep) struct metricfile_writer *metrics = NULL;
    if (!metricfile_writer_open(path, &metrics, err)) {
        return false;
    }
    size_t i;
    const json_t *series;
    json_array_foreach(json_object_get(start, "Series"), i, series) {
        const struct metric_point point = {
            .source = (enum metric_source)json_integer_value(json_array_get(series, 0)),
            .name = json_string_value(json_array_get(series, 1)) ?: "",
        };
        metricfile_append(metrics, &point);
    }
    return metricfile_flush(metrics, err);
}

/* Makes a file that stands for the one that earlier pods of this host have written. */
static bool stand_in(struct pod *pod, const json_t *start, const char *name,
                     bool (*begin)(const char *path, const json_t *start, struct error *err),
                     struct error *err)
{
    SCOPED(freep) char *path = path_join(pod->setup.job_dir, name);
    int64_t theirs = json_get_int(json_object_get(start, "Sizes"), name, 0);
    struct stat own = {0};
    unlink(path);
    if (theirs > 0 && !begin(path, start, err)) {
        return false;
    }
    stat(path, &own);
    json_object_set_new(
        json_ensure_object(pod->record, "Starts"), name,
        json_pack("{sI sI}", "Own", (json_int_t)own.st_size, "Theirs", (json_int_t)theirs));
    return true;
}

static void echo_from_end(struct pod *pod)
{
    SCOPED(freep) char *path = layout_log(pod->setup.job_dir, host_of(pod));
    SCOPED(logfile_writer_freep) struct logfile_writer *cut_to_whole = NULL;
    struct error told_by_the_agent;
    struct stat st = {0};
    if (fs_exists(path) && logfile_writer_open(path, &cut_to_whole, &told_by_the_agent)) {
        stat(path, &st);
    }
    logfile_reader_free(TAKE_AND_SET(pod->echo, logfile_reader_new(path)));
    logfile_reader_seek(pod->echo, st.st_size);
}

static bool take_files_over(struct pod *pod, const json_t *start, struct error *err)
{
    SCOPED(host_paths_done) struct host_paths paths = host_paths_of(host_of(pod), attempt_of(pod));
    file_feed_done(&pod->feed);
    bool ok = stand_in(pod, start, paths.log, begin_log, err) &&
              stand_in(pod, start, paths.metrics, begin_metrics, err);
    echo_from_end(pod);
    return ok;
}

/* ---- Attempts ---- */

static void aim_agent(struct pod *pod)
{
    node_agent_done(&pod->agent);
    pod->agent = (struct node_agent){
        pod->loop,       pod->setup.spec, pod->setup.job_dir,    attempt_of(pod),
        pod->setup.host, name_of(pod),    .scratch = POD_ATTEMPT};
}

static bool write_roster(const struct pod *pod, const json_t *start, struct error *err)
{
    SCOPED(roster_done)
    struct roster roster = {
        .secret = xasprintf("%s-%d", json_get_str(pod->setup.orders, KEEPER_ORDERS_SECRET),
                            attempt_of(pod)),
        .has_retries = json_get_bool(start, "HasRetries"),
        .kill_wait_ms = json_get_int(pod->setup.orders, POD_ORDERS_GRACE, SECOND_MS),
    };
    json_to_strings(json_object_get(start, "Addresses"), &roster.addresses);
    return roster_write(pod->setup.job_dir, attempt_of(pod), &roster, err);
}

/* If this fails, the hub cannot be told why, and the container has to end. */
static bool enter_attempt(struct pod *pod, const json_t *start, struct error *err)
{
    json_set_int(pod->record, "Attempt", json_get_int(start, "Attempt", 1));
    json_set_str(pod->record, "Boot", procfs_boot_id());
    json_object_del(pod->record, "How");
    json_object_del(pod->record, "FailingMs");
    aim_agent(pod);
    SCOPED(freep) char *dir = layout_attempt_dir(pod->setup.job_dir, attempt_of(pod), host_of(pod));
    if (json_object_get(start, "Sizes") && !take_files_over(pod, start, err)) {
        return false;
    }
    feed_attempt(pod);
    return fs_mkdirs(dir, 0777, err) && node_agent_place(&pod->agent, err) &&
           pod_folders_reset(pod->setup.spec, err) && save_record(pod, err);
}

static bool run_attempt(struct pod *pod, const json_t *start, struct error *err)
{
    if (!enter_attempt(pod, start, err)) {
        return false;
    }
    SCOPED(outcome_done) struct outcome outcome = {0};
    loop_timer_set(pod->ticker, 0);
    if (!pod_folders_write_hosts(pod->setup.spec, json_object_get(start, "Addresses"),
                                 json_object_get(start, "Hostnames"), err) ||
        !write_roster(pod, start, err) || !node_agent_run(&pod->agent, err)) {
        outcome = (struct outcome){.kind = OUTCOME_FATAL, .reason = xstrdup(err->text)};
        return node_agent_tell(&pod->agent, &outcome, err);
    }
    node_agent_outcome(&pod->agent, &outcome);
    return node_agent_salvage(&pod->agent, &outcome, err);
}

/* Kubernetes kills all of a container that is over its memory, so no process of ours has seen it.
 */
static char *explain_kill(const struct pod *pod)
{
    const char *limit = kube_option(pod->setup.spec->settings, "memory");
    return xasprintf("the container in pod %s was killed, most likely for lack of memory "
                     "(OOMKilled); %s--kube memory=%s",
                     name_of(pod), limit ? "use less, or raise " : "ask for more with ",
                     limit ?: "SIZE");
}

/* The last container of this pod has ended in the middle of an attempt. */
static bool conclude_killed(struct pod *pod, struct error *err)
{
    SCOPED(outcome_done) struct outcome outcome = {0};
    node_agent_outcome(&pod->agent, &outcome);
    if (outcome.kind != OUTCOME_LOST) {
        return true;
    }
    bool has_rebooted = !str_eq(json_get_str(pod->record, "Boot"), procfs_boot_id());
    pod->agent.how =
        has_rebooted ? xasprintf("the node %s of %s was restarted", pod->setup.node, host_of(pod))
                     : explain_kill(pod);
    if (!node_agent_salvage(&pod->agent, &outcome, err) || has_rebooted) {
        return has_rebooted;
    }
    outcome.kind = OUTCOME_FAILED;
    str_assign(&outcome.reason, pod->agent.how);
    return node_agent_tell(&pod->agent, &outcome, err);
}

/* `start` is NULL for an attempt that an earlier container has begun. */
static bool see_through(struct pod *pod, const json_t *start, struct error *err)
{
    pod->is_busy = true;
    if (pod->is_leaving) {
        buf_add_char(&pod->commands, COMMAND_EVICT);
    }
    if (!(start ? run_attempt(pod, start, err) : conclude_killed(pod, err))) {
        return false;
    }
    pod->is_busy = false;
    json_set_str(pod->record, "How", pod->agent.how ?: "");
    pod_link_wake(pod->link);
    struct error only_for_a_next_container;
    save_record(pod, &only_for_a_next_container);
    return true;
}

/* ---- The hub ---- */

static bool has_pulse(struct pod *pod)
{
    SCOPED(freep)
    char *path =
        layout_attempt_file(pod->setup.job_dir, attempt_of(pod), host_of(pod), LAYOUT_EVENTS);
    struct stat st;
    return stat(path, &st) == 0 && TAKE_AND_SET(pod->pulse, st.st_mtim).tv_sec != st.st_mtim.tv_sec;
}

static json_t *make_report(void *arg)
{
    struct pod *pod = arg;
    char hostname[HOST_NAME_MAX + 1] = "";
    gethostname(hostname, HOST_NAME_MAX);
    return json_pack("{sI ss ss ss ss si sb so sb sb}", "Host", (json_int_t)pod->setup.host, "Pod",
                     name_of(pod), "Node", pod->setup.node, "Address",
                     json_get_str(pod->setup.orders, KEEPER_ORDERS_ADDRESS), "Hostname", hostname,
                     "Attempt", attempt_of(pod), "IsReady", !pod->is_busy && !pod->start, "How",
                     json_text(json_get_str(pod->record, "How") ?: ""), "IsLeaving",
                     pod->is_leaving, "Pulse", has_pulse(pod));
}

/* A command may come in the same breath as the order to start, before there is an agent. */
static void pass_commands(struct pod *pod)
{
    for (size_t i = 0; pod->agent.run && i < pod->commands.len; i++) {
        node_agent_send(&pod->agent, (enum command)pod->commands.data[i]);
    }
    if (pod->agent.run || !(pod->start || pod->is_busy)) {
        buf_done(&pod->commands);
    }
}

static void on_message(const json_t *message, void *arg)
{
    struct pod *pod = arg;
    const char *type = json_get_str(message, "Type");
    if (str_eq(type, HUB_START)) {
        json_decref(TAKE_AND_SET(pod->start, json_deep_copy(message)));
    } else if (str_eq(type, HUB_COMMAND)) {
        buf_add_char(&pod->commands, (char)json_get_int(message, "Command", COMMAND_STACKS));
        pass_commands(pod);
    } else if (str_eq(type, HUB_DESTROY)) {
        node_agent_destroy(&pod->agent);
    } else if (str_eq(type, HUB_END)) {
        pod->has_ended = true;
    }
    loop_quit(pod->loop);
}

static void on_terminate(void *arg)
{
    struct pod *pod = arg;
    pod->is_leaving = true;
    buf_add_char(&pod->commands, COMMAND_EVICT);
    pass_commands(pod);
    pod_link_wake(pod->link);
    /* A keeper that is waiting for its turn has no hub to hear of this, and nothing to store. */
    if (pod->keeper && attempt_of(pod) == 0 && !pod_link_is_open(pod->link)) {
        kill(pod->keeper, SIGKILL);
    }
}

/* ---- The keeper ---- */

/* It has a home of its own, which it fills from the job's stream. */
static bool start_keeper(struct pod *pod, struct error *err)
{
    SCOPED(strv_done) struct strv env = {0};
    strv_extend(&env, environ);
    strv_setenv(&env, "SPOTTER_HOME", POD_KEEPER_HOME);
    const int fds[] = {-1, STDOUT_FILENO, STDERR_FILENO, -1, -1};
    const struct proc_options options = {(char *[]){"spotter", "_abroad", KEEPER_ORDERS, NULL},
                                         PROC_SELF, env.items, .fds = fds, ARRAY_LEN(fds)};
    pod->keeper_code = STILL_RUNS;
    return tree_remove(POD_KEEPER_HOME, err) && fs_mkdirs(POD_KEEPER_HOME, 0700, err) &&
           json_write(KEEPER_ORDERS, pod->setup.orders, 0600, err) &&
           proc_spawn(&options, &pod->keeper, err);
}

/* A keeper that fails must not take a running script along. */
static void watch_keeper(struct pod *pod)
{
    struct proc_status status;
    struct error err;
    if (pod->keeper && proc_ended(pod->keeper, &status)) {
        pod->keeper = 0;
        pod->keeper_code = status.code;
        pod->keeper_ended_ms = clock_now_ms();
    }
    if (pod->keeper_code > 0 && pod->is_busy &&
        clock_now_ms() - pod->keeper_ended_ms >= KEEPER_PAUSE_MS && !start_keeper(pod, &err)) {
        log_warning("start the keeper again: %s", err.text);
        pod->keeper_code = EXIT_FAILURE;
        pod->keeper_ended_ms = clock_now_ms();
    }
}

static void tick(void *arg)
{
    struct pod *pod = arg;
    proc_reap();
    watch_keeper(pod);
    pass_commands(pod);
    loop_timer_set(pod->ticker, file_feed_echo(pod->echo) ? 0 : TICK_MS);
    if (!pod->is_busy) {
        loop_quit(pod->loop);
    }
}

/* ---- Its life ---- */

/* Kubernetes would start the container again for ever, and hold the other pods' nodes. The first
 * pod's success is the one way to end the Job. */
static int fail(struct pod *pod)
{
    int64_t since_ms = json_get_int(pod->record, "FailingMs", clock_wall_ms());
    struct error ignored;
    json_set_int(pod->record, "FailingMs", since_ms);
    save_record(pod, &ignored);
    const struct spec *spec = pod->setup.spec;
    bool gives_up = str_eq(getenv(POD_INDEX_VARIABLE), "0") && !pod->is_leaving &&
                    clock_wall_ms() - since_ms >= (spec ? spec->start_timeout_ms : 0);
    return gives_up ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int exit_code(struct pod *pod)
{
    if (pod->setup.host > 0) {
        return pod->has_ended                                      ? EXIT_SUCCESS
               : pod->is_leaving && pod_link_is_settled(pod->link) ? KEEPER_EXIT_LEFT
                                                                   : STILL_RUNS;
    }
    bool is_own_end = pod->keeper_code == EXIT_SUCCESS || pod->keeper_code == KEEPER_EXIT_LEFT;
    return pod->keeper_code == STILL_RUNS || is_own_end ? pod->keeper_code : fail(pod);
}

static bool serve(struct pod *pod, int *ret_code, struct error *err)
{
    const struct pod_link_options options = {
        pod->setup.spec,
        json_get_str(pod->setup.orders, KEEPER_ORDERS_SECRET),
        pod->setup.host > 0 ? pod->setup.store : NULL,
        &pod->feed,
        make_report,
        on_message,
        pod,
    };
    pod->link = pod_link_new(pod->loop, &options);
    loop_on_signal(pod->loop, SIGTERM, on_terminate, pod);
    loop_on_signal(pod->loop, SIGCHLD, tick, pod);
    pod->ticker = loop_timer(pod->loop, tick, pod);
    loop_timer_set(pod->ticker, 0);
    echo_from_end(pod);
    if (attempt_of(pod) > 0) {
        aim_agent(pod);
        feed_attempt(pod);
        if (!json_object_get(pod->record, "How") && !see_through(pod, NULL, err)) {
            return false;
        }
    }
    while ((*ret_code = exit_code(pod)) == STILL_RUNS) {
        loop_run(pod->loop);
        SCOPED_JSON json_t *start = TAKE(pod->start);
        if (start && !see_through(pod, start, err)) {
            return false;
        }
    }
    while (file_feed_echo(pod->echo)) {
    }
    return true;
}

int pod_main(void)
{
    /* The kernel drops a signal to a first process unless it is caught or blocked. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    static struct pod pod; /* threads may use it until the process ends */
    struct error err;
    json_read(POD_RECORD, MIB, &pod.record, &err);
    pod.record = pod.record ?: json_object();
    int code;
    if (loop_new(&pod.loop, &err) && pod_setup_read(&pod.setup, &err) &&
        pod_setup_fetch(&pod.setup, &err) && (pod.setup.host > 0 || start_keeper(&pod, &err)) &&
        serve(&pod, &code, &err)) {
        return code;
    }
    log_error("%s", err.text);
    last_word_tell_error(POD_LAST_WORD, err.text);
    return fail(&pod);
}
