#include "unit.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/tree.h"
#include "observe/system/oom_and_disk.h"

#define SCOPE "sys/fs/cgroup/machine.slice/job.scope"

/* Of a container on cgroup v2, after a sample that saw only another program's kill. */
static struct oom_and_disk *watch_container(const char *system)
{
    scratch_write(system, "proc/7/cgroup", "0::/machine.slice/job.scope\n");
    scratch_write(system, "proc/vmstat", "pgfault 1\noom_kill 4\n");
    scratch_write(system, SCOPE "/memory.events", "oom 0\noom_kill 0\n");
    scratch_write(system, SCOPE "/memory.max", "max\n");
    scratch_write(system, "sys/fs/cgroup/machine.slice/memory.max", "4096\n");
    struct oom_and_disk *evidence = oom_and_disk_new((const char *[]){NULL}, 7, system);
    scratch_write(system, "proc/vmstat", "pgfault 1\noom_kill 5\n");
    oom_and_disk_sample(evidence, MINUTE_MS);
    return evidence;
}

static void remove_cgroup(const char *system)
{
    SCOPED(freep) char *path = path_join(system, SCOPE);
    struct error err;
    assert_ok(tree_remove(path, &err));
}

static int64_t memory_fact(struct oom_and_disk *evidence, const char *key)
{
    SCOPED_JSON json_t *findings = oom_and_disk_findings(evidence, 2 * MINUTE_MS);
    return json_get_int(json_object_get(findings, "Memory"), key, 0);
}

TEST(a_kill_comes_with_the_limit_that_binds)
{
    SCOPED(scratch_free) char *system = scratch_new();
    SCOPED(oom_and_disk_freep) struct oom_and_disk *evidence = watch_container(system);
    assert_int_equal(memory_fact(evidence, "Kills"), 0);
    scratch_write(system, SCOPE "/memory.events", "oom 1\noom_kill 1\n");
    assert_int_equal(memory_fact(evidence, "Kills"), 1);
    assert_int_equal(memory_fact(evidence, "LimitBytes"), 4096);
}

TEST(a_kill_that_takes_the_cgroup_with_it_is_counted)
{
    SCOPED(scratch_free) char *system = scratch_new();
    SCOPED(oom_and_disk_freep) struct oom_and_disk *evidence = watch_container(system);
    scratch_write(system, "proc/vmstat", "pgfault 1\noom_kill 6\n");
    remove_cgroup(system);
    assert_int_equal(memory_fact(evidence, "Kills"), 1);
}

TEST(a_kill_before_or_after_that_moment_is_not)
{
    SCOPED(scratch_free) char *system = scratch_new();
    SCOPED(oom_and_disk_freep) struct oom_and_disk *evidence = watch_container(system);
    remove_cgroup(system);
    assert_int_equal(memory_fact(evidence, "Kills"), 0);
    scratch_write(system, "proc/vmstat", "pgfault 1\noom_kill 6\n");
    assert_int_equal(memory_fact(evidence, "Kills"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_kill_comes_with_the_limit_that_binds),
        cmocka_unit_test(a_kill_that_takes_the_cgroup_with_it_is_counted),
        cmocka_unit_test(a_kill_before_or_after_that_moment_is_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
