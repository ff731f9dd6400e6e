#include "host/metrics/metric_recorder.h"

#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/units.h"
#include "host/attempt/accelerators.h"
#include "host/metrics/metric_poller.h"
#include "host/sandbox/sandbox.h"
#include "observe/metrics/growth_limit.h"
#include "observe/metrics/match_queue.h"
#include "observe/metrics/system_metrics.h"
#include "observe/metrics/tensorboard_read.h"
#include "spec/layout.h"

enum {
    OUTPUT_DELAY_MS = 250,
    OUTPUT_PRESSING_BYTES = 1024 * 1024,
    EVENTS_EVERY_MS = 1000,
    REST_FACTOR = 30,         /* times what a look has cost */
    SEARCH_CPU_FACTOR = 2000, /* a checkpoint folder may be huge, and new event files are rare */
    SEARCH_MAX_REST_MS = 300000,
    FINISH_MS = 20000,
    HURRIED_FINISH_MS = 4000,
    YIELDING_FINISH_MS = 500,
};

struct gather {
    const struct attempt *attempt;
    struct metricfile_writer *writer; /* NULL if nothing is gathered */
    struct loop *loop;
    struct supervisor *supervisor;
    struct backlog backlog;
    struct ration ration;
    struct collector *output; /* NULL without metric definitions */
    struct collector *events;
    struct collector *machine;
    struct collector *gpus;
    int64_t finish_ms;            /* how long the last rounds may take */
    struct loop_source *deadline; /* while they run */
    bool finishing;
    bool warned_of_gap;
    bool warned_of_file;
    bool warned_of_size;
};

static bool feed_output(void *state, void *arg)
{
    backlog_reader_feed(state, &((struct gather *)arg)->backlog);
    return true;
}

static int64_t collect_output(void *state, bool ending, struct points *out)
{
    return backlog_reader_match(state, ending, out) ? 0 : NEVER_MS;
}

static void discard_output(void *state)
{
    backlog_reader_done(state);
    free(state);
}

static int64_t rest_after(int64_t began_ms, int64_t least_ms)
{
    int64_t rest_ms = REST_FACTOR * (clock_now_ms() - began_ms);
    rest_ms = MIN(rest_ms, MINUTE_MS);
    return MAX(rest_ms, least_ms);
}

struct events {
    struct eventfiles *files;
    int64_t search_due_ms;
    bool paused;
    bool searched_at_end;
};

static int64_t collect_events(void *state, bool ending, struct points *out)
{
    struct events *events = state;
    int64_t began_ms = clock_now_ms();
    if (ending ? !events->searched_at_end : !events->paused && began_ms >= events->search_due_ms) {
        int64_t began_cpu_ms = clock_thread_cpu_ms();
        eventfiles_search(events->files);
        /* Less one, which may be rounding. */
        int64_t least_ms = SEARCH_CPU_FACTOR * (clock_thread_cpu_ms() - began_cpu_ms - 1);
        events->search_due_ms = began_ms + rest_after(began_ms, MIN(least_ms, SEARCH_MAX_REST_MS));
        events->searched_at_end = ending;
    }
    began_ms = clock_now_ms();
    events->paused = eventfiles_read(events->files, out);
    if (events->paused) {
        return 0;
    }
    return ending ? NEVER_MS : rest_after(began_ms, EVENTS_EVERY_MS);
}

static void discard_events(void *state)
{
    eventfiles_free(((struct events *)state)->files);
    free(state);
}

struct sampler {
    int64_t started_ms;
    char *subject; /* the folder whose disk is meant, or the GPUs */
    pid_t root;
    struct usage usage;
};

static bool find_root(void *state, void *arg)
{
    struct sampler *sampler = state;
    const struct gather *gather = arg;
    if (!sampler->root && gather->attempt->spec->image) {
        sampler->root = sandbox_container_pid(gather->attempt);
    } else if (!sampler->root) {
        SCOPED(proctree_done) struct proctree tree = {0};
        supervisor_scan(gather->supervisor, &tree);
        sampler->root = tree.nodes.len > 0 ? tree.nodes.items[0].pid : 0;
    }
    return sampler->root != 0;
}

