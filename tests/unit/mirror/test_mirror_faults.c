/* One host's mirror, with a fault at the Nth request for every N. */
#include <unistd.h>

#include "audit.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/units.h"
#include "party.h"
#include "sweep.h"
#include "unit.h"

/* It has fixed names, a rotating folder, a link, a file that all saves share, and a name that no
 * key can hold. */
static void write_mixed(const char *dir, size_t host, int step, enum sweep_half half)
{
    (void)host;
    SCOPED(freep) char *weights = xasprintf("step-%d/weights", step);
    SCOPED(freep) char *settings = path_join(dir, "settings");
    SCOPED(freep) char *link = path_join(dir, "last.ckpt");
    if (half == SWEEP_FIRST_HALF) {
        if (access(settings, F_OK) < 0) {
            sweep_write(dir, "settings", 1);
        }
        sweep_write(dir, "model", step);
        sweep_write(dir, weights, step);
        return;
    }
    sweep_write(dir, "caf\xe9", step);
    sweep_remove(dir, "last.ckpt");
    assert_int_equal(symlink(weights, link), 0);
    sweep_prune(dir, step);
}

/* It also has a name that is a file and a folder by turns. */
static void write_shifting(const char *dir, size_t host, int step, enum sweep_half half)
{
    if (half == SWEEP_SECOND_HALF) {
        sweep_remove(dir, "x");
        sweep_write(dir, step % 2 ? "x" : "x/y", step);
    }
    write_mixed(dir, host, step, half);
}

/* Its file goes up in parts. */
static void write_large(const char *dir, size_t host, int step, enum sweep_half half)
{
    (void)host;
    if (half == SWEEP_SECOND_HALF) {
        sweep_write_sized(dir, "large", step, step == 1 ? store_part_size(0) + 1 : KIB);
    }
}

/* Its "last" changes only at both ends, and "best" is a copy of "small". */
static void write_similar(const char *dir, size_t host, int step, enum sweep_half half)
{
    (void)host;
    if (half == SWEEP_SECOND_HALF) {
        sweep_write_sized(dir, "last", step, 11 * MIB + step);
        sweep_write_sized(dir, "small", step, MIB);
        sweep_copy(dir, "small", "best");
    }
}

static const struct sweep_script similar = {.hosts = 1, .steps = 2, .write = write_similar};
static const struct sweep_script shifting = {.hosts = 1, .steps = 4, .write = write_shifting};
static const struct sweep_script large = {.hosts = 1, .steps = 1, .write = write_large};

TEST(after_a_kill_at_any_request_the_next_attempt_has_a_whole_save)
{
    sweep_run(&shifting, FAULT_KILL, SWEEP_RETRY_ELSEWHERE);
    sweep_run(&shifting, FAULT_KILL, SWEEP_RETRY_IN_PLACE);
    sweep_run(&large, FAULT_KILL, SWEEP_RETRY_ELSEWHERE);
}

TEST(if_the_store_goes_away_at_any_request_a_salvage_stores_the_last_save)
{
    sweep_run(&shifting, FAULT_KILL, SWEEP_SALVAGE);
}

TEST(a_failure_of_any_request_is_made_good)
{
    sweep_run(&shifting, FAULT_REFUSE, SWEEP_SALVAGE);
    sweep_run(&shifting, FAULT_LOSE_REPLY, SWEEP_SALVAGE);
    sweep_run(&shifting, FAULT_REPEAT, SWEEP_SALVAGE);
}

TEST(a_writer_that_is_replaced_during_any_request_harms_nothing)
{
    sweep_run(&shifting, FAULT_PAUSE, SWEEP_SALVAGE);
}

TEST(a_fault_while_the_store_copies_parts_loses_nothing)
{
    sweep_run(&similar, FAULT_KILL, SWEEP_RETRY_ELSEWHERE);
    sweep_run(&similar, FAULT_LOSE_REPLY, SWEEP_SALVAGE);
    sweep_run(&similar, FAULT_PAUSE, SWEEP_SALVAGE);
}

static void store_save(struct party *party, int64_t number)
{
    struct mirror_status status;
    party_tick(party, 1, SECOND_MS);
    party_tick(party, 1, 2 * SECOND_MS);
    mirror_status(party->mirror, &status);
    assert_int_equal(status.safe_save, number);
}

