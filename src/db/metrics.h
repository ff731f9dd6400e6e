/* metrics: reads all of a job's metric files while they grow. Keeps no file open. */
#pragma once

#include "formats/metricfile.h"
#include "spec/spec.h"

struct metrics;

/* `spec` must outlive it. */
struct metrics *metrics_open(const char *job_dir, const struct spec *spec);
void metrics_free(struct metrics *metrics);
DEFINE_FREEP(struct metrics, metrics_free)

/* `series` numbers each distinct host, source and name from 0, in the order first met. The point's
 * name lasts as long as the reader. One host's points come in order, but not one host's before
 * another's. */
typedef void metrics_visitor(size_t series, size_t host, const struct metric_point *point,
                             void *arg);

/* Visits a bounded batch of the points that have not been visited. `ret_more` is false once there
 * was none. */
bool metrics_read(struct metrics *metrics, metrics_visitor *visit, void *arg, bool *ret_more,
                  struct error *err);

/* Whether a host has said, in what was read, that it skipped values. No visitor gets that point. */
bool metrics_has_gap(const struct metrics *metrics);
