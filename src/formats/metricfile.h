/* metricfile: stores the numbers that one host has gathered about a job, in the order of gathering.
 * One process appends to a file; any number read it meanwhile. docs/internals/formats.md has the
 * layout. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

enum { METRIC_NAME_MAX_BYTES = 1024, METRIC_MAX_SERIES = 4096 };
enum { METRIC_NO_STEP = -1, METRIC_NO_RANK = -1 };

/* The numbers are stored. */
enum metric_source {
    METRIC_REGEX = 1,       /* from the output, by a metric definition */
    METRIC_TENSORBOARD = 2, /* named RUN/TAG, or TAG if the event file is in no run's folder */
    METRIC_DEBUGGER = 3,    /* saved by smdebug; named train/TENSOR or eval/TENSOR in those modes */
    METRIC_SYSTEM = 4,      /* named as SageMaker's instance metrics: CPUUtilization */
    METRIC_PRINTED = 5,     /* a loss that a framework printed, under its own name */
    METRIC_GAP = 6,         /* no metric: the point says that values may have been skipped */
};

struct metric_point {
    enum metric_source source;
    const char *name; /* UTF-8 */
    int attempt;
    int64_t wall_ms;
    int64_t step; /* or METRIC_NO_STEP */
    double value; /* may be NaN or infinite */
    int rank;     /* that printed it, or METRIC_NO_RANK */
};

const char *metric_source_name(enum metric_source source); /* "regex" */

struct metricfile_writer;

/* Creates the file, or goes on after its last whole block. */
bool metricfile_writer_open(const char *path, struct metricfile_writer **ret_writer,
                            struct error *err);
void metricfile_writer_free(struct metricfile_writer *writer);
DEFINE_FREEP(struct metricfile_writer, metricfile_writer_free)

/* Keeps the point for the next flush. A name is repaired and cut to the limit. Points of series
 * beyond the limit are dropped with one warning, as are those that pile up while flushes fail. */
void metricfile_append(struct metricfile_writer *writer, const struct metric_point *point);

/* Whether a point has been dropped for one of those reasons. There is room for a METRIC_GAP even
 * then. */
bool metricfile_has_dropped(const struct metricfile_writer *writer);

/* What could not be written is tried again by the next call. */
bool metricfile_flush(struct metricfile_writer *writer, struct error *err);

/* The bytes that have been written. */
int64_t metricfile_size(const struct metricfile_writer *writer);

/* How many of a file's bytes, from its start or from that of a block, are whole blocks. */
size_t metricfile_whole_len(const char *data, size_t len, bool is_start);

struct metricfile_reader;

/* The file need not exist yet, and is open only during a read. */
struct metricfile_reader *metricfile_reader_new(const char *path);
void metricfile_reader_free(struct metricfile_reader *reader);
DEFINE_FREEP(struct metricfile_reader, metricfile_reader_free)

/* `series` numbers each distinct source and name from 0, in the order first met. The point's name
 * lasts as long as the reader. */
typedef void metricfile_visitor(size_t series, const struct metric_point *point, void *arg);

/* Visits a bounded batch of the points that have not been visited. `ret_more` is false once there
 * was none. A block that is cut short or damaged, as after a power cut, is the end of the file. */
bool metricfile_read(struct metricfile_reader *reader, metricfile_visitor *visit, void *arg,
                     bool *ret_more, struct error *err);
