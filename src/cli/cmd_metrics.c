#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/map.h"
#include "base/str.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/compare.h"
#include "cli/show_metrics.h"
#include "cli/target.h"
#include "db/metrics.h"
#include "formats/metric_csv.h"
#include "job/status/final_metrics.h"
#include "job/status/trial_list.h"
#include "spec/request.h"

/* The files are read twice, to learn what they hold and to show it, so that no point is kept. */
struct view {
    const struct job *job;
    const char *host; /* NULL for all */
    bool is_one_of_several;
    /* NULL for people. */
    void (*print)(const char *job, const char *host, const struct metric_point *point);
    struct plot_style style;
    struct map by_key;                   /* owns the series */
    VEC(struct shown_series *) numbered; /* by the reader in hand; NULL for one that is left out */
    VEC(struct shown_series *) sorted;
    int64_t start_ms;
};

static void series_free(void *data)
{
    struct shown_series *series = data;
    plot_done(&series->plot);
    free(series->name);
    free(series);
}

static void view_done(struct view *view)
{
    map_done_with(&view->by_key, series_free);
    free(view->numbered.items);
    free(view->sorted.items);
}

/* A running job's series need not get the same numbers in both readings. */
static struct shown_series *find_series(struct view *view, size_t number, size_t host,
                                        const struct metric_point *point, bool add)
{
    if (number == view->numbered.len) {
        const char *host_name = view->job->spec->hosts.items[host];
        SCOPED(freep) char *key = xasprintf("%zu %u %s", host, point->source, point->name);
        if (add && !map_has(&view->by_key, key) && (!view->host || str_eq(view->host, host_name))) {
            struct shown_series *series = xmalloc(sizeof(*series));
            *series = (struct shown_series){
                .host = host_name, .source = point->source, .name = xstrdup(point->name)};
            map_put(&view->by_key, key, series);
            VEC_PUSH(&view->sorted, series);
        }
        VEC_PUSH(&view->numbered, map_get(&view->by_key, key));
    }
    return view->numbered.items[number];
}

static void survey(size_t number, size_t host, const struct metric_point *point, void *arg)
{
    struct view *view = arg;
    struct shown_series *series = find_series(view, number, host, point, true);
    if (series) {
        plot_survey(&series->plot, point);
    }
    if (point->step == METRIC_NO_STEP) {
        view->start_ms = MIN(view->start_ms, point->wall_ms);
    }
}

static void show(size_t number, size_t host, const struct metric_point *point, void *arg)
{
    struct view *view = arg;
    struct shown_series *series = find_series(view, number, host, point, false);
    if (series && series->chosen && view->print) {
        view->print(view->is_one_of_several ? view->job->spec->name : NULL, series->host, point);
    } else if (series && series->chosen) {
        plot_draw(&series->plot, &view->style, point);
    }
}

static bool read_all(struct view *view, metrics_visitor *visit, struct error *err)
{
    SCOPED(metrics_freep) struct metrics *metrics = metrics_open(view->job->dir, view->job->spec);
    view->numbered.len = 0;
    for (bool more = true; more && !ferror(stdout);) {
        if (!metrics_read(metrics, visit, view, &more, err)) {
            return false;
        }
    }
    return true;
}

static int compare_series(const void *left, const void *right)
{
    const struct shown_series *a = *(struct shown_series *const *)left;
    const struct shown_series *b = *(struct shown_series *const *)right;
    return (a->source == METRIC_SYSTEM) - (b->source == METRIC_SYSTEM) ?: (int)a->source - (int)b->source
               ?: strverscmp(a->name, b->name) ?: strverscmp(a->host, b->host);
}

static bool choose_by(struct view *view, const char *wanted,
                      bool (*matches)(const char *name, const char *wanted))
{
    bool any = false;
    VEC_EACH(series, &view->sorted) {
        if (matches((*series)->name, wanted)) {
            any = (*series)->chosen = true;
        }
    }
    return any;
}

static bool choose(struct view *view, const char *wanted, struct error *err)
{
    if (choose_by(view, wanted, str_eq) || choose_by(view, wanted, final_metrics_matches)) {
        return true;
    }
    SCOPED(strv_done) struct strv names = {0};
    VEC_EACH(series, &view->sorted) {
        strv_add_owned(&names, utf8_printable((*series)->name));
    }
    const char *name = view->job->spec->name;
    const char *near = names.len > 0 ? str_closest(wanted, (const char *const *)names.items) : NULL;
    error_set(err, ERROR_NOT_FOUND, "%s has no metric '%s'%s", name, wanted,
              state_has_ended(&view->job->state) ? "" : " yet");
    return near ? error_hint(err, "did you mean '%s'?", near)
                : error_hint(err,
                             "no job has that name either. 'spotter metrics %s' lists its metrics, "
                             "and 'spotter ls' the jobs",
                             name);
}

