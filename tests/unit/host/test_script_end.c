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
        enum save_ending ending;
    } cases[] = {
        {{.report = {EXITS(0)}}, SCRIPT_COMPLETED, 0, false, SAVE_ENDING_EXITED},
        {{.report = {EXITS(0), .killed = true}}, SCRIPT_COMPLETED, 0, false, SAVE_ENDING_DETACHED},
        {{.report = {EXITS(0), .cut.len = 1}}, SCRIPT_COMPLETED, 0, false, SAVE_ENDING_DETACHED},
        {{.report = {EXITS(1)}}, SCRIPT_FAILED, 1, true, SAVE_ENDING_CRASHED},
        {{.report = {DIES_OF(9)}}, SCRIPT_FAILED, 137, true, SAVE_ENDING_CRASHED},
        {{.report = {DIES_OF(15)}}, SCRIPT_FAILED, 143, true, SAVE_ENDING_CRASHED},
        {{.report = {EXITS(0), .failure = "mpirun failed"}},
         SCRIPT_FAILED,
         0,
         true,
         SAVE_ENDING_CRASHED},
        {{.report = {EXITS(0), .stopped = true}}, SCRIPT_STOPPED, 0, false, SAVE_ENDING_OBEYED},
        {{.report = {DIES_OF(15), .stopped = true}},
         SCRIPT_STOPPED,
         143,
         false,
         SAVE_ENDING_OBEYED},
        {{.report = {DIES_OF(15), .stopped = true, .unhandled = true}},
         SCRIPT_STOPPED,
         143,
         false,
         SAVE_ENDING_SIGNALLED},
        {{.report = {EXITS(143), .stopped = true}}, SCRIPT_STOPPED, 143, false, SAVE_ENDING_OBEYED},
        {{.report = {EXITS(1), .stopped = true}}, SCRIPT_STOPPED, 1, true, SAVE_ENDING_CRASHED},
        {{.report = {EXITS(0), .stopped = true, .killed = true}},
         SCRIPT_STOPPED,
         0,
         false,
         SAVE_ENDING_CRASHED},
        {{.report = {.status = {1}, .failure = "pip failed"}},
         SCRIPT_NOT_STARTED,
         1,
         true,
         SAVE_ENDING_CRASHED},
        {{{EXITS(0), .stopped = true}, .stalled = true},
         SCRIPT_STALLED,
         1,
         true,
         SAVE_ENDING_OBEYED},
        {{{EXITS(0)}, .stalled = true, .on_stall = ON_STALL_RESTART},
         SCRIPT_STALLED,
         75,
         true,
         SAVE_ENDING_CRASHED},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        const struct script_verdict verdict = script_end_judge(&cases[i].end);
        assert_int_equal(verdict.result, cases[i].result);
        assert_int_equal(verdict.exit_code, cases[i].exit_code);
        assert_int_equal(verdict.crashed, cases[i].crashed);
        assert_int_equal(verdict.ending.how, cases[i].ending);
    }
}

TEST(the_mirror_hears_of_cut_files_and_of_a_failure_to_load)
{
    struct script_end end = {.report = {EXITS(1)}};
    assert_ptr_equal(script_end_judge(&end).ending.cut, &end.report.cut);
    assert_false(script_end_judge(&end).ending.has_failed_to_load);
    end.failed_to_load = true;
    assert_true(script_end_judge(&end).ending.has_failed_to_load);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_end_has_its_verdict),
        cmocka_unit_test(the_mirror_hears_of_cut_files_and_of_a_failure_to_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