static int64_t collect_machine(void *state, bool ending, struct points *out)
{
    (void)ending;
    struct sampler *sampler = state;
    int64_t began_ms = clock_now_ms();
    usage_sample(&sampler->usage, sampler->root, sampler->subject, out);
    return rest_after(began_ms, usage_spacing_ms(began_ms - sampler->started_ms));
}

static int64_t collect_gpus(void *state, bool ending, struct points *out)
{
    (void)ending;
    const struct sampler *sampler = state;
    int64_t began_ms = clock_now_ms();
    struct error err; /* which a stall report tells of, where it matters */
    if (!usage_sample_gpus(sampler->subject, out, &err)) {
        return err.kind == ERROR_NOT_FOUND ? NEVER_MS : MINUTE_MS;
    }
    return rest_after(began_ms, usage_spacing_ms(began_ms - sampler->started_ms));
}

static void discard_sampler(void *state)
{
    free(((struct sampler *)state)->subject);
    free(state);
}

static void store_points(struct gather *gather, struct points *points)
{
    VEC_EACH(point, points) {
        point->attempt = gather->attempt->number;
        metricfile_append(gather->writer, point);
    }
    struct error err;
    if (!metricfile_flush(gather->writer, &err) && !TAKE_AND_SET(gather->warned_of_file, true)) {
        log_warning("store metrics: %s", err.text);
    }
}

static void receive(struct points *points, void *arg)
{
    struct gather *gather = arg;
    if (ration_apply(&gather->ration, points, metricfile_size(gather->writer), clock_now_ms()) &&
        !TAKE_AND_SET(gather->warned_of_size, true)) {
        log_warning("this host's metrics have reached %s, so frequent ones are now thinned to "
                    "their latest, lowest and highest values; report them less often to keep all",
                    units_size(RATION_FROM_BYTES).text);
    }
    store_points(gather, points);
    if (gather->finishing && collector_has_ended(gather->output) &&
        collector_has_ended(gather->events)) {
        gather->finishing = false;
        loop_quit(gather->loop);
    }
}

static void start_output(struct gather *gather)
{
    static const struct collector_kind kind = {feed_output, collect_output, discard_output};
    struct patterns *patterns = patterns_new(gather->attempt->spec->request);
    if (patterns) {
        struct backlog_reader *reader = xcalloc(1, sizeof(*reader));
        reader->patterns = patterns;
        gather->output = collector_new(gather->loop, &kind, reader, receive, gather);
    }
}

static void start_events(struct gather *gather)
{
    static const struct collector_kind kind = {NULL, collect_events, discard_events};
    const struct attempt *attempt = gather->attempt;
    const char *const folders[] = {
        attempt->spec->tensorboard.path,
        attempt->spec->checkpoints.path,
        attempt->spec->tensors.path ?: SPEC_BASE_DIR "/output/tensors",
        SPEC_BASE_DIR "/output",
        SPEC_BASE_DIR "/model",
        SPEC_BASE_DIR "/code",
        SPEC_BASE_DIR "/input/data/code", /* SDK v3's */
    };
    SCOPED(strv_done) struct strv roots = {0};
    for (size_t i = 0; i < ARRAY_LEN(folders); i++) {
        SCOPED(freep) char *clean = path_clean(folders[i]);
        strv_add_owned(&roots, attempt_host_path(attempt, clean));
    }
    SCOPED(freep) char *started = sandbox_started_path(attempt);
    struct events *events = xcalloc(1, sizeof(*events));
    /* A container's links would lead to the host's files. */
    events->files = eventfiles_new(attempt->spec->image ? attempt->dir : NULL, &roots, started);
    gather->events = collector_new(gather->loop, &kind, events, receive, gather);
    collector_wake(gather->events, EVENTS_EVERY_MS);
}

static struct collector *start_sampler(struct gather *gather, const struct collector_kind *kind,
                                       const char *subject)
{
    int64_t now_ms = clock_now_ms();
    struct sampler *sampler = xmalloc(sizeof(*sampler));
    *sampler = (struct sampler){now_ms, xstrdup(subject), .usage.counted_ms = now_ms};
    struct collector *collector = collector_new(gather->loop, kind, sampler, receive, gather);
    collector_wake(collector, usage_spacing_ms(0));
    return collector;
}