/* A definition from `spotter tune` may record "loss" as "val/loss". */
static bool has_points(const struct view *view, const char *definition)
{
    SCOPED(freep) char *end = xasprintf("/%s", definition);
    VEC_EACH(series, &view->sorted) {
        if ((*series)->source == METRIC_REGEX &&
            (str_eq((*series)->name, definition) || str_ends((*series)->name, end))) {
            return true;
        }
    }
    return false;
}

static void explain_what_is_missing(const struct view *view)
{
    const struct spec *spec = view->job->spec;
    const char *yet = state_has_ended(&view->job->state) ? "" : " yet";
    const json_t *definitions =
        request_get(spec->request, "AlgorithmSpecification.MetricDefinitions");
    for (size_t i = 0; i < json_array_size(definitions); i++) {
        const char *name = json_get_str(json_array_get(definitions, i), "Name");
        if (!has_points(view, name)) {
            SCOPED(freep) char *shown = utf8_printable(name);
            SCOPED(freep)
            char *regex = utf8_printable(json_get_str(json_array_get(definitions, i), "Regex"));
            log_info("%s has no points%s; its regex is %s", shown, yet, regex);
        }
    }
    bool has_own = view->sorted.len > 0 && view->sorted.items[0]->source != METRIC_SYSTEM;
    if (!has_own && json_array_size(definitions) == 0) {
        log_info("%s has no metrics from its script%s; write TensorBoard scalars, or run it with "
                 "--metric 'loss=loss: (\\S+)' to take them from its output",
                 spec->name, yet);
    }
}

/* The first loss, or else the first of the script's own metrics. */
static const struct shown_series *find_leading(const struct view *view)
{
    const struct shown_series *leading = NULL;
    VEC_EACH(item, &view->sorted) {
        const struct shown_series *series = *item;
        if (series->source != METRIC_SYSTEM && series->plot.count > 1 &&
            (!leading ||
             (strcasestr(series->name, "loss") && !strcasestr(leading->name, "loss")))) {
            leading = series;
        }
    }
    return leading;
}

static void show_overview(const struct view *view, bool with_hosts)
{
    const struct shown_series *leading = find_leading(view);
    if (leading) {
        show_metrics_chart(leading, with_hosts, &view->style);
        putchar('\n');
    }
    if (view->sorted.len > 0) {
        show_metrics_table(view->sorted.items, view->sorted.len, with_hosts, &view->style);
    }
    fflush(stdout);
    explain_what_is_missing(view);
}

static void show_charts(const struct view *view, bool with_hosts)
{
    const char *gap = "";
    VEC_EACH(series, &view->sorted) {
        if ((*series)->chosen) {
            fputs(TAKE_AND_SET(gap, "\n"), stdout);
            show_metrics_chart(*series, with_hosts, &view->style);
        }
    }
}

/* Of several jobs, some may lack a metric that is wanted. */
static bool show_metrics(struct view *view, const struct strv *wanted, struct error *err)
{
    if (!read_all(view, survey, err)) {
        return false;
    }
    VEC_SORT(&view->sorted, compare_series);
    bool all = wanted->len == 0;
    VEC_EACH(series, &view->sorted) {
        (*series)->chosen = all;
    }
    VEC_EACH(name, wanted) {
        if (!choose(view, *name, err) && !view->is_one_of_several) {
            return false;
        }
    }
    view->style = show_metrics_style(view->start_ms);
    if (view->print == show_metrics_csv && !view->is_one_of_several) {
        fputs(METRIC_CSV_HEADER, stdout);
    }
    if (!read_all(view, show, err)) {
        return false;
    }
    if (!view->print) {
        (all ? show_overview : show_charts)(view, !view->host && view->job->spec->hosts.len > 1);
    }
    return true;
}

static bool has_metric(const struct job *job, const char *wanted)
{
    SCOPED(final_metrics_done) struct final_metrics finals = {0};
    struct error told_later;
    final_metrics_read(&finals, job, NULL, &told_later);
    VEC_EACH(metric, &finals.all) {
        if (final_metrics_matches(metric->name, wanted)) {
            return true;
        }
    }
    return false;
}

