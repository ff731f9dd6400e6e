#include "job/manage/prune.h"

#include <unistd.h>

#include "base/log.h"
#include "base/tree.h"

static bool add_size(struct tree_entry *entry, void *bytes, struct error *err)
{
    (void)err;
    const struct stat *st = &entry->st;
    int64_t names = S_ISDIR(st->st_mode) ? 1 : MAX((int64_t)st->st_nlink, 1);
    *(int64_t *)bytes += st->st_blocks * S_BLKSIZE / names;
    entry->skip = S_ISDIR(st->st_mode) && faccessat(entry->dir, entry->name, R_OK, 0) < 0;
    return true;
}

int64_t prune_measure(const char *path)
{
    int64_t bytes = 0;
    struct error absent;
    tree_walk(path, add_size, NULL, &bytes, &absent);
    return bytes;
}

static void note_failure(struct prune *prune, const struct error *err)
{
    log_error("%s", err->text);
    prune->has_failed = true;
}

typedef bool job_step(struct prune *prune, const struct job *job, struct error *err);

static void for_ended_jobs(struct prune *prune, const struct strv *names, job_step *step)
{
    VEC_EACH(name, names) {
        SCOPED(job_done) struct job job = {0};
        struct error err;
        bool is_loaded = job_load(&job, prune->db, *name, &err);
        if (is_loaded ? job_is_over(&job) && !step(prune, &job, &err)
                      : err.kind != ERROR_NOT_FOUND) {
            error_wrap(&err, "prune %s", *name);
            note_failure(prune, &err);
        }
    }
}

/* The caches go first, since the jobs' folders tell when each was last used. The saves
 * go last, since dropping one takes a write, and the disk may be full. */
bool prune_all(struct prune *prune)
{
    SCOPED(strv_done) struct strv names = {0};
    struct error err;
    if (!prune_caches(prune, &err)) {
        note_failure(prune, &err);
    }
    if (!db_names(prune->db, &names, &err)) {
        note_failure(prune, &err);
    }
    if (!prune_inputs(prune, &names, &err)) {
        note_failure(prune, &err);
    }
    for_ended_jobs(prune, &names, prune_working_files);
    for_ended_jobs(prune, &names, prune_saves);
    place_users_done(&prune->users);
    prune->users = (struct place_users){0};
    return !prune->has_failed;
}
