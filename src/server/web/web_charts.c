/* A job's metrics, thinned for charts. The jobs that were looked at last are kept in memory, so
 * that a page that follows one costs only its new points. */
#include <pthread.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/str.h"
#include "db/metrics.h"
#include "job/status/last_metrics.h"
#include "observe/metrics/downsample.h"
#include "server/web/web_api.h"
#include "server/web/web_facts.h"

enum {
    CACHED_JOBS = 16,
    ASKED_CHARTS = 32, /* in one call */
    DRAWN_CHARTS = 64, /* of one job, whose points are kept */
    CHART_LINES = 16,
    LINE_POINTS = 1000, /* and up to twice as many between thinnings */
    BATCH_POINTS = 32,
};

struct dot {
    double value;
    int64_t wall_ms;
    int64_t step;
    int attempt;
};

/* One host's. New dots are thinned in batches, to the density of the earlier ones. */
struct line {
    size_t host;
    VEC(struct dot) dots;
    size_t settled; /* the dots before the open batch */
    size_t batch;
    size_t count;
};

struct chart {
    size_t hosts;
    struct line *lines; /* CHART_LINES of them, or NULL unless it is drawn */
    bool has_curve;     /* some host has more than one point */
    double last;
};

/* Where the points of one series go. */
struct route {
    struct chart *chart; /* NULL if the job has too many */
    struct line *line;   /* NULL if its points are not kept */
};

struct gallery {
    int64_t job_id;
    struct spec *spec;
    struct metrics *metrics;
    json_t *names; /* {Goals}, which take too long to work out at every call */
    struct strv drawn;
    struct map charts;        /* by "SOURCE:NAME" */
    VEC(struct route) routes; /* by series */
};

/* Each has a lock of its own, so that a job with many points to read holds up no other. */
struct slot {
    int64_t job_id; /* that it was last given to; guarded by slots_lock, as is the next */
    int64_t used_ms;
    pthread_mutex_t lock; /* guards the gallery, which may still be another job's */
    struct gallery gallery;
};

static struct slot slots[CACHED_JOBS] = {[0 ... CACHED_JOBS - 1].lock = PTHREAD_MUTEX_INITIALIZER};
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;

static void chart_free(void *arg)
{
    struct chart *chart = arg;
    for (size_t i = 0; chart->lines && i < CHART_LINES; i++) {
        free(chart->lines[i].dots.items);
    }
    free(chart->lines);
    free(chart);
}

static void gallery_done(struct gallery *gallery)
{
    metrics_free(gallery->metrics);
    spec_free(gallery->spec);
    json_decref(gallery->names);
    strv_done(&gallery->drawn);
    map_done_with(&gallery->charts, chart_free);
    free(gallery->routes.items);
    *gallery = (struct gallery){0};
}

/* Thins the dots from `first` on. */
static void thin(struct line *line, size_t first, size_t limit)
{
    size_t kept[LINE_POINTS];
    struct dot *dots = line->dots.items + first;
    size_t count =
        downsample_choose(&dots->value, sizeof(*dots), line->dots.len - first, limit, kept);
    for (size_t i = 0; i < count; i++) {
        dots[i] = dots[kept[i]];
    }
    line->settled = line->dots.len = first + count;
}

static void add_dot(struct line *line, struct dot dot)
{
    VEC_PUSH(&line->dots, dot);
    line->count++;
    if (line->dots.len - line->settled >= line->batch) {
        thin(line, line->settled, BATCH_POINTS);
    }
    if (line->settled >= 2 * LINE_POINTS) {
        thin(line, 0, LINE_POINTS);
        line->batch = BATCH_POINTS * line->count / LINE_POINTS;
    }
}

static struct route add_series(struct gallery *gallery, size_t host,
                               const struct metric_point *point)
{
    SCOPED(freep) char *id = xasprintf("%s:%s", metric_source_name(point->source), point->name);
    struct chart *chart = map_get(&gallery->charts, id);
    if (!chart && gallery->charts.len < METRIC_MAX_SERIES) {
        chart = xcalloc(1, sizeof(*chart));
        chart->lines =
            strv_has(&gallery->drawn, id) ? xcalloc(CHART_LINES, sizeof(struct line)) : NULL;
        map_put(&gallery->charts, id, chart);
        web_facts_add_goal(gallery->names, point->name);
    }
    if (!chart || chart->hosts++ >= CHART_LINES || !chart->lines) {
        return (struct route){chart, NULL};
    }
    struct line *line = &chart->lines[chart->hosts - 1];
    *line = (struct line){.host = host, .batch = BATCH_POINTS};
    return (struct route){chart, line};
}

static void take_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    struct gallery *gallery = arg;
    bool is_first = series == gallery->routes.len;
    if (is_first) {
        VEC_PUSH(&gallery->routes, add_series(gallery, host, point));
    }
    struct route route = gallery->routes.items[series];
    if (route.chart) {
        route.chart->has_curve |= !is_first;
        route.chart->last = point->value;
    }
    if (route.line) {
        add_dot(route.line,
                (struct dot){point->value, point->wall_ms, point->step, point->attempt});
    }
}

