#include "job/status/merge_hosts.h"

#include "base/str.h"
#include "unit.h"

struct run {
    struct strv names;
    struct merge_hosts merged;
    struct state state;
    struct outcome outcome;
    json_t *diagnosis;
};

static void run_init(struct run *run, size_t hosts)
{
    while (run->names.len < hosts) {
        strv_addf(&run->names, "algo-%zu", run->names.len + 1);
    }
    merge_hosts_init(&run->merged, &run->names);
    state_init(&run->state, "Starting", "", 0);
}

static void run_done(struct run *run)
{
    json_decref(run->diagnosis);
    outcome_done(&run->outcome);
    state_done(&run->state);
    merge_hosts_done(&run->merged);
    strv_done(&run->names);
}

static void tell(struct run *run, size_t host, const char *type, json_t *fields)
{
    json_set_str(fields, "Type", type);
    merge_hosts_event(&run->merged, host, fields, &run->state, 0);
    json_decref(fields);
}

static const char *phase(struct run *run, size_t host, const char *status)
{
    tell(run, host, EVENT_PHASE, json_pack("{ss}", "Status", status));
    return state_current(&run->state)->status;
}

static void end(struct run *run, size_t host, struct outcome outcome)
{
    tell(run, host, EVENT_ENDED, outcome_to_json(&outcome));
    merge_hosts_gone(&run->merged, host, "it exited", 0);
}

static void report(struct run *run, size_t by, size_t lost)
{
    const char *name = run->names.items[lost];
    tell(run, by, EVENT_LOST, json_pack("{ss ss+}", "Host", name, "Reason", name, " is cut off"));
}

static const struct outcome *conclude(struct run *run)
{
    merge_hosts_outcome(&run->merged, &run->outcome, &run->diagnosis);
    return &run->outcome;
}

TEST(a_job_is_in_the_phase_of_its_slowest_host)
{
    SCOPED(run_done) struct run run = {0};
    run_init(&run, 2);
    assert_string_equal(phase(&run, 0, "Downloading"), "Starting");
    assert_string_equal(phase(&run, 0, "Training"), "Starting");
    assert_string_equal(phase(&run, 1, "Downloading"), "Downloading");
    assert_string_equal(phase(&run, 1, "Training"), "Training");
    state_enter(&run.state, "Stopping", "", 0);
    assert_string_equal(phase(&run, 1, "Uploading"), "Stopping");
    assert_string_equal(phase(&run, 0, "Uploading"), "Uploading");
}

TEST(the_mirrors_add_up_and_the_oldest_lag_counts)
{
    SCOPED(run_done) struct run run = {0};
    run_init(&run, 3);
    static const int since[] = {0, 70, 50};
    for (size_t i = 0; i < 3; i++) {
        tell(&run, i, EVENT_FIELD,
             json_pack("{ss s{si si ss}}", "Name", FIELD_MIRROR, "Value", "PendingBytes", 10,
                       "LagSinceMs", since[i], "LastError", i == 1 ? "denied" : ""));
    }
    assert_true(merge_hosts_fields(&run.merged, &run.state));
    const json_t *mirror = json_object_get(run.state.fields, FIELD_MIRROR);
    assert_int_equal(json_get_int(mirror, "PendingBytes", 0), 30);
    assert_int_equal(json_get_int(mirror, "LagSinceMs", 0), 50);
    assert_string_equal(json_get_str(mirror, "LastError"), "algo-2: denied");
}

TEST(a_job_has_completed_only_if_every_host_has)
{
    static const enum outcome_kind cases[][3] = {
        {OUTCOME_COMPLETED, OUTCOME_COMPLETED, OUTCOME_COMPLETED},
        {OUTCOME_COMPLETED, OUTCOME_STOPPED, OUTCOME_STOPPED},
        {OUTCOME_COMPLETED, OUTCOME_FAILED, OUTCOME_FAILED},
        {OUTCOME_COMPLETED, OUTCOME_LOST, OUTCOME_LOST},
        {OUTCOME_FAILED, OUTCOME_STOPPED, OUTCOME_STOPPED},
        {OUTCOME_FAILED, OUTCOME_FATAL, OUTCOME_FATAL},
        {OUTCOME_STOPPED, OUTCOME_LOST, OUTCOME_LOST},
        {OUTCOME_INTERRUPTED, OUTCOME_LOST, OUTCOME_INTERRUPTED},
    };
    for (size_t i = 0; i < 2 * ARRAY_LEN(cases); i++) {
        SCOPED(run_done) struct run run = {0};
        run_init(&run, 2);
        end(&run, i % 2, (struct outcome){.kind = cases[i / 2][0]});
        end(&run, 1 - i % 2, (struct outcome){.kind = cases[i / 2][1]});
        assert_int_equal(conclude(&run)->kind, cases[i / 2][2]);
    }
}

TEST(a_failed_step_or_upload_is_told_with_its_host)
{
    SCOPED(run_done) struct run run = {0};
    run_init(&run, 3);
    end(&run, 0, (struct outcome){OUTCOME_FAILED, .for_peer = true});
    end(&run, 1, (struct outcome){OUTCOME_FATAL, .reason = "no space"});
    end(&run, 2, (struct outcome){OUTCOME_COMPLETED, .store_failure = "denied"});
    assert_string_equal(conclude(&run)->reason, "algo-2: no space");
    assert_string_equal(run.outcome.store_failure, "algo-3: denied");
}

TEST(across_a_cut_the_host_that_most_miss_is_named)
{
    for (size_t hosts = 2; hosts <= 4; hosts++) {
        for (size_t cut = hosts == 2; cut < hosts; cut++) {
            SCOPED(run_done) struct run run = {0};
            run_init(&run, hosts);
            for (size_t i = 0; i < hosts; i++) {
                report(&run, i, i != cut ? cut : cut == 0);
                end(&run, i, (struct outcome){OUTCOME_FAILED, .for_peer = true});
            }
            assert_true(str_starts(conclude(&run)->reason, run.names.items[cut]));
        }
    }
}

TEST(a_host_is_frozen_only_if_it_does_not_notice_the_loss_itself)
{
    SCOPED(run_done) struct run run = {0};
    run_init(&run, 2);
    assert_false(merge_hosts_is_frozen(&run.merged, 1, 10, 99));
    report(&run, 0, 1);
    assert_false(merge_hosts_is_frozen(&run.merged, 1, 10, 9));
    assert_true(merge_hosts_is_frozen(&run.merged, 1, 10, 10));
    report(&run, 1, 0);
    assert_false(merge_hosts_is_frozen(&run.merged, 0, 10, 99));
    assert_false(merge_hosts_is_frozen(&run.merged, 1, 10, 99));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_is_in_the_phase_of_its_slowest_host),
        cmocka_unit_test(the_mirrors_add_up_and_the_oldest_lag_counts),
        cmocka_unit_test(a_job_has_completed_only_if_every_host_has),
        cmocka_unit_test(a_failed_step_or_upload_is_told_with_its_host),
        cmocka_unit_test(across_a_cut_the_host_that_most_miss_is_named),
        cmocka_unit_test(a_host_is_frozen_only_if_it_does_not_notice_the_loss_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
