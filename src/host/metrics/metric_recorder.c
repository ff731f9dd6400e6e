#include "host/metrics/metric_recorder.h"

#include <unistd.h>

#include <math.h>

#include "base/log.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "host/attempt/accelerators.h"
#include "host/metrics/metric_poller.h"
#include "host/sandbox/sandbox.h"
#include "observe/metrics/growth_limit.h"
#include "observe/metrics/match_queue.h"
#include "observe/metrics/system_metrics.h"
#include "observe/metrics/tensorboard_read.h"
#include "observe/text/loss_name.h"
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

struct metric_recorder {
    const struct attempt *attempt;
    struct metricfile_writer *writer; /* NULL if nothing is gathered */
    struct loop *loop;
    struct supervisor *supervisor;
    struct match_queue backlog;
    struct growth_limit limit;
    struct metric_poller *output;
    struct metric_poller *events;
    struct metric_poller *machine;
    struct metric_poller *gpus;
    int64_t finish_ms;            /* how long the last rounds may take */
    struct loop_source *deadline; /* while they run */
    bool finishing;
    bool warned_of_gap;
    bool told_of_drops;
    bool warned_of_file;
    bool warned_of_size;
    char *nan_loss; /* the name of a training loss whose last value was NaN */
};

static bool feed_output(void *state, void *arg)
{
    match_queue_reader_feed(state, &((struct metric_recorder *)arg)->backlog);
    return true;
}

static int64_t collect_output(void *state, bool ending, struct points *out)
{
    return match_queue_reader_match(state, ending, out) ? 0 : NEVER_MS;
}

static void discard_output(void *state)
{
    match_queue_reader_done(state);
    free(state);
}

static int64_t rest_after(int64_t began_ms, int64_t least_ms)
{
    int64_t rest_ms = REST_FACTOR * (clock_now_ms() - began_ms);
    rest_ms = MIN(rest_ms, MINUTE_MS);
    return MAX(rest_ms, least_ms);
}

struct events {
    struct tensorboard_read *files;
    int64_t started_ns;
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
        tensorboard_read_search(events->files, events->started_ns);
        /* Less one, which may be rounding. */
        int64_t least_ms = SEARCH_CPU_FACTOR * (clock_thread_cpu_ms() - began_cpu_ms - 1);
        events->search_due_ms = began_ms + rest_after(began_ms, MIN(least_ms, SEARCH_MAX_REST_MS));
        events->searched_at_end = ending;
    }
    began_ms = clock_now_ms();
    events->paused = tensorboard_read_read(events->files, out);
    if (events->paused) {
        return 0;
    }
    return ending ? NEVER_MS : rest_after(began_ms, EVENTS_EVERY_MS);
}

static void discard_events(void *state)
{
    tensorboard_read_free(((struct events *)state)->files);
    free(state);
}

struct sampler {
    int64_t started_ms;
    char *subject; /* the folder whose disk is meant, or the GPUs */
    pid_t root;
    struct system_metrics usage;
};

static bool find_root(void *state, void *arg)
{
    struct sampler *sampler = state;
    const struct metric_recorder *recorder = arg;
    if (!sampler->root && recorder->attempt->spec->needs_engine) {
        sampler->root = sandbox_container_pid(recorder->attempt);
    } else if (!sampler->root) {
        SCOPED(proctree_done) struct proctree tree = {0};
        supervisor_scan(recorder->supervisor, &tree);
        sampler->root = tree.nodes.len > 0 ? tree.nodes.items[0].pid : 0;
    }
    return sampler->root != 0;
}

static int64_t collect_machine(void *state, bool ending, struct points *out)
{
    (void)ending;
    struct sampler *sampler = state;
    int64_t began_ms = clock_now_ms();
    system_metrics_sample(&sampler->usage, sampler->root, sampler->subject, out);
    return rest_after(began_ms, system_metrics_spacing_ms(began_ms - sampler->started_ms));
}

static int64_t collect_gpus(void *state, bool ending, struct points *out)
{
    (void)ending;
    const struct sampler *sampler = state;
    int64_t began_ms = clock_now_ms();
    struct error err; /* which a stall report tells of, where it matters */
    if (!system_metrics_sample_gpus(sampler->subject, out, &err)) {
        return err.kind == ERROR_NOT_FOUND ? NEVER_MS : MINUTE_MS;
    }
    return rest_after(began_ms, system_metrics_spacing_ms(began_ms - sampler->started_ms));
}

static void discard_sampler(void *state)
{
    free(((struct sampler *)state)->subject);
    free(state);
}