TEST(a_restore_that_fails_at_any_request_leaves_the_folder_empty)
{
    SCOPED(scratch_free) char *home = scratch_new();
    SCOPED(freep) char *dir = path_join(home, "folder");
    SCOPED(bucket_done) struct bucket bucket = {0};
    SCOPED(party_done) struct party writer;
    struct error err;
    party_init(&writer, &bucket, dir, (struct mirror_job){0}, (struct save_policy){0});
    write_shifting(dir, 0, 1, SWEEP_FIRST_HALF);
    write_shifting(dir, 0, 1, SWEEP_SECOND_HALF);
    assert_ok(party_finish(&writer, SAVE_ENDING_USER, &err));
    SCOPED(freep) char *save = audit_describe(dir);
    bool has_struck = true;
    for (int at = 1; has_struck; at++) {
        SCOPED(freep) char *other = xasprintf("%s/%d", home, at);
        SCOPED(party_done) struct party reader;
        party_init(&reader, &bucket, other, (struct mirror_job){0}, (struct save_policy){0});
        reader.fault = (struct fault){.kind = FAULT_KILL, .at = at};
        bool is_restored = mirror_restore(reader.mirror, &reader.progress, &err);
        has_struck = reader.fault.requests >= at;
        assert_int_equal(is_restored, !has_struck);
        assert_owned_equal(audit_describe(other), is_restored ? save : "");
    }
}

TEST(a_save_costs_what_changed_not_what_is_there)
{
    SCOPED(scratch_free) char *home = scratch_new();
    SCOPED(freep) char *dir = path_join(home, "folder");
    SCOPED(bucket_done) struct bucket bucket = {0};
    SCOPED(party_done) struct party party;
    struct error err;
    for (int i = 0; i < 300; i++) {
        SCOPED(freep) char *name = xasprintf("vocabulary/part-%d", i);
        sweep_write(dir, name, 1);
    }
    party_init(&party, &bucket, dir, (struct mirror_job){0},
               (struct save_policy){.gap_ms = SECOND_MS});
    assert_ok(party_resume(&party, &err));
    store_save(&party, 1);
    for (int step = 2; step <= 20; step++) {
        party.fault.requests = 0;
        party.fault.bytes_written = 0;
        sweep_write_sized(dir, "model.pt", step, 2 * KIB);
        store_save(&party, step);
        assert_in_range(party.fault.requests, 1, 8);
        assert_true(party.fault.bytes_written < 8 * KIB);
    }
}

/* The sweep above would also pass if everything were sent. */
TEST(a_copy_and_the_unchanged_blocks_of_a_file_are_not_sent)
{
    SCOPED(scratch_free) char *home = scratch_new();
    SCOPED(freep) char *dir = path_join(home, "folder");
    SCOPED(bucket_done) struct bucket bucket = {0};
    SCOPED(party_done) struct party party;
    struct error err;
    party_init(&party, &bucket, dir, (struct mirror_job){0},
               (struct save_policy){.gap_ms = SECOND_MS});
    write_similar(dir, 0, 1, SWEEP_SECOND_HALF);
    assert_ok(party_resume(&party, &err));
    store_save(&party, 1);
    assert_int_equal(atomic_exchange(&party.fault.bytes_copied, 0), MIB);
    write_similar(dir, 0, 2, SWEEP_SECOND_HALF);
    store_save(&party, 2);
    assert_int_equal(party.fault.bytes_copied, MIB + 6 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(after_a_kill_at_any_request_the_next_attempt_has_a_whole_save,
                                  sweep_teardown),
        cmocka_unit_test_teardown(
            if_the_store_goes_away_at_any_request_a_salvage_stores_the_last_save, sweep_teardown),
        cmocka_unit_test_teardown(a_failure_of_any_request_is_made_good, sweep_teardown),
        cmocka_unit_test_teardown(a_writer_that_is_replaced_during_any_request_harms_nothing,
                                  sweep_teardown),
        cmocka_unit_test_teardown(a_fault_while_the_store_copies_parts_loses_nothing,
                                  sweep_teardown),
        cmocka_unit_test(a_copy_and_the_unchanged_blocks_of_a_file_are_not_sent),
        cmocka_unit_test(a_restore_that_fails_at_any_request_leaves_the_folder_empty),
        cmocka_unit_test(a_save_costs_what_changed_not_what_is_there),
    };
    return cmocka_run_group_tests(tests, party_setup, NULL);
}
