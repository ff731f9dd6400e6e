#include "unit.h"

#include "base/clock.h"
#include "job/keeper/policy.h"

static struct policy policy_with(int retries, int64_t max_run_ms)
{
    struct policy policy;
    const struct spec spec = {.retries = retries,
                              .max_run_ms = max_run_ms,
                              .max_wait_ms = 7 * DAY_MS,
                              .stop_grace_ms = 2 * MINUTE_MS,
                              .upload_timeout_ms = 10 * MINUTE_MS};
    policy_init(&policy, &spec, 0);
    return policy;
}

static enum policy_action gone(struct policy *policy, enum outcome_kind kind, bool unstored)
{
    return policy_gone(policy, &(struct outcome){.kind = kind}, unstored, 0);
}

TEST(only_what_may_go_better_is_retried)
{
    struct policy policy = policy_with(2, NEVER_MS);
    assert_int_equal(gone(&policy, OUTCOME_FATAL, false), POLICY_FAIL);
    assert_int_equal(gone(&policy, OUTCOME_FAILED, false), POLICY_RETRY);
    assert_int_equal(gone(&policy, OUTCOME_LOST, false), POLICY_RETRY);
    assert_int_equal(gone(&policy, OUTCOME_FAILED, false), POLICY_FAIL);
}

TEST(work_that_is_not_stored_is_never_a_success_nor_retried_over)
{
    for (enum outcome_kind kind = OUTCOME_COMPLETED; kind < OUTCOME_LOST; kind++) {
        struct policy policy = policy_with(1, NEVER_MS);
        const struct outcome outcome = {.kind = kind, .store_failure = "the store is gone"};
        assert_int_equal(policy_gone(&policy, &outcome, false, 0), POLICY_FAIL);
    }
}

TEST(a_lost_agent_is_salvaged_once)
{
    struct policy policy = policy_with(2, NEVER_MS);
    assert_int_equal(gone(&policy, OUTCOME_LOST, true), POLICY_SALVAGE);
    assert_int_equal(gone(&policy, OUTCOME_LOST, false), POLICY_RETRY);
    assert_int_equal(gone(&policy, OUTCOME_LOST, true), POLICY_SALVAGE);
    assert_int_equal(gone(&policy, OUTCOME_LOST, true), POLICY_FAIL);
}

TEST(a_stop_that_comes_too_late_changes_no_verdict_but_ends_the_retries)
{
    struct policy policy = policy_with(1, NEVER_MS);
    assert_int_equal(policy_stop(&policy, STOP_REQUESTED, 0), POLICY_STOP_AGENT);
    assert_int_equal(policy_stop(&policy, STOP_REQUESTED, 1), POLICY_WAIT);
    assert_int_equal(gone(&policy, OUTCOME_COMPLETED, false), POLICY_COMPLETE);
    assert_int_equal(gone(&policy, OUTCOME_FAILED, false), POLICY_END_STOPPED);
}

TEST(the_time_limit_stops_once_and_a_silent_agent_is_destroyed)
{
    struct policy policy = policy_with(0, DAY_MS);
    assert_int_equal(policy_tick(&policy, DAY_MS - 1), POLICY_WAIT);
    assert_int_equal(policy_tick(&policy, DAY_MS), POLICY_STOP_AGENT);
    assert_int_equal(policy.stop, STOP_MAX_RUN);
    assert_int_equal(policy_tick(&policy, DAY_MS + 12 * MINUTE_MS), POLICY_WAIT);
    policy_heard(&policy, DAY_MS + HOUR_MS); /* a long upload that moves */
    assert_int_equal(policy_tick(&policy, DAY_MS + HOUR_MS + 13 * MINUTE_MS), POLICY_WAIT);
    assert_int_equal(policy_tick(&policy, DAY_MS + HOUR_MS + 14 * MINUTE_MS), POLICY_DESTROY_AGENT);
}

TEST(interruptions_use_no_retry_and_end_at_the_longest_wait)
{
    struct policy policy = policy_with(0, NEVER_MS);
    assert_int_equal(gone(&policy, OUTCOME_INTERRUPTED, false), POLICY_RESUME);
    assert_int_equal(gone(&policy, OUTCOME_INTERRUPTED, false), POLICY_RESUME);
    assert_int_equal(policy_tick(&policy, 7 * DAY_MS), POLICY_STOP_AGENT);
    assert_int_equal(policy.stop, STOP_MAX_WAIT);
    assert_int_equal(gone(&policy, OUTCOME_INTERRUPTED, false), POLICY_END_STOPPED);
}

