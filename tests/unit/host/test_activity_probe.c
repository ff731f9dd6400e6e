#include "unit.h"

#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fake_clock.h"
#include "host/watchdog/activity_probe.h"

/* A walk calls it for each folder. The first walk seems to take an hour, and later ones really take
 * longer than an answer is usually waited for. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved
int faccessat(int dir, const char *name, int mode, int flags)
{
    (void)flags;
    static atomic_int calls;
    if (calls++ == 0) {
        fake_clock_advance(HOUR_MS);
    } else {
        clock_sleep_ms(3 * SECOND_MS);
    }
    return (int)syscall(SYS_faccessat, dir, name, mode);
}

struct asker {
    struct loop *loop;
    struct activity_probe_reading reading;
};

static void on_reading(const struct activity_probe_reading *reading, void *arg)
{
    struct asker *asker = arg;
    asker->reading = *reading;
    loop_quit(asker->loop);
}

static void look(struct asker *asker, struct activity_probe *probe, bool decisive)
{
    activity_probe_look(probe, &(struct activity_probe_request){.decisive = decisive});
    loop_run(asker->loop);
}

TEST(no_alarm_is_raised_before_a_walk_that_is_known_to_be_slow_has_ended)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    scratch_write(dir, "step-1/model", "1");
    SCOPED(strv_done) struct strv folders = {0};
    strv_add(&folders, dir);
    struct asker asker = {0};
    struct error err;
    assert_ok(loop_new(&asker.loop, &err));
    struct activity_probe *probe = activity_probe_new(asker.loop, &folders, on_reading, &asker);
    look(&asker, probe, true);
    while (asker.reading.folders_hang) {
        clock_sleep_ms(10);
        look(&asker, probe, false);
    }

    int64_t before_ms = asker.reading.wrote_ms;
    scratch_write(dir, "step-1/optimizer", "1");
    look(&asker, probe, true);
    struct activity_probe_reading reading = asker.reading;
    activity_probe_free(probe);
    loop_free(asker.loop);
    assert_false(reading.folders_hang);
    assert_true(reading.wrote_ms > before_ms);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_alarm_is_raised_before_a_walk_that_is_known_to_be_slow_has_ended),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
