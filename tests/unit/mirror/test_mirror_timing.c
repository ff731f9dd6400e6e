/* A mirror on which things happen at the worst moment. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/path.h"
#include "mirror/inspect.h"
#include "party.h"
#include "unit.h"

/* What this process is told that each clock is ahead of the kernel's. */
static _Atomic time_t ahead_s[CLOCK_BOOTTIME + 1];

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += clock >= 0 && clock <= CLOCK_BOOTTIME ? ahead_s[clock] : 0;
    return result;
}

struct scene {
    char *home;
    struct bucket bucket;
    struct party party;
};

static void scene_init(struct scene *scene)
{
    *scene = (struct scene){.home = scratch_new()};
    SCOPED(freep) char *dir = path_join(scene->home, "ckpt");
    party_init(&scene->party, &scene->bucket, dir, (struct mirror_hosts){0});
}

static void scene_done(struct scene *scene)
{
    party_done(&scene->party);
    bucket_done(&scene->bucket);
    scratch_free(&scene->home);
}

TEST(a_pointer_that_moves_on_between_scan_and_probe_waits_for_its_new_save)
{
    SCOPED(scene_done) struct scene scene;
    scene_init(&scene);
    struct mirror_state *core = &scene.party.core;
    struct error err;
    scratch_write(core->dir, "step9/model", "9");
    scratch_write(core->dir, "step9/optimizer", "9");
    assert_ok(party_commit(&scene.party, &err));
    scratch_write(core->dir, "latest", "step9");
    scanner_refresh(core->scanner, SCAN_FRESH);

    scratch_write(core->dir, "step10/model", "10");
    scratch_write(core->dir, "latest", "step10");
    struct node *latest = file_tree_find(&core->folder, "latest");
    snapshot_free(inspect_file(core, latest, SETTLE_RUNNING, 0));
    scanner_refresh(core->scanner, SCAN_FRESH);

    struct settle_moment later = {clock_now_ms() + MINUTE_MS, SETTLE_RUNNING, false};
    inspect_all(core, &later);
    settle(&core->folder, &later);
    assert_int_equal(latest->verdict, VERDICT_WAIT);
    assert_contains(latest->reason, "points to a save");
}

/* A wait that has read the wall clock an hour ahead is one during which it was set back. */
TEST(a_claim_is_renewed_though_the_wall_clock_is_set_back)
{
    SCOPED(scene_done) struct scene scene;
    scene_init(&scene);
    struct error err;
    ahead_s[CLOCK_REALTIME] = HOUR_MS / SECOND_MS;
    assert_ok(party_commit(&scene.party, &err));
    int requests = scene.party.fault.requests;
    ahead_s[CLOCK_BOOTTIME] = WRITER_LOCK_LAPSE_MS / SECOND_MS / 2;
    for (int64_t until_ms = clock_now_ms() + MINUTE_MS; scene.party.fault.requests == requests;) {
        assert_true(clock_now_ms() < until_ms);
        clock_sleep_ms(10);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pointer_that_moves_on_between_scan_and_probe_waits_for_its_new_save),
        cmocka_unit_test(a_claim_is_renewed_though_the_wall_clock_is_set_back),
    };
    return cmocka_run_group_tests(tests, party_setup, NULL);
}
