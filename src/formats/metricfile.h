/* metricfile: the numbers that one host has gathered about a job, in the order of gathering.
 * One process appends to a file; any number read it meanwhile. docs/formats.md has the layout. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { METRIC_NAME_MAX_BYTES = 1024, METRIC_MAX_SERIES = 4096, METRIC_NO_STEP = -1 };

/* The numbers are stored. */
enum metric_source {
    METRIC_REGEX = 1,       /* from the output, by a metric definition */
    METRIC_TENSORBOARD = 2, /* named RUN/TAG, or TAG if the event file is in no run's folder */
    METRIC_DEBUGGER = 3,    /* saved by smdebug; named train/TENSOR or eval/TENSOR in those modes */
    METRIC_SYSTEM = 4,      /* named as SageMaker's instance metrics: CPUUtilization */
};

struct metric_point {
    enum metric_source source;
    const char *name; /* UTF-8 */
    int attempt;
    int64_t wall_ms;
    int64_t step; /* or METRIC_NO_STEP */
    double value; /* may be NaN or infinite */
};

const char *metric_source_name(enum metric_source source); /* "regex" */

struct metricfile_writer;

/* Creates the file, or goes on after its last whole record. */
bool metricfile_writer_open(const char *path, struct metricfile_writer **ret_writer,
                            struct error *err);
void metricfile_writer_free(struct metricfile_writer *writer);

/* Points of series beyond the limit are dropped, with one warning. */
void metricfile_append(struct metricfile_writer *writer, const struct metric_point *point);
bool metricfile_flush(struct metricfile_writer *writer, struct error *err);
