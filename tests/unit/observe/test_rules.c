#include "unit.h"

#include <math.h>

#include "base/str.h"
#include "job/status/longest_stall.h"
#include "job/status/rule_status.h"
#include "observe/rules/rule_config.h"
#include "observe/rules/rule_engine.h"
#include "observe/text/loss_name.h"
#include "spec/debug_hook.h"
#include "spec/events.h"

enum { TRAINING, VALIDATION, SERIES_PER_HOST, SEEDS = 20 };

/* A job of two hosts under one rule. */
struct run {
    struct spec *spec;
    struct rule_engine *rules;
    uint64_t seed;
    struct metric_point point; /* what the next ones have in common */
    size_t host;
    bool has_steps;
};

static void run_done(struct run *run)
{
    rule_engine_free(run->rules);
    spec_free(run->spec);
}

static json_t *parse(const char *text)
{
    SCOPED(freep) char *json = xstrdup(text);
    for (char *quote = json; (quote = strchr(quote, '\'')); quote++) {
        *quote = '"';
    }
    json_t *value = json_loads(json, 0, NULL);
    assert_non_null(value);
    return value;
}

static struct run start_with(const char *flag, const char *fields, uint64_t seed)
{
    SCOPED_JSON json_t *request = parse(
        "{'TrainingJobName': 'job-1', 'HyperParameters': {'sagemaker_program': 'a.py'},"
        " 'ResourceConfig': {'InstanceCount': 2}, 'OutputDataConfig': {'S3OutputPath': 's3://bkt'},"
        " 'CheckpointConfig': {'S3Uri': 's3://bkt/c'},"
        " 'TensorBoardOutputConfig': {'S3OutputPath': 's3://bkt'}}");
    json_object_update_new(request, parse(fields));
    struct error err;
    struct run run = {.seed = seed + 1, .has_steps = seed % 2};
    run.point = (struct metric_point){.source = METRIC_TENSORBOARD, .attempt = 1};
    assert_ok(!flag || rule_config_add_from_flag(request, flag, &err));
    assert_ok(spec_new(request, NULL, &run.spec, &err));
    run.rules = rule_engine_new(run.spec);
    return run;
}

static struct run start(const char *flag, uint64_t seed)
{
    return start_with(flag, "{}", seed);
}

static double uniform(struct run *run)
{
    return ((double)(random_next(&run->seed) >> 11) + 0.5) / (double)(UINT64_C(1) << 53);
}

static double normal(struct run *run)
{
    double radius = sqrt(-2 * log(uniform(run)));
    return radius * cos(2 * M_PI * uniform(run));
}

static void report(struct run *run, size_t side, int64_t step, double value)
{
    struct metric_point point = run->point;
    point.name = side == TRAINING ? "train/loss" : "eval/loss";
    point.step = run->has_steps ? step : METRIC_NO_STEP;
    point.value = value;
    rule_engine_point(run->rules, run->host * SERIES_PER_HOST + side, run->host, &point);
}

static enum rule_state status(const struct run *run)
{
    return rule_engine_result(run->rules, 0)->status;
}

static const char *details(const struct run *run)
{
    return rule_engine_result(run->rules, 0)->details ?: "";
}

static enum rule_state verdict(const struct run *run)
{
    rule_engine_conclude(run->rules, true);
    return status(run);
}

/* Of the share of the run that is done. */
typedef double shape(double t);

static double decay(double t)
{
    return 0.2 + 2 * exp(-2.5 * t);
}

static double power(double t)
{
    return 4 * pow(1 + 200 * t, -0.3);
}

static double line(double t)
{
    return 2 - 1.5 * t;
}

static double flat(double t)
{
    (void)t;
    return 2.3;
}

static double rising(double t)
{
    return 1 + t;
}

static double plateau(double t)
{
    return line(fmin(3 * t, 1));
}

static double turning(double t)
{
    return t < 0.3 ? line(t) : line(0.3) + 1.5 * (t - 0.3);
}

struct course {
    shape *training;
    shape *validation;
    int epochs;
    int batches; /* training values in each */
    double noise;
};