/* A word after the first is a job's name, unless the first job has such a metric. */
static bool sort_operands(const struct strv *operands, struct targets *targets, struct strv *wanted,
                          struct error *err)
{
    if (!targets_add(targets, operands->items[0], err)) {
        return false;
    }
    for (size_t i = 1; i < operands->len; i++) {
        const char *word = operands->items[i];
        SCOPED(job_done) struct job job = {0};
        bool is_job = job_load(&job, targets->db, word, err) || err->kind != ERROR_NOT_FOUND;
        if (!is_job || has_metric(targets->jobs.items, word)) {
            strv_add(wanted, word);
        } else if (!targets_add(targets, word, err)) {
            return false;
        }
    }
    VEC_EACH(job, &targets->jobs) {
        if (!trial_list_take_best(job, err)) {
            return false;
        }
    }
    return true;
}

static bool check_several(const struct targets *targets, const struct strv *wanted,
                          struct error *err)
{
    VEC_EACH(name, wanted) {
        bool is_known = false;
        VEC_EACH(job, &targets->jobs) {
            is_known = is_known || has_metric(job, *name);
        }
        if (!is_known) {
            return error_set(err, ERROR_NOT_FOUND,
                             "'%s' is no job, and no metric of these jobs; 'spotter metrics %s' "
                             "lists what that job has",
                             *name, targets->jobs.items->spec->name);
        }
    }
    return true;
}

static bool show_jobs(const struct targets *targets, const struct strv *wanted, struct view how,
                      struct error *err)
{
    how.is_one_of_several = targets->jobs.len > 1;
    if (how.is_one_of_several && !check_several(targets, wanted, err)) {
        return false;
    }
    if (how.is_one_of_several && !how.print) {
        return compare_jobs(targets, wanted, how.host, err);
    }
    if (how.is_one_of_several && how.print == show_metrics_csv) {
        fputs("Job," METRIC_CSV_HEADER, stdout);
    }
    VEC_EACH(job, &targets->jobs) {
        SCOPED(view_done) struct view view = how;
        view.job = job;
        if (!show_metrics(&view, wanted, err)) {
            return false;
        }
    }
    return true;
}

int cmd_metrics(int argc, char **argv)
{
    bool csv = false;
    bool json = false;
    const char *host = NULL;
    const struct cli_option options[] = {
        {"host", 0, "HOST", "only this host's, such as algo-2", .text = &host},
        {"csv", .help = "print every point as a row", .flag = &csv},
        {"json", .help = "print every point as an object, one a line", .flag = &json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "metrics",
        .usage = "[OPTION...] NAME... [METRIC...]",
        .about =
            "Lists a job's metrics and plots its loss, or plots each METRIC: a name, the part\n"
            "after its last slash, or a pattern such as 'val*'. They come from 'run --metric',\n"
            "from TensorBoard's event files, and from each host's CPUs, memory, disk and GPUs.\n"
            "Several jobs share each plot, above a table of their final values.",
        .examples = "spotter metrics baseline\n"
                    "spotter metrics baseline loss 'GPU*'\n"
                    "spotter metrics small large val_loss\n"
                    "spotter metrics --csv baseline > baseline.csv",
        .options = options,
        .min_operands = 1,
        .max_operands = SIZE_MAX,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    struct error err;
    if (csv && json) {
        error_set(&err, ERROR_INVALID, "give either --csv or --json");
        return cli_refuse(&err);
    }
    SCOPED(targets_done) struct targets targets = {0};
    SCOPED(strv_done) struct strv wanted = {0};
    if (!sort_operands(&operands, &targets, &wanted, &err)) {
        return err.kind == ERROR_NOT_FOUND ? cli_refuse(&err) : cli_fail(&err);
    }
    VEC_EACH(job, &targets.jobs) {
        if (!target_check_host(&(struct target){.job = *job}, host, &err)) {
            return cli_refuse(&err);
        }
    }
    struct view how = {.host = host, .start_ms = NEVER_MS};
    how.print = csv ? show_metrics_csv : json ? show_metrics_json : NULL;
    if (!show_jobs(&targets, &wanted, how, &err)) {
        return err.kind == ERROR_NOT_FOUND ? cli_refuse(&err) : cli_fail(&err);
    }
    if ((fflush(stdout) != 0 || ferror(stdout)) && errno != EPIPE) {
        error_errno(&err, errno, "write to stdout");
        return cli_fail(&err);
    }
    return EXIT_SUCCESS;
}
