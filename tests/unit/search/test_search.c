/* The search's quality is measured by bench/search.py. These are its invariants. */
#include <math.h>

#include "base/str.h"
#include "search/early_stop.h"
#include "search/gaussian.h"
#include "search/suggest.h"
#include "unit.h"

#define REAL(name, least, most, scale)                                                             \
    "{\"Name\":\"" name "\",\"MinValue\":\"" least "\",\"MaxValue\":\"" most                       \
    "\",\"ScalingType\":\"" scale "\"}"
#define REALS(ranges) "{\"ContinuousParameterRanges\":[" ranges "]}"
#define INTEGERS(ranges) "{\"IntegerParameterRanges\":[" ranges "]}"
#define SQUARE REALS(REAL("x", "0", "1", "Linear") "," REAL("y", "0", "1", "Linear"))

enum { MOST_TRIALS = 48, DIMS = 2 };

struct run {
    json_t *ranges;
    struct space space;
    double points[MOST_TRIALS][DIMS];
    struct suggest_trial trials[MOST_TRIALS];
    size_t count;
};

static struct run run_of(const char *ranges)
{
    struct run run = {.ranges = json_loads(ranges, 0, NULL)};
    struct error err;
    assert_ok(space_read(&run.space, run.ranges, &err));
    return run;
}

static void run_done(struct run *run)
{
    space_done(&run->space);
    json_decref(run->ranges);
}

/* Adds a trial that is still running. */
static const double *next(struct run *run, enum suggest_method method, uint64_t seed)
{
    double *point = run->points[run->count];
    suggest(&(struct suggest_request){method, &run->space, seed, run->trials, run->count}, point);
    run->trials[run->count++] = (struct suggest_trial){point, NAN};
    return point;
}

static double bowl(const double *point)
{
    return pow(point[0] - 0.3, 2) + pow(point[1] - 0.6, 2);
}

TEST(each_scale_has_its_middle_and_its_ends)
{
    static const char *const cases[][4] = {
        {REALS(REAL("x", "-1", "3", "Auto")), "-1.0", "1.0", "3.0"},
        {REALS(REAL("x", "1e-05", "0.1", "Auto")), "1e-05", "0.001", "0.1"},
        {REALS(REAL("x", "0.9", "0.999", "ReverseLogarithmic")), "0.9", "0.99", "0.999"},
        {REALS(REAL("x", "0.99999991", "0.99999993", "Linear")), "0.99999991", "0.99999992",
         "0.99999993"},
        {REALS(REAL("x", "2", "2", "Linear")), "2.0", "2.0", "2.0"},
        {INTEGERS(REAL("x", "-4", "4", "Auto")), "-4", "0", "4"},
        {INTEGERS(REAL("x", "1", "200", "Logarithmic")), "1", "10", "200"},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(run_done) struct run run = run_of(cases[i][0]);
        for (int half = 0; half <= 2; half++) {
            SCOPED_JSON json_t *values = space_values(&run.space, &(double){half / 2.0});
            assert_string_equal(json_get_str(values, "x"), cases[i][half + 1]);
        }
    }
}

TEST(a_small_space_is_used_up_before_any_point_repeats)
{
    for (enum suggest_method method = 0; method <= SUGGEST_GRID; method++) {
        SCOPED(run_done)
        struct run run =
            run_of(INTEGERS(REAL("a", "1", "6", "Linear") "," REAL("b", "1", "4", "Linear")));
        SCOPED(strv_done) struct strv seen = {0};
        for (size_t i = 0; i < 24; i++) {
            const double *point = next(&run, method, 7);
            SCOPED_JSON json_t *values = space_values(&run.space, point);
            SCOPED(freep) char *text = json_compact(values);
            assert_false(strv_has(&seen, text));
            strv_add(&seen, text);
            run.trials[i].loss = bowl(point);
        }
    }
}

