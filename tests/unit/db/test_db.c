#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "db/db.h"

static int flushes;

/* These take the place of the C library's for SQLite. */
int fsync(int fd)
{
    flushes += fd >= 0;
    return 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

static bool was_flushed(void)
{
    return TAKE_AND_SET(flushes, 0) > 0;
}

TEST(a_job_its_attempts_and_its_end_are_flushed_but_not_its_news)
{
    SCOPED(scratch_free) char *home = scratch_new();
    setenv("SPOTTER_HOME", home, 1);
    SCOPED_JSON json_t *request = json_pack("{ss}", "TrainingJobName", "a");
    SCOPED(spec_freep) struct spec *spec = spec_load(request, NULL);
    SCOPED(state_done) struct state job;
    state_init(&job, "Starting", "", 1);
    SCOPED(db_freep) struct db *db = NULL;
    struct error err;
    int64_t id;
    assert_ok(db_open(&db, &err));
    was_flushed();
    assert_ok(db_insert(db, spec, &job, &id, &err));
    assert_true(was_flushed());
    for (job.attempt = 1; job.attempt <= 2; job.attempt++) {
        assert_ok(db_write_state(db, id, &job, &err));
        assert_true(was_flushed());
        state_enter(&job, "Training", job.attempt == 1 ? "first" : "second", 2);
        assert_ok(db_write_state(db, id, &job, &err));
        assert_false(was_flushed());
    }
    job.attempt = 2;
    state_end(&job, JOB_COMPLETED, "Completed", "", 3);
    assert_ok(db_write_state(db, id, &job, &err));
    assert_true(was_flushed());
    assert_ok(db_delete(db, id, &err));
    assert_true(was_flushed());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_its_attempts_and_its_end_are_flushed_but_not_its_news),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
