#include "unit.h"

#include <math.h>

#include "base/clock.h"
#include "base/strv.h"
#include "observe/metrics/growth_limit.h"

static struct points series_of(const double *values, size_t count)
{
    struct points points = {0};
    for (size_t i = 0; i < count; i++) {
        points_add(&points, (struct metric_point){METRIC_REGEX, "loss", .step = (int64_t)i,
                                                  .value = values[i]});
    }
    return points;
}

static void assert_steps(const struct points *points, const char *expected)
{
    SCOPED(strv_done) struct strv steps = {0};
    VEC_EACH(point, points) {
        strv_addf(&steps, "%d", (int)point->step);
    }
    assert_owned_equal(strv_join(&steps, " "), expected);
}

TEST(a_file_below_the_limit_gets_every_point)
{
    struct growth_limit limit = {0};
    SCOPED(points_done) struct points points = series_of((double[]){1, 1, 1}, 3);
    assert_false(growth_limit_apply(&limit, &points, GROWTH_LIMIT_FROM_BYTES - 1, HOUR_MS));
    growth_limit_release(&limit, &points);
    assert_steps(&points, "0 1 2");
}

TEST(a_stretch_keeps_its_ends_and_extremes_in_order)
{
    struct growth_limit limit = {0};
    const double values[] = {5, 4, 9, 6, NAN, INFINITY, 1, 3, 2};
    SCOPED(points_done) struct points points = series_of(values, ARRAY_LEN(values));
    points_add(&points, (struct metric_point){METRIC_REGEX, "loss", .step = 20, .rank = 1});
    points_add(&points, (struct metric_point){METRIC_REGEX, "rare", .step = 30});
    assert_true(growth_limit_apply(&limit, &points, GROWTH_LIMIT_FROM_BYTES, HOUR_MS));
    assert_steps(&points, "0 20 30");

    points_done(&points);
    growth_limit_apply(&limit, &points, GROWTH_LIMIT_FROM_BYTES, HOUR_MS + SECOND_MS - 1);
    assert_steps(&points, "");
    growth_limit_apply(&limit, &points, GROWTH_LIMIT_FROM_BYTES, HOUR_MS + SECOND_MS);
    assert_steps(&points, "2 4 6 8");
}

/* One series stands for all that a host may have. */
TEST(a_week_of_the_most_metrics_adds_less_than_a_gibibyte)
{
    const int64_t point_bytes = 14;
    const double values[] = {2, 1, NAN, 3, 2};
    struct growth_limit limit = {0};
    int64_t bytes = GROWTH_LIMIT_FROM_BYTES;
    for (int64_t now_ms = 0; now_ms < 7 * DAY_MS; now_ms += now_ms < HOUR_MS ? 1000 : 20000) {
        SCOPED(points_done) struct points points = series_of(values, ARRAY_LEN(values));
        growth_limit_apply(&limit, &points, bytes, now_ms);
        bytes += (int64_t)points.len * point_bytes * METRIC_MAX_SERIES;
    }
    assert_in_range(bytes - GROWTH_LIMIT_FROM_BYTES, 1, GIB);
    SCOPED(points_done) struct points rest = {0};
    growth_limit_release(&limit, &rest);
    assert_int_equal(rest.items[rest.len - 1].step, ARRAY_LEN(values) - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_file_below_the_limit_gets_every_point),
        cmocka_unit_test(a_stretch_keeps_its_ends_and_extremes_in_order),
        cmocka_unit_test(a_week_of_the_most_metrics_adds_less_than_a_gibibyte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
