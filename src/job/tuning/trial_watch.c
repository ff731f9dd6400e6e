#include "job/tuning/trial_watch.h"

#include <string.h>

#include "base/log.h"
#include "base/str.h"
#include "db/metrics.h"
#include "job/status/describe.h"
#include "job/status/final_metrics.h"

/* How well a series' name fits the objective's. The best fit counts. */
enum fit { FIT_NONE, FIT_LONGER, FIT_LONGER_PRINTED, FIT_EXACT, FIT_EXACT_PRINTED };

enum { STAND_INS_MAX = 8 };

struct trial_watch {
    struct job job;
    struct metrics *metrics;

    VEC(enum fit) fits; /* of each series */

    /* The series that is followed. */
    enum fit fit;
    size_t series;
    const char *name;
    int attempt;
    int rank;

    /* During a look. */
    struct trial *trial;
    const char *metric;
    int64_t last_step;
    bool has_news;
};

bool trial_watch_open(const struct job *tuner, const char *name, struct trial_watch **ret_watch,
                      struct error *err)
{
    SCOPED(trial_watch_freep) struct trial_watch *watch = xcalloc(1, sizeof(*watch));
    if (!job_find(&watch->job, tuner->db, name, err)) {
        return false;
    }
    if (watch->job.spec->parent_row != tuner->id) {
        return error_set(err, ERROR_NOT_FOUND, "%s is no trial of %s", name, tuner->spec->name);
    }
    watch->metrics = metrics_open(watch->job.dir, watch->job.spec);
    *ret_watch = TAKE(watch);
    return true;
}

void trial_watch_free(struct trial_watch *watch)
{
    if (watch) {
        metrics_free(watch->metrics);
        free(watch->fits.items);
        job_done(&watch->job);
        free(watch);
    }
}

const struct job *trial_watch_job(const struct trial_watch *watch)
{
    return &watch->job;
}

static enum fit fit_of(const struct metric_point *point, const char *metric)
{
    bool is_printed = point->source == METRIC_REGEX;
    if (str_eq(point->name, metric)) {
        return is_printed ? FIT_EXACT_PRINTED : FIT_EXACT;
    }
    if (is_printed) {
        SCOPED(freep) char *end = xasprintf("/%s", metric);
        return str_ends(point->name, end) ? FIT_LONGER_PRINTED : FIT_NONE;
    }
    return final_metrics_matches(point->name, metric) ? FIT_LONGER : FIT_NONE;
}

/* Whether the first is as "run/loss" is to "run/val/loss", and so has the exact tag in its run. */
static bool is_plainer(const char *name, const char *other)
{
    size_t folder = strrchr(name, '/') ? (size_t)(strrchr(name, '/') + 1 - name) : 0;
    return strncmp(name, other, folder) == 0 && strchr(other + folder, '/');
}

static const char *short_name(const char *name, enum fit fit)
{
    return fit == FIT_LONGER ? final_metrics_short_name(name) : name;
}

static void follow(struct trial_watch *watch, size_t series, const struct metric_point *point)
{
    watch->fit = watch->fits.items[series];
    watch->series = series;
    watch->name = point->name;
    watch->rank = point->rank;
    strv_done(&watch->trial->stand_ins);
    if (watch->fit < FIT_EXACT) {
        strv_add(&watch->trial->stand_ins, short_name(point->name, watch->fit));
    }
}

static void add_rival(struct trial_watch *watch, const char *name)
{
    struct trial *trial = watch->trial;
    if (strv_has(&trial->stand_ins, name) || trial->stand_ins.len >= STAND_INS_MAX) {
        return;
    }
    strv_add(&trial->stand_ins, name);
    trial_drop_curve(trial);
    watch->has_news = true;
    if (trial->number == 1 && trial->stand_ins.len == 2) {
        log_warning("trial 1 reports both '%s' and '%s'; the search will fail unless it also "
                    "reports a plain '%s'",
                    trial->stand_ins.items[0], name, watch->metric);
    }
}

