#include "job/status/last_metrics.h"

#include <math.h>

#include "formats/metric_csv.h"

void last_metrics_done(struct last_metrics *latest)
{
    free(latest->series.items);
    *latest = (struct last_metrics){0};
}

void last_metrics_add(struct last_metrics *latest, size_t series, const struct metric_point *point)
{
    while (latest->series.len <= series) {
        VEC_PUSH(&latest->series, (struct metric_point){0});
    }
    latest->series.items[series] = *point;
    latest->changed = true;
}

json_t *last_metrics_number(double value)
{
    return isfinite(value) ? json_real(value) : json_string(metric_csv_number(value).text);
}

/* Of hosts that report one name, the last to do so counts. */
static void add_values(const struct last_metrics *latest, enum metric_source source, json_t *values)
{
    SCOPED_JSON json_t *own = json_object();
    VEC_EACH(point, &latest->series) {
        if (point->source != source || json_object_get(values, point->name)) {
            continue;
        }
        const json_t *known = json_object_get(own, point->name);
        if (known ? point->wall_ms > json_get_int(known, "WallMs", 0)
                  : json_object_size(values) + json_object_size(own) < LAST_METRICS_MAX) {
            json_object_set_new(own, point->name,
                                json_pack("{so so sI}", "Name", json_text(point->name), "Value",
                                          last_metrics_number(point->value), "WallMs",
                                          (json_int_t)point->wall_ms));
        }
    }
    json_object_update(values, own);
}

static json_t *mean_usage(const struct last_metrics *latest)
{
    json_t *means = json_object();
    SCOPED_JSON json_t *counts = json_object();
    VEC_EACH(point, &latest->series) {
        if (point->source == METRIC_SYSTEM && isfinite(point->value)) {
            int64_t count = json_get_int(counts, point->name, 0) + 1;
            double mean = json_real_value(json_object_get(means, point->name));
            json_set_int(counts, point->name, count);
            json_object_set_new(means, point->name,
                                json_real(mean + (point->value - mean) / (double)count));
        }
    }
    return means;
}

json_t *last_metrics_field(const struct last_metrics *latest)
{
    SCOPED_JSON json_t *values = json_object();
    add_values(latest, METRIC_REGEX, values);
    add_values(latest, METRIC_TENSORBOARD, values);
    add_values(latest, METRIC_DEBUGGER, values);
    add_values(latest, METRIC_PRINTED, values);
    json_t *list = json_array();
    const char *name;
    json_t *value;
    json_object_foreach(values, name, value) {
        json_array_append(list, value);
    }
    return json_pack("{so so}", "Values", list, "Usage", mean_usage(latest));
}