/* Validation counts in epochs, and is less noisy than a batch. */
static void train(struct run *run, const struct course *course, int from_epoch, int to_epoch)
{
    for (int epoch = from_epoch; epoch < to_epoch; epoch++) {
        double t = 0;
        for (int step = epoch * course->batches; step < (epoch + 1) * course->batches; step++) {
            t = (double)step / (course->epochs * course->batches);
            run->point.wall_ms += (int64_t)(run->seed % 3);
            report(run, TRAINING, step, course->training(t) * exp(course->noise * normal(run)));
        }
        double noise = course->noise / (course->batches > 1 ? 4 : 1);
        run->point.wall_ms++;
        report(run, VALIDATION, epoch, course->validation(t) * exp(noise * normal(run)));
        run->point.wall_ms++;
    }
}

static void expect(const char *flag, const struct course *course, enum rule_state wanted)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        SCOPED(run_done) struct run run = start(flag, seed);
        train(&run, course, 0, course->epochs);
        if (verdict(&run) != wanted) {
            fail_msg("%s, %d epochs of %d, noise %g, seed %d: %s", flag, course->epochs,
                     course->batches, course->noise, (int)seed, details(&run));
        }
    }
}

TEST(every_rule_is_quiet_on_healthy_noisy_runs)
{
    static const char *const flags[] = {"LossNotDecreasing", "Overfit", "Overtraining"};
    shape *const shapes[] = {decay, power, line};
    static const struct course sizes[] = {
        {.epochs = 15, .batches = 1, .noise = 0.03},   {.epochs = 60, .batches = 1, .noise = 0.1},
        {.epochs = 300, .batches = 1, .noise = 0.05},  {.epochs = 30, .batches = 20, .noise = 0.3},
        {.epochs = 20, .batches = 200, .noise = 0.15},
    };
    for (size_t i = 0; i < ARRAY_LEN(flags) * ARRAY_LEN(shapes) * ARRAY_LEN(sizes); i++) {
        struct course course = sizes[i % ARRAY_LEN(sizes)];
        size_t rest = i / ARRAY_LEN(sizes);
        course.training = course.validation = shapes[rest % ARRAY_LEN(shapes)];
        expect(flags[rest / ARRAY_LEN(shapes)], &course, RULE_NO_ISSUES);
    }
}

TEST(every_rule_finds_its_fault)
{
    static const struct {
        const char *flag;
        struct course course;
    } cases[] = {
        {"LossNotDecreasing", {flat, flat, 12, 1, 0}},
        {"LossNotDecreasing", {flat, flat, 40, 1, 0.03}},
        {"LossNotDecreasing", {flat, flat, 20, 100, 0.3}},
        {"LossNotDecreasing", {rising, rising, 40, 1, 0.05}},
        {"LossNotDecreasing", {plateau, plateau, 60, 1, 0.005}},
        {"LossNotDecreasing", {plateau, plateau, 30, 100, 0.05}},
        {"LossNotDecreasing:mode=EVAL", {line, turning, 60, 1, 0.02}},
        {"Overfit", {line, turning, 12, 1, 0.01}},
        {"Overfit", {line, turning, 40, 1, 0.1}},
        {"Overfit", {decay, flat, 20, 50, 0.3}},
        {"Overtraining", {line, turning, 30, 1, 0.02}},
        {"Overtraining", {line, turning, 40, 50, 0.2}},
        {"Overtraining", {line, plateau, 20, 1, 0}},
        {"Overtraining:patience_validation=100", {plateau, plateau, 20, 1, 0}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        expect(cases[i].flag, &cases[i].course, RULE_ISSUES_FOUND);
    }
}

TEST(parameters_loosen_and_tighten)
{
    const struct course overfits = {line, turning, 30, 1, 0.01};
    expect("Overfit:ratio_threshold=10", &overfits, RULE_NO_ISSUES);
    expect("Overfit:patience=25", &overfits, RULE_NO_ISSUES);
    expect("Overfit:start_step=29", &overfits, RULE_ERROR);
    expect("Overtraining:patience_validation=25", &overfits, RULE_NO_ISSUES);
    expect("Overtraining:delta=1.4", &(struct course){line, line, 30, 1, 0}, RULE_ISSUES_FOUND);
    expect("LossNotDecreasing", &overfits, RULE_NO_ISSUES);
    expect("LossNotDecreasing:diff_percent=50", &overfits, RULE_ISSUES_FOUND);
    expect("LossNotDecreasing:num_steps=31", &overfits, RULE_ERROR);
    expect("LossNotDecreasing:tensor_regex=^nothing,^eval/", &overfits, RULE_ISSUES_FOUND);
    expect("LossNotDecreasing:tensor_regex=^nothing", &overfits, RULE_ERROR);
}

TEST(a_fault_is_found_while_the_job_runs)
{
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        SCOPED(run_done) struct run stuck = start("LossNotDecreasing", seed);
        train(&stuck, &(struct course){flat, flat, 100, 10, 0.05}, 0, 100);
        assert_contains(details(&stuck), "train/loss is not decreasing");
        SCOPED(run_done) struct run overfit = start("Overfit", seed);
        overfit.host = 1;
        train(&overfit, &(struct course){line, turning, 50, 10, 0.1}, 0, 35);
        assert_contains(details(&overfit), "more that is allowed (on algo-2)");
    }
}

