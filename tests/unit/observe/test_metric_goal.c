#include <math.h>

#include "base/strv.h"
#include "base/vec.h"
#include "observe/text/metric_goal.h"
#include "unit.h"

static void expect(enum metric_goal goal, const char *list)
{
    SCOPED(strv_done) struct strv names = {0};
    strv_split(&names, list, " ");
    VEC_EACH(name, &names) {
        if (metric_goal_of(*name) != goal) {
            fail_msg("%s has the goal %d", *name, metric_goal_of(*name));
        }
    }
}

TEST(losses_errors_and_times_are_best_when_lowest)
{
    expect(METRIC_GOAL_LOWEST,
           "loss val_loss Loss/test eval/loss validation:rmse validation-mlogloss best_val_loss "
           "loss_dice iou_loss top1_error brier_score eval/wer train_runtime perplexity ValMAE "
           "negative_log_likelihood accuracy-run/loss");
}

TEST(accuracies_rewards_and_rates_are_best_when_highest)
{
    expect(METRIC_GOAL_HIGHEST,
           "accuracy val_acc Accuracy/test acc1 top5 ValAcc eval/f1 valF1 r2 validation:auc mIoU "
           "metrics/mAP50-95(B) rougeL rollout/ep_rew_mean exact_match neg_log_loss "
           "neg_mean_squared_error eval/samples_per_second focal-loss/accuracy");
}

TEST(other_names_have_no_goal)
{
    expect(METRIC_GOAL_UNKNOWN, "lr epoch grad_norm grad_accum loss_scale loss/scale accuracy_std "
                                "policy/entropy focal-loss/run/step / x");
    assert_int_equal(metric_goal_of(""), METRIC_GOAL_UNKNOWN);
}

TEST(a_value_that_is_not_finite_is_the_worst)
{
    assert_true(metric_goal_compare(METRIC_GOAL_LOWEST, 1, 2) < 0);
    assert_true(metric_goal_compare(METRIC_GOAL_UNKNOWN, 1, 2) < 0);
    assert_true(metric_goal_compare(METRIC_GOAL_HIGHEST, 1, 2) > 0);
    assert_true(metric_goal_compare(METRIC_GOAL_HIGHEST, INFINITY, 2) > 0);
    assert_true(metric_goal_compare(METRIC_GOAL_LOWEST, 1, NAN) < 0);
    assert_true(metric_goal_compare(METRIC_GOAL_LOWEST, NAN, -INFINITY) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(losses_errors_and_times_are_best_when_lowest),
        cmocka_unit_test(accuracies_rewards_and_rates_are_best_when_highest),
        cmocka_unit_test(other_names_have_no_goal),
        cmocka_unit_test(a_value_that_is_not_finite_is_the_worst),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
