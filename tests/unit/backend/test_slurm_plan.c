#include "backend/slurm/slurm_plan.h"
#include "base/str.h"
#include "unit.h"

TEST(times_are_read_as_slurm_prints_them)
{
    static const struct {
        const char *text;
        int64_t ms;
    } cases[] = {
        {"0:59\n", 59 * SECOND_MS},
        {"5:00", 5 * MINUTE_MS},
        {"12:00:00", 12 * HOUR_MS},
        {"1-02:03:04", DAY_MS + 2 * HOUR_MS + 3 * MINUTE_MS + 4 * SECOND_MS},
        {"UNLIMITED", NEVER_MS},
        {"infinite", NEVER_MS},
        {"", NEVER_MS},
        {"1:x", NEVER_MS},
        {"1-2-3:4:5", NEVER_MS},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(slurm_parse_time(cases[i].text), cases[i].ms);
    }
}

TEST(the_limit_is_the_least_of_the_chosen_partitions)
{
    static const char listing[] = "main* 4:00:00\nshort 1:00\nlong infinite\n";
    static const struct {
        const char *options;
        const char *variable;
        int64_t ms;
    } cases[] = {
        {"", NULL, 4 * HOUR_MS},
        {"--priority=3", "short", MINUTE_MS},
        {"-plong", "short", NEVER_MS},
        {"--partition=short --partition=long", NULL, NEVER_MS},
        {"--partition=long,main,short", NULL, MINUTE_MS},
        {"--partition=unknown", NULL, NEVER_MS},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv options = {0};
        strv_split(&options, cases[i].options, " ");
        const char *chosen = slurm_chosen_partitions(&options, cases[i].variable);
        assert_int_equal(slurm_partition_limit(listing, chosen), cases[i].ms);
    }
}

TEST(an_allocation_has_room_to_stop_and_is_warned_in_time)
{
    const struct spec spec = {.stop_grace_ms = 2 * MINUTE_MS};
    assert_int_equal(slurm_time_limit(&spec, NEVER_MS, NEVER_MS), NEVER_MS);
    assert_int_equal(slurm_time_limit(&spec, NEVER_MS, DAY_MS), DAY_MS);
    assert_int_equal(slurm_time_limit(&spec, HOUR_MS, DAY_MS), 67 * MINUTE_MS);
    assert_int_equal(slurm_time_limit(&spec, DAY_MS, HOUR_MS), HOUR_MS);
    assert_int_equal(slurm_time_limit(&spec, -HOUR_MS, DAY_MS), 7 * MINUTE_MS);
    assert_int_equal(slurm_warning_ms(&spec, DAY_MS), 4 * MINUTE_MS);
    assert_int_equal(slurm_warning_ms(&spec, MINUTE_MS), 15 * SECOND_MS);
}

static char *options_for(int gpus, const char *given, int64_t limit_ms)
{
    struct spec spec = {.name = "job", .hosts.len = 2};
    spec.groups.items = &(struct spec_group){.gpus = gpus};
    SCOPED(strv_done) struct strv argv = {0};
    SCOPED(strv_done) struct strv words = {0};
    strv_split(&words, given, " ");
    SCOPED_JSON json_t *settings = spec.settings =
        json_pack("{so}", SLURM_OPTIONS_SETTING, json_from_strings(words.items));
    slurm_add_options(&argv, &spec, "/dir", limit_ms);
    return strv_join(&argv, " ");
}

#define OURS                                                                                       \
    "--nodes=2 --chdir=/dir --ntasks-per-node=1 --export=ALL --parsable --output=slurm-%j.out "    \
    "--error=slurm-%j.out --open-mode=truncate"

TEST(the_users_options_come_after_those_that_they_may_override)
{
    assert_owned_equal(options_for(-1, "", NEVER_MS), "--job-name=job --requeue " OURS);
    assert_owned_equal(options_for(4, "--time=9", MINUTE_MS + 1),
                       "--job-name=job --requeue --time=2 --gres=gpu:4 --time=9 " OURS);
    assert_owned_equal(options_for(4, "--gpus-per-node=a100:4", NEVER_MS),
                       "--job-name=job --requeue --gpus-per-node=a100:4 " OURS);
}

