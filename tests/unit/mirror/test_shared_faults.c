/* Two hosts that share a prefix, with a fault at the Nth request of one of them for every N. */
#include "audit.h"
#include "base/clock.h"
#include "party.h"
#include "sweep.h"
#include "unit.h"

/* Each host writes a shard of a new folder, the second one later. The first deletes the old one. */
static void write_numbered(const char *dir, size_t host, int step, enum sweep_half half)
{
    SCOPED(freep) char *name = xasprintf("step-%d/rank%zu", step, host);
    if (half == (host == 0 ? SWEEP_FIRST_HALF : SWEEP_SECOND_HALF)) {
        sweep_write(dir, name, step);
    }
    if (host == 0) {
        sweep_prune(dir, step);
    }
}

/* Each host overwrites its shard, the first one later. Only their counts can match the parts. */
static void write_fixed(const char *dir, size_t host, int step, enum sweep_half half)
{
    SCOPED(freep) char *name = xasprintf("rank%zu.pt", host);
    if (half == (host == 0 ? SWEEP_SECOND_HALF : SWEEP_FIRST_HALF)) {
        sweep_write(dir, name, step);
    }
}

static const struct sweep_script numbered = {.hosts = 2, .steps = 2, .write = write_numbered};
static const struct sweep_script fixed = {.hosts = 2, .steps = 2, .write = write_fixed};

TEST(after_a_kill_at_any_request_the_next_attempt_has_a_whole_save)
{
    sweep_run(&fixed, FAULT_KILL, SWEEP_RETRY_ELSEWHERE);
    sweep_run(&numbered, FAULT_KILL, SWEEP_RETRY_IN_PLACE);
}

TEST(if_a_host_loses_the_store_at_any_request_a_salvage_completes_the_save)
{
    sweep_run(&fixed, FAULT_KILL, SWEEP_SALVAGE);
}

TEST(a_failure_of_any_request_is_made_good)
{
    sweep_run(&numbered, FAULT_LOSE_REPLY, SWEEP_SALVAGE);
    sweep_run(&fixed, FAULT_REPEAT, SWEEP_SALVAGE);
}

static void save_together(struct party *hosts, size_t count, int step)
{
    for (size_t i = 0; i < count; i++) {
        hosts[i].fault.requests = 0;
        write_numbered(hosts[i].dir, i, step, i == 0 ? SWEEP_FIRST_HALF : SWEEP_SECOND_HALF);
    }
    for (int ticks = 0; ticks < 4; ticks++) {
        party_tick(hosts, count, SECOND_MS);
    }
    struct mirror_status status;
    mirror_status(hosts[0].mirror, &status);
    assert_int_equal(status.safe_save, step);
}

static int count_requests(size_t count)
{
    SCOPED(scratch_free) char *home = scratch_new();
    SCOPED(bucket_done) struct bucket bucket = {0};
    SCOPED(freep) struct party *hosts = xcalloc(count, sizeof(*hosts));
    struct error err;
    for (size_t i = 0; i < count; i++) {
        SCOPED(freep) char *dir = xasprintf("%s/%zu", home, i);
        party_init(&hosts[i], &bucket, dir, (struct mirror_job){"job", 1, i, count, false},
                   (struct save_policy){.gap_ms = SECOND_MS});
        assert_ok(party_resume(&hosts[i], &err));
    }
    save_together(hosts, count, 1);
    save_together(hosts, count, 2);
    int requests = 0;
    for (size_t i = 0; i < count; i++) {
        requests += hosts[i].fault.requests;
    }
    for (size_t i = 0; i < count; i++) {
        assert_ok(party_finish(&hosts[i], SAVE_ENDING_EXITED, &err));
        party_done(&hosts[i]);
    }
    audit_assert_tidy(&bucket);
    return requests;
}

TEST(a_save_costs_each_host_the_same_however_many_there_are)
{
    assert_in_range(count_requests(2), 2, 2 * 20);
    assert_in_range(count_requests(16), 16, 16 * 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(after_a_kill_at_any_request_the_next_attempt_has_a_whole_save,
                                  sweep_teardown),
        cmocka_unit_test_teardown(
            if_a_host_loses_the_store_at_any_request_a_salvage_completes_the_save, sweep_teardown),
        cmocka_unit_test_teardown(a_failure_of_any_request_is_made_good, sweep_teardown),
        cmocka_unit_test(a_save_costs_each_host_the_same_however_many_there_are),
    };
    return cmocka_run_group_tests(tests, party_setup, NULL);
}
