#include <math.h>

#include "job/tuning/sweep.h"
#include "unit.h"

struct search {
    json_t *request;
    struct sweep sweep;
};

static void search_done(struct search *search)
{
    sweep_done(&search->sweep);
    json_decref(search->request);
}

/* It minimises over x, in 40 trials and 3 at once. `more` is added to its configuration. */
static struct search search_of(const char *more)
{
    json_t *config =
        json_pack("{s{ss ss} s{si si} s{s[{ss ss ss}]}}", "HyperParameterTuningJobObjective",
                  "Type", "Minimize", "MetricName", "loss", "ResourceLimits",
                  "MaxNumberOfTrainingJobs", 40, "MaxParallelTrainingJobs", 3, "ParameterRanges",
                  "ContinuousParameterRanges", "Name", "x", "MinValue", "0", "MaxValue", "1");
    SCOPED_JSON json_t *added = json_loads(more, 0, NULL);
    json_object_update_recursive(config, added);
    struct search search = {.request =
                                json_pack("{so s{s{s[{ss ss}]}}}", TUNING_CONFIG, config,
                                          "TrainingJobDefinition", "AlgorithmSpecification",
                                          "MetricDefinitions", "Name", "loss", "Regex", "(.*)")};
    struct error err;
    assert_ok(tuning_read(&search.sweep.tuning, search.request, &err));
    return search;
}

/* A letter for each trial: a digit completes with that value, f fails, n ends with NaN, s is
 * silent, r keeps running without a value and R with one. */
static void add_trials(struct sweep *sweep, const char *letters)
{
    for (; *letters; letters++) {
        size_t number = sweep->trials.all.len + 1;
        struct trial trial = {number, xasprintf("t%zu", number),
                              .values =
                                  json_pack("{so}", "x", json_sprintf("%f", (double)number / 50)),
                              .status = strchr("rR", *letters) ? JOB_IN_PROGRESS
                                        : *letters == 'f'      ? JOB_FAILED
                                                               : JOB_COMPLETED,
                              .reason = *letters == 'f' ? xstrdup("KeyError") : NULL};
        if (!strchr("fsr", *letters)) {
            curve_add(&trial.curve, *letters == 'n'   ? (double)NAN
                                    : *letters == 'R' ? 5
                                                      : *letters - '0');
        }
        VEC_PUSH(&sweep->trials.all, trial);
    }
}

static char *decide(struct sweep *sweep, int64_t elapsed_ms)
{
    static const char *const words[] = {
        [SWEEP_WAIT] = "wait", [SWEEP_START] = "start", [SWEEP_CUT] = "cut", [SWEEP_STOP] = "stop"};
    SCOPED(sweep_action_done) struct sweep_action action = sweep_step(sweep, elapsed_ms);
    return action.what == SWEEP_END
               ? xasprintf("%s: %s", state_status_name(action.status), action.message)
               : xstrdup(words[action.what]);
}

#define CRITERION(text) "{\"TuningJobCompletionCriteria\":{" text "}}"
#define TARGET CRITERION("\"TargetObjectiveMetricValue\":2")
#define PATIENCE                                                                                   \
    CRITERION("\"BestObjectiveNotImproving\":{\"MaxNumberOfTrainingJobsNotImproving\":3}")
#define TRIALS(count) "{\"ResourceLimits\":{\"MaxNumberOfTrainingJobs\":" #count "}}"

