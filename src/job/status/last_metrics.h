/* latest: the last value of each of a job's metrics, as the state keeps it. Pure. */
#pragma once

#include "base/json.h"
#include "base/vec.h"
#include "formats/metricfile.h"

/* Values: [{Name, Value, WallMs}], and Usage: {NAME: the mean of the hosts' last samples}.
 * A value that is not finite is the text NaN, Infinity or -Infinity, as in AWS's JSON. */
#define READING_METRICS "Metrics"

enum { LATEST_MAX = 40 }; /* as in FinalMetricDataList */

/* All zeros is an empty one. */
struct latest {
    VEC(struct metric_point) series;
    bool changed;
};

void latest_done(struct latest *latest);

/* As a metrics_visitor is told. The name is borrowed. */
void latest_add(struct latest *latest, size_t series, const struct metric_point *point);

/* The reading. Metrics with a definition come first. */
json_t *latest_reading(const struct latest *latest);

json_t *latest_number(double value);