TEST(a_salvage_that_dies_in_an_interruption_fails_the_job_with_a_reason)
{
    struct policy policy = policy_with(0, NEVER_MS);
    const struct outcome outcome = {.kind = OUTCOME_INTERRUPTED};
    assert_int_equal(policy_gone(&policy, &outcome, true, 0), POLICY_SALVAGE);
    assert_int_equal(policy_gone(&policy, &outcome, true, 0), POLICY_FAIL);
    assert_contains(policy_failure(&outcome), "died while storing");
}

TEST(a_cluster_forgives_three_lost_hosts_in_a_row)
{
    const struct outcome lost = {.kind = OUTCOME_LOST, .host_lost = true};
    struct policy policy = policy_with(1, NEVER_MS);
    policy.forgives_losses = true;
    static const enum policy_action actions[] = {POLICY_RESUME, POLICY_RESUME, POLICY_RESUME,
                                                 POLICY_RETRY, POLICY_FAIL};
    for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
        assert_int_equal(policy_gone(&policy, &lost, false, 0), actions[i]);
    }
}

TEST(a_node_that_is_lost_during_a_stop_is_not_forgiven)
{
    struct policy policy = policy_with(0, NEVER_MS);
    policy.forgives_losses = true;
    policy_stop(&policy, STOP_REQUESTED, 0);
    const struct outcome lost = {.kind = OUTCOME_LOST, .host_lost = true};
    assert_int_equal(policy_gone(&policy, &lost, false, 0), POLICY_FAIL);
}

TEST(time_in_the_queue_does_not_count_and_a_new_keeper_knows_the_rest)
{
    struct policy first = policy_with(2, HOUR_MS);
    first.ran_ms = 40 * MINUTE_MS;
    first.losses = 2;
    assert_int_equal(gone(&first, OUTCOME_FAILED, false), POLICY_RETRY);
    SCOPED_JSON json_t *memory = policy_to_json(&first);
    struct policy next = policy_with(2, HOUR_MS);
    policy_recall(&next, memory);
    assert_int_equal(next.retries_left, 1);
    assert_int_equal(next.losses, 2);
    assert_int_equal(policy_time_left_ms(&next), 20 * MINUTE_MS);

    policy_count_time(&next, 20 * MINUTE_MS - 1, DAY_MS);
    assert_int_equal(policy_tick(&next, DAY_MS), POLICY_WAIT);
    policy_count_time(&next, 20 * MINUTE_MS, DAY_MS);
    assert_int_equal(policy_tick(&next, DAY_MS), POLICY_STOP_AGENT);
    SCOPED_JSON json_t *stopping = policy_to_json(&next);
    policy_recall(&first, stopping);
    assert_int_equal(first.stop, STOP_MAX_RUN);
}

TEST(only_a_script_that_keeps_failing_at_once_is_made_to_wait)
{
    struct policy policy = policy_with(30, HOUR_MS);
    const int64_t pauses_s[] = {0, 0, 0, 1, 2, 4, 8, 16, 30, 30};
    for (size_t i = 0; i < ARRAY_LEN(pauses_s); i++) {
        assert_int_equal(policy_pause_ms(&policy, 100, false, 0), pauses_s[i] * SECOND_MS);
        policy_count_attempt(&policy, 100, false);
    }
    assert_int_equal(policy_pause_ms(&policy, 100, false, HOUR_MS - 5), 5);
    assert_int_equal(policy_pause_ms(&policy, 100, true, 0), 0);
    assert_int_equal(policy_pause_ms(&policy, MINUTE_MS, false, 0), 0);
    policy_count_attempt(&policy, MINUTE_MS, false);
    assert_int_equal(policy_pause_ms(&policy, 100, false, 0), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_may_go_better_is_retried),
        cmocka_unit_test(work_that_is_not_stored_is_never_a_success_nor_retried_over),
        cmocka_unit_test(only_a_script_that_keeps_failing_at_once_is_made_to_wait),
        cmocka_unit_test(a_lost_agent_is_salvaged_once),
        cmocka_unit_test(a_stop_that_comes_too_late_changes_no_verdict_but_ends_the_retries),
        cmocka_unit_test(the_time_limit_stops_once_and_a_silent_agent_is_destroyed),
        cmocka_unit_test(interruptions_use_no_retry_and_end_at_the_longest_wait),
        cmocka_unit_test(a_salvage_that_dies_in_an_interruption_fails_the_job_with_a_reason),
        cmocka_unit_test(a_cluster_forgives_three_lost_hosts_in_a_row),
        cmocka_unit_test(a_node_that_is_lost_during_a_stop_is_not_forgiven),
        cmocka_unit_test(time_in_the_queue_does_not_count_and_a_new_keeper_knows_the_rest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