TEST(repeated_steps_are_no_fault)
{
    static const char *const flags[] = {"LossNotDecreasing", "Overfit", "Overtraining"};
    const struct course course = {line, line, 60, 5, 0.02};
    for (uint64_t seed = 0; seed < SEEDS * ARRAY_LEN(flags); seed++) {
        SCOPED(run_done) struct run resumed = start(flags[seed % ARRAY_LEN(flags)], seed);
        for (; resumed.point.attempt < 4; resumed.point.attempt++) {
            train(&resumed, &course, (int)(resumed.seed % 20), 50);
        }
        assert_int_equal(verdict(&resumed), RULE_NO_ISSUES);

        /* Eight ranks on each host tell the same, one after the other. */
        SCOPED(run_done) struct run ranks = start(flags[seed % ARRAY_LEN(flags)], seed);
        for (int epoch = 0; epoch < course.epochs; epoch++) {
            struct run before = ranks;
            for (int rank = 0; rank < 16; rank++) {
                ranks = before;
                ranks.host = (size_t)rank / 8;
                ranks.point.rank = ranks.has_steps ? METRIC_NO_RANK : rank;
                train(&ranks, &course, epoch, epoch + 1);
            }
        }
        assert_int_equal(verdict(&ranks), RULE_NO_ISSUES);
    }
}

TEST(a_first_loss_from_many_ranks_is_no_plateau)
{
    SCOPED(run_done) struct run run = start("LossNotDecreasing", 1);
    for (int rank = 0; rank < 16; rank++) {
        run.point.wall_ms++;
        report(&run, TRAINING, 0, 2.3);
    }
    assert_int_equal(status(&run), RULE_IN_PROGRESS);
}

TEST(a_counter_that_starts_again_is_followed)
{
    SCOPED(run_done) struct run run = start("LossNotDecreasing", 1);
    for (int step = 0; step < 200; step++) {
        run.point.wall_ms++;
        report(&run, TRAINING, step % 20, plateau(step / 200.0));
    }
    assert_int_equal(status(&run), RULE_ISSUES_FOUND);
}

TEST(event_files_may_be_read_in_any_order)
{
    for (size_t first = TRAINING; first <= VALIDATION; first++) {
        SCOPED(run_done) struct run run = start("Overfit", 1);
        for (int i = 0; i < 80; i++) {
            size_t side = i < 40 ? first : 1 - first;
            run.point.wall_ms = i % 40;
            report(&run, side, i % 40, (side == TRAINING ? line : turning)(i % 40 / 40.0));
        }
        assert_int_equal(status(&run), RULE_ISSUES_FOUND);
    }
}

TEST(values_that_are_not_finite)
{
    SCOPED(run_done) struct run any = start("ExplodingTensor", 1);
    SCOPED(run_done) struct run only_nan = start("ExplodingTensor:only_nan=true", 1);
    SCOPED(run_done) struct run loss = start("LossNotDecreasing", 1);
    struct run *const runs[] = {&any, &only_nan, &loss};
    for (size_t i = 0; i < ARRAY_LEN(runs); i++) {
        train(runs[i], &(struct course){line, line, 30, 1, 0.01}, 0, 30);
        assert_int_equal(status(runs[i]), RULE_IN_PROGRESS);
        report(runs[i], TRAINING, 30, -INFINITY);
        report(runs[i], TRAINING, 31, NAN);
        assert_int_equal(verdict(runs[i]), RULE_ISSUES_FOUND);
    }
    assert_string_equal(details(&any), "train/loss was infinite at step 30 (on algo-1)");
    assert_string_equal(details(&only_nan), "train/loss was NaN at step 31 (on algo-1)");
    assert_contains(details(&loss), "NaN or infinite for 2 values");
}

