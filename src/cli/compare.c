#include "cli/compare.h"

#include <limits.h>
#include <math.h>
#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "base/utf8.h"
#include "cli/show_metrics.h"
#include "cli/show_parameters.h"
#include "db/metrics.h"
#include "job/status/final_metrics.h"
#include "job/status/job_labels.h"
#include "observe/text/loss_name.h"
#include "observe/text/metric_goal.h"

enum { MAX_UNASKED_COLUMNS = 8 };

static const enum colour line_colours[] = {COLOUR_GREEN, COLOUR_CYAN, COLOUR_MAGENTA, COLOUR_YELLOW,
                                           COLOUR_BLUE};

struct entrant {
    const struct job *job;
    struct final_metrics finals;
    const struct final_metric *ranked; /* its value of the first metric, or NULL */
};

struct comparison {
    VEC(struct entrant) entrants;
    struct strv metrics; /* names by which final_metrics_find finds each in every job */
};

static void comparison_done(struct comparison *comparison)
{
    VEC_EACH(entrant, &comparison->entrants) {
        final_metrics_done(&entrant->finals);
    }
    free(comparison->entrants.items);
    strv_done(&comparison->metrics);
}

static const struct final_metric *find(const struct entrant *entrant, const char *name)
{
    const struct final_metric *metric = NULL;
    struct error ambiguous;
    final_metrics_find(&entrant->finals, name, &metric, &ambiguous);
    return metric;
}

/* The metric in the first job that has it. */
static const struct final_metric *find_any(const struct comparison *comparison, const char *name)
{
    const struct final_metric *metric = NULL;
    for (size_t i = 0; !metric && i < comparison->entrants.len; i++) {
        metric = find(&comparison->entrants.items[i], name);
    }
    return metric;
}

static enum metric_goal goal_of(const struct comparison *comparison, const char *name)
{
    return metric_goal_of(find_any(comparison, name)->name);
}

static size_t count_holders(const struct comparison *comparison, const char *name)
{
    size_t count = 0;
    VEC_EACH(entrant, &comparison->entrants) {
        count += find(entrant, name) != NULL;
    }
    return count;
}

/* Jobs may have one metric in runs' folders of different names. Returns the longest end of the name
 * that finds it in the most jobs. */
static const char *shared_name(const struct comparison *comparison, const struct entrant *owner,
                               const struct final_metric *metric)
{
    const char *best = metric->name;
    size_t most = count_holders(comparison, best);
    for (const char *end = best; most < comparison->entrants.len && (end = strchr(end, '/'));) {
        size_t count = find(owner, ++end) ? count_holders(comparison, end) : 0;
        best = count > most ? end : best;
        most = MAX(most, count);
    }
    return best;
}

static bool is_chosen(const struct comparison *comparison, const struct entrant *entrant,
                      const struct final_metric *metric)
{
    VEC_EACH(name, &comparison->metrics) {
        const struct final_metric *found = find(entrant, *name);
        if (found && str_eq(found->name, metric->name)) {
            return true;
        }
    }
    return false;
}

/* Adds the metrics that `wanted` matches, or for NULL the scripts' own. */
static void choose(struct comparison *comparison, const char *wanted)
{
    VEC_EACH(entrant, &comparison->entrants) {
        const struct final_metric *named = wanted ? find(entrant, wanted) : NULL;
        bool is_one = named && !strpbrk(wanted, "*?[");
        VEC_EACH(metric, &entrant->finals.all) {
            bool matches = is_one   ? metric == named
                           : wanted ? final_metrics_matches(metric->name, wanted)
                                    : metric->source != METRIC_SYSTEM;
            if (!matches || is_chosen(comparison, entrant, metric)) {
                continue;
            }
            const char *name = is_one ? wanted : shared_name(comparison, entrant, metric);
            if (!strv_has(&comparison->metrics, name)) {
                strv_add(&comparison->metrics, name);
            }
        }
    }
}

/* The order of the metrics that the user has not named: losses, validation's first, then the others
 * that have a better side. */
static int interest_in(const struct final_metric *metric)
{
    SCOPED(loss_name_done) struct loss_name meaning;
    loss_name_init(&meaning, metric->name);
    return 4 * (metric_goal_of(metric->name) != METRIC_GOAL_UNKNOWN) +
           (meaning.is_loss && metric->count > 1 ? 2 + meaning.is_validation : 0);
}