/* Tells the rules that they have not seen every value. The next flush stores it. */
static void append_gap(struct metric_recorder *recorder)
{
    SCOPED(points_done) struct points gap = {0};
    points_add_gap(&gap, clock_wall_ms());
    gap.items[0].attempt = recorder->attempt->number;
    metricfile_append(recorder->writer, gap.items);
}

static void store_points(struct metric_recorder *recorder, struct points *points)
{
    VEC_EACH(point, points) {
        point->attempt = recorder->attempt->number;
        metricfile_append(recorder->writer, point);
    }
    if (metricfile_has_dropped(recorder->writer) && !TAKE_AND_SET(recorder->told_of_drops, true)) {
        append_gap(recorder);
    }
    struct error err;
    if (!metricfile_flush(recorder->writer, &err) &&
        !TAKE_AND_SET(recorder->warned_of_file, true)) {
        log_warning("store metrics: %s", err.text);
    }
}

static void watch_loss(struct metric_recorder *recorder, const struct metric_point *point)
{
    struct mirror *mirror = recorder->attempt->checkpoints.mirror;
    if (recorder->nan_loss && isfinite(point->value) && str_eq(point->name, recorder->nan_loss)) {
        free(TAKE(recorder->nan_loss));
        mirror_note(mirror, SCRIPT_SIGN_FINITE_LOSS);
    } else if (!recorder->nan_loss && isnan(point->value)) {
        SCOPED(loss_name_done) struct loss_name meaning;
        loss_name_init(&meaning, point->name);
        if (meaning.is_loss && !meaning.is_validation) {
            recorder->nan_loss = xstrdup(point->name);
            mirror_note(mirror, SCRIPT_SIGN_NAN_LOSS);
        }
    }
}

static void receive(struct points *points, void *arg)
{
    struct metric_recorder *recorder = arg;
    VEC_EACH(point, points) {
        watch_loss(recorder, point);
    }
    if (growth_limit_apply(&recorder->limit, points, metricfile_size(recorder->writer),
                           clock_now_ms()) &&
        !TAKE_AND_SET(recorder->warned_of_size, true)) {
        log_warning("this host's metrics have reached %s, so frequent ones are now thinned to "
                    "their latest, lowest and highest values; report them less often to keep all",
                    units_size(GROWTH_LIMIT_FROM_BYTES).text);
    }
    store_points(recorder, points);
    if (recorder->finishing && metric_poller_has_ended(recorder->output) &&
        metric_poller_has_ended(recorder->events)) {
        recorder->finishing = false;
        loop_quit(recorder->loop);
    }
}

static void start_output(struct metric_recorder *recorder)
{
    static const struct metric_poller_kind kind = {feed_output, collect_output, discard_output};
    struct match_queue_reader *reader = xcalloc(1, sizeof(*reader));
    reader->patterns = metric_regex_new(recorder->attempt->spec->metric_definitions);
    if (reader->patterns) {
        metric_regex_names(reader->patterns, &reader->losses.defined);
    }
    recorder->backlog.only_losses = !reader->patterns;
    recorder->output = metric_poller_new(recorder->loop, &kind, reader, receive, recorder);
}

void metric_recorder_script_started(struct metric_recorder *recorder, int64_t started_ns)
{
    static const struct metric_poller_kind kind = {NULL, collect_events, discard_events};
    if (!recorder->writer) {
        return;
    }
    const struct attempt *attempt = recorder->attempt;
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
    struct events *events = xcalloc(1, sizeof(*events));
    /* A container's links would lead to the host's files. */
    events->files = tensorboard_read_new(attempt->spec->needs_engine ? attempt->dir : NULL, &roots);
    events->started_ns = started_ns;
    recorder->events = metric_poller_new(recorder->loop, &kind, events, receive, recorder);
    metric_poller_wake(recorder->events, EVENTS_EVERY_MS);
}

static struct metric_poller *start_sampler(struct metric_recorder *recorder,
                                           const struct metric_poller_kind *kind,
                                           const char *subject)
{
    int64_t now_ms = clock_now_ms();
    struct sampler *sampler = xmalloc(sizeof(*sampler));
    *sampler = (struct sampler){now_ms, xstrdup(subject), .usage.counted_ms = now_ms};
    struct metric_poller *poller =
        metric_poller_new(recorder->loop, kind, sampler, receive, recorder);
    metric_poller_wake(poller, system_metrics_spacing_ms(0));
    return poller;
}

