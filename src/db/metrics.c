#include "db/metrics.h"

#include "spec/layout.h"

struct file {
    struct metricfile_reader *reader;
    VEC(size_t) series; /* the job's number for each of the file's */
};

struct metrics {
    VEC(struct file) files; /* one for each host */
    size_t turn;
    size_t series_count;
    metrics_visitor *visit;
    void *arg;
    bool has_gap;
};

struct metrics *metrics_open(const char *job_dir, const struct spec *spec)
{
    struct metrics *metrics = xcalloc(1, sizeof(*metrics));
    for (size_t host = 0; host < spec->hosts.len; host++) {
        SCOPED(freep) char *path = layout_metrics(job_dir, spec->hosts.items[host]);
        VEC_PUSH(&metrics->files, (struct file){.reader = metricfile_reader_new(path)});
    }
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics) {
        return;
    }
    VEC_EACH(file, &metrics->files) {
        metricfile_reader_free(file->reader);
        free(file->series.items);
    }
    free(metrics->files.items);
    free(metrics);
}

static void pass_on(size_t series, const struct metric_point *point, void *arg)
{
    struct metrics *metrics = arg;
    struct file *file = &metrics->files.items[metrics->turn];
    bool is_gap = point->source == METRIC_GAP;
    if (series == file->series.len) {
        VEC_PUSH(&file->series, is_gap ? 0 : metrics->series_count++);
    }
    if (is_gap) {
        metrics->has_gap = true;
    } else {
        metrics->visit(file->series.items[series], metrics->turn, point, metrics->arg);
    }
}

bool metrics_has_gap(const struct metrics *metrics)
{
    return metrics->has_gap;
}

bool metrics_read(struct metrics *metrics, metrics_visitor *visit, void *arg, bool *ret_more,
                  struct error *err)
{
    metrics->visit = visit;
    metrics->arg = arg;
    *ret_more = false;
    for (size_t tried = 0; tried < metrics->files.len && !*ret_more; tried++) {
        struct metricfile_reader *reader = metrics->files.items[metrics->turn].reader;
        bool ok = metricfile_read(reader, pass_on, metrics, ret_more, err);
        metrics->turn = (metrics->turn + 1) % metrics->files.len;
        if (!ok) {
            return false;
        }
    }
    return true;
}
