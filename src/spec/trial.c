#include "spec/trial.h"

#include <math.h>

void trial_done(struct trial *trial)
{
    free(trial->name);
    json_decref(trial->values);
    free(trial->reason);
    curve_done(&trial->curve);
    strv_done(&trial->stand_ins);
}

void trials_done(struct trials *trials)
{
    VEC_EACH(trial, &trials->all) {
        trial_done(trial);
    }
    free(trials->all.items);
    *trials = (struct trials){0};
}

json_t *trial_to_json(const struct trial *trial, size_t curve_points)
{
    json_t *json =
        json_pack("{ss sO ss sb so}", "Name", trial->name, "Values", trial->values, "Status",
                  state_status_name(trial->status), "Partial", trial->is_partial, "Curve",
                  curve_to_json(&trial->curve, curve_points));
    json_set_int(json, "Trial", (int64_t)trial->number);
    json_set_int(json, "Definition", (int64_t)trial->definition);
    json_set_int(json, "CreatedMs", trial->created_ms);
    json_set_int(json, "StartedMs", trial->started_ms);
    json_set_int(json, "EndedMs", trial->ended_ms);
    json_set_str(json, "Reason", trial->reason);
    if (trial->stand_ins.len > 0) {
        json_object_set_new(json, "StandIns", json_from_strings(trial->stand_ins.items));
    }
    return json;
}

struct trial trial_from_json(const json_t *json)
{
    struct trial trial = {
        .number = (size_t)json_get_int(json, "Trial", 0),
        .name = xstrdup(json_get_str(json, "Name") ?: ""),
        .definition = (size_t)json_get_int(json, "Definition", 0),
        .values = json_deep_copy(json_object_get(json, "Values")) ?: json_object(),
        .is_partial = json_get_bool(json, "Partial"),
        .created_ms = json_get_int(json, "CreatedMs", 0),
        .started_ms = json_get_int(json, "StartedMs", 0),
        .ended_ms = json_get_int(json, "EndedMs", 0),
        .reason = xstrdup(json_get_str(json, "Reason")),
        .curve = curve_from_json(json_object_get(json, "Curve")),
    };
    json_to_strings(json_object_get(json, "StandIns"), &trial.stand_ins);
    state_status_parse(json_get_str(json, "Status"), &trial.status);
    return trial;
}

void trials_take(struct trials *trials, const json_t *json)
{
    size_t index = (size_t)json_get_int(json, "Trial", 0) - 1;
    if (index == trials->all.len) {
        VEC_PUSH(&trials->all, trial_from_json(json));
    } else if (index < trials->all.len && !trial_has_ended(&trials->all.items[index])) {
        trial_done(&trials->all.items[index]);
        trials->all.items[index] = trial_from_json(json);
    }
}

void trial_drop_curve(struct trial *trial)
{
    curve_done(&trial->curve);
    trial->judged_step = 0;
    trial->has_overrun = false;
}

bool trial_has_ended(const struct trial *trial)
{
    return trial->status != JOB_IN_PROGRESS && trial->status != JOB_STOPPING;
}

bool trial_has_score(const struct trial *trial)
{
    return trial_has_ended(trial) && trial->status != JOB_FAILED && trial->curve.last.step > 0 &&
           isfinite(trial->curve.last.value);
}

bool trial_beats(const struct trial *trial, const struct trial *other, double sign)
{
    if (!trial_has_score(trial) || !other || !trial_has_score(other)) {
        return trial_has_score(trial);
    }
    return trial->is_partial != other->is_partial
               ? other->is_partial
               : sign * trial->curve.last.value < sign * other->curve.last.value;
}

const struct trial *trials_best(const struct trials *trials, double sign)
{
    const struct trial *best = NULL;
    VEC_EACH(trial, &trials->all) {
        best = trial_beats(trial, best, sign) ? trial : best;
    }
    return best;
}

const char *trial_objective_status(const struct trial *trial)
{
    return !trial_has_ended(trial) ? "Pending" : trial_has_score(trial) ? "Succeeded" : "Failed";
}

static void add_one(json_t *search, const char *counters, const char *name)
{
    json_t *all = json_object_get(search, counters);
    json_set_int(all, name, json_get_int(all, name, 0) + 1);
}

json_t *trial_counters(const struct trials *trials)
{
    static const char *const counters[] = {
        [JOB_IN_PROGRESS] = "InProgress", [JOB_STOPPING] = "InProgress",
        [JOB_COMPLETED] = "Completed",    [JOB_FAILED] = "NonRetryableError",
        [JOB_STOPPED] = "Stopped",
    };
    json_t *search =
        json_pack("{s{si si si si si} s{si si si}}", "TrainingJobStatusCounters", "Completed", 0,
                  "InProgress", 0, "RetryableError", 0, "NonRetryableError", 0, "Stopped", 0,
                  "ObjectiveStatusCounters", "Succeeded", 0, "Pending", 0, "Failed", 0);
    VEC_EACH(trial, &trials->all) {
        add_one(search, "TrainingJobStatusCounters", counters[trial->status]);
        add_one(search, "ObjectiveStatusCounters", trial_objective_status(trial));
    }
    return search;
}