static void start_samplers(struct metric_recorder *recorder, const struct strv *env)
{
    static const struct metric_poller_kind machine = {find_root, collect_machine, discard_sampler};
    static const struct metric_poller_kind gpus = {NULL, collect_gpus, discard_sampler};
    const struct attempt *attempt = recorder->attempt;
    recorder->machine = start_sampler(recorder, &machine, attempt->dir);

    SCOPED(strv_done) struct strv granted = {0};
    accelerators_host_gpus(attempt, &granted);
    SCOPED(freep) char *contained = strv_join(&granted, ",");
    const char *visible =
        attempt->spec->needs_engine ? contained : strv_getenv(env, ACCELERATORS_VISIBLE_VARIABLE);
    if (!visible || *visible) {
        recorder->gpus = start_sampler(recorder, &gpus, visible);
    }
}

struct metric_recorder *metric_recorder_new(const struct attempt *attempt)
{
    struct metric_recorder *recorder = xcalloc(1, sizeof(*recorder));
    recorder->attempt = attempt;
    recorder->finish_ms = FINISH_MS;
    SCOPED(freep) char *path = layout_metrics(attempt->job_dir, attempt->host);
    struct error err;
    if (!metricfile_writer_open(path, &recorder->writer, &err)) {
        log_warning("%s; no metrics are recorded", err.text);
    }
    return recorder;
}

void metric_recorder_start(struct metric_recorder *recorder, struct loop *loop,
                           struct supervisor *supervisor, const struct strv *env)
{
    recorder->loop = loop;
    recorder->supervisor = supervisor;
    if (recorder->writer) {
        start_output(recorder);
        start_samplers(recorder, env);
    }
}

void metric_recorder_output(struct metric_recorder *recorder, int fd, const char *data, size_t len)
{
    if (!recorder->output) {
        return;
    }
    if (!match_queue_add(&recorder->backlog, fd == STDERR_FILENO, data, len, clock_wall_ms()) &&
        !TAKE_AND_SET(recorder->warned_of_gap, true)) {
        log_warning(
            "output comes faster than it can be searched, so lines are skipped for metrics; "
            "the log has them all");
        append_gap(recorder);
    }
    bool pressing = recorder->backlog.chunks.len > OUTPUT_PRESSING_BYTES;
    metric_poller_wake(recorder->output, pressing ? 0 : OUTPUT_DELAY_MS);
}

void metric_recorder_script_ended(struct metric_recorder *recorder)
{
    metric_poller_free(TAKE(recorder->machine));
    metric_poller_free(TAKE(recorder->gpus));
    recorder->supervisor = NULL;
}

static void give_up(void *arg)
{
    struct metric_recorder *recorder = arg;
    struct units_text limit = units_time(recorder->finish_ms);
    if (!metric_poller_has_ended(recorder->output)) {
        log_warning("there was no time to search the rest of the output within %s, so its last "
                    "lines are skipped for metrics",
                    limit.text);
    }
    if (!metric_poller_has_ended(recorder->events)) {
        log_warning("the event files have not been read within %s, so their last scalars are "
                    "skipped",
                    limit.text);
    }
    append_gap(recorder);
    store_points(recorder, &(struct points){0});
    recorder->finishing = false;
    loop_quit(recorder->loop);
}

static void stop_collecting(struct metric_recorder *recorder)
{
    metric_recorder_script_ended(recorder);
    metric_poller_free(TAKE(recorder->output));
    metric_poller_free(TAKE(recorder->events));
    match_queue_done(&recorder->backlog);
    SCOPED(points_done) struct points held = {0};
    growth_limit_release(&recorder->limit, &held);
    if (held.len > 0) {
        store_points(recorder, &held);
    }
}

static void limit_finish(struct metric_recorder *recorder, int64_t limit_ms)
{
    recorder->finish_ms = MIN(recorder->finish_ms, limit_ms);
    if (recorder->deadline) {
        loop_timer_set(recorder->deadline, recorder->finish_ms);
    }
}

void metric_recorder_yield(struct metric_recorder *recorder)
{
    if (recorder) {
        limit_finish(recorder, YIELDING_FINISH_MS);
    }
}

void metric_recorder_finish(struct metric_recorder *recorder, bool hurry)
{
    recorder->deadline = loop_timer(recorder->loop, give_up, recorder);
    limit_finish(recorder, hurry ? HURRIED_FINISH_MS : FINISH_MS);
    metric_poller_end(recorder->output);
    metric_poller_end(recorder->events);
    for (recorder->finishing = recorder->writer != NULL; recorder->finishing;) {
        loop_run(recorder->loop);
    }
    loop_source_free(TAKE(recorder->deadline));
    stop_collecting(recorder);
}

void metric_recorder_free(struct metric_recorder *recorder)
{
    if (recorder) {
        stop_collecting(recorder);
        metricfile_writer_free(recorder->writer);
        free(recorder->nan_loss);
        free(recorder);
    }
}
