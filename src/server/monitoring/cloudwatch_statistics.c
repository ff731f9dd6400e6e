#include "server/monitoring/cloudwatch_statistics.h"

#include <math.h>
#include <string.h>

#include "base/str.h"
#include "db/metrics.h"
#include "job/record/job.h"
#include "job/status/last_metrics.h"

#define NAMESPACE "/aws/sagemaker/TrainingJobs"

/* CloudWatch stops at 1,440, which a job of two days passes at the SDK's default period. */
enum { MAX_DATAPOINTS = 100000, MAX_SECONDS = INT32_MAX };

struct period {
    double count;
    double sum;
    double least;
    double most;
};

struct query {
    const char *metric;
    char *job_name;   /* NULL if the dimensions name no job */
    const char *host; /* NULL for all; borrowed from the request */
    int64_t start_ms;
    int64_t end_ms;
    int64_t period_ms;
    const struct spec *spec;
    /* A name may come from several sources, which must not be mixed. The first one counts. */
    enum metric_source source;
    struct period *periods;
    size_t period_count;
};

static void query_done(struct query *query)
{
    free(query->job_name);
    free(query->periods);
}

static bool read_time(const struct call *call, const char *name, int64_t *ret_ms, struct error *err)
{
    const json_t *time = json_object_get(call->input, name);
    double seconds = json_number_value(time);
    if (!json_is_number(time) || fabs(seconds) > 1e12) {
        return error_set(err, ERROR_INVALID, "%s is required, as a time", name);
    }
    *ret_ms = (int64_t)(seconds * SECOND_MS);
    return true;
}

/* Instance metrics have the dimension Host, as JOB/algo-1. */
static void read_dimensions(const struct call *call, struct query *query)
{
    const json_t *dimensions = json_object_get(call->input, "Dimensions");
    const json_t *dimension =
        json_array_size(dimensions) == 1 ? json_array_get(dimensions, 0) : NULL;
    const char *name = json_get_str(dimension, "Name");
    const char *value = json_get_str(dimension, "Value") ?: "";
    const char *slash = strchr(value, '/');
    if (str_eq(name, "TrainingJobName")) {
        query->job_name = xstrdup(value);
    } else if (str_eq(name, "Host") && slash) {
        query->job_name = xstrndup(value, (size_t)(slash - value));
        query->host = slash + 1;
    }
}

static bool read_query(const struct call *call, struct query *query, struct error *err)
{
    const char *space;
    int64_t period_s = 0;
    if (!call_required(call, "Namespace", &space, err) ||
        !call_required(call, "MetricName", &query->metric, err) ||
        !read_time(call, "StartTime", &query->start_ms, err) ||
        !read_time(call, "EndTime", &query->end_ms, err) ||
        !call_int(call, "Period", 1, MAX_SECONDS, &period_s, err)) {
        return false;
    }
    if (period_s == 0 || query->start_ms >= query->end_ms) {
        return error_set(err, ERROR_INVALID,
                         "Period is required, and StartTime must be before EndTime");
    }
    /* CloudWatch too rounds the start down, to the minute unless the period is shorter. */
    query->period_ms = period_s * SECOND_MS;
    query->start_ms -= query->start_ms % MIN(query->period_ms, MINUTE_MS);
    if (str_eq(space, NAMESPACE)) {
        read_dimensions(call, query);
    }
    return true;
}

static bool check_statistics(const json_t *asked, struct error *err)
{
    static char *const known[] = {"SampleCount", "Average", "Sum", "Minimum", "Maximum", NULL};
    const struct strv names = {(char **)known, ARRAY_LEN(known) - 1, 0};
    bool valid = json_array_size(asked) > 0;
    for (size_t i = 0; i < json_array_size(asked); i++) {
        valid &= strv_has(&names, json_string_value(json_array_get(asked, i)) ?: "");
    }
    return valid || error_set(err, ERROR_INVALID,
                              "Statistics must list some of SampleCount, Average, Sum, Minimum and "
                              "Maximum; percentiles are not supported");
}