/* Takes the point of a series that fits, and is not the one that is followed. */
static void weigh_series(struct trial_watch *watch, size_t series, const struct metric_point *point)
{
    enum fit fit = watch->fits.items[series];
    bool may_be_in_run = fit == FIT_LONGER && watch->fit == FIT_LONGER;
    if (fit > watch->fit || (may_be_in_run && is_plainer(point->name, watch->name))) {
        trial_drop_curve(watch->trial);
        follow(watch, series, point);
    } else if (may_be_in_run && point->attempt > watch->attempt &&
               watch->trial->stand_ins.len == 1) {
        /* After a retry, TensorBoard's values go on in a folder of another name. */
        follow(watch, series, point);
    } else if (may_be_in_run
                   ? point->attempt == watch->attempt && !is_plainer(watch->name, point->name)
                   : fit == FIT_LONGER_PRINTED && watch->fit == fit) {
        add_rival(watch, short_name(point->name, fit));
    }
}

/* Several hosts or ranks may report the same value, and only one is counted. */
static void take_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    (void)host;
    struct trial_watch *watch = arg;
    struct trial *trial = watch->trial;
    if (series == watch->fits.len) {
        VEC_PUSH(&watch->fits, fit_of(point, watch->metric));
    }
    if (watch->fits.items[series] == FIT_NONE) {
        return;
    }
    if (watch->fit == FIT_NONE || series != watch->series) {
        weigh_series(watch, series, point);
    }
    if (series != watch->series) {
        return;
    }
    watch->attempt = point->attempt;
    if (point->rank != watch->rank || trial->stand_ins.len > 1) {
        return;
    }
    watch->has_news = true;
    trial->has_overrun = trial->curve.last.step >= watch->last_step;
    if (!trial->has_overrun) {
        curve_add(&trial->curve, point->value);
    }
}

static void take_state(struct trial_watch *watch)
{
    const struct state *state = &watch->job.state;
    struct trial *trial = watch->trial;
    const char *trouble =
        json_get_str(json_object_get(state->fields, FIELD_STALL), "Summary")
            ?: json_get_str(json_object_get(state->fields, FIELD_FROZEN), "Summary");
    const char *ending = state_current(state)->message;
    const char *reason = !state_has_ended(state)                                          ? trouble
                         : state->status == JOB_COMPLETED || str_eq(ending, DESCRIBE_CUT) ? NULL
                                                                                          : ending;
    if (reason && !state_has_ended(state) && !trial->reason) {
        log_warning("trial %zu: %s", trial->number, reason);
    }
    int64_t started_ms = describe_start_ms(state);
    watch->has_news |=
        state_has_ended(state) || !str_eq(reason, trial->reason) || started_ms != trial->started_ms;
    str_assign(&trial->reason, reason);
    trial->status = state->status == JOB_IN_PROGRESS ? trial->status : state->status;
    trial->created_ms = state->created_ms;
    trial->started_ms = started_ms;
    trial->ended_ms = state->ended_ms;
    trial->is_partial =
        state->status == JOB_STOPPED && !trial->has_overrun &&
        !(str_ends(state_current(state)->status, "Exceeded") && state->model_stored);
}

/* The state is read first, so that a trial's end is never seen before its last value. */
bool trial_watch_look(struct trial_watch *watch, struct trial *trial, const char *metric,
                      int64_t last_step, bool *changed, struct error *err)
{
    watch->trial = trial;
    watch->metric = metric;
    watch->last_step = last_step;
    if (!job_refresh(&watch->job, err)) {
        return false;
    }
    for (bool more = true; more;) {
        if (!metrics_read(watch->metrics, take_point, watch, &more, err)) {
            return false;
        }
    }
    take_state(watch);
    *changed |= TAKE_AND_SET(watch->has_news, false);
    return true;
}