TEST(a_comparison_of_losses_that_are_not_finite_never_says_that_all_was_well)
{
    static const struct {
        size_t side;
        int from, to; /* The side is not finite in these steps, of 40. */
        double value;
        enum rule_state status;
    } rows[] = {
        {VALIDATION, 0, 0, NAN, RULE_NO_ISSUES},
        {VALIDATION, 20, 40, NAN, RULE_ISSUES_FOUND},
        {VALIDATION, 20, 40, INFINITY, RULE_ISSUES_FOUND},
        {VALIDATION, 0, 40, NAN, RULE_ISSUES_FOUND},
        {VALIDATION, 20, 22, NAN, RULE_ERROR},
        {VALIDATION, 39, 40, INFINITY, RULE_ERROR},
        {TRAINING, 20, 40, NAN, RULE_ERROR},
    };
    for (size_t i = 0; i < 2 * ARRAY_LEN(rows); i++) {
        SCOPED(run_done) struct run run = start(i % 2 ? "Overfit" : "Overtraining", 0);
        for (int step = 0; step < 40; step++) {
            bool spoilt = step >= rows[i / 2].from && step < rows[i / 2].to;
            for (size_t side = TRAINING; side <= VALIDATION; side++) {
                report(&run, side, step,
                       spoilt && side == rows[i / 2].side ? rows[i / 2].value : line(step / 40.0));
            }
        }
        assert_int_equal(verdict(&run), rows[i / 2].status);
    }
}

TEST(a_host_is_judged_on_its_first_256_losses)
{
    for (size_t earlier = 255; earlier <= 256; earlier++) {
        SCOPED(strv_done) struct strv names = {0};
        SCOPED(run_done) struct run run = start("LossNotDecreasing", 1);
        for (size_t i = 0; i < earlier; i++) {
            strv_addf(&names, "loss/%zu", i);
            struct metric_point point = run.point;
            point.name = names.items[i];
            rule_engine_point(run.rules, SERIES_PER_HOST + i, 0, &point);
        }
        train(&run, &(struct course){flat, flat, 12, 1, 0}, 0, 12);
        assert_int_equal(verdict(&run) == RULE_ISSUES_FOUND, earlier < 256);
    }
}

TEST(a_rule_that_missed_values_never_says_that_all_was_well)
{
    static const struct {
        const char *rule;
        double value;
        enum rule_state state;
    } rows[] = {
        {"ExplodingTensor", 1, RULE_ERROR},
        {"ExplodingTensor", NAN, RULE_ISSUES_FOUND},
        {"StalledTrainingRule", 1, RULE_NO_ISSUES},
    };
    for (size_t i = 0; i < ARRAY_LEN(rows); i++) {
        SCOPED(run_done) struct run run = start(rows[i].rule, 0);
        rule_engine_gap(run.rules);
        report(&run, TRAINING, 1, rows[i].value);
        assert_int_equal(verdict(&run), rows[i].state);
    }
}

TEST(what_cannot_be_evaluated_is_an_error)
{
    static const char *const cases[][2] = {
        {"'rule_to_invoke': 'VanishingGradient'", "no rule 'VanishingGradient'"},
        {"'rule_to_invoke': 'Overfit', 'source_s3_uri': 's3://a/b'", "custom rules"},
        {"'rule_to_invoke': 'Overfit', 'patience': 'x'", "patience: 'x' is not a whole"},
        {"'rule_to_invoke': 'Overfit', 'tensor_regex': '('", "missing closing parenthesis"},
        {"'rule_to_invoke': 'ExplodingTensor', 'collection_names': 'gradients'", "only scalars"},
        {"'rule_to_invoke': 'Overfit', 'action_json': '[{\\'name\\': \\'sms\\'}]'", "action 'sms'"},
        {"'rule_to_invoke': 'Overfit', 'action_json': '{\\'name\\': \\'sms\\'}'", "action 'sms'"},
        {"'rule_to_invoke': 'Overfit', 'action_json': 'stop'", "neither an action nor a list"},
        {"'rule_to_invoke': 'StalledTrainingRule', 'stop_training_on_fire': 'True',"
         " 'training_job_name_prefix': 'other'",
         "only its own job"},
        {"'rule_to_invoke': 'ExplodingTensor'", "reported no scalar"},
        {"'rule_to_invoke': 'LossNotDecreasing'", "reported no loss"},
        {"'rule_to_invoke': 'Overfit'", "reported no pair of losses"},
        {"'rule_to_invoke': 'Overtraining'", "reported no validation loss"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep)
        char *fields =
            xasprintf("{'DebugRuleConfigurations': [{'RuleParameters': {%s}}]}", cases[i][0]);
        SCOPED(run_done) struct run run = start_with(NULL, fields, 0);
        run.point.source = METRIC_SYSTEM;
        report(&run, TRAINING, 0, 1);
        assert_int_equal(verdict(&run), RULE_ERROR);
        assert_contains(details(&run), cases[i][1]);
    }
}