TEST(slurms_messages_are_told_apart)
{
    assert_true(slurm_is_transient("sbatch: error: Batch job submission failed: Unable to contact "
                                   "slurm controller (connect failure)"));
    assert_false(slurm_is_transient("sbatch: error: invalid partition specified: none"));
    static const struct {
        const char *output;
        enum slurm_notice notice;
    } cases[] = {
        {"srun: got SIGCONT\n", SLURM_NO_NOTICE},
        {"*** JOB 1 ON n1 CANCELLED AT 10:00 ***\n DUE TO nothing", SLURM_NOTICE_CANCELLED},
        {"*** JOB 1 ON n1 CANCELLED AT 10:00 DUE TO SIGNAL Terminated ***", SLURM_NOTICE_CANCELLED},
        {"*** JOB 1 ON n1 CANCELLED AT 10:00 DUE TO JOB REQUEUE ***", SLURM_NOTICE_TAKEN},
        {"*** STEP 1.0 ON n1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***", SLURM_NOTICE_TAKEN},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_int_equal(slurm_find_notice(cases[i].output), cases[i].notice);
    }
}

#define STARTED .started = true
#define SIGNALLED STARTED, .ended = true, .signalled = true

TEST(slurms_state_counts_only_where_the_attempt_cannot_know)
{
    static const struct {
        struct slurm_facts facts;
        enum slurm_verdict verdict;
    } cases[] = {
        {{0}, SLURM_WAIT},
        {{.state = "PENDING"}, SLURM_WAIT},
        {{.state = "REQUEUE_HOLD"}, SLURM_WAIT},
        {{.state = "CANCELLED"}, SLURM_CANCELLED},
        {{.state = ""}, SLURM_CANCELLED},
        {{.state = "", .has_output = true}, SLURM_NEVER_RAN},
        {{.state = "COMPLETED"}, SLURM_NEVER_RAN},
        {{.state = "BOOT_FAIL"}, SLURM_SUBMIT},
        {{.state = "COMPLETED", .inherited = true}, SLURM_SUBMIT},
        {{.state = "COMPLETING", .inherited = true, .stuck = true}, SLURM_WAIT},
        {{STARTED, .state = "SUSPENDED"}, SLURM_WAIT},
        {{STARTED, .state = "A_NEW_STATE"}, SLURM_WAIT},
        {{STARTED, .state = "PENDING"}, SLURM_PREEMPTED},
        {{STARTED, .state = "EXPEDITING"}, SLURM_PREEMPTED},
        {{STARTED, .state = "NODE_FAIL"}, SLURM_PREEMPTED},
        {{STARTED, .state = "OUT_OF_MEMORY"}, SLURM_ENDED},
        {{STARTED, .state = "COMPLETING", .notice = SLURM_NOTICE_CANCELLED}, SLURM_WAIT},
        {{STARTED, .state = "COMPLETING", .stuck = true}, SLURM_ENDED},
        {{STARTED, .state = "CANCELLED", .overtaken = true}, SLURM_OVERTAKEN},
        {{STARTED, .ended = true, .state = "FAILED"}, SLURM_ENDED},
        {{SIGNALLED}, SLURM_WAIT},
        {{SIGNALLED, .state = "COMPLETING"}, SLURM_WAIT},
        {{SIGNALLED, .state = "COMPLETING", .notice = SLURM_NOTICE_TAKEN}, SLURM_PREEMPTED},
        {{SIGNALLED, .state = "TIMEOUT"}, SLURM_PREEMPTED},
        {{SIGNALLED, .state = "CANCELLED"}, SLURM_CANCELLED},
        {{SIGNALLED, .state = "", .notice = SLURM_NOTICE_CANCELLED}, SLURM_CANCELLED},
        {{SIGNALLED, .state = ""}, SLURM_PREEMPTED},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        if (slurm_judge(&cases[i].facts) != cases[i].verdict) {
            fail_msg("case %zu gives %d", i, slurm_judge(&cases[i].facts));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_as_slurm_prints_them),
        cmocka_unit_test(the_limit_is_the_least_of_the_chosen_partitions),
        cmocka_unit_test(an_allocation_has_room_to_stop_and_is_warned_in_time),
        cmocka_unit_test(the_users_options_come_after_those_that_they_may_override),
        cmocka_unit_test(slurms_messages_are_told_apart),
        cmocka_unit_test(slurms_state_counts_only_where_the_attempt_cannot_know),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
