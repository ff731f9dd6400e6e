/* metric_csv: prints metric points as CSV, one a row. Pure. */
#pragma once

#include "base/buf.h"
#include "formats/metricfile.h"

#define METRIC_CSV_HEADER "Time,Host,Attempt,Rank,Source,Metric,Step,Value\n"

void metric_csv_add(struct buf *out, const char *host, const struct metric_point *point);

struct metric_csv_number {
    char text[32];
};

/* Reads back as the same double, in Python and JavaScript too: "0.1", "NaN", "-Infinity". */
struct metric_csv_number metric_csv_number(double value);
