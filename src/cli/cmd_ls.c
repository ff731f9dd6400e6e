#include <limits.h>
#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/map.h"
#include "base/path.h"
#include "base/str.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plot.h"
#include "cli/printer.h"
#include "cli/show_parameters.h"
#include "job/status/describe.h"
#include "job/status/final_metrics.h"
#include "job/status/job_filter.h"
#include "job/status/job_labels.h"
#include "job/status/last_metrics.h"
#include "observe/text/metric_goal.h"

/* Room at the end of a row for a note such as "Training". A longer one is rare, and may wrap. */
enum { NOTE_COLUMNS = 10 };

/* Only this much is kept of each job, since there may be thousands. */
struct row {
    int64_t id;
    char *name;
    enum job_status status;
    int64_t created_ms;
    int64_t duration_ms;
    char *notes;
    bool is_troubled;
    json_t *labels;
    json_t *summary; /* for --json */
    bool has_value;  /* of the metric to sort by */
    double value;
};

struct listing {
    struct job_filter filter;
    const char *sort;
    bool reverse;
    bool json;

    int64_t now_ms;
    VEC(struct row) rows;
    char *sort_name;         /* in full, as the first job that has it calls it */
    struct map metric_names; /* of the jobs that lack it */
};

static void listing_done(struct listing *listing)
{
    VEC_EACH(row, &listing->rows) {
        free(row->name);
        free(row->notes);
        json_decref(row->labels);
        json_decref(row->summary);
    }
    free(listing->rows.items);
    free(listing->sort_name);
    map_done(&listing->metric_names);
    job_filter_done(&listing->filter);
}

static void add_notes(struct row *row, const struct job *job, const json_t *troubles)
{
    SCOPED(strv_done) struct strv notes = {0};
    const struct job_kind *kind = job->spec->kind;
    const char *phase = describe_phase(job->spec, state_current(&job->state));
    if (kind != &job_kind_training && !str_eq(phase, kind->phase)) {
        strv_addf(&notes, "%s job", kind->name);
    }
    if (job->spec->hosts.len > 1) {
        strv_addf(&notes, "%zu hosts", job->spec->hosts.len);
    }
    bool is_frozen = json_get_bool(troubles, "Frozen");
    bool is_stuck = is_frozen || json_get_bool(troubles, "Stalled");
    if (is_stuck) {
        strv_add(&notes, is_frozen ? "Frozen" : "Stalled");
    } else if (!state_has_ended(&job->state)) {
        strv_add(&notes, phase);
    }
    if (json_object_get(job->state.fields, FIELD_UNHEARD)) {
        strv_add(&notes, "(old: the store cannot be read)");
    }
    int64_t lag_ms = json_get_ms(troubles, "LagSeconds");
    if (lag_ms > 0) {
        strv_addf(&notes, "checkpoints lag %s", units_time(lag_ms).text);
    }
    if (json_get_bool(troubles, "NaN")) {
        strv_add(&notes, "NaN");
    }
    row->notes = strv_join(&notes, "  ");
    row->is_troubled = is_stuck || lag_ms > 0 || json_get_bool(troubles, "NaN");
}

static bool find_sort_value(struct listing *listing, const struct job *job, struct row *row,
                            struct error *err)
{
    SCOPED(final_metrics_done) struct final_metrics finals = {0};
    const struct final_metric *metric = NULL;
    bool is_complete = final_metrics_from_state(&finals, &job->state);
    if (!final_metrics_find(&finals, listing->sort, &metric, err)) {
        return false;
    }
    if (!is_complete && !(metric && str_eq(metric->name, listing->sort))) {
        final_metrics_done(&finals);
        if (!final_metrics_read(&finals, job, NULL, err) ||
            !final_metrics_find(&finals, listing->sort, &metric, err)) {
            return false;
        }
    }
    if (metric) {
        row->has_value = true;
        row->value = metric->value;
        listing->sort_name = listing->sort_name ?: xstrdup(metric->name);
    }
    for (size_t i = 0; !listing->sort_name && i < finals.all.len; i++) {
        map_put(&listing->metric_names, path_base(finals.all.items[i].name), NULL);
    }
    return true;
}

static json_t *summarise(const struct listing *listing, const struct job *job,
                         const struct row *row, json_t *ours)
{
    SCOPED(final_metrics_done) struct final_metrics finals = {0};
    final_metrics_from_state(&finals, &job->state);
    json_object_update(ours, row->labels);
    json_set_str(ours, "Kind", job->spec->kind->name);
    json_set_str(ours, "Parent", job->spec->parent);
    json_t *metrics = json_ensure_object(ours, "Metrics");
    VEC_EACH(metric, &finals.all) {
        json_object_set_new(metrics, metric->name, last_metrics_number(metric->value));
    }
    if (listing->sort) {
        json_object_set_new(ours, "SortValue",
                            row->has_value ? last_metrics_number(row->value) : json_null());
    }
    json_t *summary = describe_summary(job);
    json_object_set(summary, "Spotter", ours);
    return summary;
}

