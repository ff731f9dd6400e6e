/* The requests of processing, tuning and transform jobs, the ranges of `spotter tune`, and stored
 * trials. */

#include "cli/tune_flags.h"
#include "fuzz.h"
#include "job/tuning/sweep.h"
#include "spec/spec.h"

enum { PLAYED_TRIALS = 8 };

/* Whatever is suggested lies in its ranges, and reads back as the same values. */
static void check_values(const struct space *space, const json_t *values)
{
    SCOPED(freep) double *point = xcalloc(space->ranges.len, sizeof(double));
    CHECK(space_locate(space, values, point));
    for (size_t i = 0; i < space->ranges.len; i++) {
        CHECK(point[i] >= 0 && point[i] <= 1);
    }
}

/* The trials' results are the input's first bytes, taken as numbers. */
static void play_search(const json_t *request, const char *data, size_t len)
{
    struct error err;
    SCOPED(sweep_done) struct sweep sweep = {0};
    CHECK_OK(tuning_read(&sweep.tuning, request, &err));
    for (size_t number = 1; number <= PLAYED_TRIALS; number++) {
        SCOPED(sweep_action_done) struct sweep_action action = sweep_step(&sweep, 0);
        if (action.what != SWEEP_START) {
            return;
        }
        check_values(&sweep.tuning.definitions.items[action.definition].space, action.values);
        struct trial trial = {number, xstrdup("a"), action.definition, TAKE(action.values),
                              .status = JOB_COMPLETED};
        double value = 0;
        memcpy(&value, data + MIN(len, number * sizeof(value)),
               number * sizeof(value) + sizeof(value) <= len ? sizeof(value) : 0);
        curve_add(&trial.curve, value);
        VEC_PUSH(&sweep.trials.all, trial);
    }
}

static void check_request(const struct job_kind *kind, const json_t *request, const char *data,
                          size_t len)
{
    struct error err;
    SCOPED_JSON json_t *plans = NULL;
    if (!job_kind_compile(kind, request, &plans, &err)) {
        return;
    }
    const json_t *plan = json_array_get(plans, 0);
    SCOPED(spec_freep)
    struct spec *spec =
        spec_load(json_object_get(plan, "Request"), json_object_get(plan, "Settings"));
    CHECK(spec->kind == kind);
    json_decref(spec_echo(spec));
    if (kind->is_controller) {
        play_search(spec->own_request, data, len);
    }
}

static void check_trial(const json_t *record)
{
    SCOPED(trial_done) struct trial trial = trial_from_json(record);
    json_decref(trial_to_json(&trial, 4));
}

void fuzz_one(char *data, size_t len)
{
    struct error err;
    SCOPED_JSON json_t *json = NULL;
    if (json_parse(data, len, &json, &err)) {
        check_request(&job_kind_processing, json, data, len);
        check_request(&job_kind_tuning, json, data, len);
        check_request(&job_kind_transform, json, data, len);
        check_trial(json);
        return;
    }
    SCOPED(tune_flags_done)
    struct tune_flags flags = {"loss", .trials = -1, .parallel = -1, .seed = 1,
                               .strategy = len % 4 ? NULL : "grid"};
    SCOPED_JSON json_t *training = json_object();
    strv_split(&flags.spaces, fuzz_is_utf8(data) ? data : "", "\n");
    if (tune_flags_request(&flags, training, &json, &err)) {
        check_request(&job_kind_tuning, json, data, len);
    }
}
