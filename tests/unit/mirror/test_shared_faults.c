/* Hosts that share a prefix, one request at a time, with a fault at the Nth request of one. */

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "base/str.h"
#include "base/tree.h"
#include "mirror/offer.h"
#include "mirror/restore.h"
#include "party.h"
#include "unit.h"

struct world {
    char *home;
    struct bucket bucket;
    struct strv hosts;
    int folders;
};

static void world_init(struct world *world, int hosts)
{
    *world = (struct world){.home = scratch_new()};
    for (int i = 0; i < hosts; i++) {
        strv_addf(&world->hosts, "algo-%d", i + 1);
    }
}

static void world_done(struct world *world)
{
    scratch_free(&world->home);
    bucket_done(&world->bucket);
    strv_done(&world->hosts);
}

static void host_init(struct party *host, struct world *world, const char *dir,
                      struct mirror_hosts group)
{
    SCOPED(freep)
    char *own = dir ? xstrdup(dir) : xasprintf("%s/%d", world->home, ++world->folders);
    party_init(host, &world->bucket, own, group);
}

static void host_start(struct party *host, struct world *world, size_t number, int attempt)
{
    struct error err;
    host_init(host, world, NULL, (struct mirror_hosts){"job", attempt, &world->hosts, number});
    assert_ok(mirror_state_join(&host->core, &host->progress, &err) &&
              restore_run(&host->core, &host->progress, &err) &&
              mirror_state_survey_part(&host->core, SCAN_LAST, &host->progress, &err));
}

/* Each host writes a shard of a new folder, and the first deletes the old one. */
static void save(const struct party *host, int step)
{
    size_t number = host->core.group.self;
    SCOPED(freep) char *name = xasprintf("step-%d/rank%zu", step, number);
    SCOPED(freep) char *old = xasprintf("%s/step-%d", host->core.dir, step - 1);
    struct error err;
    scratch_write(host->core.dir, name, name);
    assert_ok(number > 0 || tree_remove(old, &err));
}

static bool commit(struct party *host)
{
    struct error err;
    return party_commit(host, &err) && member_sync(host->core.member, &host->progress, &err);
}

/* The step that a restore gives, which must be one whole save and nothing else. */
static int restored_step(struct world *world)
{
    SCOPED(party_done) struct party reader;
    SCOPED(strv_done) struct strv saves = {0};
    SCOPED(strv_done) struct strv shards = {0};
    struct error err;
    int64_t step = 0;
    host_init(&reader, world, NULL, (struct mirror_hosts){0});
    assert_ok(restore_run(&reader.core, &reader.progress, &err) &&
              fs_list(reader.core.dir, &saves, &err));
    assert_int_equal(saves.len, 1);
    SCOPED(freep) char *dir = path_join(reader.core.dir, saves.items[0]);
    assert_ok(fs_list(dir, &shards, &err));
    assert_int_equal(shards.len, world->hosts.len);
    assert_true(str_to_int(str_after(saves.items[0], "step-"), 1, 9, &step));
    return (int)step;
}

static void leave(struct party *host)
{
    struct error err;
    assert_ok(member_leave(host->core.member, SEAT_LEFT_CLEAN, &host->progress, &err));
}

static void assert_plain(struct world *world, int step)
{
    assert_int_equal(restored_step(world), step);
    SCOPED(freep) char *save_prefix = xasprintf("step-%d/", step);
    size_t shards = 0;
    MAP_EACH(item, &world->bucket.objects) {
        bool is_shard = str_starts(item->key, save_prefix);
        shards += is_shard;
        if (!is_shard && !str_starts(item->key, COMMIT_LOG_ASIDE)) {
            assert_string_equal(item->key, COMMIT_LOG_HEAD);
        }
    }
    assert_int_equal(shards, world->hosts.len);
}

static void salvage(struct world *world, struct party *dead)
{
    SCOPED(freep) char *dir = xstrdup(dead->core.dir);
    struct error err;
    party_done(dead);
    host_init(dead, world, dir, (struct mirror_hosts){0});
    assert_ok(mirror_state_survey_part(&dead->core, SCAN_LAST, &dead->progress, &err));
}

static void run_next_attempt(struct world *world, struct party old[2], int least_step)
{
    struct party hosts[2];
    for (size_t i = 0; i < 2; i++) {
        host_start(&hosts[i], world, i, 2);
    }
    int step = restored_step(world);
    assert_true(step >= least_step);
    for (size_t i = 0; i < 2; i++) {
        save(&old[i], 7);
        assert_false(commit(&old[i]));
        assert_int_equal(restored_step(world), step);
        save(&hosts[i], step + 1);
        assert_true(commit(&hosts[i]));
    }
    for (size_t i = 0; i < 2; i++) {
        leave(&hosts[i]);
        party_done(&hosts[i]);
    }
    assert_plain(world, step + 1);
}

