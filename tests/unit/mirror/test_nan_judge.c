#include "mirror/settle/nan_judge.h"
#include "unit.h"

enum { ALL = 1000000 };

struct step {
    struct tensor_counts counts; /* all zeros for a file in no format that can be counted */
    bool is_loss_nan;
};

#define NANS(count)                                                                                \
    {                                                                                              \
        .counts = { ALL, .nans = (count) }                                                         \
    }
#define INFINITIES(count)                                                                          \
    {                                                                                              \
        .counts = { ALL, .infinities = (count) }                                                   \
    }
#define UNCOUNTED(is_nan)                                                                          \
    {                                                                                              \
        .is_loss_nan = (is_nan)                                                                    \
    }

static bool is_nan(struct nan_judge *judge, bool is_loss_nan, bool is_new_save)
{
    SCOPED(freep) char *why = nan_judge_weigh(judge, is_loss_nan, is_new_save);
    return why != NULL;
}

TEST(each_series_of_saves_has_its_verdicts)
{
    static const struct {
        const char *name;
        const char *verdicts; /* by save: N for NaN, and a dot for finite */
        struct step steps[4];
    } cases[] = {
        {"finite", "..", {NANS(0), NANS(0)}},
        {"diverged for good", ".NNN", {NANS(0), NANS(ALL), NANS(ALL), NANS(ALL)}},
        {"diverged from the start", "NN", {NANS(ALL), NANS(ALL)}},
        {"one layer diverged", ".NN", {NANS(0), NANS(ALL / 100), NANS(ALL / 100)}},
        {"overflowed", ".N", {NANS(0), INFINITIES(ALL / 100)}},
        {"recovered", ".N.", {NANS(0), NANS(ALL), NANS(0)}},
        {"a few constant NaNs", "..N", {NANS(5000), NANS(5000), NANS(50000)}},
        {"a few new NaNs", "..", {NANS(0), NANS(10)}},
        {"a few new NaNs and a NaN loss", ".N", {NANS(0), {{ALL, 10, 0}, true}}},
        {"a mask", "..", {INFINITIES(ALL * 3 / 4), INFINITIES(ALL * 3 / 4)}},
        {"NaNs beside a mask", ".N", {INFINITIES(ALL / 2), {{ALL, 1000, ALL / 2}, false}}},
        {"a model that grew", "..", {NANS(5000), {{4 * ALL, 20000, 0}, false}}},
        {"a buffer that fills", "N..", {NANS(900000), NANS(800000), NANS(700000)}},
        {"finite in spite of the loss", "..", {NANS(0), {{ALL, 0, 0}, true}}},
        {"only the loss is known", ".N.", {UNCOUNTED(false), UNCOUNTED(true), UNCOUNTED(false)}},
        {"no tensors after NaNs", ".NN", {NANS(0), NANS(ALL), UNCOUNTED(false)}},
        {"a scrap after NaNs", ".NN", {NANS(0), NANS(ALL), {{100, 0, 0}, false}}},
        {"a scrap of NaNs", "..", {NANS(0), {{100, 100, 0}, false}}},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(nan_judge_done) struct nan_judge judge = {0};
        for (size_t save = 0; cases[i].verdicts[save]; save++) {
            const struct step *step = &cases[i].steps[save];
            SCOPED(freep) char *path = xasprintf("step-%zu/model.pt", save);
            nan_judge_add(&judge, path, &step->counts);
            if (is_nan(&judge, step->is_loss_nan, true) != (cases[i].verdicts[save] == 'N')) {
                fail_msg("%s: save %zu is misjudged", cases[i].name, save + 1);
            }
        }
    }
}

TEST(a_restored_save_is_trusted_whatever_it_holds)
{
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    const struct tensor_counts mostly_nans = {ALL, ALL * 3 / 4, 0};
    nan_judge_add(&judge, "model-1.pt", &mostly_nans);
    nan_judge_trust(&judge);
    nan_judge_add(&judge, "model-2.pt", &mostly_nans);
    assert_false(is_nan(&judge, false, true));
    nan_judge_add(&judge, "model-3.pt", &(struct tensor_counts){ALL, ALL, 0});
    assert_true(is_nan(&judge, false, true));
}

TEST(one_family_of_files_does_not_hide_the_nans_of_another)
{
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    nan_judge_add(&judge, "buffer.npy", &(struct tensor_counts){ALL, 400000, 0});
    nan_judge_add(&judge, "model.pt", &(struct tensor_counts){1000, 0, 0});
    assert_false(is_nan(&judge, false, true));
    nan_judge_add(&judge, "buffer.npy", &(struct tensor_counts){ALL, 300000, 0});
    nan_judge_add(&judge, "model.pt", &(struct tensor_counts){1000, 900, 100});
    assert_owned_equal(nan_judge_weigh(&judge, false, true),
                       "301000 of its 1001000 values are NaN or infinite");
}

TEST(only_the_last_version_of_a_file_counts)
{
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    nan_judge_add(&judge, "deleted.pt", &(struct tensor_counts){ALL, ALL, 0});
    nan_judge_add(&judge, "model.pt", &(struct tensor_counts){ALL, ALL, 0});
    nan_judge_add(&judge, "deleted.pt", NULL);
    nan_judge_add(&judge, "model.pt", &(struct tensor_counts){ALL, 0, 0});
    assert_false(is_nan(&judge, false, true));
}

TEST(a_nan_loss_does_not_spoil_the_save_before_it)
{
    SCOPED(nan_judge_done) struct nan_judge judge = {0};
    assert_false(is_nan(&judge, false, true));
    assert_false(is_nan(&judge, true, false));
    assert_owned_equal(nan_judge_weigh(&judge, true, true), "it was made while the loss was NaN");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_series_of_saves_has_its_verdicts),
        cmocka_unit_test(a_restored_save_is_trusted_whatever_it_holds),
        cmocka_unit_test(one_family_of_files_does_not_hide_the_nans_of_another),
        cmocka_unit_test(only_the_last_version_of_a_file_counts),
        cmocka_unit_test(a_nan_loss_does_not_spoil_the_save_before_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