TEST(each_history_has_its_next_step)
{
    static const char *const cases[][3] = {
        {"{}", "", "start"},
        {"{}", "rr", "start"},
        {"{}", "r1rr", "wait"},
        {TRIALS(2), "1r", "wait"},
        {TRIALS(2), "1f", "Completed: All trials have run"},
        {TRIALS(2), "ff", "Failed: no trial of 2 gave a result: KeyError; in t2"},
        {"{}", "ffff", "start"},
        {"{}", "fffff", "Failed: no trial of 5 gave a result: KeyError; in t5"},
        {"{}", "nnnnn", "Failed: no trial of 5 gave a result: loss was not finite"},
        {"{}", "ss", "Failed: no trial of 2 gave a result: t2 completed and never reported loss"},
        /* Quick failures do not condemn a slow trial. */
        {"{}", "rfffff", "wait"},
        {"{}", "Rfffff", "start"},
        /* A script that has stopped working, and one that has always failed in much of the space.
         */
        {"{}", "12345ffffffffff", "Failed: the last 10 trials gave no result: KeyError"},
        {"{}", "f1ff2ff3ffffffffff", "start"},
        {TARGET, "53", "start"},
        {TARGET, "52r", "stop"},
        {TARGET, "52", "Completed: A trial has reached the target"},
        {PATIENCE, "5134", "start"},
        {PATIENCE, "5134fr", "wait"},
        {PATIENCE, "5134f", "Completed: The last trials have brought no better result"},
        {"{\"ResourceLimits\":{\"MaxRuntimeInSeconds\":1}}", "1",
         "Completed: The search has reached its time limit"},
        {"{\"ResourceLimits\":{\"MaxRuntimeInSeconds\":1}}", "r", "stop"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(search_done) struct search search = search_of(cases[i][0]);
        add_trials(&search.sweep, cases[i][1]);
        SCOPED(freep) char *step = decide(&search.sweep, 1000);
        assert_contains(step, cases[i][2]);
    }
}

TEST(a_stop_reaches_each_running_trial_once_and_then_ends_the_search)
{
    SCOPED(search_done) struct search search = search_of("{}");
    add_trials(&search.sweep, "1r");
    search.sweep.is_stopping = true;
    assert_owned_equal(decide(&search.sweep, 0), "stop");
    assert_owned_equal(decide(&search.sweep, 0), "wait");
    search.sweep.trials.all.items[1].status = JOB_STOPPED;
    assert_owned_equal(decide(&search.sweep, 0), "Stopped: The search was stopped");
}

TEST(a_search_never_compares_the_values_of_two_series)
{
    /* The trials, the stand-ins of the first and of the second, the next step and the best. */
    static const char *const cases[][5] = {
        {"21", "val/loss", "val/loss", "start", "t2"},
        {"21", "adam/loss", "sgd/loss", "start", "t2"},
        {"21", "", "train/loss", "start", "t1"},
        {"2s", "", "train/loss val/loss", "start", "t1"},
        {"rf", "train/loss val/loss", "train/loss val/loss", "start", ""},
        {"sr", "train/loss val/loss", "", "stop", ""},
        {"21", "val/loss", "train/loss",
         "Failed: 'loss' may be 'train/loss' or 'val/loss'; name one of them, as in --minimize "
         "val/loss"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(search_done) struct search search = search_of("{}");
        struct trials *trials = &search.sweep.trials;
        add_trials(&search.sweep, cases[i][0]);
        strv_split(&trials->all.items[0].stand_ins, cases[i][1], " ");
        strv_split(&trials->all.items[1].stand_ins, cases[i][2], " ");
        assert_owned_equal(decide(&search.sweep, 0), cases[i][3]);
        const struct trial *best = trials_best(trials, 1);
        if (cases[i][4]) {
            assert_string_equal(best ? best->name : "", cases[i][4]);
        }
    }
}

TEST(a_search_converges_at_the_bottom_and_not_before)
{
    SCOPED(search_done)
    struct search search =
        search_of(CRITERION("\"ConvergenceDetected\":{\"CompleteOnConvergence\":\"Enabled\"}"));
    struct trials *trials = &search.sweep.trials;
    for (;;) {
        SCOPED(sweep_action_done) struct sweep_action action = sweep_step(&search.sweep, 0);
        if (action.what == SWEEP_END) {
            assert_string_equal(action.message, "The search has converged");
            break;
        }
        struct trial trial = {trials->all.len + 1, .values = TAKE(action.values),
                              .status = JOB_COMPLETED};
        curve_add(&trial.curve, pow(strtod(json_get_str(trial.values, "x"), NULL) - 0.3, 2));
        VEC_PUSH(&trials->all, trial);
    }
    assert_true(trials_best(trials, 1)->curve.last.value < 1e-4);
}

TEST(a_whole_trial_is_the_best_before_one_that_was_stopped_early)
{
    SCOPED(search_done) struct search search = search_of("{}");
    struct trials *trials = &search.sweep.trials;
    add_trials(&search.sweep, "1f32n");
    trials->all.items[0].is_partial = true;
    assert_int_equal(trials_best(trials, 1)->number, 4);
    assert_int_equal(trials_best(trials, -1)->number, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_history_has_its_next_step),
        cmocka_unit_test(a_stop_reaches_each_running_trial_once_and_then_ends_the_search),
        cmocka_unit_test(a_search_never_compares_the_values_of_two_series),
        cmocka_unit_test(a_search_converges_at_the_bottom_and_not_before),
        cmocka_unit_test(a_whole_trial_is_the_best_before_one_that_was_stopped_early),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