/* Returns whether the fault came to pass. */
static bool run(size_t victim, enum fault_kind kind, int at, bool is_salvaged)
{
    SCOPED(world_done) struct world world;
    struct party hosts[2];
    world_init(&world, 2);
    for (size_t i = 0; i < 2; i++) {
        host_start(&hosts[i], &world, i, 1);
        save(&hosts[i], 1);
        assert_true(commit(&hosts[i]));
    }
    struct fault *fault = &hosts[victim].fault;
    *fault = (struct fault){.kind = kind, .at = at};
    for (size_t i = 0; i < 2; i++) {
        save(&hosts[i], 2);
        assert_true(commit(&hosts[i]) || i == victim);
        assert_in_range(restored_step(&world), 1, i + 1);
    }
    bool has_struck = fault->requests >= at;
    fault->kind = has_struck ? kind : FAULT_NONE;
    if (kind == FAULT_KILL && !is_salvaged) {
        run_next_attempt(&world, hosts, restored_step(&world));
    } else {
        if (kind == FAULT_KILL) {
            leave(&hosts[1 - victim]);
            salvage(&world, &hosts[victim]);
        }
        assert_true(commit(&hosts[victim]));
        leave(&hosts[victim]);
        leave(&hosts[1 - victim]);
        assert_plain(&world, 2);
    }
    party_done(&hosts[0]);
    party_done(&hosts[1]);
    return has_struck;
}

static void sweep(enum fault_kind kind, bool is_salvaged)
{
    for (size_t victim = 0; victim < 2; victim++) {
        int at = 1;
        while (run(victim, kind, at, is_salvaged)) {
            at++;
        }
        assert_true(at > 10);
    }
}

TEST(after_a_kill_at_any_request_the_next_attempt_has_a_whole_save)
{
    sweep(FAULT_KILL, false);
}

TEST(after_a_kill_at_any_request_a_salvage_completes_the_save)
{
    sweep(FAULT_KILL, true);
}

TEST(a_failure_of_any_request_is_made_good)
{
    sweep(FAULT_LOSE_REPLY, false);
    sweep(FAULT_REPEAT, false);
}

static void save_again(void *host)
{
    SCOPED(freep) char *dir = path_join(((struct party *)host)->core.dir, "step-2");
    scratch_write(dir, "rank0", "");
    clock_sleep_ms(2);
}

static bool is_paced(struct party *host)
{
    struct error err;
    assert_ok(member_sync(host->core.member, &host->progress, &err));
    scanner_refresh(host->core.scanner, SCAN_LAST);
    offer_pace(&host->core);
    return host->core.folder.is_paced;
}

static void overtake(void *arg)
{
    struct party *host = arg;
    save(host, 1);
    host->fault = (struct fault){.kind = FAULT_PAUSE, .at = 2, .during = save_again, .arg = host};
    assert_true(commit(host));
    assert_true(is_paced(host));
}

TEST(a_host_that_lags_its_script_waits_for_the_uploads_of_the_others)
{
    SCOPED(world_done) struct world world;
    SCOPED(party_done) struct party first;
    SCOPED(party_done) struct party second;
    world_init(&world, 2);
    host_start(&first, &world, 0, 1);
    host_start(&second, &world, 1, 1);
    save(&second, 1);
    second.fault = (struct fault){.kind = FAULT_PAUSE, .at = 2, .during = overtake, .arg = &first};
    assert_true(commit(&second));
    assert_true(first.core.folder.is_paced);
    assert_false(is_paced(&first));
    assert_false(is_paced(&second));
}

/* At worst, each host has a turn to itself. */
static int count_requests(int count)
{
    SCOPED(world_done) struct world world;
    SCOPED(freep) struct party *hosts = xcalloc((size_t)count, sizeof(*hosts));
    world_init(&world, count);
    for (int i = 0; i < count; i++) {
        host_start(&hosts[i], &world, (size_t)i, 1);
    }
    int requests = 0;
    for (int i = 0; i < count; i++) {
        hosts[i].fault.requests = 0;
        save(&hosts[i], 1);
        assert_true(commit(&hosts[i]));
        requests += hosts[i].fault.requests;
        assert_int_equal(hosts[i].progress.done_bytes, hosts[i].progress.total_bytes);
        party_done(&hosts[i]);
    }
    assert_plain(&world, 1);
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
        cmocka_unit_test(after_a_kill_at_any_request_the_next_attempt_has_a_whole_save),
        cmocka_unit_test(after_a_kill_at_any_request_a_salvage_completes_the_save),
        cmocka_unit_test(a_failure_of_any_request_is_made_good),
        cmocka_unit_test(a_host_that_lags_its_script_waits_for_the_uploads_of_the_others),
        cmocka_unit_test(a_save_costs_each_host_the_same_however_many_there_are),
    };
    return cmocka_run_group_tests(tests, party_setup, NULL);
}