/* The job's, or else the one that was unused for longest. */
static struct slot *choose_slot(int64_t job_id)
{
    pthread_mutex_lock(&slots_lock);
    struct slot *chosen = slots;
    for (struct slot *slot = slots; slot < slots + CACHED_JOBS && chosen->job_id != job_id;
         slot++) {
        chosen = slot->job_id == job_id || slot->used_ms < chosen->used_ms ? slot : chosen;
    }
    chosen->job_id = job_id;
    chosen->used_ms = clock_now_ms();
    pthread_mutex_unlock(&slots_lock);
    return chosen;
}

static bool draws_all(const struct gallery *gallery, const struct strv *ids)
{
    bool all = gallery->metrics != NULL;
    VEC_EACH(id, ids) {
        all = all && strv_has(&gallery->drawn, *id);
    }
    return all;
}

/* The charts that it drew are kept while there is room, since another page may be showing them. */
static void start_over(struct gallery *gallery, const struct job *job, const struct strv *ids)
{
    struct strv drawn = {0};
    strv_extend(&drawn, ids->items);
    VEC_EACH(id, &gallery->drawn) {
        if (drawn.len < DRAWN_CHARTS && !strv_has(&drawn, *id)) {
            strv_add(&drawn, *id);
        }
    }
    gallery_done(gallery);
    *gallery = (struct gallery){.job_id = job->id, .names = json_object(), .drawn = drawn};
    gallery->spec = spec_load(job->spec->request, job->spec->settings);
    gallery->metrics = metrics_open(job->dir, gallery->spec);
}

static bool update(struct gallery *gallery, const struct job *job, const struct strv *ids,
                   struct error *err)
{
    if (gallery->job_id != job->id) {
        gallery_done(gallery);
    }
    if (!draws_all(gallery, ids)) {
        start_over(gallery, job, ids);
    }
    bool ok = true;
    for (bool more = true; ok && more;) {
        ok = metrics_read(gallery->metrics, take_point, gallery, &more, err);
    }
    return ok;
}

static json_t *dot_to_json(const struct dot *dot)
{
    return json_pack("[I I o i]", (json_int_t)dot->wall_ms, (json_int_t)dot->step,
                     last_metrics_number(dot->value), dot->attempt);
}

/* The open batch is thinned only for show, since more may join it. */
static json_t *line_to_json(const struct line *line)
{
    json_t *dots = json_array();
    for (size_t i = 0; i < line->settled; i++) {
        json_array_append_new(dots, dot_to_json(&line->dots.items[i]));
    }
    size_t kept[BATCH_POINTS];
    const struct dot *open = line->dots.items + line->settled;
    size_t count = downsample_choose(&open->value, sizeof(*open), line->dots.len - line->settled,
                                     BATCH_POINTS, kept);
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(dots, dot_to_json(&open[kept[i]]));
    }
    return dots;
}

static json_t *chart_to_json(const struct chart *chart, const struct spec *spec)
{
    json_t *lines = json_array();
    for (size_t i = 0; i < MIN(chart->hosts, CHART_LINES); i++) {
        const struct line *line = &chart->lines[i];
        json_array_append_new(lines, json_pack("{ss so}", "Host", spec->hosts.items[line->host],
                                               "Dots", line_to_json(line)));
    }
    return json_pack("{si so}", "Hosts", (int)chart->hosts, "Lines", lines);
}

static void report(const struct gallery *gallery, const struct strv *ids, json_t *output)
{
    json_t *all = json_array();
    json_t *charts = json_ensure_object(output, "Charts");
    json_t *singles = json_ensure_object(output, "Singles");
    MAP_EACH(entry, &gallery->charts) {
        const struct chart *chart = entry->value;
        if (!chart->has_curve) {
            json_object_set_new(singles, entry->key, last_metrics_number(chart->last));
        }
        json_array_append_new(all, json_text(entry->key));
        if (strv_has(ids, entry->key)) {
            json_object_set_new(charts, entry->key, chart_to_json(chart, gallery->spec));
        }
    }
    json_object_set_new(output, "Ids", all);
    json_object_update_new(output, json_deep_copy(gallery->names));
}

/* So that jobs which waited in a queue line up with those that did not. */
static int64_t training_start_ms(const struct state *state)
{
    VEC_EACH(transition, &state->transitions) {
        if (str_eq(transition->status, "Training")) {
            return transition->start_ms;
        }
    }
    return state->created_ms;
}

bool web_charts_read(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED(strv_done) struct strv ids = {0};
    json_to_strings(json_object_get(call->input, "Ids"), &ids);
    if (ids.len > ASKED_CHARTS) {
        return error_set(err, ERROR_INVALID, "Ids may name at most %d charts", ASKED_CHARTS);
    }
    if (!web_jobs_load(call, &job, err)) {
        return false;
    }
    json_set_int(call->output, "StartMs", training_start_ms(&job.state));
    json_object_set_new(call->output, "Complete", json_boolean(job_is_over(&job)));
    struct slot *slot = choose_slot(job.id);
    pthread_mutex_lock(&slot->lock);
    bool ok = update(&slot->gallery, &job, &ids, err);
    report(&slot->gallery, &ids, call->output);
    pthread_mutex_unlock(&slot->lock);
    return ok;
}