TEST(thresholds_leave_the_watchdogs_limit_alone)
{
    static const struct {
        const char *flag;
        const char *variables;
        int64_t warn_s;
        enum rule_state status;
    } cases[] = {
        {"Overfit", "", 0, RULE_IN_PROGRESS},
        {"StalledTrainingRule", "", 1800, RULE_IN_PROGRESS},
        {"StalledTrainingRule:threshold=1m", "", 60, RULE_ISSUES_FOUND},
        {"StalledTrainingRule", "'SPOTTER_STALL_AFTER': '90'", 90, RULE_ISSUES_FOUND},
        {"StalledTrainingRule:threshold=200", "'SPOTTER_STALL_AFTER': '90'", 200, RULE_IN_PROGRESS},
        {"StalledTrainingRule:threshold=5", "'SPOTTER_STALL_AFTER': '90'", 5, RULE_ISSUES_FOUND},
        {"StalledTrainingRule:threshold=5",
         "'SPOTTER_STALL_AFTER': '90', 'SPOTTER_ON_STALL': 'fail'", 5, RULE_ISSUES_FOUND},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep) char *fields = xasprintf("{'Environment': {%s}}", cases[i].variables);
        SCOPED(run_done) struct run run = start_with(cases[i].flag, fields, 0);
        assert_int_equal(rule_config_stall_policy(run.spec).warn_ms, cases[i].warn_s * SECOND_MS);
        assert_int_equal(rule_config_stall_policy(run.spec).after_ms, run.spec->stall.after_ms);
        rule_engine_stall(run.rules, "Stalled", 100 * SECOND_MS);
        assert_int_equal(status(&run), cases[i].status);
    }
}

TEST(a_stall_that_is_over_is_remembered)
{
    SCOPED(state_done) struct state job;
    state_init(&job, "Training", "", 0);
    SCOPED_JSON json_t *first =
        parse("{'Summary': 'a', 'LastProgressTime': 10, 'LimitSeconds': 5}");
    SCOPED_JSON json_t *next = parse("{'Summary': 'b', 'LastProgressTime': 50, 'LimitSeconds': 5}");
    int64_t silence_ms;
    assert_null(longest_stall(&job, 0, &silence_ms));
    longest_stall_note(&job, first, 30 * SECOND_MS);
    state_take_field(&job, FIELD_STALL, next);
    assert_string_equal(longest_stall(&job, 60 * SECOND_MS, &silence_ms), "a");
    assert_int_equal(silence_ms, 20 * SECOND_MS);
    assert_string_equal(longest_stall(&job, 80 * SECOND_MS, &silence_ms), "b");
    assert_int_equal(silence_ms, 30 * SECOND_MS);
}

static void replay(struct rule_status *rule_status, int steps)
{
    for (int step = 0; step < steps; step++) {
        struct metric_point point = {METRIC_REGEX, "loss", .step = step, .value = step ? NAN : 1};
        rule_status_point(rule_status, 0, 0, &point);
    }
}

TEST(a_later_keeper_comes_to_the_same_statuses)
{
    SCOPED(run_done) struct run run = start("ExplodingTensor:stop", 0);
    struct job job = {.spec = run.spec};
    state_init(&job.state, "Training", "", 0);
    static const struct {
        int steps; /* that it has read when it reviews */
        bool changes;
        const char *stopper;
    } keepers[] = {{1, false, NULL},
                   {2, true, "ExplodingTensor"},
                   {1, false, "ExplodingTensor"},
                   {3, false, "ExplodingTensor"}};
    for (size_t i = 0; i < ARRAY_LEN(keepers); i++) {
        struct rule_status *rule_status = rule_status_new(&job);
        replay(rule_status, keepers[i].steps);
        assert_int_equal(rule_status_review(rule_status), keepers[i].changes);
        assert_true(str_eq(rule_status_stopper(&job.state), keepers[i].stopper));
        rule_status_free(rule_status);
    }
    state_done(&job.state);
}