static bool add_row(struct listing *listing, const struct job *job, const json_t *tags,
                    struct error *err)
{
    struct row row = {.id = job->id,
                      .status = job->state.status,
                      .created_ms = job->state.created_ms,
                      .duration_ms = describe_duration_ms(job, clock_wall_ms())};
    if (listing->sort && !find_sort_value(listing, job, &row, err)) {
        return error_wrap(err, "sort %s", job->spec->name);
    }
    SCOPED_JSON json_t *troubles = describe_troubles(&job->state, clock_wall_ms());
    add_notes(&row, job, troubles);
    row.name = xstrdup(job->spec->name);
    row.labels = job_labels(job->spec, tags, true);
    row.summary = listing->json ? summarise(listing, job, &row, troubles) : NULL;
    VEC_PUSH(&listing->rows, row);
    return true;
}

/* A job that cannot be read is named, sets the exit code, and hides no other. */
static bool gather(struct listing *listing, struct db *db, const struct strv *names, int *exit_code,
                   struct error *err)
{
    VEC_EACH(name, names) {
        SCOPED(job_done) struct job job = {0};
        SCOPED_JSON json_t *tags = NULL;
        if (!job_filter_takes_name(&listing->filter, *name)) {
            continue;
        }
        if (!job_load(&job, db, *name, err) || !db_read_tags(db, job.id, &tags, err)) {
            *exit_code = err->kind == ERROR_NOT_FOUND ? *exit_code : cli_fail(err);
        } else if (job_filter_takes_state(&listing->filter, &job.state) &&
                   job_filter_takes_tags(&listing->filter, tags) &&
                   !add_row(listing, &job, tags, err)) {
            return false;
        }
    }
    return true;
}

static int compare_rows(const void *left, const void *right, void *goal)
{
    const struct row *a = left;
    const struct row *b = right;
    int order = b->has_value - a->has_value;
    order = order ?: metric_goal_compare(*(enum metric_goal *)goal, a->value, b->value);
    return order ?: (a->id < b->id) - (a->id > b->id);
}

static bool refuse_metric(const struct listing *listing, struct error *err)
{
    SCOPED(strv_done) struct strv names = {0};
    MAP_EACH(entry, &listing->metric_names) {
        strv_add_owned(&names, utf8_printable(entry->key));
    }
    const char *near =
        names.len > 0 ? str_closest(listing->sort, (const char *const *)names.items) : NULL;
    error_set(err, ERROR_INVALID, "none of these jobs has a metric '%s'", listing->sort);
    return near ? error_hint(err, "did you mean '%s'?", near)
                : error_hint(err, "'spotter metrics %s' lists what that job has",
                             listing->rows.items->name);
}

static bool sort_rows(struct listing *listing, struct error *err)
{
    if (!listing->sort_name) {
        return refuse_metric(listing, err);
    }
    enum metric_goal goal = metric_goal_of(listing->sort_name);
    if (goal == METRIC_GOAL_UNKNOWN && !listing->reverse) {
        log_info("the lowest %s comes first; if higher is better, add --reverse", listing->sort);
    }
    if (listing->reverse) {
        goal = goal == METRIC_GOAL_HIGHEST ? METRIC_GOAL_LOWEST : METRIC_GOAL_HIGHEST;
    }
    qsort_r(listing->rows.items, listing->rows.len, sizeof(struct row), compare_rows, &goal);
    return true;
}

static void add_own_columns(struct table *table, const struct listing *listing, bool is_live)
{
    table_add_column(table, "NAME", false);
    VEC_EACH(row, &listing->rows) {
        table_add(table, COLOUR_NONE, row->name);
    }
    table_add_column(table, "STATUS", false);
    VEC_EACH(row, &listing->rows) {
        table_add(table, terminal_status_colour(row->status), state_status_name(row->status));
    }
    table_add_column(table, "STARTED", is_live);
    VEC_EACH(row, &listing->rows) {
        int64_t age_ms = MAX(listing->now_ms - row->created_ms, SECOND_MS);
        int64_t unit_ms = age_ms < MINUTE_MS ? SECOND_MS
                          : age_ms < HOUR_MS ? MINUTE_MS
                          : age_ms < DAY_MS  ? HOUR_MS
                                             : DAY_MS;
        SCOPED(freep) char *age = xasprintf("%s ago", units_time(age_ms - age_ms % unit_ms).text);
        table_add(table, COLOUR_NONE, is_live ? age : units_date(row->created_ms).text);
    }
    table_add_column(table, "TIME", true);
    VEC_EACH(row, &listing->rows) {
        table_add(table, COLOUR_NONE, units_time(row->duration_ms).text);
    }
}

