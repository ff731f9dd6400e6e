#include "job/tuning/trial_watch.h"

#include "base/log.h"
#include "base/str.h"
#include "db/metrics.h"
#include "job/status/describe.h"
#include "job/status/final_metrics.h"

struct trial_watch {
    struct job job;
    struct metrics *metrics;

    /* Of the series that have the objective's name, one is followed. */
    size_t known_series;
    size_t series;
    int preference; /* 0 while there is none */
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
        job_done(&watch->job);
        free(watch);
    }
}

const struct job *trial_watch_job(const struct trial_watch *watch)
{
    return &watch->job;
}

/* A regex comes first. After a retry, TensorBoard's values go on in a folder of another name. */
static int preference_of(const struct metric_point *point, const char *metric)
{
    if (point->source == METRIC_REGEX) {
        return str_eq(point->name, metric) ? INT32_MAX : 0;
    }
    return final_metrics_matches(point->name, metric)
               ? 2 * point->attempt + str_eq(point->name, metric)
               : 0;
}

/* Several ranks may print the same value, and only one is counted. */
static void take_point(size_t series, size_t host, const struct metric_point *point, void *arg)
{
    (void)host;
    struct trial_watch *watch = arg;
    struct trial *trial = watch->trial;
    int preference = series == watch->known_series ? preference_of(point, watch->metric) : 0;
    watch->known_series += series == watch->known_series;
    if (preference > watch->preference) {
        if (preference == INT32_MAX || preference / 2 == watch->preference / 2) {
            curve_done(&trial->curve);
        }
        watch->preference = preference;
        watch->series = series;
        watch->rank = point->rank;
    }
    if (watch->preference == 0 || series != watch->series || point->rank != watch->rank) {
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
