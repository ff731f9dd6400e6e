/* last_metrics: keeps the last value of each of a job's metrics for its state. Pure. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "formats/metricfile.h"

/* Values: [{Name, Value, WallMs}], and Usage: {NAME: the mean of the hosts' last samples}.
 * A value that is not finite is the text NaN, Infinity or -Infinity, as in AWS's JSON. */
#define FIELD_METRICS "Metrics"

enum { LAST_METRICS_MAX = 40 }; /* as in FinalMetricDataList */

/* All zeros is an empty one. */
struct last_metrics {
    VEC(struct metric_point) series;
    bool changed;
};

void last_metrics_done(struct last_metrics *latest);

/* As a metrics_visitor is told. The name is borrowed. */
void last_metrics_add(struct last_metrics *latest, size_t series, const struct metric_point *point);

/* The status field. Metrics with a definition come first. */
json_t *last_metrics_field(const struct last_metrics *latest);

json_t *last_metrics_number(double value);