static int most_interesting_first(const void *left, const void *right, void *comparison)
{
    const char *a = *(char *const *)left;
    const char *b = *(char *const *)right;
    return interest_in(find_any(comparison, b)) - interest_in(find_any(comparison, a))
               ?: strverscmp(a, b);
}

static int best_first(const void *left, const void *right, void *goal)
{
    const struct entrant *a = left;
    const struct entrant *b = right;
    int order = a->ranked && b->ranked ? metric_goal_compare(*(enum metric_goal *)goal,
                                                             a->ranked->value, b->ranked->value)
                                       : !a->ranked - !b->ranked;
    return order ?: (a->job > b->job) - (a->job < b->job);
}

static void rank(struct comparison *comparison)
{
    const char *name = comparison->metrics.items[0];
    enum metric_goal goal = goal_of(comparison, name);
    VEC_EACH(entrant, &comparison->entrants) {
        entrant->ranked = find(entrant, name);
    }
    if (goal != METRIC_GOAL_UNKNOWN) {
        qsort_r(comparison->entrants.items, comparison->entrants.len, sizeof(struct entrant),
                best_first, &goal);
    }
}

/* Carries one job's series to the plot. Jobs ran at different times and speeds, so points without
 * steps are placed by their number. */
struct tracer {
    struct plot *plot;
    const struct plot_style *style; /* NULL during the survey */
    const struct final_metric *metric;
    size_t count;
};

static void trace_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    (void)series;
    struct tracer *tracer = arg;
    const struct final_metric *metric = tracer->metric;
    if (host != metric->host || point->source != metric->source ||
        !str_eq(point->name, metric->name) || tracer->count == metric->count) {
        return;
    }
    struct metric_point placed = *point;
    tracer->count++;
    placed.attempt = 1;
    placed.step = tracer->plot->counts_points ? (int64_t)tracer->count : point->step;
    if (tracer->style) {
        plot_draw(tracer->plot, tracer->style, &placed);
    } else {
        plot_survey(tracer->plot, &placed);
    }
}

/* The best line is drawn last, so that it lies on top. */
static bool trace_all(const struct comparison *comparison, const char *name, struct plot *plot,
                      const struct plot_style *style, struct error *err)
{
    for (size_t i = MIN(comparison->entrants.len, PLOT_MAX_LINES); i-- > 0;) {
        const struct entrant *entrant = &comparison->entrants.items[i];
        struct tracer tracer = {plot, style, .metric = find(entrant, name)};
        SCOPED(metrics_freep)
        struct metrics *metrics = metrics_open(entrant->job->dir, entrant->job->spec);
        plot_begin_line(plot, i);
        for (bool more = tracer.metric != NULL; more;) {
            if (!metrics_read(metrics, trace_point, &tracer, &more, err)) {
                return false;
            }
        }
    }
    return true;
}

static enum colour colour_of_line(size_t number)
{
    return number < PLOT_MAX_LINES ? line_colours[number % ARRAY_LEN(line_colours)] : COLOUR_NONE;
}

static bool show_plot(const struct comparison *comparison, const char *name, struct error *err)
{
    struct plot_style style = show_metrics_style(0);
    style.numbers_lines =
        style.ascii || !*style.plain || comparison->entrants.len > ARRAY_LEN(line_colours);
    SCOPED(plot_done) struct plot plot = {0};
    bool has_line = false;
    for (size_t i = 0; i < MIN(comparison->entrants.len, PLOT_MAX_LINES); i++) {
        const struct final_metric *metric = find(&comparison->entrants.items[i], name);
        style.lines[i] = terminal_colour(stdout, colour_of_line(i));
        plot.counts_points |= metric && !metric->has_steps;
        has_line |= metric && metric->count > 1;
    }
    if (!has_line) {
        return true;
    }
    if (!trace_all(comparison, name, &plot, NULL, err) ||
        !trace_all(comparison, name, &plot, &style, err)) {
        return false;
    }
    SCOPED(buf_done) struct buf chart = {0};
    SCOPED(freep) char *title = utf8_printable(name);
    plot_add_chart(&plot, &chart);
    printf("%s\n%s\n", title, buf_str(&chart));
    return true;
}