TEST(a_seed_repeats_a_search_and_another_does_not)
{
    double last[3];
    for (size_t i = 0; i < ARRAY_LEN(last); i++) {
        SCOPED(run_done) struct run run = run_of(SQUARE);
        for (size_t trial = 0; trial < 9; trial++) {
            last[i] = run.trials[trial].loss = bowl(next(&run, SUGGEST_BAYES, i / 2));
        }
    }
    assert_true(last[0] == last[1] && last[1] != last[2]);
}

/* A blind search of 32 trials comes this near about once in 25 runs. */
TEST(the_bottom_is_found_despite_failures_noise_huge_values_and_parallel_trials)
{
    for (uint64_t seed = 0; seed < 8; seed++) {
        SCOPED(run_done) struct run run = run_of(SQUARE);
        size_t running = seed % 4 == 3 ? 4 : 1;
        uint64_t noise = seed;
        double nearest = INFINITY;
        for (size_t i = 0; i < 32; i++) {
            nearest = fmin(nearest, bowl(next(&run, SUGGEST_BAYES, seed)));
            if (i + 1 < running) {
                continue;
            }
            struct suggest_trial *ended = &run.trials[i + 1 - running];
            bool is_odd = ended->point[0] > 0.6;
            ended->loss = seed % 4 == 0 && is_odd   ? INFINITY
                          : seed % 4 == 1 && is_odd ? 1e30
                                                    : bowl(ended->point);
            ended->loss += seed % 4 == 2 ? (double)(random_next(&noise) % 1000) * 1e-5 : 0;
        }
        if (nearest > 4e-4) {
            fail_msg("seed %d came no nearer than %g", (int)seed, nearest);
        }
    }
}

TEST(a_choice_that_looks_poor_still_gets_trials_once_the_best_is_found)
{
    SCOPED(run_done)
    struct run run = run_of("{\"ContinuousParameterRanges\":[" REAL(
        "x", "0", "1", "Linear") "],"
                                 "\"CategoricalParameterRanges\":[{\"Name\":\"y\",\"Values\":["
                                 "\"good\",\"poor\"]}]}");
    size_t poor = 0;
    for (size_t i = 0; i < MOST_TRIALS; i++) {
        SCOPED_JSON json_t *values = space_values(&run.space, next(&run, SUGGEST_BAYES, 1));
        bool is_poor = str_eq(json_get_str(values, "y"), "poor");
        poor += is_poor;
        run.trials[i].loss = pow(strtod(json_get_str(values, "x"), NULL) - 0.3, 2) + is_poor;
    }
    assert_in_range(poor, MOST_TRIALS / 5, MOST_TRIALS / 3);
}

TEST(trials_that_run_at_once_are_spread_out)
{
    SCOPED(run_done) struct run run = run_of(SQUARE);
    for (size_t i = 0; i < 5; i++) {
        run.trials[i].loss = bowl(next(&run, SUGGEST_BAYES, 1));
    }
    for (size_t i = 5; i < 9; i++) {
        const double *point = next(&run, SUGGEST_BAYES, 1);
        for (size_t j = 5; j < i; j++) {
            assert_true(hypot(point[0] - run.points[j][0], point[1] - run.points[j][1]) > 0.02);
        }
    }
}

TEST(a_models_slopes_are_those_of_its_beliefs)
{
    SCOPED(run_done) struct run run = run_of(SQUARE);
    struct gaussian_sample samples[12];
    for (size_t i = 0; i < ARRAY_LEN(samples); i++) {
        samples[i] = (struct gaussian_sample){next(&run, SUGGEST_RANDOM, 3), (double)(i * i)};
    }
    SCOPED(gaussian_freep)
    struct gaussian *model = gaussian_fit(&run.space, samples, ARRAY_LEN(samples), 0);
    struct gaussian_belief slopes[DIMS];
    struct gaussian_belief here = gaussian_predict(model, (double[]){0.4, 0.7}, slopes);
    struct gaussian_belief near = gaussian_predict(model, (double[]){0.4, 0.7 + 1e-7}, NULL);
    assert_true(fabs((near.mean - here.mean) / 1e-7 / slopes[1].mean - 1) < 1e-3);
    assert_true(fabs((near.deviation - here.deviation) / 1e-7 / slopes[1].deviation - 1) < 1e-3);
}