static void start_samplers(struct gather *gather, const struct strv *env)
{
    static const struct collector_kind machine = {find_root, collect_machine, discard_sampler};
    static const struct collector_kind gpus = {NULL, collect_gpus, discard_sampler};
    const struct attempt *attempt = gather->attempt;
    gather->machine = start_sampler(gather, &machine, attempt->dir);

    SCOPED(strv_done) struct strv granted = {0};
    devices_host_gpus(attempt, &granted);
    SCOPED(freep) char *contained = strv_join(&granted, ",");
    const char *visible =
        attempt->spec->image ? contained : strv_getenv(env, DEVICES_VISIBLE_VARIABLE);
    if (!visible || *visible) {
        gather->gpus = start_sampler(gather, &gpus, visible);
    }
}

struct gather *gather_new(const struct attempt *attempt)
{
    struct gather *gather = xcalloc(1, sizeof(*gather));
    gather->attempt = attempt;
    gather->finish_ms = FINISH_MS;
    SCOPED(freep) char *path = layout_metrics(attempt->job_dir, attempt->host);
    struct error err;
    if (!metricfile_writer_open(path, &gather->writer, &err)) {
        log_warning("%s; no metrics are recorded", err.text);
    }
    return gather;
}

void gather_start(struct gather *gather, struct loop *loop, struct supervisor *supervisor,
                  const struct strv *env)
{
    gather->loop = loop;
    gather->supervisor = supervisor;
    if (gather->writer) {
        start_output(gather);
        start_events(gather);
        start_samplers(gather, env);
    }
}

void gather_output(struct gather *gather, int fd, const char *data, size_t len)
{
    if (!gather->output) {
        return;
    }
    if (!backlog_add(&gather->backlog, fd == STDERR_FILENO, data, len, clock_wall_ms()) &&
        !TAKE_AND_SET(gather->warned_of_gap, true)) {
        log_warning("output comes faster than the metrics' regexes can search it, so lines are "
                    "skipped for metrics; the log has them all");
    }
    bool pressing = gather->backlog.chunks.len > OUTPUT_PRESSING_BYTES;
    collector_wake(gather->output, pressing ? 0 : OUTPUT_DELAY_MS);
}

void gather_script_ended(struct gather *gather)
{
    collector_free(TAKE(gather->machine));
    collector_free(TAKE(gather->gpus));
    gather->supervisor = NULL;
}

static void give_up(void *arg)
{
    struct gather *gather = arg;
    struct units_text limit = units_time(gather->finish_ms);
    if (!collector_has_ended(gather->output)) {
        log_warning("the metrics' regexes have not searched the rest of the output within %s, so "
                    "its last lines are skipped for metrics",
                    limit.text);
    }
    if (!collector_has_ended(gather->events)) {
        log_warning("the event files have not been read within %s, so their last scalars are "
                    "skipped",
                    limit.text);
    }
    gather->finishing = false;
    loop_quit(gather->loop);
}

static void stop_collecting(struct gather *gather)
{
    gather_script_ended(gather);
    collector_free(TAKE(gather->output));
    collector_free(TAKE(gather->events));
    backlog_done(&gather->backlog);
    SCOPED(points_done) struct points held = {0};
    ration_release(&gather->ration, &held);
    if (held.len > 0) {
        store_points(gather, &held);
    }
}

static void limit_finish(struct gather *gather, int64_t limit_ms)
{
    gather->finish_ms = MIN(gather->finish_ms, limit_ms);
    if (gather->deadline) {
        loop_timer_set(gather->deadline, gather->finish_ms);
    }
}

void gather_yield(struct gather *gather)
{
    if (gather) {
        limit_finish(gather, YIELDING_FINISH_MS);
    }
}

void gather_finish(struct gather *gather, bool hurry)
{
    gather->deadline = loop_timer(gather->loop, give_up, gather);
    limit_finish(gather, hurry ? HURRIED_FINISH_MS : FINISH_MS);
    collector_end(gather->output);
    collector_end(gather->events);
    for (gather->finishing = gather->writer != NULL; gather->finishing;) {
        loop_run(gather->loop);
    }
    loop_source_free(TAKE(gather->deadline));
    stop_collecting(gather);
}

void gather_free(struct gather *gather)
{
    if (gather) {
        stop_collecting(gather);
        metricfile_writer_free(gather->writer);
        free(gather);
    }
}
