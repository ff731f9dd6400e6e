/* final_metrics: finds a job's last value of a metric by the name that a user gives it. That name
 * may leave out the folders of TensorBoard's runs, which differ from job to job. */
#pragma once

#include "formats/metricfile.h"
#include "job/record/job.h"

struct final_metric {
    char *name;
    double value;
    int64_t wall_ms;

    /* These are known only for one that was read from the job's files. */
    enum metric_source source;
    size_t host;
    size_t count;
    bool has_steps;
};

/* All zeros is an empty one. */
struct final_metrics {
    VEC(struct final_metric) all;
};

void final_metrics_done(struct final_metrics *finals);

/* Adds those that the job's state has, which is cheap. Returns false if it may have more. */
bool final_metrics_from_state(struct final_metrics *finals, const struct state *state);

/* Adds all, by reading the job's files. `host` is NULL for every host. */
bool final_metrics_read(struct final_metrics *finals, const struct job *job, const char *host,
                        struct error *err);

/* Whether `wanted`, in any case and as a pattern, is the name or the end of it after a slash. */
bool final_metrics_matches(const char *name, const char *wanted);

/* The last two parts of the name, which tell one metric from another. Each attempt of Trainer
 * writes eval/loss into a run's folder of its own. */
const char *final_metrics_short_name(const char *name);

/* Gives the metric of that name, or else the one that matches, or else NULL. Of the same metric
 * from several hosts or runs it takes the latest. Fails if different metrics match. Pure. */
bool final_metrics_find(const struct final_metrics *finals, const char *wanted,
                        const struct final_metric **ret_metric, struct error *err);
