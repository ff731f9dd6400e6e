/* show_metrics: prints a job's metrics on stdout, for people and for programs. */
#pragma once

#include "cli/plot.h"

struct shown_series {
    const char *host;
    enum metric_source source;
    char *name;
    bool chosen;
    struct plot plot;
};

/* What stdout can show. */
struct plot_style show_metrics_style(int64_t start_ms);

/* A row for each series, with a small picture if there is room. */
void show_metrics_table(struct shown_series *const *series, size_t count, bool with_hosts,
                        const struct plot_style *style);
void show_metrics_chart(const struct shown_series *series, bool with_host,
                        const struct plot_style *style);

/* One line each. `job` is NULL unless the lines are of several. */
void show_metrics_csv(const char *job, const char *host, const struct metric_point *point);
void show_metrics_json(const char *job, const char *host, const struct metric_point *point);
