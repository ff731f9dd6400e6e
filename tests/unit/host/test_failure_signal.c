#include "unit.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/path.h"
#include "host/handoff/failure_signal.h"

struct listener {
    struct loop *loop;
    int rings;
};

static void quit(void *listener)
{
    loop_quit(((struct listener *)listener)->loop);
}

static void on_ring(void *listener)
{
    ((struct listener *)listener)->rings++;
    quit(listener);
}

static void listen_for(struct listener *listener, int64_t longest_ms)
{
    struct loop_source *timer = loop_timer(listener->loop, quit, listener);
    loop_timer_set(timer, longest_ms);
    loop_run(listener->loop);
    loop_source_free(timer);
}

/* No FIFO can be made in a folder that does not exist yet. */
static void check_bell(bool with_fifo)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *report = path_join(dir, with_fifo ? "report" : "late/report");
    struct listener listener = {0};
    struct error err;
    assert_ok(loop_new(&listener.loop, &err));
    struct failure_signal *bell = failure_signal_new(listener.loop, report, on_ring, &listener);
    scratch_write(dir, "late/other", "");
    listen_for(&listener, 0);
    assert_int_equal(listener.rings, 0);

    failure_signal_ring(report);
    listen_for(&listener, MINUTE_MS);
    assert_int_equal(listener.rings, 1);
    failure_signal_ring(report);
    listen_for(&listener, 0);
    assert_int_equal(listener.rings, 1);

    failure_signal_free(bell);
    loop_free(listener.loop);
}

TEST(a_ring_is_heard_once)
{
    check_bell(true);
}

TEST(a_ring_is_heard_without_a_fifo)
{
    check_bell(false);
}

TEST(a_ring_does_not_wait_for_an_agent_that_has_died)
{
    SCOPED(scratch_free) char *dir = scratch_new();
    SCOPED(freep) char *report = path_join(dir, "report");
    SCOPED(freep) char *fifo = path_join(dir, "report.failed");
    assert_int_equal(mkfifo(fifo, 0600), 0);
    failure_signal_ring(report);
    assert_false(fs_is_file(fifo));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_ring_is_heard_once),
        cmocka_unit_test(a_ring_is_heard_without_a_fifo),
        cmocka_unit_test(a_ring_does_not_wait_for_an_agent_that_has_died),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
