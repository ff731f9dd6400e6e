#include "job/keeper/late_notifier.h"

#include "backend/backends.h"
#include "base/fs.h"
#include "base/path.h"
#include "formats/logfile.h"
#include "job/keeper/monitor.h"
#include "spec/layout.h"
#include "sys/lock.h"

void late_notifier_look(const char *job_dir)
{
    SCOPED(freep) char *lock = path_join(job_dir, LAYOUT_KEEPER_LOCK);
    SCOPED(spec_freep) struct spec *spec = NULL;
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(job_done) struct job job = {0};
    struct error left_to_the_next_look;
    if (!lock_is_held(lock) && spec_read(job_dir, &spec, &left_to_the_next_look) &&
        !backend_of(spec)->detached && db_open(&db, &left_to_the_next_look)) {
        job_load(&job, db, spec->name, &left_to_the_next_look);
    }
}

void late_notifier_tell(struct loop *loop, struct job *job)
{
    struct monitor *monitor = monitor_new(loop, job);
    monitor_tell_end(monitor);
    monitor_free(monitor);
}

bool late_notifier_main(const char *name, struct error *err)
{
    SCOPED(db_freep) struct db *db = NULL;
    SCOPED(job_done) struct job job = {0};
    SCOPED(loop_freep) struct loop *loop = NULL;
    if (!db_open(&db, err) || !job_load(&job, db, name, err) || !loop_new(&loop, err)) {
        return false;
    }
    spec_learn_own_secrets(job.spec);
    SCOPED(freep) char *path = layout_log(job.dir, LAYOUT_KEEPER);
    SCOPED(logfile_writer_freep) struct logfile_writer *log = NULL;
    if (logfile_writer_open(path, &log, err)) { /* a full disk must not keep the news back */
        logfile_take_messages(log);
    }
    late_notifier_tell(loop, &job);
    return true;
}
