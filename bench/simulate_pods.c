/* Plays all the pods of a job, for bench/many_pods.py. Each has a real link to the hub, a real
 * lookup in the store and real files, and in place of an agent prints a line and reports on its
 * mirror every second.
 *
 * usage: simulate_pods ORDERS FOLDER SECONDS */
#include <string.h>

#include "backend/core/backend_cluster.h"
#include "backend/kubernetes/hub_protocol.h"
#include "backend/kubernetes/pod_link.h"
#include "base/fs.h"
#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "sys/proc.h"

struct pod {
    size_t host;
    char *dir;
    struct file_feed feed;
    struct pod_link *link;
    struct loop_source *timer;
    struct logfile_writer *log;
    struct events events;
    int attempt;
    int64_t seconds; /* that it has run */
    bool runs;
};

static struct loop *loop;
static struct spec *spec;
static int64_t run_seconds;
static struct error err;

static void insist(bool ok)
{
    if (!ok) {
        log_error("%s", err.text);
        exit(EXIT_FAILURE);
    }
}

static json_t *make_report(void *arg)
{
    const struct pod *pod = arg;
    return json_pack("{sI so ss ss ss si sb sb}", "Host", (json_int_t)pod->host, "Pod",
                     json_sprintf("pod-%zu", pod->host), "Node", "node", "Address", "127.0.0.1",
                     "Hostname", "pod", "Attempt", pod->attempt, "IsReady", !pod->runs, "Pulse",
                     true);
}

static void work(void *arg)
{
    struct pod *pod = arg;
    if (pod->seconds++ == run_seconds) {
        insist(
            events_append(&pod->events, EVENT_ENDED, outcome_to_json(&(struct outcome){0}), &err));
        pod->runs = false;
        return;
    }
    SCOPED(freep)
    char *line = xasprintf("step %d loss 0.123456 lr 0.0003 tokens/s 181000 eta 01:02:03\n",
                           (int)pod->seconds);
    logfile_append(pod->log, LOGFILE_STDOUT, line, strlen(line));
    insist(events_append(&pod->events, EVENT_FIELD,
                         json_pack("{ss s{sI}}", "Name", FIELD_MIRROR, "Value", "PendingBytes",
                                   (json_int_t)pod->seconds),
                         &err));
    loop_timer_set(pod->timer, SECOND_MS);
}

static void start(struct pod *pod)
{
    SCOPED(host_paths_done)
    struct host_paths paths = host_paths_of(spec->hosts.items[pod->host], 1);
    SCOPED(freep) char *log = path_join(pod->dir, paths.log);
    SCOPED(freep) char *logs = path_dir(log);
    SCOPED(freep) char *events = path_join(pod->dir, paths.events);
    SCOPED(freep) char *attempt = path_dir(events);
    insist(fs_mkdirs(logs, 0700, &err) && fs_mkdirs(attempt, 0700, &err) &&
           logfile_writer_open(log, &pod->log, &err) && events_open(events, &pod->events, &err) &&
           events_append(&pod->events, EVENT_PHASE,
                         json_pack("{ss ss}", "Status", "Training", "Message", ""), &err));
    file_feed_add(&pod->feed, paths.log, 0, 0);
    file_feed_add(&pod->feed, paths.events, 0, 0);
    pod->attempt = 1;
    pod->runs = true;
    pod->timer = loop_timer(loop, work, pod);
    loop_timer_set(pod->timer, (int64_t)pod->host % SECOND_MS);
}

static void on_message(const json_t *message, void *pod)
{
    if (str_eq(json_get_str(message, "Type"), HUB_START)) {
        start(pod);
    } else if (str_eq(json_get_str(message, "Type"), HUB_END)) {
        exit(EXIT_SUCCESS);
    }
}

int main(int argc, char **argv)
{
    static json_t *orders;
    static struct store *store;
    static struct pod *pods;
    insist((argc == 4 && str_to_int(argv[3], 1, INT32_MAX, &run_seconds)) ||
           error_set(&err, ERROR_INVALID, "usage: simulate_pods ORDERS FOLDER SECONDS"));
    insist(json_read(argv[1], MIB, &orders, &err) &&
           spec_from_json(json_object_get(orders, KEEPER_ORDERS_SPEC), &spec, &err) &&
           loop_new(&loop, &err));
    SCOPED(freep) char *uri = job_stream_uri(spec);
    insist(store_open(uri, &store, &err));
    proc_allow_files(5 * spec->hosts.len);
    pods = xcalloc(spec->hosts.len, sizeof(*pods));
    for (size_t i = 0; i < spec->hosts.len; i++) {
        struct pod *pod = &pods[i];
        pod->host = i;
        pod->feed.job_dir = pod->dir = xasprintf("%s/%zu", argv[2], i);
        struct progress progress;
        progress_init(&progress, MINUTE_MS);
        insist(fs_mkdirs(pod->dir, 0700, &err) &&
               job_stream_fetch_source(store, pod->dir, &progress, &err));
        const struct pod_link_options options = {spec,
                                                 json_get_str(orders, KEEPER_ORDERS_SECRET),
                                                 i > 0 ? store : NULL,
                                                 &pod->feed,
                                                 make_report,
                                                 on_message,
                                                 pod};
        pod->link = pod_link_new(loop, &options);
    }
    loop_run(loop);
}
