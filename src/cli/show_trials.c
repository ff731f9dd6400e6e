#include "cli/show_trials.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

#include "base/log.h"
#include "base/secrets.h"
#include "base/str.h"
#include "base/units.h"
#include "base/uri.h"
#include "base/utf8.h"
#include "cli/plot.h"
#include "cli/show_parameters.h"

#define ERASE_BELOW "\033[J"
#define WRAP_OFF "\033[?7l"
#define WRAP_ON "\033[?7h"

enum { LIVE_ROWS = 20, LINES_AROUND = 4, NOTE_CHARACTERS = 100 };

struct rows {
    VEC(const struct trial *) all;
};

static int compare_trials(const void *left, const void *right, void *sign)
{
    const struct trial *a = *(const struct trial *const *)left;
    const struct trial *b = *(const struct trial *const *)right;
    int order = trial_has_ended(a) - trial_has_ended(b);
    order = order ?: trial_beats(b, a, *(double *)sign) - trial_beats(a, b, *(double *)sign);
    return order ?: (a->number > b->number) - (a->number < b->number);
}

static const char *status_of(const struct trial *trial)
{
    return trial->status == JOB_IN_PROGRESS      ? trial->started_ms ? "Running" : STATE_QUEUED
           : trial->is_partial && !trial->reason ? "Stopped early"
                                                 : state_status_name(trial->status);
}

static void add_results(struct table *table, const struct rows *rows, const char *metric)
{
    bool has_steps = false;
    table_add_column(table, metric, true);
    VEC_EACH(row, &rows->all) {
        const struct curve_point *last = &(*row)->curve.last;
        enum colour colour = !isfinite(last->value)  ? COLOUR_RED
                             : trial_has_score(*row) ? COLOUR_NONE
                                                     : COLOUR_DIM;
        table_add(table, colour, last->step > 0 ? plot_number(last->value).text : "-");
        has_steps |= last->step > 1;
    }
    if (has_steps) {
        table_add_column(table, "STEPS", true);
    }
    for (size_t i = 0; has_steps && i < rows->all.len; i++) {
        SCOPED(freep) char *steps = xasprintf("%" PRId64, rows->all.items[i]->curve.last.step);
        table_add(table, COLOUR_NONE, steps);
    }
    table_add_column(table, "TIME", true);
    VEC_EACH(row, &rows->all) {
        int64_t spent_ms = ((*row)->ended_ms ?: clock_wall_ms()) - (*row)->started_ms;
        table_add(table, COLOUR_NONE, (*row)->started_ms ? units_time(MAX(spent_ms, 0)).text : "-");
    }
}

static void print_rows(const struct rows *rows, const char *metric)
{
    SCOPED(table_done) struct table table = {0};
    SCOPED_JSON json_t *values = json_array();
    table_add_column(&table, "TRIAL", false);
    VEC_EACH(row, &rows->all) {
        table_add(&table, COLOUR_NONE, (*row)->name);
        json_array_append_new(values, secrets_mask_json(NULL, (*row)->values));
    }
    table_add_column(&table, "STATUS", false);
    VEC_EACH(row, &rows->all) {
        table_add(&table, terminal_status_colour((*row)->status), status_of(*row));
    }
    add_results(&table, rows, metric);
    SCOPED(strv_done) struct strv left_out = {0};
    show_parameters_add(&table, values, terminal_is_live(stdout) ? terminal_width(stdout) : INT_MAX,
                        &left_out);
    table_add_column(&table, "", false);
    VEC_EACH(row, &rows->all) {
        const char *reason = (*row)->reason ?: "";
        reason = str_after(reason, "AlgorithmError: ") ?: reason;
        SCOPED(freep) char *note = xstrndup(reason, utf8_prefix(reason, NOTE_CHARACTERS));
        table_add(&table, COLOUR_YELLOW, note);
    }
    table_print(&table);
}

int show_trials(const struct trial_list *list, size_t most_rows)
{
    struct rows rows = {0};
    size_t ended = 0;
    size_t unscored = 0;
    VEC_EACH(trial, &list->trials.all) {
        VEC_PUSH(&rows.all, trial);
        ended += trial_has_ended(trial);
        unscored += trial_has_ended(trial) && !trial_has_score(trial);
    }
    size_t hidden = rows.all.len - MIN(rows.all.len, most_rows);
    if (rows.all.len > 0) {
        double sign = list->tuning.stop.sign;
        qsort_r(rows.all.items, rows.all.len, sizeof(*rows.all.items), compare_trials, &sign);
        rows.all.len -= hidden;
        print_rows(&rows, list->tuning.definitions.items->metric);
    }
    printf("%zu of %zu trials have ended", ended, list->tuning.max_trials);
    if (unscored > 0) {
        printf(", %zu without a result", unscored);
    }
    if (hidden > 0) {
        printf("; the last %zu in this order are not shown", hidden);
    }
    putchar('\n');
    fflush(stdout);
    free(rows.all.items);
    return (int)rows.all.len + (rows.all.len > 0) + 1;
}

/* No line may wrap, or the way back up would be wrong. */
void show_trials_draw(const struct trial_list *list)
{
    int room = MIN(terminal_height(stdout) - LINES_AROUND, LIVE_ROWS);
    fputs("\r" ERASE_BELOW WRAP_OFF "\n", stdout);
    int lines = show_trials(list, (size_t)MAX(room, 1));
    printf(WRAP_ON "\033[%dA", lines + 1);
    fflush(stdout);
}

void show_trials_erase(void)
{
    fputs("\r" ERASE_BELOW, stdout);
    fflush(stdout);
}

void show_trials_best(const struct job *job)
{
    SCOPED(trial_list_done) struct trial_list list = {0};
    SCOPED(job_done) struct job best = {0};
    struct error gone;
    const struct trial *trial = trial_list_read(&list, job, &gone)
                                    ? trials_best(&list.trials, list.tuning.stop.sign)
                                    : NULL;
    if (!trial) {
        return;
    }
    SCOPED(freep) char *values = trial_list_values(trial);
    log_info("  best trial   %s, with %s %g%s", trial->name,
             list.tuning.definitions.items[trial->definition].metric, trial->curve.last.value,
             trial->is_partial ? " when it was stopped" : "");
    log_info("  parameters   %s", values);
    if (!job_find(&best, job->db, trial->name, &gone)) {
        return;
    }
    SCOPED(freep) char *model = spec_model_uri(best.spec);
    if (job_has_model(&best)) {
        log_info("  model        %s", uri_display(model));
    }
    if (json_get_int(json_object_get(best.state.fields, FIELD_MIRROR), "LastCommitMs", 0) > 0) {
        log_info("  checkpoints  %s", uri_display(best.spec->checkpoints.uri));
    }
}