TEST(the_two_sides_of_a_loss_are_known_by_name)
{
    static const char *const pairs[][2] = {
        {"loss", "val_loss"},
        {"train:loss", "validation:loss"},
        {"Loss/train", "Loss/test"},
        {"train/epoch_loss", "validation/epoch_loss"},
        {"lightning_logs/version_0/train_loss_step", "lightning_logs/version_0/val_loss"},
        {"runs/weight-test/train/loss", "runs/weight-test/eval/loss"},
        {"train/CrossEntropyLoss_output_0", "eval/CrossEntropyLoss_output_0"},
        {"train-mlogloss", "validation-mlogloss"},
        {"TrainRMSE", "ValRMSE"},
    };
    for (size_t i = 0; i < ARRAY_LEN(pairs); i++) {
        SCOPED(loss_name_done) struct loss_name training;
        SCOPED(loss_name_done) struct loss_name validation;
        loss_name_init(&training, pairs[i][0]);
        loss_name_init(&validation, pairs[i][1]);
        assert_true(training.is_loss && validation.is_loss);
        assert_true(!training.is_validation && validation.is_validation);
        assert_string_equal(training.stem, validation.stem);
    }
    static const char *const others[] = {"accuracy",
                                         "train/loss_scale",
                                         "best_val_loss",
                                         "policy/entropy",
                                         "focal-loss/run/lr",
                                         "loss/scale",
                                         ""};
    for (size_t i = 0; i < ARRAY_LEN(others); i++) {
        SCOPED(loss_name_done) struct loss_name meaning;
        loss_name_init(&meaning, others[i]);
        assert_false(meaning.is_loss);
    }
}

TEST(the_hook_is_wanted_only_for_what_the_user_chose)
{
    static const struct {
        const char *hook;
        bool wanted;
    } cases[] = {
        {"'CollectionConfigurations': []", false},
        {"'CollectionConfigurations': [{'CollectionName': 'losses', 'CollectionParameters':"
         " {'save_interval': '500'}}]",
         false},
        {"'CollectionConfigurations': [{'CollectionName': 'losses', 'CollectionParameters':"
         " {'save_interval': '5'}}]",
         true},
        {"'CollectionConfigurations': [{'CollectionName': 'weights', 'CollectionParameters':"
         " {'save_interval': '500'}}]",
         true},
        {"'HookParameters': {'save_interval': '5'}", true},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(freep)
        char *fields =
            xasprintf("{'DebugHookConfig': {'S3OutputPath': 's3://bkt/d', %s}}", cases[i].hook);
        SCOPED(run_done) struct run run = start_with("LossNotDecreasing", fields, 0);
        assert_true(str_eq(run.spec->tensors.uri,
                           cases[i].wanted ? "s3://bkt/d/job-1/" DEBUG_HOOK_LEAF : NULL));
    }
}

TEST(a_hook_without_a_place_has_that_of_the_output)
{
    SCOPED(run_done)
    struct run run = start_with(NULL, "{'DebugHookConfig': {'HookParameters': {'a': 'b'}}}", 0);
    assert_string_equal(run.spec->tensors.uri, "s3://bkt/job-1/" DEBUG_HOOK_LEAF);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rule_is_quiet_on_healthy_noisy_runs),
        cmocka_unit_test(every_rule_finds_its_fault),
        cmocka_unit_test(parameters_loosen_and_tighten),
        cmocka_unit_test(a_fault_is_found_while_the_job_runs),
        cmocka_unit_test(repeated_steps_are_no_fault),
        cmocka_unit_test(a_first_loss_from_many_ranks_is_no_plateau),
        cmocka_unit_test(a_counter_that_starts_again_is_followed),
        cmocka_unit_test(event_files_may_be_read_in_any_order),
        cmocka_unit_test(values_that_are_not_finite),
        cmocka_unit_test(a_comparison_of_losses_that_are_not_finite_never_says_that_all_was_well),
        cmocka_unit_test(a_host_is_judged_on_its_first_256_losses),
        cmocka_unit_test(a_rule_that_missed_values_never_says_that_all_was_well),
        cmocka_unit_test(what_cannot_be_evaluated_is_an_error),
        cmocka_unit_test(thresholds_leave_the_watchdogs_limit_alone),
        cmocka_unit_test(a_stall_that_is_over_is_remembered),
        cmocka_unit_test(a_later_keeper_comes_to_the_same_statuses),
        cmocka_unit_test(the_two_sides_of_a_loss_are_known_by_name),
        cmocka_unit_test(the_hook_is_wanted_only_for_what_the_user_chose),
        cmocka_unit_test(a_hook_without_a_place_has_that_of_the_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