static void add_metric_column(struct table *table, const struct comparison *comparison,
                              const char *name)
{
    enum metric_goal goal = goal_of(comparison, name);
    double best = NAN;
    VEC_EACH(entrant, &comparison->entrants) {
        const struct final_metric *metric = find(entrant, name);
        best = metric && metric_goal_compare(goal, metric->value, best) < 0 ? metric->value : best;
    }
    table_add_column(table, name, true);
    VEC_EACH(entrant, &comparison->entrants) {
        const struct final_metric *metric = find(entrant, name);
        bool is_best = metric && goal != METRIC_GOAL_UNKNOWN && metric->value == best;
        SCOPED(freep)
        char *text =
            xasprintf("%s%s", is_best ? "*" : "", metric ? plot_number(metric->value).text : "-");
        table_add(table, is_best ? COLOUR_GREEN : metric ? COLOUR_NONE : COLOUR_DIM, text);
    }
}

static void add_job_columns(struct table *table, const struct comparison *comparison)
{
    table_add_column(table, "#", true);
    for (size_t i = 0; i < comparison->entrants.len; i++) {
        SCOPED(freep) char *number = xasprintf("%zu", i + 1);
        table_add(table, colour_of_line(i), number);
    }
    table_add_column(table, "NAME", false);
    for (size_t i = 0; i < comparison->entrants.len; i++) {
        table_add(table, colour_of_line(i), comparison->entrants.items[i].job->spec->name);
    }
    table_add_column(table, "STATUS", false);
    VEC_EACH(entrant, &comparison->entrants) {
        table_add(table, COLOUR_NONE, state_status_name(entrant->job->state.status));
    }
}

/* The first `plotted` metrics are always there. The others leave some room for parameters. */
static void show_table(const struct comparison *comparison, size_t plotted)
{
    const struct strv *metrics = &comparison->metrics;
    int room = terminal_is_live(stdout) ? terminal_width(stdout) : INT_MAX;
    SCOPED(table_done) struct table table = {0};
    SCOPED(strv_done) struct strv left_out = {0};
    add_job_columns(&table, comparison);
    SCOPED_JSON json_t *parameters = json_array();
    VEC_EACH(entrant, &comparison->entrants) {
        SCOPED_JSON json_t *labels = job_labels(entrant->job->spec, NULL, true);
        json_array_append(parameters, json_object_get(labels, "Parameters"));
    }
    for (size_t i = 0; i < metrics->len; i++) {
        bool is_wanted = i < MAX(plotted, MAX_UNASKED_COLUMNS);
        if (is_wanted) {
            add_metric_column(&table, comparison, metrics->items[i]);
        }
        if (!is_wanted || (i >= plotted && !table_keep_if_fits(&table, room / 4 * 3))) {
            strv_add(&left_out, metrics->items[i]);
        }
    }
    show_parameters_add(&table, parameters, room, &left_out);
    table_print(&table);
    show_parameters_tell_left_out(&left_out, "name the metrics that you want");
    if (comparison->entrants.len > PLOT_MAX_LINES) {
        log_info("only the first %d jobs are plotted", PLOT_MAX_LINES);
    }
}

bool compare_jobs(const struct targets *targets, const struct strv *wanted, const char *host,
                  struct error *err)
{
    SCOPED(comparison_done) struct comparison comparison = {0};
    VEC_EACH(job, &targets->jobs) {
        struct entrant entrant = {.job = job};
        if (!final_metrics_read(&entrant.finals, job, host, err)) {
            return false;
        }
        VEC_PUSH(&comparison.entrants, entrant);
    }
    VEC_EACH(name, wanted) {
        choose(&comparison, *name);
    }
    struct strv *metrics = &comparison.metrics;
    if (wanted->len == 0) {
        choose(&comparison, NULL);
    }
    if (metrics->len == 0) {
        log_info("these jobs have no metrics from their scripts; 'spotter metrics %s' tells how to "
                 "get some",
                 targets->jobs.items->spec->name);
        return true;
    }
    if (wanted->len == 0) {
        qsort_r(metrics->items, metrics->len, sizeof(char *), most_interesting_first, &comparison);
    }
    rank(&comparison);
    size_t plotted = wanted->len > 0 ? metrics->len : 1;
    for (size_t i = 0; i < plotted; i++) {
        if (!show_plot(&comparison, metrics->items[i], err)) {
            return false;
        }
    }
    show_table(&comparison, plotted);
    return true;
}