static void add_metric_column(struct table *table, const struct listing *listing)
{
    table_add_column(table, listing->sort, true);
    VEC_EACH(row, &listing->rows) {
        enum colour colour = isfinite(row->value) ? COLOUR_NONE : COLOUR_RED;
        table_add(table, row->has_value ? colour : COLOUR_DIM,
                  row->has_value ? plot_number(row->value).text : "-");
    }
}

static void print_table(const struct listing *listing)
{
    bool is_live = terminal_is_live(stdout);
    SCOPED(table_done) struct table table = {0};
    add_own_columns(&table, listing, is_live);
    if (listing->sort) {
        add_metric_column(&table, listing);
    }
    SCOPED_JSON json_t *parameters = json_array();
    int note_columns = 0;
    VEC_EACH(row, &listing->rows) {
        json_array_append(parameters, json_object_get(row->labels, "Parameters"));
        note_columns = *row->notes ? NOTE_COLUMNS : note_columns;
    }
    SCOPED(strv_done) struct strv left_out = {0};
    int room = is_live ? terminal_width(stdout) - note_columns : INT_MAX;
    show_parameters_add(&table, parameters, room, &left_out);
    table_add_column(&table, "", false);
    VEC_EACH(row, &listing->rows) {
        table_add(&table, row->is_troubled ? COLOUR_YELLOW : COLOUR_NONE, row->notes);
    }
    table_print(&table);
    show_parameters_tell_left_out(&left_out, "list fewer jobs, or use --json");
}

static void print_json(const struct listing *listing)
{
    json_t *summaries = json_array();
    VEC_EACH(row, &listing->rows) {
        json_array_append(summaries, row->summary);
    }
    printer_json(json_pack("{so}", "TrainingJobSummaries", summaries));
}

static int list(struct listing *listing)
{
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    if (!db_open(&db, &err) || !db_names(db, &names, &err)) {
        return cli_fail(&err);
    }
    int exit_code = EXIT_SUCCESS;
    if (!gather(listing, db, &names, &exit_code, &err) ||
        (listing->sort && listing->rows.len > 0 && !sort_rows(listing, &err))) {
        return err.kind == ERROR_INVALID ? cli_refuse(&err) : cli_fail(&err);
    }
    if (listing->json) {
        print_json(listing);
    } else if (listing->rows.len > 0) {
        print_table(listing);
    } else if (names.len == 0) {
        log_info("there are no jobs; start one with 'spotter run train.py'");
    } else if (exit_code == EXIT_SUCCESS) {
        log_info("no job matches; 'spotter ls' lists them all");
    }
    return exit_code;
}

int cmd_ls(int argc, char **argv)
{
    SCOPED(listing_done) struct listing listing = {.now_ms = clock_wall_ms()};
    SCOPED(strv_done) struct strv statuses = {0};
    const struct cli_option options[] = {
        {"status", 0, "STATUS", "running, queued, stalled, completed, failed or stopped",
         .list = &statuses},
        {"tag", 0, "KEY=VALUE", "only jobs with this tag; may be repeated",
         .list = &listing.filter.tags},
        {"sort", 0, "METRIC", "by its last value, best first", .text = &listing.sort},
        {"reverse", 'r', .help = "with --sort, take the other end for the best",
         .flag = &listing.reverse},
        {"json", .help = "print the answer to ListTrainingJobs", .flag = &listing.json},
        {0},
    };
    const struct cli_syntax syntax = {
        .command = "ls",
        .usage = "[OPTION...] [PATTERN]",
        .about = "Lists the jobs, newest first, with the parameters in which they differ. PATTERN\n"
                 "is a part of the name, or a pattern such as 'sweep-*'. The best value of a\n"
                 "metric is the lowest for a loss, and the highest for an accuracy.",
        .examples = "spotter ls --status running\n"
                    "spotter ls --tag study=lr --sort val_loss\n"
                    "spotter ls --json | jq -r '.TrainingJobSummaries[].TrainingJobName'",
        .options = options,
        .max_operands = 1,
    };
    SCOPED(strv_done) struct strv operands = {0};
    int exit_code;
    if (!cli_parse(&syntax, argc, argv, &operands, &exit_code)) {
        return exit_code;
    }
    listing.filter.pattern = operands.len > 0 ? operands.items[0] : NULL;
    struct error err;
    VEC_EACH(status, &statuses) {
        if (!job_filter_add_statuses(&listing.filter, *status, &err)) {
            return cli_refuse(&err);
        }
    }
    if (listing.reverse && !listing.sort) {
        error_set(&err, ERROR_INVALID, "--reverse needs --sort METRIC");
        return cli_refuse(&err);
    }
    return list(&listing);
}
