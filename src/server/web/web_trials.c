/* A tuning job's trials for the page. It asks again and again, and is sent only what is new. */
#include "base/path.h"
#include "base/secrets.h"
#include "server/web/web_api.h"
#include "spec/layout.h"
#include "spec/request.h"
#include "spec/trial.h"
#include "spec/tuning.h"

enum { CURVE_POINTS = 32 };

static void add_trial(const json_t *record, void *list)
{
    SCOPED(trial_done) struct trial trial = trial_from_json(record);
    json_array_append_new(list, trial_to_json(&trial, CURVE_POINTS));
}

/* The ranges of several definitions share the plot, and one name has one axis. */
static json_t *axes_of(const struct tuning *tuning)
{
    json_t *axes = json_object();
    VEC_EACH(definition, &tuning->definitions) {
        VEC_EACH(range, &definition->space.ranges) {
            json_object_set_new(axes, range->name,
                                json_pack("{sb sb sO*}", "Log", range->scale == SCALE_LOG, "Whole",
                                          range->type == RANGE_INTEGER, "Choices", range->choices));
        }
    }
    return axes;
}

bool web_trials_read(const struct call *call, struct error *err)
{
    SCOPED(job_done) struct job job = {0};
    SCOPED(tuning_done) struct tuning tuning = {0};
    int64_t offset = 0;
    if (!call_int(call, "Offset", 0, INT64_MAX, &offset, err) || !web_jobs_load(call, &job, err) ||
        !tuning_read(&tuning, job.spec->own_request, err)) {
        return false;
    }
    SCOPED_JSON json_t *trials = json_array();
    SCOPED(freep) char *path = path_join(job.dir, LAYOUT_TRIALS);
    if (!events_follow(path, &offset, add_trial, trials, err)) {
        return false;
    }
    json_array_extend(trials, request_get(job.state.fields, FIELD_RUNNING ".Trials"));
    SCOPED_JSON json_t *answer =
        json_pack("{sO so sI ss sb sI}", "Trials", trials, "Axes", axes_of(&tuning), "Offset",
                  (json_int_t)offset, "Metric", tuning.definitions.items->metric, "Maximises",
                  tuning.stop.sign < 0, "MaxTrials", (json_int_t)tuning.max_trials);
    json_object_set_new(answer, "HasEnded", json_boolean(state_has_ended(&job.state)));
    SCOPED(secrets_done) struct secrets secrets = {0};
    secrets_learn_json(&secrets, job.spec->settings);
    json_object_update_new(call->output, secrets_mask_json(&secrets, answer));
    return true;
}