TEST(a_long_curve_stays_small_and_reads_back)
{
    SCOPED(curve_done) struct curve curve = {0};
    for (int step = 1; step <= 1000001; step++) {
        curve_add(&curve, step);
    }
    SCOPED_JSON json_t *json = curve_to_json(&curve, SIZE_MAX);
    SCOPED(curve_done) struct curve read = curve_from_json(json);
    assert_true(curve.kept.len < 600 && read.kept.len == curve.kept.len);
    assert_true(read.last.value == 1000001 && read.last.mean == 500001);
    assert_int_equal(curve_at(&read, 27)->step, 27);
    assert_int_equal(curve_at(&read, 729)->step, 736);
}

/* The first curve is judged. One that ends with a full stop is whole. */
static bool is_stopped(struct early_stop stop, const char *text)
{
    SCOPED(strv_done) struct strv lines = {0};
    struct curve curves[8] = {0};
    struct early_stop_trial trials[ARRAY_LEN(curves)];
    strv_split(&lines, text, ",");
    for (size_t i = 0; i < lines.len; i++) {
        SCOPED(strv_done) struct strv words = {0};
        strv_split(&words, lines.items[i], " ");
        VEC_EACH(word, &words) {
            curve_add(&curves[i], strtod(*word, NULL));
        }
        trials[i] = (struct early_stop_trial){&curves[i], str_ends(lines.items[i], ".")};
    }
    bool is_due = early_stop_is_due(&stop, curves, curves->last.step - 1, trials, lines.len);
    for (size_t i = 0; i < lines.len; i++) {
        curve_done(&curves[i]);
    }
    return is_due;
}

TEST(a_trial_is_stopped_only_when_it_is_behind)
{
    const struct early_stop median = {EARLY_STOP_MEDIAN, 1, 1, .last_step = INT64_MAX};
    assert_true(is_stopped(median, "9 5, 6 2 1., 5 3 1., 9 9 9."));
    assert_false(is_stopped(median, "9 4, 6 2 1., 5 3 1., 9 9 9."));
    assert_true(is_stopped(median, "1 nan, 6 2 1."));
    assert_false(is_stopped(median, "9 9, 1"));
    assert_false(is_stopped(median, "9 9 9, 1 1 1."));

    struct early_stop halving = {EARLY_STOP_HALVING, 1, 1, .last_step = INT64_MAX};
    assert_true(is_stopped(halving, "2, 1, 3"));
    assert_false(is_stopped(halving, "2, 1, 3, 4"));
    assert_false(is_stopped(halving, "5 5, 1 1, 1 1"));
    assert_true(is_stopped(halving, "5 5 5, 1 1 1, 1 1 1"));
    assert_false(is_stopped(halving, "5, 1, 1, 6 0."));
    halving.usual_steps = 3;
    assert_false(is_stopped(halving, "5 5 5, 1 1 1, 1 1 1"));
    halving.sign = -1;
    assert_true(is_stopped(halving, "2, 3"));
    assert_false(is_stopped(halving, "3, 2"));
    halving.first_step = 2;
    assert_false(is_stopped(halving, "2, 3"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_scale_has_its_middle_and_its_ends),
        cmocka_unit_test(a_small_space_is_used_up_before_any_point_repeats),
        cmocka_unit_test(a_seed_repeats_a_search_and_another_does_not),
        cmocka_unit_test(
            the_bottom_is_found_despite_failures_noise_huge_values_and_parallel_trials),
        cmocka_unit_test(a_choice_that_looks_poor_still_gets_trials_once_the_best_is_found),
        cmocka_unit_test(trials_that_run_at_once_are_spread_out),
        cmocka_unit_test(a_models_slopes_are_those_of_its_beliefs),
        cmocka_unit_test(a_long_curve_stays_small_and_reads_back),
        cmocka_unit_test(a_trial_is_stopped_only_when_it_is_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
