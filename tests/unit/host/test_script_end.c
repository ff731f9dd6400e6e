#include "host/runner/script_end.h"
#include "unit.h"

#define EXITS(number) .started = true, .status = {number}
#define DIES_OF(number) .started = true, .status = {128 + (number), number}

TEST(each_end_has_its_verdict)
{
    static const struct {
        struct script_end end;
        enum script_result result;
        int exit_code;
        bool crashed;
        bool is_clean;
    } cases[] = {
        {{.report = {EXITS(0)}}, SCRIPT_COMPLETED, 0, false, true},
        {{.report = {EXITS(1)}}, SCRIPT_FAILED, 1, true, false},
        {{.report = {DIES_OF(9)}}, SCRIPT_FAILED, 137, true, false},
        {{.report = {DIES_OF(15)}}, SCRIPT_FAILED, 143, true, false},
        {{.report = {EXITS(0), .failure = "mpirun failed"}}, SCRIPT_FAILED, 0, true, false},
        {{.report = {EXITS(0), .stopped = true}}, SCRIPT_STOPPED, 0, false, true},
        {{.report = {DIES_OF(15), .stopped = true}}, SCRIPT_STOPPED, 143, false, false},
        {{.report = {EXITS(1), .stopped = true}}, SCRIPT_STOPPED, 1, true, false},
        {{.report = {EXITS(0), .stopped = true, .killed = true}}, SCRIPT_STOPPED, 0, false, false},
        {{.report = {.status = {1}, .failure = "pip failed"}}, SCRIPT_NOT_STARTED, 1, true, true},
        {{{EXITS(0), .stopped = true}, .stalled = true}, SCRIPT_STALLED, 1, true, false},
        {{{EXITS(0)}, .stalled = true, ON_STALL_RESTART}, SCRIPT_STALLED, 75, true, false},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        const struct script_verdict verdict = script_end_judge(&cases[i].end);
        assert_int_equal(verdict.result, cases[i].result);
        assert_int_equal(verdict.exit_code, cases[i].exit_code);
        assert_int_equal(verdict.crashed, cases[i].crashed);
        assert_int_equal(verdict.ending.how == MIRROR_END_CLEAN, cases[i].is_clean);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_end_has_its_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
