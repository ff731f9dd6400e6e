#include "job/manage/warm_start.h"

#include "base/log.h"
#include "base/str.h"
#include "job/status/trial_list.h"
#include "spec/parameters.h"
#include "spec/request.h"

enum { CURVE_POINTS = 16 };

static bool check_parent(const struct job *parent, const struct trial_list *list,
                         const struct tuning *tuning, struct error *err)
{
    const char *metric = list->tuning.definitions.items->metric;
    if (!state_has_ended(&parent->state)) {
        return error_set(err, ERROR_INVALID, "it is still running; wait for it, or stop it");
    }
    if (tuning->definitions.len > 1 || list->tuning.definitions.len > 1) {
        return error_set(err, ERROR_INVALID, "both searches must have a single definition");
    }
    return (str_eq(metric, tuning->definitions.items->metric) &&
            list->tuning.stop.sign == tuning->stop.sign) ||
           error_set(err, ERROR_INVALID, "it %s %s; give this search the same objective",
                     list->tuning.stop.sign < 0 ? "maximised" : "minimised", metric);
}

/* A parameter that was fixed then may be tuned now. */
static json_t *record_of(const struct job *parent, struct trial *trial, json_t *fixed)
{
    json_object_update_missing(trial->values, fixed);
    json_t *record = trial_to_json(trial, CURVE_POINTS);
    json_set_str(record, "TuningJob", parent->spec->name);
    return record;
}

static bool add_parent(struct db *db, const char *name, const struct tuning *tuning,
                       json_t *earlier, struct error *err)
{
    SCOPED(job_done) struct job parent = {0};
    SCOPED(trial_list_done) struct trial_list list = {0};
    if (!job_load_kind(&parent, db, &job_kind_tuning, name, err) ||
        !trial_list_read(&list, &parent, err) || !check_parent(&parent, &list, tuning, err)) {
        return false;
    }
    SCOPED_JSON json_t *parameters = spec_parameters(parent.spec);
    SCOPED_JSON json_t *fixed = json_object();
    VEC_EACH(range, &tuning->definitions.items->space.ranges) {
        json_object_set(fixed, range->name, json_object_get(parameters, range->name));
    }
    const struct space *space = &tuning->definitions.items->space;
    SCOPED(freep) double *point = xcalloc(space->ranges.len, sizeof(double));
    size_t usable = 0;
    VEC_EACH(trial, &list.trials.all) {
        if (trial_has_score(trial)) {
            json_array_append_new(earlier, record_of(&parent, trial, fixed));
            usable += space_locate(space, trial->values, point);
        }
    }
    (usable > 0 ? log_info : log_warning)(
        "warm start: %zu of the %zu trials of %s have a result, and values in the new ranges",
        usable, list.trials.all.len, name);
    return true;
}

bool warm_start_gather(struct db *db, struct spec *spec, struct error *err)
{
    const json_t *parents =
        request_get(spec->own_request, "WarmStartConfig.ParentHyperParameterTuningJobs");
    SCOPED(tuning_done) struct tuning tuning = {0};
    if (!parents) {
        return true;
    }
    json_t *earlier = json_array();
    json_object_set_new(spec->settings, SETTING_EARLIER_TRIALS, earlier);
    if (!tuning_read(&tuning, spec->own_request, err)) {
        return false;
    }
    for (size_t i = 0; i < json_array_size(parents); i++) {
        const char *name = json_get_str(json_array_get(parents, i), "HyperParameterTuningJobName");
        if (!add_parent(db, name, &tuning, earlier, err)) {
            return error_wrap(err, "warm start from %s", name);
        }
    }
    return true;
}