/* Leaves out the whole periods before and after the job, so that a wide range costs nothing. */
static bool fit_to_job(struct query *query, const struct state *state, struct error *err)
{
    int64_t before_ms = MAX(state->created_ms - HOUR_MS - query->start_ms, 0);
    int64_t last_ms = (state->ended_ms ?: clock_wall_ms()) + HOUR_MS;
    query->start_ms += before_ms - before_ms % query->period_ms;
    query->end_ms = MAX(MIN(query->end_ms, last_ms), query->start_ms);
    int64_t count = (query->end_ms - query->start_ms) / query->period_ms + 1;
    if (count > MAX_DATAPOINTS) {
        return error_set(err, ERROR_INVALID,
                         "that would be over %d datapoints; ask for less time, or a longer Period",
                         MAX_DATAPOINTS);
    }
    query->period_count = (size_t)count;
    query->periods = xcalloc(query->period_count, sizeof(*query->periods));
    return true;
}

static void on_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    (void)series;
    struct query *query = arg;
    if (point->wall_ms < query->start_ms || point->wall_ms >= query->end_ms ||
        (query->source && point->source > query->source) || !str_eq(point->name, query->metric) ||
        (query->host && !str_eq(query->spec->hosts.items[host], query->host))) {
        return;
    }
    if (point->source != query->source) {
        query->source = point->source;
        memset(query->periods, 0, query->period_count * sizeof(*query->periods));
    }
    struct period *period = &query->periods[(point->wall_ms - query->start_ms) / query->period_ms];
    period->least = period->count > 0 ? fmin(period->least, point->value) : point->value;
    period->most = period->count > 0 ? fmax(period->most, point->value) : point->value;
    period->sum += point->value;
    period->count++;
}

static json_t *datapoint(const struct query *query, size_t index, const json_t *asked)
{
    const struct period *period = &query->periods[index];
    SCOPED_JSON json_t *all =
        json_pack("{sf so so so so}", "SampleCount", period->count, "Average",
                  last_metrics_number(period->sum / period->count), "Sum",
                  last_metrics_number(period->sum), "Minimum", last_metrics_number(period->least),
                  "Maximum", last_metrics_number(period->most));
    int64_t start_s = (query->start_ms + (int64_t)index * query->period_ms) / SECOND_MS;
    json_t *point = json_pack(
        "{sI ss}", "Timestamp", (json_int_t)start_s, "Unit",
        query->source == METRIC_SYSTEM && str_ends(query->metric, "Utilization") ? "Percent"
                                                                                 : "None");
    for (size_t i = 0; i < json_array_size(asked); i++) {
        const char *name = json_string_value(json_array_get(asked, i));
        json_object_set(point, name, json_object_get(all, name));
    }
    return point;
}

bool cloudwatch_statistics_get(const struct call *call, struct error *err)
{
    SCOPED(query_done) struct query query = {0};
    const json_t *asked = json_object_get(call->input, "Statistics");
    if (!read_query(call, &query, err) || !check_statistics(asked, err)) {
        return false;
    }
    json_t *datapoints = json_array();
    json_set_str(call->output, "Label", query.metric);
    json_object_set_new(call->output, "Datapoints", datapoints);
    SCOPED(job_done) struct job job = {0};
    if (!query.job_name || !job_load(&job, call->db, query.job_name, err)) {
        return !query.job_name || err->kind == ERROR_NOT_FOUND; /* as for any unknown metric */
    }
    query.spec = job.spec;
    SCOPED(metrics_freep) struct metrics *metrics = metrics_open(job.dir, job.spec);
    bool ok = fit_to_job(&query, &job.state, err);
    for (bool more = true; ok && more;) {
        ok = metrics_read(metrics, on_point, &query, &more, err);
    }
    for (size_t i = 0; ok && i < query.period_count; i++) {
        if (query.periods[i].count > 0) {
            json_array_append_new(datapoints, datapoint(&query, i, asked));
        }
    }
    return ok;
}
