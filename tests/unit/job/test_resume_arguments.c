#include "unit.h"

#include "job/manage/resume_arguments.h"

TEST(a_new_value_takes_the_old_ones_place_or_is_refused)
{
    static const char *const cases[][3] = {
        {"lr", "--lr 1", "--lr NEW"},
        {"lr", "a.csv --lr=1 b.csv", "a.csv --lr=NEW b.csv"},
        {"lr", "--lr -0.5 -v --lr 2", "--lr NEW -v --lr NEW"},
        {"lr", "-lr 1", "-lr NEW"},
        {"opt.lr", "+opt.lr=1 lr=2", "+opt.lr=NEW lr=2"},
        {"batch_size", "--batch-size 8", "--batch-size NEW"},
        {"lr", "--lr-decay 1 --mode lr", "--lr-decay 1 --mode lr"},
        {"lr_decay", "--lr 1", "--lr 1"},
        {"sizes", "--sizes 1 2", NULL},
        {"amp", "--amp", NULL},
        {"amp", "--amp --lr 1", NULL},
        {"amp", "--no_amp", NULL},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv arguments = {0};
        strv_split(&arguments, cases[i][1], " ");
        struct error err;
        bool changed = false;
        bool ok = resume_arguments_set(&arguments, cases[i][0], "NEW", &changed, &err);
        assert_int_equal(ok, cases[i][2] != NULL);
        if (cases[i][2]) {
            assert_owned_equal(strv_join(&arguments, " "), cases[i][2]);
            assert_int_equal(changed, strstr(cases[i][2], "NEW") != NULL);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_value_takes_the_old_ones_place_or_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
